"""Which headers of a call are stored or passed on."""

from collections.abc import Iterable

from playhead.providers.registry import PROVIDERS

# Its value is kept as a path, and must lead back to the gateway that serves it.
UPLOAD_URL = "x-goog-upload-url"
RETRY_COUNT = "x-stainless-retry-count"

# Clients act on these. The rest may name an account or set a cookie, and are not stored.
_KEPT = frozenset(
    {
        "content-disposition",
        "content-type",
        "retry-after",
        "retry-after-ms",
        "x-request-id",
        "x-should-retry",
        UPLOAD_URL,
        *(name for each in PROVIDERS for name in each.answer_headers),
    }
)
API_HEADERS = tuple(name for each in PROVIDERS for name in each.api_headers)
_API_HEADERS = frozenset(name.encode() for name in API_HEADERS)
KEY_HEADERS = tuple(name for each in PROVIDERS for name in each.key_headers)
# The prefixes of the request headers that a server passes on. Any other header may hold the
# project's key, or choose an account or an address.
FORWARDED_HEADERS = tuple(
    name.encode()
    for name in (
        *("accept", "content-type", "idempotency-key", "user-agent"),
        *API_HEADERS,
        *(name for each in PROVIDERS for name in each.forwarded_headers),
    )
)


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The headers of an answer that are stored."""
    return {
        lower: value
        for name, value in headers
        if (lower := name.lower()) in _KEPT and value.isascii() and value.isprintable()
    }


def api_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """The headers of a request that select a version or a feature of the API."""
    kept: dict[str, str] = {}
    for name, value in headers:
        if name in _API_HEADERS and value.isascii() and (text := value.decode()).isprintable():
            kept[name.decode()] = ",".join(filter(None, (kept.get(name.decode()), text)))
    return kept
