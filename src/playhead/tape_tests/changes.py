"""All that differs between a recorded request and the one that the agent sent in its place.

The requests are compared as they were sent, so that a report can quote them. Whether a change
counts is left to matching: one that leaves the request's key as it was is dropped.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache

from msgspec import UNSET, Struct, structs

from playhead.compare.alignment import paired
from playhead.compare.volatile import Volatile
from playhead.model.history import Entry
from playhead.model.messages import ToolCall, ToolResult
from playhead.model.records import Request
from playhead.model.values import Json, encode, fingerprint, parse
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import request_body
from playhead.providers.rendering import dialect_of
from playhead.tape_tests.hunks import Hunk, Token, spelled
from playhead.tape_tests.value_edits import ORDER, EditFinder, ValueEdit, name_of, with_new_value
from playhead.tape_tests.varying import Varying, varying

PATH = ":path"
"""Stands among a request's fields for the pieces of its URL, which may name the model."""
_CONTEXT = 40
_LONGEST_SHOWN = 400
_SYSTEM, _MODEL = "the system prompt", "the model"


class RequestChange(Struct, frozen=True, omit_defaults=True):
    """An edit as a report shows it."""

    key: str
    """The same in every tape that has this edit."""
    place: str
    old: str
    new: str
    quote: tuple[str, str]
    """The text around it, as it was recorded and as it was sent."""
    before: str = ""
    varies: Varying | None = None

    @property
    def label(self) -> str:
        """The last words before it, which tell what a value is for."""
        return " ".join(re.findall(r"(?<![\w/…-])[^\W\d]+(?![\w/-])", self.before)[-2:])


def _pieces_of(request: Request, left_out: str | None) -> dict[str, bytes]:
    fields = {name: raw for name, raw in request.envelope.fields.items() if name != left_out}
    return {PATH: encode(re.split("(?=[/:?&])", request.envelope.path)), **fields}


