"""Makes a fork's changes to the messages of a request, once for each turn."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from playhead.model.history import Entry, Turn
from playhead.model.surrogates import restore_json
from playhead.model.turn_scan import TurnScan
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.providers.dialect import Completion, Origin, Signing
from playhead.providers.fitting import NewModel
from playhead.providers.signatures import Signatures


class Changes(NamedTuple):
    """All that decides how a turn is written, beside the turn and its signatures."""

    new_model: NewModel | None
    now: Origin
    has_other_model: bool
    complete: Completion | None


class Written(NamedTuple):
    messages: Iterable[bytes]
    is_changed: bool
    notes: tuple[str, ...]


class _Progress(NamedTuple):
    messages: Sequence[bytes] = ()
    """Of the last turn. The other fields are for all turns so far."""
    is_changed: bool = False
    has_dropped: bool = False
    notes: tuple[str, ...] = ()


class TurnWriter:
    def __init__(self, signatures: Signatures, changes: Changes) -> None:
        self._signatures, self._changes = signatures, changes
        self._entries: list[Entry] = []
        self._id_of = cache(_id_of)
        self._start_over()

    def _start_over(self) -> None:
        self._scan = TurnScan(_Progress(), self._step)
        # A sliding window starts each scan anew, with turns that have been written before.
        self._written = cache(self._write)
        self._by_id: dict[Json, Entry] | None = None
        self._looked_up: dict[str, Entry | None] = {}

    def write(self, system: Sequence[Entry], entries: list[Entry]) -> Written:
        """`system` takes the place of the system messages that `entries` open with."""
        self._entries, self._by_id = entries, None
        looked_up = self._looked_up
        if looked_up and list(map(self._ids().get, looked_up)) != list(looked_up.values()):
            self._start_over()
        opening = self._written(tuple(system), True, False)
        turns = self._scan.over(entries)
        return Written(
            chain(opening.messages, chain.from_iterable(map(attrgetter("messages"), turns))),
            opening.is_changed or turns[-1].is_changed,
            opening.notes + turns[-1].notes,
        )

    def _step(self, before: _Progress, turn: Turn) -> _Progress:
        own = self._written(tuple(turn.entries), not turn.start, before.has_dropped)
        return _Progress(
            own.messages,
            before.is_changed or own.is_changed,
            before.has_dropped or own.has_dropped,
            with_notes(before.notes, own.notes),
        )

    def _write(self, entries: tuple[Entry, ...], opens: bool, has_dropped: bool) -> _Progress:
        new_model, now, has_other_model, complete = self._changes
        items = [parse(entry.raw, exact=True) for entry in entries]
        # A message that stays as it is keeps its bytes, so it is stored once.
        as_sent = {encode(item): entry.raw for item, entry in zip(items, entries, strict=True)}
        before = encode(items)
        notes = new_model.fit_messages(items, opens) if new_model else []
        signing = Signing(now, self._signatures.origins, has_other_model, has_dropped, self._item)
        dropped = self._signatures.rewriter.drop_signed_reasoning(items, signing)
        notes += dropped + (complete(items) if complete else [])
        if is_changed := encode(items) != before:
            messages = [as_sent.get(data, data) for data in map(encode, items)]
        else:
            messages = [entry.raw for entry in entries]
        return _Progress([*map(restore_json, messages)], is_changed, bool(dropped), tuple(notes))

    def _item(self, item_id: str) -> JsonObject | None:
        entry = self._looked_up[item_id] = self._ids().get(item_id)
        return parse(entry.raw) if entry else None

    def _ids(self) -> dict[Json, Entry]:
        if self._by_id is None:
            self._by_id = dict(zip(map(self._id_of, self._entries), self._entries, strict=True))
        return self._by_id


def _id_of(entry: Entry) -> Json:
    return parse(entry.raw).get("id")


def with_notes(earlier: tuple[str, ...], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*earlier, *new)))


class Frame(NamedTuple):
    """A body, cut open at the end of its list of messages."""

    before: bytes
    after: bytes | None
    """None if it has no such list."""

    @classmethod
    def of(cls, body: JsonObject, field: str) -> "Frame":
        if not isinstance(body.get(field), list):
            return cls(restore_json(encode(body)), None)
        fields, cut = list(body.items()), list(body).index(field) + 1
        before, after = encode(dict(fields[:cut]))[:-2], encode(dict(fields[cut:]))[1:]
        return cls(restore_json(before), restore_json((b"]," if fields[cut:] else b"]") + after))

    def around(self, messages: Iterable[bytes]) -> bytes:
        """The whole is copied only once."""
        if self.after is None:
            return self.before
        pieces = [*messages]
        if pieces and self.before.endswith(b"["):
            pieces[0] = self.before + pieces[0]
        else:
            pieces.insert(0, self.before)
        pieces[-1] += self.after
        return b",".join(pieces)
