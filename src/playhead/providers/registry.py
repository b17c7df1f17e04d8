"""The providers that Playhead knows. Other modules build their tables from this list on import."""

from collections.abc import Mapping

from playhead.providers import anthropic, gemini, openai
from playhead.providers.dialect import Dialect
from playhead.providers.provider import Provider

PROVIDERS: list[Provider] = [
    openai.PROVIDER,
    anthropic.PROVIDER,
    gemini.PROVIDER,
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
    return any(
        dialect.framing.is_used_by(headers)
        for provider in PROVIDERS
        for dialect in (*provider.routes.values(), *provider.opaque_routes)
    )
