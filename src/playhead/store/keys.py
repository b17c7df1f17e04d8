"""Project keys. Only a digest of each is stored, so a key can be shown just once."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection, func, select, text

from playhead.model.errors import UsageError
from playhead.model.names import DEFAULT_PROJECT, check_project_name
from playhead.store.database import Database
from playhead.store.removal import storable
from playhead.store.schema import keys, passes

Scope: TypeAlias = Literal["read", "ingest", "full"]

LONGEST_KEY_NAME = 60

_GRANT = text("INSERT INTO passes VALUES (:digest, :key, :expires) ON CONFLICT DO NOTHING")


class Key(Struct, frozen=True):
    id: str
    """The start of the key, which is no secret."""
    project: str
    scope: Scope
    created_ns: int
    revoked_ns: int | None
    name: str | None = None
    used_ns: int | None = None
    """When a server last took it, to within a minute or two."""


_SHOWN = select(*(keys.c[name] for name in Key.__struct_fields__))


def may_change(key: Key, owner: str | None) -> bool:
    """`owner` is the id of the key that began a run or a replay, if that is known."""
    return key.scope == "full" or key.id == owner


def key_digest(secret: str) -> bytes:
    # A key is long and random, so a quick digest protects it as well as a slow one.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, project: str, scope: Scope, name: str = "") -> str:
        check_project_name(project)
        if len(name := name.strip()) > LONGEST_KEY_NAME or not name.isprintable():
            raise UsageError(f"A key's name takes up to {LONGEST_KEY_NAME} printable characters.")
        with self._database.begin() as connection:
            return _insert(connection, project, scope, name)

    def create_first(self) -> str | None:
        """A full key for the default project, if the store has never had a key."""
        with self._database.alone() as connection:
            if connection.execute(_SHOWN.limit(1)).first():
                return None
            return _insert(connection, DEFAULT_PROJECT, "full")

    def default_full(self) -> Key:
        """The default project's oldest full key, else a new one whose secret nobody gets."""
        usable = _SHOWN.where(
            keys.c.project == DEFAULT_PROJECT, keys.c.scope == "full", keys.c.revoked_ns.is_(None)
        ).order_by(keys.c.created_ns)
        with self._database.alone() as connection:
            if connection.execute(usable).first() is None:
                _insert(connection, DEFAULT_PROJECT, "full")
            return Key(*connection.execute(usable.limit(1)).one())

    def find(self, digest: bytes) -> Key | None:
        with self._database.begin() as connection:
            row = connection.execute(_SHOWN.where(keys.c.digest == digest)).first()
        return Key(*row) if row else None

    def all(self, project: str | None = None) -> list[Key]:
        query = _SHOWN if project is None else _SHOWN.where(keys.c.project == project)
        with self._database.begin() as connection:
            return [Key(*row) for row in connection.execute(query.order_by(keys.c.created_ns))]

    def note_uses(self, uses: Mapping[str, int]) -> None:
        """`uses` has a moment for each key's id. Another server may have noted a later one."""
        with self._database.begin() as connection:
            for key_id, used_ns in sorted(uses.items()):
                newer = keys.update().where(
                    keys.c.id == key_id,
                    func.coalesce(keys.c.used_ns, 0) < used_ns,
                    keys.c.revoked_ns.is_(None) | (keys.c.revoked_ns > used_ns),
                )
                connection.execute(newer.values(used_ns=used_ns))

    def revoke(self, id_or_key: str) -> str:
        """Returns the key's id."""
        key_id = storable("_".join(id_or_key.strip().split("_")[:2]))
        with self._database.begin() as connection:
            if connection.execute(_SHOWN.where(keys.c.id == key_id)).first() is None:
                raise UsageError("There is no such key. `playhead keys list` gives their ids.")
            in_use = keys.update().where(keys.c.id == key_id, keys.c.revoked_ns.is_(None))
            connection.execute(in_use.values(revoked_ns=time.time_ns()))
        return key_id


class Passes:
    """Secrets that stand in for a key. Each serves one purpose, and dies with its key."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def grant(self, secret: str, purpose: str, key: Key, expires_ns: int) -> None:
        row = {"digest": pass_digest(secret, purpose), "key": key.id, "expires": expires_ns}
        with self._database.begin() as connection:
            connection.execute(_GRANT, row)

    def find(self, secret: str, purpose: str) -> Key | None:
        query = _SHOWN.join(passes).where(
            passes.c.digest == pass_digest(secret, purpose),
            passes.c.expires_ns > time.time_ns(),
            keys.c.revoked_ns.is_(None),
        )
        with self._database.begin() as connection:
            row = connection.execute(query).first()
        return Key(*row) if row else None

    def take(self, secret: str, purpose: str) -> Key | None:
        """Use a pass up. Of two who try at once, one gets the key."""
        key = self.find(secret, purpose)
        taking = passes.delete().where(passes.c.digest == pass_digest(secret, purpose))
        with self._database.begin() as connection:
            return key if key and connection.execute(taking).rowcount else None

    def sweep(self) -> None:
        expired = passes.c.expires_ns <= time.time_ns()
        with self._database.begin() as connection:
            # Looking first spares SQLite its write lock.
            if connection.execute(select(passes.c.key_id).where(expired).limit(1)).first():
                connection.execute(passes.delete().where(expired))


def pass_digest(secret: str, purpose: str) -> bytes:
    return key_digest(purpose) + key_digest(secret)


def _insert(connection: Connection, project: str, scope: Scope, name: str = "") -> str:
    key_id = f"ph_{secrets.token_hex(5)}"
    secret = f"{key_id}_{secrets.token_hex(24)}"
    row = {"id": key_id, "digest": key_digest(secret), "project": project, "scope": scope}
    connection.execute(keys.insert(), row | {"created_ns": time.time_ns(), "name": name or None})
    return secret
