"""The text of libraries' objects, without what differs between two runs of the same question."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from playhead.sdk.data_text import ABSENT, Batch, Contents, DataText, Read
from playhead.sdk.library_data import RANDOM_ID, is_data, is_plain_value, is_random_id, is_url
from playhead.sdk.library_fields import Machine, is_bookkeeping
from playhead.sdk.library_objects import (
    ADDRESS_FIELD,
    is_connection,
    is_lazy,
    is_machinery,
    library_attributes,
    library_parts,
    parameters_of,
)
from playhead.sdk.object_parts import NAMED, WHOLE, is_library_object, is_plain_mapping, is_source
from playhead.sdk.plain_objects import cells_of
from playhead.sdk.snapshot import Snapshot
from playhead.secrets.fields import is_credential_field


class SnapshotText(DataText):
    """Of the data around a tool. It leaves libraries' objects to `_LibraryText`."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    def contents(self, holders: Batch, read: Read | None = None) -> Contents:
        return self._snapshot.contents(holders, read)

    def stand_ins(self, owner: str, batch: Batch) -> Batch:
        if all(map(is_library_object, batch)):
            return [library_text(self._snapshot, batch, partial(self.varies, owner))]
        return super().stand_ins(owner, batch)

    def varies(self, owner: str, name: str) -> bool:
        """Whether the source shows that a field may differ."""
        return False


def library_text(
    snapshot: Snapshot, objects: Batch, varies: Callable[[str], bool] = lambda _: False
) -> str:
    """Their credentials and addresses go to the snapshot, since another machine may have none."""
    filed: set[str] = set()
    text = (first := _LibraryText(snapshot, varies, filed)).of(objects)
    return (
        text if filed.isdisjoint(first.kept) else _LibraryText(snapshot, varies, filed).of(objects)
    )


class _LibraryText(DataText):
    """It leaves out the random ids under which something is `filed`, as in a vector store."""

    def __init__(self, snapshot: Snapshot, varies: Callable[[str], bool], filed: set[str]) -> None:
        super().__init__(may_repeat=False)
        self._snapshot, self._varies, self._filed = snapshot, varies, filed
        self._machine = Machine()
        self.kept: set[str] = set()
        """The other random ids. It may have met one before it came to the store."""

    def contents(self, holders: Batch, read: Read | None = None) -> Contents:
        contents = self._snapshot.contents(holders, read)
        if read or not any(map(is_store, contents.held)):
            return contents
        self._filed.update(_id_in(key) for key in contents.keys or () if is_random_id(key))
        return Contents([_by_order(it) if is_store(it) else it for it in contents.held])

    def reader(self, sample: object) -> Read | None:
        kind = type(sample)
        if is_lazy(kind) or self._snapshot.behind(sample) is not sample:
            return None
        if is_library_object(sample):
            return library_parts
        # A library's value inside another of its objects may hold its bookkeeping too.
        return super().reader(sample) or (library_attributes if is_plain_value(sample) else None)

    def stand_in(self, value: Any) -> object:
        kind = type(value)
        if (behind := self._snapshot.behind(value)) is not value:
            return behind
        if kind is FunctionType and value.__closure__:
            # An agent may keep its prompt nowhere else.
            cells = cells_of(value).items()
            return {name: self._snapshot.parts(cell)[WHOLE] for name, cell in cells}
        if kind is ContextVar:  # Such as what an agent's `override` sets.
            return self._snapshot.parts(value)[WHOLE]
        if is_lazy(kind):
            return self._snapshot.parts(value)["_setupfunc"]
        if kind is partial or is_source(value) or is_plain_mapping(value) or is_data(value):
            return self._snapshot.parts(value)
        return (
            value.__name__ if issubclass(kind, NAMED) and not issubclass(kind, ModuleType) else None
        )

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        name, drawn = name.rpartition("__")[2], self._snapshot.drawn
        if self._varies(name.lstrip("_")) or drawn.leaves_out(of, name, values[0]):
            return None
        if is_bookkeeping(of, name, values[0]) and not drawn.asks(name):
            return None
        if is_credential_field(name):
            values = [self._without_credential(of, name, each) for each in values]
        elif ADDRESS_FIELD.fullmatch(name):
            values = [self._without_address(of, name, each) for each in values]
        elif type(values[0]) is list:
            values = [*map(_classes_by_name, values)]
        kept = [
            ABSENT if self._machine.explains(of, name, it) or self._is_blank(owner, it) else it
            for it in values
        ]
        return (owner, kept) if any(each is not ABSENT for each in kept) else None

    def _is_blank(self, owner: str, value: object) -> bool:
        """A client or a loop of which nothing counts. Many are None until their first use."""
        kind = type(value)
        if not ((is_machinery(kind) or is_connection(kind)) and is_library_object(value)):
            return False
        parts = self.contents([value], library_parts).held[0]
        return not [name for name in parts if self.column(owner, name, [parts[name]], kind)]

    def scalars(self, batch: Batch) -> Batch:
        if str not in map(type, batch):
            return batch
        return [RANDOM_ID.sub(self._blank, it) if type(it) is str else it for it in batch]

    def _blank(self, found: re.Match[str]) -> str:
        if found[0] in self._filed:
            return ""
        self.kept.add(found[0])
        return found[0]

    def _without_credential(self, of: type, name: str, value: Any) -> object:
        is_secret = hasattr(type(value), "get_secret_value")
        if not (is_secret or type(value) is str):
            return ABSENT if value is None else value
        # What can be refreshed has another token each hour.
        is_passing = hasattr(of, "refresh") and "refresh" not in name
        if not is_passing and (of is dict or name.lstrip("_") in (*parameters_of(of), "api_key")):
            text = str(value.get_secret_value() if is_secret else value)
            self._snapshot.credentials[_label(of, name)][text] = None
        return ABSENT

    def _without_address(self, of: type, name: str, value: object) -> object:
        if not (type(value) is str or is_url(type(value))):
            return ABSENT if value is None else value
        if not self._machine.explains(of, name, address := str(value)):
            for part, text in self._machine.unexplained_in(name, address):
                self._snapshot.addresses[f"{_label(of, name)}.{part}"][text] = None
        return ABSENT


def _classes_by_name(value: Any) -> object:
    """A list that was made from a set has them by their addresses."""
    if type(value) is list and value and all(issubclass(type(each), type) for each in value):
        return tuple(sorted(each.__name__ for each in value))
    return value


def _label(of: type, name: str) -> str:
    return f"{of.__name__}.{name.strip('_')}"


def is_store(held: Any) -> bool:
    """A dict that files things under random ids."""
    return issubclass(type(held), dict) and any(
        map(is_random_id, [*islice(held, 1), *islice(reversed(held), 1)])
    )


def _by_order(store: dict[Any, Any]) -> dict[Any, Any]:
    """Their order stands in for the ids."""
    pairs = enumerate([*store.items()])
    return {f"#{at}" if is_random_id(key) else key: value for at, (key, value) in pairs}


def _id_in(key: object) -> str:
    return RANDOM_ID.findall(str(key))[0]  # type: ignore[no-any-return]
