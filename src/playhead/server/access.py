"""Who is calling, and what they may do."""

from typing import Literal

from playhead.core.errors import ApiError
from playhead.core.limits import Limits
from playhead.gateway.session import Headers
from playhead.server.errors import unauthorized
from playhead.store.database import Database
from playhead.store.keys import Key, Keys, key_digest
from playhead.store.rates import take_request

_SDK_HEADERS = (b"x-api-key", b"x-goog-api-key", b"api-key")
_ALLOWS = {
    "read": "replay, fork or read runs",
    "ingest": "add runs",
    "full": "spend provider credit or delete data",
}


def offered_key(headers: Headers, from_sdk: bool) -> str:
    offered = b""
    for name, value in headers:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            offered = offered if offered.startswith(b"ph_") else value[7:].strip()
        elif from_sdk and name in _SDK_HEADERS and not offered.startswith(b"ph_"):
            offered = value
    return offered.decode("latin-1")


def require(key: Key, scope: Literal["read", "ingest", "full"]) -> None:
    if key.scope not in (scope, "full"):
        needed = "full" if scope == "full" else f"{scope} or full"
        message = (
            f"This key has the scope {key.scope}. To {_ALLOWS[scope]}, use one with the scope"
            f" {needed}."
        )
        raise ApiError(403, "forbidden", message)


class Access:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._keys = Keys(database)
        self._seen: dict[bytes, Key] = {}

    def remembered(self, secret: str) -> Key | None:
        """Only for a call whose claim checks the key again."""
        return self._seen.get(key_digest(secret))

    def check(self, secret: str, count: bool = False) -> Key:
        digest = key_digest(secret)
        key = self._keys.find(digest) if secret else None
        if key is None or key.revoked_ns:
            self._seen.pop(digest, None)
            raise unauthorized()
        self._seen[digest] = key
        if count:
            buckets = {
                f"key {key.id}": self._limits.key_requests_per_minute,
                f"project {key.project}": self._limits.project_requests_per_minute,
            }
            take_request(self._database, buckets)
        return key