class Differ:
    """`changes` is empty if the two are too unlike to be told apart piece by piece."""

    def __init__(
        self,
        recorded: Request,
        got: Request,
        parse_cache: ParseCache,
        ignore: Iterable[str],
        volatile: Volatile,
        order_counts: bool,
    ) -> None:
        self._order_counts = order_counts
        self.recorded, self.finder = recorded, EditFinder(volatile)
        self._parse_cache, self._ignore = parse_cache, frozenset(ignore)
        self._dialect = dialect_of(recorded.envelope)
        self.message_key = cache(self._message_key)
        self.changes: list[tuple[RequestChange, ValueEdit]] = []
        old, new = recorded.envelope, got.envelope
        if old.blob or new.blob or old.api.name != new.api.name:
            return
        listed = old.list_field or new.list_field
        self._compare_fields(_pieces_of(recorded, listed), _pieces_of(got, listed))
        if listed and old.list_field != new.list_field:
            self._compare_list_with_text(listed, got)
        elif old.list_field and self._ignore.isdisjoint(old.api.history_fields):
            self._compare_messages(
                old.list_field, recorded.history.entries(), got.history.entries()
            )
        self._pair_moved_values()

    def _compare_fields(self, old: dict[str, bytes], new: dict[str, bytes]) -> None:
        for name in old | new:
            if old.get(name) == new.get(name):
                continue
            a, b = (parse(side[name], exact=True) if name in side else UNSET for side in (old, new))
            for edits in self.finder.walk((name,), a, b):
                if edits[0].path[-1] is ORDER and not self._order_counts:
                    continue
                value = with_new_value(a, edits[0], 1)
                if self._key_with(name, value) != self.recorded.key(self._ignore):
                    self._keep(self._place_in_field(name, a, b, edits[0]), edits)

    def _compare_list_with_text(self, name: str, got: Request) -> None:
        if name in self._ignore or self.recorded.history.digest == got.history.digest:
            return
        old, new = (parse(request_body(r), True).get(name, UNSET) for r in (self.recorded, got))
        edit = ValueEdit((name,), old, new)
        self._keep(self._place_in_field(name, old, new, edit), [edit])

    def _compare_messages(self, field: str, old: Sequence[Entry], new: Sequence[Entry]) -> None:
        pairs: list[tuple[int, Json, Json]] = list(
            paired(old, new, self.message_key, lambda entry: entry.message.role)
        )
        # Tool results may come in any order, so those that only moved are no edit.
        moved = {self.message_key(a) for _, a, _ in pairs if a and a.results}
        moved &= {self.message_key(b) for _, _, b in pairs if b}
        for index, a, b in pairs:
            if a and b and self.message_key(a) == self.message_key(b):
                self._pair_values(a.raw, b.raw)
            elif any(self.message_key(entry) not in moved for entry in (a, b) if entry):
                x, y = (parse(entry.raw, exact=True) if entry else UNSET for entry in (a, b))
                for edits in self.finder.walk((field, index), x, y):
                    if not (a and b) or self._digest(with_new_value(x, edits[0], 2)) != a.digest:
                        self._keep(_place_of(a or b), edits)

    def _key_with(self, name: str, value: Json) -> bytes:
        envelope = self.recorded.envelope
        fields = {each: raw for each, raw in envelope.fields.items() if each != name}
        if name != PATH and value is not UNSET:
            fields[name] = encode(value)
        path = "".join(value) if name == PATH else envelope.path
        changed = self._parse_cache.envelope(
            envelope.upstream, envelope.method, path, fields, envelope.list_field
        )
        history = self.recorded.history if envelope.list_field else None
        return self._parse_cache.request(changed, history).key(self._ignore)

    def _digest(self, message: Json) -> bytes:
        return self._parse_cache.entry(self._dialect, encode(message)).digest

    def _message_key(self, entry: Entry) -> Hashable:
        message = entry.message
        parts = [
            structs.replace(part, id="") if isinstance(part, ToolCall | ToolResult) else part
            for part in message.parts
        ]
        results = sorted(self.finder.blank(part) for part in parts if isinstance(part, ToolResult))
        others = [part for part in parts if not isinstance(part, ToolResult)]
        return self.finder.blank((message.role, message.extra, others)), *results

    def _pair_values(self, old: bytes, new: bytes) -> None:
        sides = (self.finder.volatile.find(raw.decode()) for raw in (old, new))
        for a, b in zip(*sides, strict=False):
            self.finder.hunks.renamed.setdefault(b.value, a.value)

    def _pair_moved_values(self) -> None:
        """A value that an edit took out in one place and put in at another is the same value."""
        renamed = self.finder.hunks.renamed
        hunks = [edit.hunk for _, edit in self.changes if edit.hunk]
        taken = set(renamed.values())
        gone: defaultdict[str, deque[str]] = defaultdict(deque)
        for old in dict.fromkeys(token for hunk in hunks for token in hunk.old):
            if old.volatile and old.text not in taken:
                gone[old.kind].append(old.text)
        for new in (token for hunk in hunks for token in hunk.new):
            if new.volatile and new.text not in renamed and gone[new.kind]:
                renamed[new.text] = gone[new.kind].popleft()

    def _place_in_field(self, name: str, old: Json, new: Json, edit: ValueEdit) -> str:
        envelope = self.recorded.envelope
        if name == PATH:
            return _MODEL if edit.old == f"/{envelope.model}" else "the URL"
        if name == "model":
            return _MODEL
        if name in envelope.api.history_fields and envelope.api.conversational:
            return "a user message"
        setup = self._dialect.read_setup({name: new if old is UNSET else old})
        if setup.system:
            return _SYSTEM
        if name != "tools":
            return "the parameter " + ".".join(each for each in edit.path if isinstance(each, str))
        for step in edit.path[1:-1]:
            if tool := name_of(old := old[step]):
                return f"the tool {tool}"
        tool = name_of(edit.old) or name_of(edit.new)
        return f"the tool {tool}" if tool else "the tools"

    def _keep(self, place: str, edits: list[ValueEdit]) -> None:
        first, hunks = edits[0], [edit.hunk for edit in edits if edit.hunk]
        changes = self._of_text(place, first, hunks) if hunks else [self._of_value(place, first)]
        self.changes += zip(changes, edits, strict=True)

    def _of_value(self, place: str, edit: ValueEdit) -> RequestChange:
        names = [step for step in edit.path[1:] if isinstance(step, str)]
        key = fingerprint((place, names, self.finder.blank(edit.old), self.finder.blank(edit.new)))
        field = f"{edit.path[-1]}: " if names and isinstance(edit.path[-1], str) else ""
        if edit.path[-1] is ORDER:
            field = "the order of properties: "
        old, new = ("" if v is UNSET else _cut(encode(v).decode()) for v in (edit.old, edit.new))
        quote = old and field + old, new and field + new
        return RequestChange(key.hex(), place, old, new, quote, field)

    def _of_text(self, place: str, edit: ValueEdit, hunks: list[Hunk]) -> list[RequestChange]:
        old, new = map(self.finder.hunks.tokens, (edit.old, edit.new))
        changes, passages = [], defaultdict[int, set[str]](set)
        for hunk, quote in zip(hunks, _quotes(old, new, hunks), strict=True):
            before = spelled(old[max(hunk.start - _CONTEXT, 0) : hunk.start])
            value = None
            if len(hunk.old) == len(hunk.new) == 1 and place != _MODEL:
                value = varying(hunk.old[0], hunk.new[0], before)
            words = [[token.compared for token in side] for side in (hunk.old, hunk.new)]
            # Words that were only added or removed can be cut out of their text at several places.
            identity = words if all(words) else list(map(sorted, words))
            key = fingerprint((place, value.family if value and value.evident else identity)).hex()
            sides = _cut(spelled(hunk.old)), _cut(spelled(hunk.new))
            changes.append(RequestChange(key, place, *sides, quote, _ending(before), value))
            if not value:
                passages[hunk.passage].add(key)
        # A rewritten sentence is one edit, however many of its words happen to stay.
        keys = {at: fingerprint(sorted(each)).hex() for at, each in passages.items()}
        return [
            change if change.varies else structs.replace(change, key=keys[hunk.passage])
            for change, hunk in zip(changes, hunks, strict=True)
        ]


