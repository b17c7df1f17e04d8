"""Making the changes of one request to every step of a tape that holds the old text."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

from msgspec import UNSET, Raw, structs

from playhead.model.history import Entry
from playhead.model.records import Call, Record, Request
from playhead.model.tape import Tape
from playhead.model.values import encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.tape_tests.changes import PATH, Differ, pieces_of
from playhead.tape_tests.patches import ValueEdit, by_step


def rewritten(
    tape: Tape,
    parse_cache: ParseCache,
    differ: Differ,
    edits: Sequence[ValueEdit],
    served: Collection[int],
) -> tuple[Tape, int]:
    """The new tape, and how many steps changed. Those that were `served` match as they are."""
    rewriter, changed, steps = _Rewriter(differ, edits, parse_cache), dict[Record, Call](), 0
    for step in tape.model_steps:
        if step.index not in served and (request := rewriter.request(step.request)):
            steps += 1
            for call in step.attempts:
                changed[call] = structs.replace(call, request=request)
            changed[step.call] = structs.replace(step.call, request=request, stale=True)
    return Tape(tape.info, [changed.get(record, record) for record in tape.records]), steps


class _Rewriter:
    def __init__(self, differ: Differ, edits: Sequence[ValueEdit], parse_cache: ParseCache) -> None:
        self._differ, self._reader = differ, RequestReader(parse_cache)
        self._envelope = differ.recorded.envelope
        self._pieces = pieces_of(differ.recorded)
        self._entries = differ.recorded.history.entries() if self._envelope.list_field else ()
        self._of_field = by_step(edits, 0)
        listed = self._of_field.pop(self._envelope.list_field or "", [])
        self._added = by_step([edit for edit in listed if edit.adds_at(1)], 1)
        self._of_message = by_step([edit for edit in listed if not edit.adds_at(1)], 1)
        self._unchanged = {
            differ.message_key(entry)
            for at, entry in enumerate(self._entries)
            if at not in self._of_message
        }
        self._field, self._message = cache(self._new_field), cache(self._new_message)

    def request(self, request: Request) -> Request | None:
        """None if it holds nothing that was edited."""
        envelope = request.envelope
        if envelope.blob or envelope.api.name != self._envelope.api.name:
            return None
        pieces = pieces_of(request)
        # Nothing old marks the requests that are to gain a field, but for their other fields.
        names = pieces | self._of_field if pieces.keys() == self._pieces.keys() else pieces
        fields = {name: self._field(name, pieces.get(name)) for name in names}
        path = "".join(parse(fields.pop(PATH) or b""))
        body: dict[object, object] = {name: Raw(raw) for name, raw in fields.items() if raw}
        if envelope.list_field:
            body[envelope.list_field] = [Raw(raw) for raw in self._messages(request) if raw]
        new = self._reader.read(envelope.upstream, envelope.method, path, encode(body))
        return None if new.key() == request.key() else new

    def _messages(self, request: Request) -> Iterator[bytes | None]:
        entries, key = request.history.entries(), self._differ.message_key
        in_place = [key(a) == key(b) for a, b in zip(entries, self._entries, strict=False)]
        for at in range(len(entries) + 1):
            if at in self._added and any(in_place[max(at - 1, 0) : max(at, 1)]):
                for edit in self._added[at]:
                    yield encode(self._differ.patcher.new_value(edit))
            if at < len(entries):
                yield self._message(entries[at], at if any(in_place[at : at + 1]) else None)

    def _new_field(self, name: str, raw: bytes | None) -> bytes | None:
        if name not in self._of_field:
            return raw
        return self._applied(raw, self._pieces.get(name), self._of_field[name], 1)

    def _new_message(self, entry: Entry, place: int | None) -> bytes | None:
        """`place` is where the edited request has the same message, if it is the same place."""
        raw: bytes | None = entry.raw
        key = self._differ.message_key
        if place is None and key(entry) in self._unchanged:
            return raw
        for at, edits in self._of_message.items():
            edited = self._entries[at]
            if raw and place in (at, None) and entry.message.role == edited.message.role:
                whole = entry.is_system or key(entry) == key(edited)
                if some := [edit for edit in edits if whole or edit.hunk]:
                    raw = self._applied(raw, edited.raw, some, 2)
        # A prompt that came as a field of its own is a message in later requests.
        for name in self._of_field.keys() & self._envelope.api.history_fields:
            if entry.message.role == "user":
                raw = self._applied(raw, self._pieces.get(name), self._of_field[name], 1)
        return raw

    def _applied(
        self, raw: bytes | None, edited: bytes | None, edits: list[ValueEdit], depth: int
    ) -> bytes | None:
        value, base = (parse(each, exact=True) if each else UNSET for each in (raw, edited))
        new = self._differ.patcher.apply(edits, base, value, depth)
        # What was not changed keeps its bytes, and so its line in a diff.
        if new is UNSET:
            return None
        return raw if value is not UNSET and encode(new) == encode(value) else encode(new)
