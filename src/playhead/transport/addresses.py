"""Telling a call to a model provider from other traffic, and where its base URL ends."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from playhead.providers.routes import VERSION, route
from playhead.session.upstreams import PROVIDERS, Upstream, is_loopback

# openai-agents posts these from a thread of its own, whenever it likes.
TRACES = "/traces/ingest"
UNMISTAKABLE = re.compile(r"/chat/completions$|:(generateContent|streamGenerateContent)$")
MODEL_ROUTE = re.compile(
    r"/(completions|embeddings|moderations|responses(/(resp_.+|compact|input_tokens))?"
    r"|audio/(speech|transcriptions|translations)|images/(edits|generations|variations))$"
)
_SDK_AGENT = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic)\w*/|Agents/|google-genai-sdk/")


def provider_root(
    upstreams: Iterable[Upstream], method: str, url: str, headers: Mapping[str, str]
) -> tuple[str, str] | None:
    """The upstream name and base URL, if this is a call to a model provider."""
    parts = urlsplit(url)
    known = [(each.name, each.url.rstrip("/")) for each in upstreams if each.url]
    known += [(provider.name, provider.public_url) for provider in PROVIDERS]
    under = [(name, base) for name, base in known if url.startswith(f"{base}/")]
    if under:
        # One host may serve several APIs, and OpenAI's base URL is then the longest for all.
        others = {provider.name for provider in PROVIDERS}
        others.remove(_provider_name(method, parts.path, headers))
        return max(under, key=lambda each: (each[0] not in others, len(each[1])))
    unmistakable = UNMISTAKABLE.search(parts.path) and not is_loopback(parts.hostname or "")
    if unmistakable or _is_from_model_sdk(parts.path, headers):
        return guess_root(method, url, headers)
    return None


def guess_root(method: str, url: str, headers: Mapping[str, str]) -> tuple[str, str]:
    """For an address that no variable names: its base is taken to end at the API's version."""
    parts = urlsplit(url)
    version = VERSION.search(parts.path)
    prefix = (
        parts.path[: version.end()] if version and not parts.path.startswith("/upload/") else ""
    )
    return _provider_name(method, parts.path, headers), f"{parts.scheme}://{parts.netloc}{prefix}"


def path_below(base: str, url: str) -> str:
    """With the query. An upload may go on at another host than the base URL's."""
    parts = urlsplit(url)
    path = parts.path.removeprefix(urlsplit(base).path.rstrip("/"))
    return f"{path}?{parts.query}" if parts.query else path


def _provider_name(method: str, path: str, headers: Mapping[str, str]) -> str:
    dialect = route(method, path).dialect.name
    if "anthropic-version" in headers or dialect == "anthropic-messages":
        return "anthropic"
    if "x-goog-api-key" in headers or dialect == "gemini":
        return "gemini"
    return "openai"


def _is_from_model_sdk(path: str, headers: Mapping[str, str]) -> bool:
    """Frameworks replace the user agent, so the SDKs' other headers count too."""
    if _SDK_AGENT.match(headers.get("user-agent", "")) or "anthropic-version" in headers:
        return True
    if "genai" in headers.get("x-goog-api-client", ""):
        return True
    # Stainless generates OpenAI's SDK, but also those of vendors that serve no model.
    return "x-stainless-lang" in headers and MODEL_ROUTE.search(path) is not None