def _quotes(
    old: Sequence[Token], new: Sequence[Token], hunks: Sequence[Hunk]
) -> Iterator[tuple[str, str]]:
    """One for each hunk. Those that stand close together share it."""
    groups = [[hunks[0]]]
    for hunk in hunks[1:]:
        first, last = groups[-1][0], groups[-1][-1]
        spans = old[first.start : hunk.stop], new[first.new_start : hunk.new_stop]
        is_near = len(spelled(old[last.stop : hunk.start])) <= 2 * _CONTEXT
        if is_near and all(len(spelled(span)) <= _LONGEST_SHOWN for span in spans):
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    for group in groups:
        first, last = group[0], group[-1]
        quote = _excerpt(old, first.start, last.stop), _excerpt(new, first.new_start, last.new_stop)
        yield from [quote] * len(group)


def _excerpt(tokens: Sequence[Token], start: int, stop: int) -> str:
    before = spelled(tokens[max(start - _CONTEXT, 0) : start])
    after = spelled(tokens[stop : stop + _CONTEXT])
    return _ending(before) + _cut(spelled(tokens[start:stop])) + _cut(after, _CONTEXT)


def _ending(text: str) -> str:
    return "…" + text[-_CONTEXT:] if len(text) > _CONTEXT else text


def _place_of(entry: Entry) -> str:
    if entry.is_system:
        return _SYSTEM
    if entry.results:
        return "a tool result"
    return {"user": "a user message", "assistant": "an assistant message"}.get(
        entry.message.role, "a message"
    )


def _cut(text: str, longest: int = _LONGEST_SHOWN) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"
