"""The form in which an outside call's URL and answer are stored, by the proxy or by an import."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import SplitResult, quote, urlsplit

from playhead.providers.credentials import is_credential_header
from playhead.secrets.outside import COOKIE_SEPARATOR

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_HEADER_NAME = re.compile(rb"[a-z0-9-]+")
_UNPRINTABLE = re.compile(rb"[^ -~]+")


def plain_url(url: str) -> SplitResult:
    """With no login, usual port or fragment. Raises ValueError if it is no http or https URL."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or parts.port == 0:
        raise ValueError("It is no http or https URL.")
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS[parts.scheme])
    return parts._replace(netloc=host, fragment="")


def valid_status(status: int) -> int:
    return status if 200 <= status < 600 else 502


def stored_headers(
    lines: Iterable[tuple[bytes, bytes]], hide: Callable[[bytes, bytes], str]
) -> dict[str, str]:
    """`lines` have lower-case names. `hide` gives what to store for a credential's line."""
    headers: dict[str, str] = {}
    for name, value in lines:
        if _HEADER_NAME.fullmatch(name):
            key = name.decode()
            text = _UNPRINTABLE.sub(lambda found: quote(found[0]).encode(), value.strip()).decode()
            if key != "set-cookie" and is_credential_header(key):
                text = hide(name, value)
            separator = COOKIE_SEPARATOR if key == "set-cookie" else ", "
            headers[key] = separator.join(filter(None, [headers.get(key), text]))
    return headers
