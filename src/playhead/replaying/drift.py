"""Tool results that are not the recorded ones, and what a live model is shown in their place."""

from collections.abc import Iterable, Iterator

from playhead.compare.mismatch import Comparer
from playhead.compare.renaming import Name, Renaming
from playhead.compare.results import as_traced
from playhead.compare.walker import first
from playhead.model.history import Turn
from playhead.model.records import Request, RestoredResult
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import Json, as_text, encode, parse
from playhead.replaying.edits import Plan, is_dropped, is_edited
from playhead.replaying.events import Drift, Serve
from playhead.secrets.finding_again import find_in_result, lacks_shown
from playhead.secrets.markers import MARKER_START
from playhead.secrets.masker import Masker


class DriftTrack:
    def __init__(
        self,
        tape: Tape,
        plan: Plan | None,
        compares_results: bool,
        masker: Masker | None,
        renaming: Renaming | None,
    ) -> None:
        self._steps, self._plan, self._compares_results = tape.steps, plan, compares_results
        self._masker, self._renaming = masker, renaming
        self.found: dict[int, Drift] = {}
        """By tool step, as the agent first sent each."""
        self._with_tokens: list[Drift] = []

    @property
    def steps(self) -> list[int]:
        return sorted(step for step, drift in self.found.items() if not drift.is_noise)

    def add(self, drifts: Iterable[Drift]) -> None:
        for drift in drifts:
            if self.found.setdefault(drift.step, drift) is drift and self._lacks_token(drift):
                self._with_tokens.append(drift)

    def find_tokens(self, request: Request) -> None:
        """In results that drifted at another process. Its events hold no secret."""
        for turn in request.history.turns() if self._with_tokens else ():
            for drift in self._with_tokens.copy():
                tool = self.tool(drift)
                if (pair := tool.reply_in(turn)) and pair.digest == drift.sent:
                    self._with_tokens.remove(drift)
                    self._drift(tool, turn, None)

    def _lacks_token(self, drift: Drift) -> bool:
        masker = self._masker
        return masker is not None and lacks_shown(masker, recorded_result(self.tool(drift)).content)

    def served(self, serve: Serve, request: Request) -> tuple[Drift, ...]:
        """Among the results that a matched step was the first to carry."""
        recent = request.history.recent
        if not (serve.step.carried and recent):
            return ()
        turns = {turn.start: turn for turn in recent}
        carried = (
            (tool, turns.get(tool.place.turn_start, recent[-1]))
            for tool in serve.step.carried
            if tool.place
        )
        return tuple(self._within(carried, serve.names))

    def unmatched(
        self, request: Request, tools: list[ToolStep], turn: Turn | None, running: list[ToolStep]
    ) -> tuple[Drift, ...]:
        """`turn` is the one that follows the answer that asked for `tools`."""
        carried = [(tool, turn) for tool in tools] if turn else []
        for last in request.history.recent[-1:]:
            # An error that is added to the last message has no turn of its own.
            carried += [(tool, last) for tool in running if tool.place and tool.place.piece]
        return tuple(self._within(carried))

    def _within(
        self, carried: Iterable[tuple[ToolStep, Turn]], names: Iterable[Name] = ()
    ) -> Iterator[Drift]:
        """`carried` has recorded tools, each with the agent's turn that should hold its result."""
        renaming = self._renaming and self._renaming.draft(names)
        for tool, turn in carried:
            if self._is_watched(tool) and (drift := self._drift(tool, turn, renaming)):
                yield drift

    def tool(self, drift: Drift) -> ToolStep:
        tool = self._steps[drift.step]
        assert isinstance(tool, ToolStep)
        return tool

    def by_position(self, drifts: Iterable[Drift]) -> dict[int, RestoredResult]:
        """As the call that carries them keeps them."""
        return {self.tool(each).position: self.restored(each) for each in drifts}

    def restored(self, drift: Drift) -> RestoredResult:
        content, failed, _ = recorded_result(self.tool(drift))
        return RestoredResult(self.renamed(content, drift), failed, drift.is_noise)

    def renamed(self, recorded: Json, drift: Drift) -> Json:
        return self._renaming.draft(drift.names).apply(recorded) if self._renaming else recorded

    def with_secrets(self, recorded: Json) -> Json:
        """For a live model. A secret that the agent has not sent in this run stays masked."""
        if self._masker is None or isinstance(recorded, tuple):
            return recorded
        data = self._masker.restored(masked := encode(recorded), only_sent=True)
        return recorded if data == masked else parse(data, exact=True)

    def _is_watched(self, tool: ToolStep) -> bool:
        plan = self._plan
        if (
            tool.edited
            or not tool.has_whole_reply
            or (self._compares_results and not tool.restored)
        ):
            return False
        if plan is None:
            return True
        # Calls that share one message are restored together or not at all.
        together = tool.issuer.tools if tool.is_observed and tool.issuer else [tool]
        is_changed = any(plan.is_live(each.index) or is_edited(each, plan) for each in together)
        return not (is_changed or is_dropped(tool, plan) or tool in plan.reached_tools)

    def _drift(self, tool: ToolStep, turn: Turn, renaming: Renaming | None) -> Drift | None:
        if (pair := tool.reply_in(turn)) is None:
            return None
        (old, failed, _), new = recorded_result(tool), pair.result.content
        fails = pair.result.extra.get("is_error") is True
        if tool.carrier and tool.carrier.trace:
            old, new, fails = as_traced(old), as_traced(new), failed
        if old == new and failed == fails:
            return None
        compare = Comparer(self._masker, draft := renaming and renaming.draft())
        is_noise = failed == fails and first(compare.values("", old, new)) is None
        if is_noise and _reads_as(old, new, draft):
            return None
        if self._masker is not None:
            find_in_result(self._masker, old, new)
        names = tuple(draft.names) if draft and is_noise else ()
        piece = pair.ordinal if tool.is_observed else None
        return Drift(tool.index, pair.digest, turn.stem, piece, names, is_noise)


def recorded_result(tool: ToolStep) -> RestoredResult:
    assert tool.reply is not None
    failed = tool.reply.extra.get("is_error") is True
    return tool.restored or RestoredResult(tool.reply.content, failed)


def _reads_as(recorded: Json, got: Json, renaming: Renaming | None) -> bool:
    """Whether `got` is the recorded result with this run's secrets and names."""
    if renaming is None or isinstance(recorded, tuple) or MARKER_START in as_text(recorded):
        return True
    return bool(renaming.apply(recorded) == got)
