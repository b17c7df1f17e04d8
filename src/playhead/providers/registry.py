"""The providers that Playhead knows. Other modules build their tables from this list on import."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from playhead.providers import anthropic, bedrock, gemini, ollama, openai, vertex
from playhead.providers.dialect import Dialect
from playhead.providers.framing import Framing
from playhead.providers.provider import Provider

PROVIDERS: list[Provider] = [
    openai.PROVIDER,
    anthropic.PROVIDER,
    gemini.PROVIDER,
    bedrock.PROVIDER,
    vertex.PROVIDER,
    ollama.PROVIDER,
]
# Most other hosts copy its API, so traffic that nothing identifies is taken to be its.
DEFAULT_PROVIDER = openai.PROVIDER


def provider_named(name: str) -> Provider | None:
    return next((each for each in PROVIDERS if each.name == name), None)


def provider_of(dialect: Dialect) -> Provider:
    """The provider that declares a conversational dialect."""
    return next(each for each in PROVIDERS if dialect in each.routes.values())


def is_stream(headers: Mapping[str, str]) -> bool:
    """True if an answer has the content type of any provider's streams."""
    return _framing(headers.get("content-type", "")) is not None


def change_text(body: bytes, headers: Mapping[str, str], change: Callable[[bytes], bytes]) -> bytes:
    """Apply `change` to an answer's text. A binary stream gets its lengths and checksums anew."""
    framing = _framing(headers.get("content-type", ""))
    return framing.change_text(body, change) if framing and framing.change_text else change(body)


@lru_cache(maxsize=64)
def _framing(content_type: str) -> Framing | None:
    framings = (
        dialect.framing
        for provider in PROVIDERS
        for dialect in (*provider.routes.values(), *provider.opaque_routes)
    )
    return next(
        (each for each in framings if each.is_used_by({"content-type": content_type})), None
    )
