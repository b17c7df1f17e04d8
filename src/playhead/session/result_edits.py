"""Puts a fork's edited results, and those that it restores, in the place of the agent's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from playhead.compare.edited_results import Issued, Replacement, edit_identity
from playhead.model.history import (
    Entry,
    PairedResult,
    Turn,
    leading_system,
    system_digest,
    under_system,
)
from playhead.model.messages import Answer
from playhead.model.observations import labelled_like, pieces
from playhead.model.records import Call, Request
from playhead.model.tape import Tape
from playhead.model.turn_scan import Recent, TurnScan
from playhead.model.values import Json, JsonObject, as_text, encode, parse
from playhead.providers.dialect import Dialect
from playhead.providers.parse_cache import ParseCache
from playhead.replaying.machine import Replay
from playhead.session.edited_media import set_edited_result
from playhead.session.fork_heads import Quoted
from playhead.session.passages import Passage, passages, with_texts
from playhead.session.quoted_results import EditLost, QuotedResults
from playhead.session.restorations import Restorations
from playhead.session.twin_calls import TwinCalls

_HAS_TWIN = "another call of {} has the same arguments and no id of its own to tell them apart"


@dataclass(frozen=True)
class _Holders:
    """The turns of a history that may hold such a result. Later turns seldom add to them."""

    turns: tuple[Turn, ...] = ()
    changed: Recent[dict[int, Entry]] = field(default_factory=Recent)
    """Their new messages by place, for each state of what else that depends on."""
    located: Recent[list[PairedResult | None]] = field(default_factory=Recent)
    """Where each edit's result stands, for the same states."""


class ResultEdits:
    def __init__(self, tape: Tape, parse_cache: ParseCache) -> None:
        self._tape, self._parse_cache = tape, parse_cache
        # If the agent sends results in the API's own way, its user messages are the user's.
        self._may_observe = {tool.is_observed for tool in tape.tool_steps if tool.reply} != {False}
        self._issued = Issued()
        self._edits: list[Replacement] = []
        self._quotes = QuotedResults(tape, self._may_observe)
        self._scanned_quotes = 0
        self._twins = TwinCalls()
        self._restored = Restorations(self._issued)
        self._scan: TurnScan[_Holders] | None = None
        self._digests: set[bytes] = set()
        """Of the system prompts and the messages by which a result's call may be known."""
        self.applied: set[bytes] = set()
        """The identities of the edited results that have reached the provider."""

    def __bool__(self) -> bool:
        return bool(self._edits or self._restored)

    def note(self, call: Call, answer: Answer) -> None:
        known = len(self._edits)
        for position, tool_call in enumerate(answer.message.calls):
            self._issued.add(tool_call, position)
            if position in call.edited_results:
                result = call.edited_results[position]
                edit = Replacement.of(result, tool_call, position, call.request, self._issued)
                self._edits.append(edit)
                self._look_for(edit)
        self._quotes.note(call.request, answer, self._edits[known:])
        self._twins.note(call.request.history, answer.message.calls, self._edits[known:])

    def see(self, request: Request) -> None:
        """Comes before a live request is rewritten."""
        self._quotes.see(request)
        if self._quotes.revision != self._scanned_quotes:
            self._scan, self._scanned_quotes = None, self._quotes.revision

    def in_head(self, request: Request, is_listed: bool, with_prompts: bool) -> Quoted:
        """Each text outside the messages that passes on an edited result, and that as edited."""
        quoted = self._quotes.in_head(request, is_listed, with_prompts)
        return tuple((each.text, self._edited(each)) for each in quoted)

    def _edited(self, passage: Passage) -> str:
        text, edits = self._quotes.edited(passage)
        self.applied |= edits
        return text

    def note_drift(self, replay: Replay) -> None:
        for restoration in self._restored.follow(replay):
            self._look_for(restoration.replacement)

    def _look_for(self, replacement: Replacement) -> None:
        self._digests |= {replacement.system, replacement.anchor}
        self._scan = None

    def put_in(self, dialect: Dialect, entries: list[Entry]) -> list[Entry]:
        if not self:
            return entries
        self._scan = self._scan or TurnScan(_Holders(), self._step)
        holders, system = self._scan.over(entries)[-1], leading_system(entries)
        # System prompts that no result's call had are all alike here.
        known = self._digests & {system_digest(system), *(it.digest for it in system[-1:])}
        key = dialect, self._issued.revision, frozenset(known)

        def make() -> dict[int, Entry]:
            return self._changed(dialect, entries, under_system(system, holders.turns))

        def locate() -> list[PairedResult | None]:
            turns = under_system(system, holders.turns)
            return [edit.locate(turns) for edit in self._edits]

        # Any later turn may hold a twin, so this is asked on every call.
        if self._twins:
            for edit, found in zip(self._edits, holders.located.made(key, locate), strict=True):
                if found and self._twins.may_own(edit, found, entries):
                    raise EditLost(None, _HAS_TWIN.format(edit.call.name))
        edited = entries.copy()
        for place, entry in holders.changed.made(key, make).items():
            edited[place] = entry
        return edited

    def _step(self, holders: _Holders, turn: Turn) -> _Holders:
        # The first turn's anchor may be a system message, which the scan does not follow.
        is_first, is_restored = not holders.turns, self._restored.may_be_in(turn)
        is_quoted = self._quotes.revision and any(self._quoted([turn]))
        if is_first or is_restored or is_quoted or any(e.may_be_in(turn) for e in self._edits):
            return _Holders((*holders.turns, turn))
        return holders

    def _quoted(self, turns: Sequence[Turn]) -> Iterator[Passage]:
        sent = (each for turn in turns for each in passages(turn.start, turn.entries))
        return filter(self._quotes.changes, sent)

    def _changed(
        self, dialect: Dialect, entries: list[Entry], turns: Sequence[Turn]
    ) -> dict[int, Entry]:
        items: dict[int, JsonObject] = {}

        def item(place: int) -> JsonObject:
            if place not in items:
                items[place] = parse(entries[place].raw, exact=True)
            return items[place]

        observed: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for pair, restoration in self._restored.within(turns):
            if restoration.drift.piece is None:
                restoration.apply(dialect, item(pair.message), pair.ordinal)
            else:
                observed[pair.message][pair.ordinal] = restoration.replacement.result
        for edit in self._edits:
            if found := edit.locate(turns):
                set_edited_result(self._tape, dialect, item(found.message), found, edit)
            elif self._may_observe and (found := edit.locate_observation(turns)):
                texts, text = observed[found.message], as_text(edit.result)
                if found.ordinal in texts:  # Parallel calls share one message.
                    texts[found.ordinal] += f"\n{text}"
                else:
                    texts[found.ordinal] = labelled_like(found.result.content, text)
            else:
                continue
            self.applied.add(edit_identity(edit.call, edit.position, edit.result))
        for place, texts in observed.items():
            old = pieces(entries[place].message)
            new = "\n".join([texts.get(piece, text) for piece, text in enumerate(old)])
            items[place] = _with_text(item(place), "\n".join(old), new)
        for each in self._quoted(turns):
            items[each.place] = _with_text(item(each.place), each.text, self._edited(each))
        return {
            place: self._parse_cache.entry(dialect, data)
            for place, each in items.items()
            if (data := encode(each)) != encode(parse(entries[place].raw, exact=True))
        }


def _with_text(value: Json, old: str, new: str) -> Json:
    return with_texts(value, lambda text: new if text == old else text)
