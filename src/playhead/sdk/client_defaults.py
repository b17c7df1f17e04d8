"""What an HTTP client of requests, httpx or aiohttp adds to each of its requests."""

from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary, ref

_CLIENTS = {
    ("requests", "Session"),
    ("aiohttp", "ClientSession"),
    *((library, name) for library in ("httpx", "httpx2") for name in ("Client", "AsyncClient")),
}
CLIENT_NAMES = {name for _, name in _CLIENTS}
# These follow the versions that are installed.
_LIBRARY_HEADERS = ("user-agent", "accept-encoding", "connection")


def _headers(client: Any) -> dict[Any, Any]:
    # Only its raw form keeps the case that the source spells.
    raw = getattr(client.headers, "raw", None)
    pairs = [[part.decode("latin-1") for part in pair] for pair in raw or ()]
    return {
        str(name): value
        for name, value in pairs or client.headers.items()
        if name.lower() not in _LIBRARY_HEADERS and value != "*/*"
    }


def _params(client: Any) -> dict[Any, Any]:
    params = getattr(client, "params", None) or {}
    if hasattr(params, "get_list"):
        return {name: ",".join(params.get_list(name)) for name in params}
    return dict(params)


def _auth(client: Any) -> dict[Any, Any]:
    """A user and a password, by position."""
    auth = getattr(client, "auth", None)
    if header := getattr(auth, "_auth_header", None):
        auth = tuple(b64decode(header.split()[-1]).decode().split(":", 1))
    elif hasattr(auth, "username"):
        auth = auth.username, auth.password  # type: ignore[union-attr]
    return dict(enumerate(auth[:2])) if isinstance(auth, tuple) else {}


def _base_url(client: Any) -> dict[Any, Any]:
    return {0: str(getattr(client, "_base_url", None) or "")}


_READERS = {"headers": _headers, "params": _params, "auth": _auth, "base_url": _base_url}
DEFAULTS = tuple(_READERS)


class ClientDefaults(Mapping[Any, Any]):
    """One of them. It is a live view, so that a snapshot sees what a tool changes."""

    def __init__(self, client: object, read: Callable[[Any], dict[Any, Any]]) -> None:
        self._client, self._read = ref(client), read

    def __getitem__(self, name: object) -> Any:
        return self._read(self._client())[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read(self._client()))

    def __len__(self) -> int:
        return len(self._read(self._client()))


_views: WeakKeyDictionary[object, dict[str, ClientDefaults]] = WeakKeyDictionary()


def is_client(value: object) -> bool:
    kind: Any = type(value)
    return _is_client_class(kind)


@lru_cache(maxsize=1024)
def _is_client_class(kind: type) -> bool:
    names = ((str(each.__module__).partition(".")[0], each.__name__) for each in kind.__mro__)
    return not _CLIENTS.isdisjoint(names)


def defaults_of(client: object) -> dict[str, ClientDefaults]:
    """The same objects each time, since changes are noted by id."""
    fresh = {name: ClientDefaults(client, read) for name, read in _READERS.items()}
    return _views.setdefault(client, fresh)
