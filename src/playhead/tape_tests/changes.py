"""All that differs between a recorded request and the one that the agent sent in its place.

The requests are compared as they were sent, so that each change can be made to a tape. Whether a
change counts is left to matching: one that leaves the request's key as it was is dropped.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

from msgspec import UNSET, Struct, structs

from playhead.compare.alignment import paired
from playhead.compare.volatile import Volatile
from playhead.model.history import Entry
from playhead.model.messages import ToolCall, ToolResult
from playhead.model.records import Request
from playhead.model.values import Json, encode, fingerprint, parse
from playhead.providers.parse_cache import ParseCache
from playhead.providers.rendering import dialect_of
from playhead.tape_tests.hunks import spelled
from playhead.tape_tests.patches import ORDER, Patcher, ValueEdit, name_of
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
    before: str = ""
    after: str = ""
    gap: str | None = None
    """The text since the change before it, where that is short."""
    varies: Varying | None = None

    @property
    def label(self) -> str:
        """The last words before it, which tell what a value is for."""
        return " ".join(re.findall(r"(?<![\w/…-])[^\W\d]+(?![\w/-])", self.before)[-2:])


def pieces_of(request: Request) -> dict[str, bytes]:
    return {PATH: encode(re.split("(?=[/:?&])", request.envelope.path)), **request.envelope.fields}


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
        self.recorded, self.patcher = recorded, Patcher(volatile)
        self._parse_cache, self._ignore = parse_cache, frozenset(ignore)
        self._dialect = dialect_of(recorded.envelope)
        self.message_key = cache(self._message_key)
        self.changes: list[tuple[RequestChange, ValueEdit]] = []
        old, new = recorded.envelope, got.envelope
        if old.blob or new.blob or (old.api.name, old.list_field) != (new.api.name, new.list_field):
            return
        self._compare_fields(pieces_of(recorded), pieces_of(got))
        if old.list_field and self._ignore.isdisjoint(old.api.history_fields):
            self._compare_messages(
                old.list_field, recorded.history.entries(), got.history.entries()
            )
        self._pair_moved_values()

    def _compare_fields(self, old: dict[str, bytes], new: dict[str, bytes]) -> None:
        for name in old | new:
            if old.get(name) == new.get(name):
                continue
            a, b = (parse(side[name], exact=True) if name in side else UNSET for side in (old, new))
            for edits in self.patcher.walk((name,), a, b):
                if edits[0].path[-1] is ORDER and not self._order_counts:
                    continue
                value = self.patcher.apply(edits, a, a, 1)
                if self._key_with(name, value) != self.recorded.key(self._ignore):
                    self._keep(self._place_in_field(name, a, b, edits[0]), edits)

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
                for edits in self.patcher.walk((field, index), x, y):
                    if (
                        not (a and b)
                        or self._digest(self.patcher.apply(edits, x, x, 2)) != a.digest
                    ):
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
        results = sorted(self.patcher.blank(part) for part in parts if isinstance(part, ToolResult))
        others = [part for part in parts if not isinstance(part, ToolResult)]
        return self.patcher.blank((message.role, message.extra, others)), *results

    def _pair_values(self, old: bytes, new: bytes) -> None:
        sides = (self.patcher.volatile.find(raw.decode()) for raw in (old, new))
        for a, b in zip(*sides, strict=False):
            self.patcher.hunks.renamed.setdefault(b.value, a.value)

    def _pair_moved_values(self) -> None:
        """A value that an edit took out in one place and put in at another is the same value."""
        renamed = self.patcher.hunks.renamed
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
        for previous, edit in zip([None, *edits], edits, strict=False):
            change = self._shown(place, edit)
            if previous and previous.hunk and edit.hunk:
                tokens = self.patcher.hunks.tokens(edit.old)[previous.hunk.stop : edit.hunk.start]
                if len(gap := spelled(tokens)) <= 2 * _CONTEXT:
                    change = structs.replace(change, gap=gap)
            self.changes.append((change, edit))

    def _shown(self, place: str, edit: ValueEdit) -> RequestChange:
        hunk = edit.hunk
        if hunk is None:
            names = [step for step in edit.path[1:] if isinstance(step, str)]
            key = fingerprint(
                (place, names, self.patcher.blank(edit.old), self.patcher.blank(edit.new))
            ).hex()
            field = f"{edit.path[-1]}: " if names and isinstance(edit.path[-1], str) else ""
            if edit.path[-1] is ORDER:
                field = "the order of properties: "
            old, new = ("" if v is UNSET else encode(v).decode() for v in (edit.old, edit.new))
            return RequestChange(key, place, _cut(old), _cut(new), field)
        tokens = self.patcher.hunks.tokens(edit.old)
        before = spelled(tokens[max(hunk.start - _CONTEXT, 0) : hunk.start])
        after = spelled(tokens[hunk.stop : hunk.stop + _CONTEXT])
        value = None
        if len(hunk.old) == len(hunk.new) == 1 and place != _MODEL:
            value = varying(hunk.old[0], hunk.new[0], before)
        words = [[token.compared for token in side] for side in (hunk.old, hunk.new)]
        # Words that were only added or removed can be cut out of their text at several places.
        identity = words if all(words) else list(map(sorted, words))
        return RequestChange(
            fingerprint((place, value.family if value and value.evident else identity)).hex(),
            place,
            _cut(spelled(hunk.old)),
            _cut(spelled(hunk.new)),
            "…" + before[-_CONTEXT:] if len(before) > _CONTEXT else before,
            after[:_CONTEXT] + "…" if len(after) > _CONTEXT else after,
            varies=value,
        )


def _place_of(entry: Entry) -> str:
    if entry.is_system:
        return _SYSTEM
    if entry.results:
        return "a tool result"
    return {"user": "a user message", "assistant": "an assistant message"}.get(
        entry.message.role, "a message"
    )


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
