"""A request's messages, shared with earlier requests and digested turn by turn.

A turn is a stretch of assistant messages and everything up to the next one. Tool results are
paired with their calls inside a turn, so a turn's digest depends on nothing outside it, and a
history's digest grows from its parent's at the cost of the new turns alone.

The leading system messages may change on every call, so they stay out of that chain. Their own
digest goes in front of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from operator import attrgetter
from typing import NamedTuple

from playhead.model.messages import SYSTEM_ROLES, Message, Part, ToolCall, ToolResult
from playhead.model.values import digest, encode, fingerprint

# Clients move cache markers and append prefills within the last few turns. A change further back
# is digested from the start.
_RECENT_TURNS = 6
_DIGEST_SIZE = 16


class Entry:
    """One message: as it was sent, and as it reads."""

    __slots__ = ("calls", "digest", "from_model", "is_system", "message", "raw", "results", "shape")

    def __init__(self, raw: bytes, message: Message) -> None:
        self.raw = raw
        self.message = message
        self.from_model = message.role == "assistant"
        self.calls: tuple[ToolCall, ...] = ()
        self.results: tuple[tuple[ToolResult, bytes], ...] = ()
        shape: list[object] = [message.role, message.extra]
        calls, results = [], []
        for part in message.parts:
            if type(part) is ToolCall:
                calls.append(part)
                shape.append((part.name, part.arguments, part.extra))
            elif type(part) is ToolResult:
                results.append((part, fingerprint((part.name, part.content, part.extra))))
                shape.append(None)
            else:
                shape.append(part)
        self.is_system = message.role in SYSTEM_ROLES and not calls and not results
        # The shape leaves out call ids and results, which the turn digests in paired order.
        self.shape = self.digest = fingerprint(shape)
        if calls:
            self.calls = tuple(calls)
        if results:
            self.results = tuple(results)
            self.digest = digest(self.shape + b"".join([content for _, content in results]))


class PairedResult(NamedTuple):
    """A tool result, the call that it answers, and where it stands in the history."""

    position: int | None
    """Of the call within its turn; None if the turn does not hold the call."""
    result: ToolResult
    digest: bytes
    message: int
    ordinal: int
    """Among the results of its message."""

    @property
    def place(self) -> tuple[int, int]:
        return self.message, self.ordinal


class Turn(NamedTuple):
    start: int
    stem: bytes
    """The digest of all that comes before this turn."""
    anchor: bytes
    """The digest of the one message before this turn, which outlives a sliding window."""
    entries: Sequence[Entry]

    @property
    def calls(self) -> list[ToolCall]:
        return [call for entry in self.entries for call in entry.calls]

    def echo(self) -> bytes:
        parts: list[Part] = []
        for entry in self.entries:
            if entry.from_model:
                parts += entry.message.parts
        return Message("assistant", tuple(parts)).echo()

    def pairs(self) -> list[PairedResult]:
        """The turn's results, in the order sent."""
        waiting: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for position, call in reversed(list(enumerate(self.calls))):
            for key in {(call.id, call.name), (call.id, ""), ("", call.name)}:
                waiting[key].append(position)
        answered: set[int | None] = set()
        pairs = []
        for index, entry in enumerate(self.entries, self.start):
            for ordinal, (result, content) in enumerate(entry.results):
                queue = waiting[result.id, result.name]
                while queue and queue[-1] in answered:
                    queue.pop()
                paired = queue.pop() if queue else None
                answered.add(paired)
                pairs.append(PairedResult(paired, result, content, index, ordinal))
        return pairs

    def links(self) -> tuple[list[tuple[int | str, PairedResult]], list[str]]:
        """Each result with what identifies its call, in call order, and the unanswered ids.

        An id counts only where position cannot stand in for it.
        """
        pairs = self.pairs()
        pairs.sort(key=lambda p: (-1, p.result.id) if p.position is None else (p.position, ""))
        answered = {pair.position for pair in pairs}
        return (
            [(pair.result.id if pair.position is None else pair.position, pair) for pair in pairs],
            [call.id for position, call in enumerate(self.calls) if position not in answered],
        )

    def digest(self) -> bytes:
        shapes = bytearray()
        calls: list[ToolCall] = []
        results: list[tuple[ToolResult, bytes]] = []
        for entry in self.entries:
            shapes += entry.shape
            calls += entry.calls
            results += entry.results
        if len(calls) == len(results) and all(
            call.id == result.id and result.name in ("", call.name)
            for call, (result, _) in zip(calls, results, strict=True)
        ):
            return digest(shapes + b"".join([content for _, content in results]))
        links, unanswered = self.links()
        labels = [label for label, _ in links]
        contents = b"".join([pair.digest for _, pair in links])
        if unanswered or labels != list(range(len(labels))):
            contents += encode((labels, unanswered))
        return digest(shapes + contents)


