"""Answering an agent's tools from the tape, so that they need not run."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from playhead.core.difference import Comparer, Difference
from playhead.core.edits import Plan
from playhead.core.matching import Match, volatile_cure
from playhead.core.outcomes import Forward, Refuse, ToolServed
from playhead.core.renaming import Name, Renaming, texts_in
from playhead.core.secrets import Masker
from playhead.core.tape import ModelStep, Step, Tape, ToolStep
from playhead.core.values import Json, JsonObject, fingerprint


class ServeTool(Struct, frozen=True):
    step: ToolStep
    result: Json
    edited: bool
    inside: tuple[ToolStep, ...] = ()
    """The marked functions that ran while it did, and have not been asked for."""
    names: tuple[Name, ...] = ()


def _calls_in_order(tape: Tape, plan: Plan | None) -> Iterator[ToolStep]:
    """The tool calls that the agent will be given. One that only an edit makes has no index."""
    edits = plan.answers if plan else {}
    for step in tape.steps:
        if isinstance(step, ToolStep):
            if step.kind == "tool" and not (step.issuer and step.issuer.index in edits):
                yield step
        elif step.index in edits:
            recorded = list(step.tools)
            for call in edits[step.index].message.calls:
                asked = call.asks
                same = next((t for t in recorded if t.call.asks == asked), None)
                if same:
                    recorded.remove(same)
                yield same or ToolStep(call, step)


class ToolTrack:
    def __init__(
        self,
        tape: Tape,
        plan: Plan | None,
        loose: bool,
        masker: Masker | None,
        renaming: Renaming | None,
    ) -> None:
        self._tape = tape
        self._plan = plan
        self._loose = loose
        self._masker = masker
        self._renaming = renaming
        self._cursor = dict.fromkeys(_calls_in_order(tape, plan))
        self._unserved: defaultdict[str, dict[ToolStep, None]] = defaultdict(dict)
        for step in tape.tool_steps:
            self._unserved[step.call.name][step] = None
        self.served: set[ToolStep] = set()
        self.inside: dict[Step, ToolStep] = {}
        """The steps that took place while a served tool ran, each with that tool."""

    def next(self, name: str | None) -> ServeTool | Refuse:
        """The next tool step in recorded order, or the next of one tool."""
        asked = name or "tools/next"
        step = next((step for step in self._cursor if name in (None, step.call.name)), None)
        if self._is_live(step):
            return Refuse("replay_live", asked)
        if step and step.index < 0 and step.issuer:
            if self._is_live(None):
                return Refuse("replay_live", asked)
            return Refuse("tool_unreadable", step.call.name, step.issuer.index, key=asked.encode())
        if step is None:
            return Refuse("replay_exhausted", asked, key=asked.encode())
        return self._serve(step)

    def call(self, name: str, arguments: JsonObject, may_run: bool) -> ServeTool | Refuse | Forward:
        """The recorded call of a marked function with these arguments."""
        nearest: tuple[ToolStep, Match] | None = None
        for step in self._unserved.get(name, ()):
            match = self._compare(step, arguments, self._renaming)
            if match.difference is None:
                return Forward() if self._is_live(step) else self._serve(step, match.names)
            nearest = nearest or (step, match)
        if may_run:
            return Forward()
        if nearest and self._loose:
            return self._serve(nearest[0])
        key = fingerprint((name, arguments))
        if nearest:
            step, match = nearest
            cure = volatile_cure(match, self._renaming, partial(self._compare, step, arguments))
            return Refuse(
                "replay_divergence",
                name,
                step.index,
                match.difference,
                key=key,
                volatile=cure,
                clash=match.clash,
            )
        missing = Difference(field="tool", recorded=None, got=name)
        return Refuse("replay_divergence", name, difference=missing, key=key)

    def owes(self, name: str) -> bool:
        """Whether a fork has yet to serve a call of this tool before it goes live."""
        edited = self._plan.answers if self._plan else {}
        return any(
            not self._is_live(step)
            and step not in self.inside
            and not (step.issuer and step.issuer.index in edited)
            for step in self._unserved.get(name, ())
        )

    def apply(self, event: ToolServed) -> list[ModelStep]:
        """Take a tool step. Returns the model calls that were made while it ran."""
        step = self._tape.steps[event.step]
        assert isinstance(step, ToolStep)
        self.served.add(step)
        if self._renaming:
            self._renaming.settle(event.names, texts_in(self._result(step)))
        if event.by_cursor:
            del self._cursor[step]
        else:
            del self._unserved[step.call.name][step]
        self.inside |= dict.fromkeys(self._steps_inside(step), step)
        return self.calls_inside(step)

    def calls_inside(self, step: ToolStep) -> list[ModelStep]:
        return [each for each in self._steps_inside(step) if isinstance(each, ModelStep)]

    def _steps_inside(self, step: ToolStep) -> Iterator[Step]:
        if step.run is None:
            return
        start, end = step.run.start_us, step.run.start_us + step.run.duration_us
        for index in range(step.index + 1, len(self._tape.steps)):
            later = self._tape.steps[index]
            record = later.call if isinstance(later, ModelStep) else later.run
            if record is None or (step.issuer and later in step.issuer.tools):
                continue
            if record.start_us > end:
                break
            if record.start_us >= start and record.start_us + record.duration_us <= end:
                yield later

    def _compare(self, step: ToolStep, arguments: JsonObject, renaming: Renaming | None) -> Match:
        if step.trace and step.trace.gap("request") and step.issuer is None:
            return Match(None)
        # A span's arguments are as its instrumentation spelled them; the model's are as asked.
        own = step.run is not None and not (step.trace and step.issuer)
        recorded = step.run.arguments if step.run and own else step.call.arguments or {}
        compare = Comparer(self._masker, renaming and renaming.draft())
        return Match.of(compare.values("arguments", recorded, arguments), compare)

    def _result(self, step: ToolStep) -> Json:
        return (
            step.run.result if step.run and step.has_own_result and not step.edited else step.result
        )

    def _is_live(self, step: ToolStep | None) -> bool:
        plan = self._plan
        if plan is None or plan.live_after is None:
            return False
        return step is None or plan.is_live(step.index)

    def _serve(self, step: ToolStep, names: tuple[Name, ...] = ()) -> ServeTool | Refuse:
        inside = tuple(
            each
            for each in self._steps_inside(step)
            if isinstance(each, ToolStep) and each not in self.served
        )
        if self._plan and step.index in self._plan.results:
            return ServeTool(step, self._plan.results[step.index], True, inside, names)
        if not step.has_result:
            return Refuse("tool_unreadable", step.call.name, step.index, key=b"%d" % step.index)
        result = self._result(step)
        if self._renaming:
            result = self._renaming.draft(names).apply(result)
        return ServeTool(step, result, step.edited, inside, names)
