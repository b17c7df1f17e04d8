"""Who is calling, and what they may do."""

import hmac
import time
from base64 import b64decode
from contextlib import suppress
from typing import Literal

from playhead.model.errors import ApiError, StoreError
from playhead.model.limits import Limits
from playhead.providers.headers import KEY_HEADERS
from playhead.server.errors import unauthorized
from playhead.session.routing import Headers
from playhead.store.database import Database
from playhead.store.keys import Key, Keys, Passes, key_digest, may_change, pass_digest
from playhead.store.rate_limits import take_request
from playhead.store.replays import ReplayRow

_TICKET = "ph_replay_"
_MOST_REMEMBERED = 10_000
_USE_STORED_EVERY_NS = 60 * 10**9
_SDK_HEADERS = tuple(name.encode() for name in KEY_HEADERS)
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


def basic_password(headers: Headers) -> str:
    """The Langfuse SDK sends its secret key as the password of HTTP's Basic scheme."""
    scheme, _, encoded = dict(headers).get(b"authorization", b"").partition(b" ")
    try:
        pair = b64decode(encoded) if scheme.lower() == b"basic" else b""
    except ValueError:
        return ""
    return pair.rpartition(b":")[2].decode("latin-1")


def require(key: Key, scope: Literal["read", "ingest", "full"]) -> None:
    if key.scope not in (scope, "full"):
        needed = "full" if scope == "full" else f"{scope} or full"
        message = (
            f"This key has the scope {key.scope}. To {_ALLOWS[scope]}, use one with the scope"
            f" {needed}."
        )
        raise ApiError(403, "forbidden", message)


def require_owner(key: Key, owner: str | None, thing: Literal["run", "replay"]) -> None:
    if not may_change(key, owner):
        message = (
            f"This key is not known to have begun this {thing}. Use the key that did, or one with"
            f" the scope full, or begin a {thing} of your own."
        )
        raise ApiError(403, "forbidden", message)


class Access:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._keys = Keys(database)
        self.passes = Passes(database)
        self._seen: dict[bytes, Key] = {}
        # A call only notes the moment here, since a write would double what it costs.
        self._used: dict[str, int] = {}
        self._stored: dict[str, int] = {}

    def remembered(self, secret: str, replay_id: str) -> Key | None:
        """Only for a call whose claim checks the key again."""
        if key := self._seen.get(_digest(secret, replay_id)):
            self._used[key.id] = time.time_ns()
        return key

    def check(self, secret: str, count: bool = False, replay_id: str = "") -> Key:
        """On the routes of a replay, `replay_id` lets its tickets stand in for a key."""
        digest = _digest(secret, replay_id)
        if secret.startswith(_TICKET):
            key = self.passes.find(secret, _for_replay(replay_id))
        else:
            key = self._keys.find(digest) if secret else None
        if key is None or key.revoked_ns:
            self._seen.pop(digest, None)
            raise _stale_ticket() if secret.startswith(_TICKET) else unauthorized()
        self._seen[digest], self._used[key.id] = key, time.time_ns()
        if count:
            self.count(key)
        return key

    def count(self, key: Key) -> None:
        self._used[key.id] = time.time_ns()
        buckets = {
            f"key {key.id}": self._limits.key_requests_per_minute,
            f"project {key.project}": self._limits.project_requests_per_minute,
        }
        take_request(self._database, buckets)

    def ticket(self, key: Key, replay: ReplayRow, seed: str) -> str:
        """Acts as `key` for one replay alone. The same secret `seed` gives the same ticket."""
        ticket = _TICKET + hmac.new(seed.encode(), replay.id.encode(), "sha256").hexdigest()[:40]
        self.passes.grant(ticket, _for_replay(replay.id), key, replay.expires_ns)
        return ticket

    def keys_of(self, project: str) -> list[Key]:
        self.store_uses()
        return self._keys.all(project)

    def store_uses(self, at_once: bool = False) -> None:
        """Otherwise a key's use is stored at most once a minute."""
        now, stored = time.time_ns(), self._stored
        due = {
            key_id: used
            for key_id, used in dict(self._used).items()
            if used > stored.get(key_id, 0)
            and (at_once or now - stored.get(key_id, 0) >= _USE_STORED_EVERY_NS)
        }
        if due:
            # They are still due at the next sweep.
            with suppress(StoreError):
                self._keys.note_uses(due)
                stored.update(dict.fromkeys(due, now))

    def sweep(self) -> None:
        self.passes.sweep()
        self.store_uses()
        # Tickets come and go with their replays, and would pile up here.
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()


def _for_replay(replay_id: str) -> str:
    return f"replay {replay_id}"


def _digest(secret: str, replay_id: str) -> bytes:
    if secret.startswith(_TICKET):
        return pass_digest(secret, _for_replay(replay_id))
    return key_digest(secret)


def _stale_ticket() -> ApiError:
    message = (
        "This ticket is good for one replay alone, while that replay and the key behind it last."
        " The console's Replay page gives new lines."
    )
    return ApiError(401, "unauthorized", message)
