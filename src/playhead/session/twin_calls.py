"""Tool calls with no id of their own that a later request cannot tell from an edited one."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from playhead.compare.edited_results import Replacement
from playhead.model.history import Entry, History, PairedResult, Turn
from playhead.model.messages import ToolCall
from playhead.model.turn_scan import TurnScan


@dataclass
class _Edited:
    edit: Replacement
    opening: list[bytes]
    twins: int

    def alike_after(self, place: int, entries: list[Entry]) -> int:
        """How many answers in the turns that follow a message make a call like the edited one."""
        counts = self._scan.over(entries)
        return counts[-1][1] - counts[bisect_right(counts, place, key=itemgetter(0)) - 1][1]

    @cached_property
    def _scan(self) -> TurnScan[tuple[int, int]]:
        """Gives each turn's start, and the count up to its end."""

        def step(before: tuple[int, int], turn: Turn) -> tuple[int, int]:
            asks = self.edit.call.asks
            alike = sum(any(call.asks == asks for call in entry.calls) for entry in turn.entries)
            return turn.start, before[1] + alike

        return TurnScan((0, 0), step)


class TwinCalls:
    def __init__(self) -> None:
        self._edited: list[_Edited] = []
        self._unanswered: Counter[bytes] = Counter()
        """By a history's digest, how many answers to it still wait for their tools' results."""

    def note(self, history: History, calls: list[ToolCall], edits: list[Replacement]) -> None:
        """For each answer. `edits` are those of its calls."""
        for turn in history.recent[-1:]:
            self._unanswered[turn.stem] = max(self._unanswered[turn.stem] - 1, 0)
        for each in self._edited:
            edit = each.edit
            if any(call.asks == edit.call.asks for call in calls[edit.position :][:1]):
                follows_alike = history.last is not None and history.last.digest == edit.anchor
                each.twins += follows_alike or _opening(history) == each.opening
        waiting = self._unanswered[history.digest]
        self._edited += [_Edited(edit, _opening(history), waiting) for edit in edits]
        self._unanswered[history.digest] += bool(calls)

    def __bool__(self) -> bool:
        return any(each.twins and not each.edit.is_named for each in self._edited)

    def may_own(self, edit: Replacement, found: PairedResult, entries: list[Entry]) -> bool:
        """Whether the result that was found may be a twin's.

        A twin that does not follow it is in a conversation just like this one, or a sliding window
        has moved it into the edited call's place.
        """
        own = next(each for each in self._edited if each.edit is edit)
        if edit.is_named or not own.twins:
            return False
        return own.twins > own.alike_after(found.message, entries)


def _opening(history: History) -> list[bytes]:
    first = len(history.system)
    return [entry.digest for entry in history.entries(first, first + 1)]