class History:
    """The first `keep` entries of `parent`, then `tail`.

    A `head` takes the place of the parent's leading system messages, and is as long as they are.
    """

    __slots__ = (
        "digest",
        "digested",
        "head",
        "keep",
        "length",
        "parent",
        "recent",
        "system",
        "tail",
    )

    def __init__(
        self,
        tail: Sequence[Entry] = (),
        parent: History | None = None,
        keep: int = 0,
        head: Sequence[Entry] = (),
    ) -> None:
        self.tail = tail
        self.parent = parent = parent if keep else None
        self.keep = keep
        self.head = head
        self.length = keep + len(tail)
        self.system: Sequence[Entry] = head or (parent.system if parent else ())
        if keep <= len(self.system):
            self.system = leading_system(chain(self.system[:keep], tail))
        known: tuple[Turn, ...] = parent.recent if parent else ()
        stem = parent.digest if parent else b""
        if head:
            # A turn that holds the old system messages is of no use.
            known = under_system(head, known) if known[0].start else ()
            stem = system_digest(head) + without_system(stem)
        if parent and known and keep == parent.length and _opens_turn(known[-1], tail):
            start, anchor = keep, known[-1].entries[-1].digest
        else:
            known = tuple([turn for turn in known if turn.start < keep])
            start, stem, anchor = known[-1][:3] if known else (0, b"", b"")
            known = known[:-1]
        self.digested = self.length - start
        """How many entries had to be digested to make this history."""
        turns = list(known)
        for turn, stem_after in split_turns(self.entries(start), start, stem, anchor, self.system):
            turns.append(turn)
            stem = stem_after
        self.digest: bytes = stem
        self.recent: tuple[Turn, ...] = tuple(turns[-_RECENT_TURNS:])

    def __len__(self) -> int:
        return self.length

    @property
    def last(self) -> Entry | None:
        return self.recent[-1].entries[-1] if self.recent else None

    @property
    def added(self) -> Sequence[Entry]:
        """The entries that do not come from the parent."""
        return [*self.head, *self.tail] if self.head else self.tail

    def entries(self, start: int = 0, stop: int | None = None) -> Sequence[Entry]:
        if start == self.keep and stop is None:
            return self.tail
        stop = self.length if stop is None else min(stop, self.length)
        # An ancestor may have other system messages.
        system, start = self.system[start:stop], max(start, len(self.system))
        stretches = []
        node: History | None = self
        while node is not None and stop > start:
            if stop > node.keep:
                stretches.append(node.tail[max(start - node.keep, 0) : stop - node.keep])
                stop = node.keep
            node = node.parent
        stretches.append(system)
        return [entry for stretch in reversed(stretches) for entry in stretch]

    def turns(self) -> Sequence[Turn]:
        if not self.recent or self.recent[0].start == 0:
            return self.recent
        return [turn for turn, _ in split_turns(self.entries(), 0, b"", b"", self.system)]


def _opens_turn(last: Turn, tail: Sequence[Entry]) -> bool:
    return bool(tail) and tail[0].from_model and not last.entries[-1].from_model


def without_system(stem: bytes) -> bytes:
    """Of a history's digest or a turn's stem, the part that the system prompt does not change."""
    return stem[-_DIGEST_SIZE:]


def only_system(stem: bytes) -> bytes:
    """The other part."""
    return stem[:-_DIGEST_SIZE]


def leading_system(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(takewhile(attrgetter("is_system"), entries))


def system_digest(system: Sequence[Entry]) -> bytes:
    return digest(b"".join([entry.digest for entry in system])) if system else b""


def under_system(system: Sequence[Entry], turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """`turns` with the stems and anchors that they have after these system messages."""
    front, count = system_digest(system), len(system)
    return tuple(
        [
            Turn(
                start,
                stem and front + without_system(stem),
                system[-1].digest if stem and start == count else anchor,
                entries,
            )
            for start, stem, anchor, entries in turns
        ]
    )


def split_turns(
    entries: Sequence[Entry], start: int, stem: bytes, anchor: bytes, system: Sequence[Entry]
) -> Iterator[tuple[Turn, bytes]]:
    """Each turn, with the digest of the history up to its end."""
    first, count = 0, len(entries)
    front = only_system(stem) if start else system_digest(system)
    chained = without_system(stem)
    for end in range(1, count + 1):
        if end == count or (entries[end].from_model and not entries[end - 1].from_model):
            turn = rest = Turn(start + first, stem, anchor, entries[first:end])
            if system and not turn.start:
                rest = Turn(len(system), stem, anchor, entries[len(system) : end])
            chained = digest(chained + rest.digest())
            stem, anchor, first = front + chained, entries[end - 1].digest, end
            yield turn, stem
