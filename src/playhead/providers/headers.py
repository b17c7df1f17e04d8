"""Which headers of a call are stored."""

from collections.abc import Iterable

# Its value is kept as a path, and must lead back to the gateway that serves it.
UPLOAD_URL = "x-goog-upload-url"
RETRY_COUNT = "x-stainless-retry-count"

# Clients act on these. The rest may name an account or set a cookie, and are not stored.
_KEPT = frozenset(
    {
        "content-disposition",
        "content-type",
        "openai-poll-after-ms",
        "request-id",
        "retry-after",
        "retry-after-ms",
        "x-goog-upload-chunk-granularity",
        "x-goog-upload-status",
        "x-request-id",
        "x-should-retry",
        UPLOAD_URL,
    }
)
_API_HEADERS = frozenset({b"anthropic-beta", b"anthropic-version", b"openai-beta"})


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Those of an answer."""
    return {
        lower: value
        for name, value in headers
        if (lower := name.lower()) in _KEPT and value.isascii() and value.isprintable()
    }


def api_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Those of a request that select a version or a feature of the API."""
    kept: dict[str, str] = {}
    for name, value in headers:
        if name in _API_HEADERS and value.isascii() and (text := value.decode()).isprintable():
            kept[name.decode()] = ",".join(filter(None, (kept.get(name.decode()), text)))
    return kept
