"""What the rows of Django and SQLAlchemy hold. Nothing here asks a database."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from playhead.secrets.markers import NOT_COMPARED

_STATE = "_sa_instance_state"


def is_orm_row(kind: type) -> bool:
    return can_expire(kind) or (hasattr(kind, "_meta") and hasattr(kind, "pk"))


def can_expire(kind: type) -> bool:
    """A commit empties such a row, and a tool's commit is not made in a replay."""
    return hasattr(kind, "__mapper__")


def is_emptied(kind: type, values: Iterable[object]) -> bool:
    return can_expire(kind) and any(each is NOT_COMPARED for each in values)


def key_fields(kind: Any) -> list[str]:
    mapper = kind.__mapper__
    return [mapper.get_property_by_column(each).key for each in mapper.primary_key]


def with_expired(read: Callable[[Any], dict[str, Any]], row: object) -> dict[str, Any]:
    """Only its primary key still says which row an emptied one is."""
    held = dict(read(row))
    state = held.pop(_STATE, None)
    if state is None or not state.expired_attributes:
        return held
    key = zip(key_fields(type(row)), state.identity or (), strict=False)
    return dict.fromkeys(state.expired_attributes, NOT_COMPARED) | dict(key) | held


def is_stamped(kind: type, name: str, value: object) -> bool:
    """Whether the ORM gave the row this time, or salted this password."""
    if name in ("password", "last_login") and hasattr(kind, "get_session_auth_hash"):
        return True
    return issubclass(type(value), datetime) and _has_default(kind, name)


@lru_cache(maxsize=1024)
def _has_default(kind: Any, name: str) -> bool:
    with suppress(Exception):  # It is no row, or that is no column.
        if can_expire(kind):
            column = kind.__mapper__.columns[name]
            makers = (column.default, column.server_default, column.onupdate)
            return any(each is not None for each in makers)
        field = kind._meta.get_field(name)
        return bool(field.auto_now or field.auto_now_add or field.has_default())
    return False
