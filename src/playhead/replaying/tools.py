"""Answering an agent's tools from the tape, so that they need not run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import pairwise, takewhile
from typing import Annotated

from msgspec import Meta, Struct

from playhead.compare.matching import Match, volatile_cure
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.renaming import Name, Renaming, texts_in
from playhead.compare.shortlist import Shortlist
from playhead.compare.tool_context import (
    comparable,
    comparable_globals,
    globals_in,
    is_closer,
)
from playhead.compare.walker import first
from playhead.model.records import Record
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json, JsonObject, fingerprint
from playhead.replaying.edits import Plan, is_dropped, is_edited
from playhead.replaying.events import Forward, Refuse, ToolServed
from playhead.secrets.masker import Masker


class ToolAsked(Struct, frozen=True, forbid_unknown_fields=True):
    """A call of a marked function. The last two fields are as in its record."""

    tool: str
    arguments: JsonObject
    context: JsonObject | None = None
    inside: Annotated[int, Meta(ge=0, le=2**53)] | None = None


class ServeTool(Struct, frozen=True):
    step: ToolStep
    result: Json
    edited: bool
    inside: tuple[ToolStep, ...] = ()
    """The marked functions that it called, and that have not been asked for."""
    names: tuple[Name, ...] = ()
    renamed: bool = False
    cancelled: bool = False
    """It has no result, and waits for the agent to give it up again."""


def _record_of(step: Step) -> Record | None:
    return step.call if isinstance(step, ModelStep) else step.run


def _arguments_of(step: ToolStep) -> Json:
    """None if a trace has lost them, and any will do."""
    if step.trace and step.trace.gap("request") and step.issuer is None:
        return None
    # A span's arguments are as its instrumentation spelled them; the model's are as asked.
    own = step.run is not None and not (step.trace and step.issuer)
    return step.run.arguments if step.run and own else step.call.arguments or {}


def _with_globals(step: ToolStep) -> Json:
    context = step.run.context if step.run else None
    return [_arguments_of(step), globals_in(context, only_fixed=True)]


def _calls_in_order(tape: Tape, plan: Plan | None) -> Iterator[ToolStep]:
    """The tool calls that the agent will be given. One that only an edit makes has no index."""
    edits = plan.answers if plan else {}
    for step in tape.steps:
        if isinstance(step, ToolStep):
            if step.kind == "tool" and not is_dropped(step, plan):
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
            self._unserved[step.function][step] = None
        self._shortlists = {
            name: [Shortlist(steps, by, renaming) for by in (_with_globals, _arguments_of)]
            for name, steps in self._unserved.items()
        }
        self._globals = {s: globals_in(s.run.context if s.run else None) for s in tape.tool_steps}
        self._global_values = {each for held in self._globals.values() for each in held.items()}
        self.served: set[ToolStep] = set()
        self.inside: dict[Step, ToolStep] = {}
        """The steps that a served tool had made, each with that tool."""
        self._made_by: defaultdict[int, list[Step]] = defaultdict(list)
        for each in tape.steps:
            if (record := _record_of(each)) and record.inside is not None:
                self._made_by[record.inside].append(each)

    @property
    def owed(self) -> list[ToolStep]:
        """The calls of marked tools that the agent must still make."""
        plan = self._plan
        return [
            step
            for step in self.unasked
            # The agent may give up sooner than it did, before the call is even made.
            if step.has_own_result and not is_dropped(step, plan)
            if plan is None or plan.demands(step.index)
        ]

    @property
    def unasked(self) -> list[ToolStep]:
        steps = self._tape.tool_steps
        return [s for s in steps if s.is_marked and s not in self.served and s not in self.inside]

    @cached_property
    def overlapped(self) -> set[ToolStep]:
        """The calls of marked tools that were still running when their caller made the next."""
        runs = [(s.run, s) for s in self._tape.tool_steps if s.run and s.is_marked]
        runs.sort(key=lambda pair: (str(pair[0].inside), pair[0].start_us))
        return {
            step
            for (run, step), (later, _) in pairwise(runs)
            if run.inside == later.inside and later.start_us < run.start_us + run.duration_us
        }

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

    def call(self, asked: ToolAsked, may_run: bool) -> ServeTool | Refuse | Forward:
        """The recorded call of a marked function with these arguments."""
        name = asked.tool
        best: tuple[ToolStep, Match] | None = None
        nearest: ToolStep | None = None
        # A value that no recorded call had tells none of them apart.
        wanted = dict(globals_in(asked.context).items() & self._global_values)
        for step in self._likely(asked):
            held = self._globals[step]
            if best and not is_closer(held, self._globals[best[0]], wanted):
                continue
            match = self._compare(step, asked, self._renaming)
            if match.difference is not None:
                if match.difference.field.startswith("context"):
                    nearest = nearest or step
                continue
            best = step, match
            # A global that varies refuses no call, but a later one may have had the same value.
            if all(held[each] == wanted[each] for each in held.keys() & wanted.keys()):
                break
        if best:
            step, match = best
            return Forward() if self._is_live(step) else self._answer(step, match.names)
        if may_run:
            return Forward()
        nearest = nearest or next(self._candidates(self._unserved.get(name, ())), None)
        if nearest and self._loose:
            return self._answer(nearest)
        key = fingerprint((name, asked.arguments, asked.context))
        if nearest:
            step, match = nearest, self._compare(nearest, asked, self._renaming)
            cure = volatile_cure(match, self._renaming, partial(self._compare, step, asked))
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
        replayed = takewhile(lambda step: not self._is_live(step), self._unserved.get(name, ()))
        return any(s not in self.inside and not is_dropped(s, self._plan) for s in replayed)

    def apply(self, event: ToolServed) -> list[ModelStep]:
        """Take a tool step. Returns the model calls that it had made."""
        step = self._tape.steps[event.step]
        assert isinstance(step, ToolStep)
        self.served.add(step)
        if self._renaming:
            self._renaming.settle(event.names, texts_in(self._result(step)))
        if event.by_cursor:
            del self._cursor[step]
        else:
            del self._unserved[step.function][step]
        self.inside |= dict.fromkeys(self._steps_inside(step), step)
        return self.calls_inside(step)

    def calls_inside(self, step: ToolStep) -> list[ModelStep]:
        return [each for each in self._steps_inside(step) if isinstance(each, ModelStep)]

    def _likely(self, asked: ToolAsked) -> Iterator[ToolStep]:
        """The next one, which it nearly always is, and then the others that may match."""
        unserved = self._unserved.get(asked.tool, {})
        if due := next(self._candidates(unserved), None):
            yield due
            tried = {due}
            # The second list has the calls that lack one of these globals.
            for shortlist in self._shortlists[asked.tool]:
                likely = shortlist.of([asked.arguments, globals_in(asked.context)])
                yield from self._candidates(s for s in likely if s in unserved and s not in tried)
                tried.update(likely)

    def _candidates(self, steps: Iterable[ToolStep]) -> Iterator[ToolStep]:
        """A call that another tool had made comes last, and not once that tool is served."""
        nested = []
        for step in steps:
            if step.run is None or step.run.inside is None:
                yield step
            elif step not in self.inside:
                nested.append(step)
        yield from nested

    def _steps_inside(self, step: ToolStep) -> Iterator[Step]:
        if step.run is None:
            return
        if step.run.context is None:
            yield from self._steps_during(step)
            return
        callers = [step.run.order]
        seen: set[Step] = {step}
        while callers:
            for made in self._made_by.get(callers.pop(), ()):
                if made not in seen:
                    seen.add(made)
                    yield made
                    if isinstance(made, ToolStep) and made.run:
                        callers.append(made.run.order)

    def _steps_during(self, step: ToolStep) -> Iterator[Step]:
        """For a span or an old tape, which hold nothing but the times."""
        assert step.run is not None
        start, end = step.run.start_us, step.run.start_us + step.run.duration_us
        for index in range(step.index + 1, len(self._tape.steps)):
            later = self._tape.steps[index]
            record = _record_of(later)
            if record is None or (step.issuer and later in step.issuer.tools):
                continue
            if record.start_us > end:
                break
            if record.start_us >= start and record.start_us + record.duration_us <= end:
                yield later

    def _compare(self, step: ToolStep, asked: ToolAsked, renaming: Renaming | None) -> Match:
        if (recorded := _arguments_of(step)) is None:
            return Match(None)
        compare = Comparer(self._masker, renaming and renaming.draft())
        context = step.run.context if step.run else None
        if context and asked.context and isinstance(recorded, dict):
            # A store is only named once it holds something, and the context compares it.
            recorded = recorded | {
                name: asked.arguments[name]
                for name in recorded.keys() & asked.arguments.keys() & context.keys()
                if "<InMemoryStore>" in (recorded[name], asked.arguments[name])
            }
        found = first(compare.values("arguments", recorded, asked.arguments))
        if found is None and context is not None and asked.context is not None:
            found = first(
                compare.values("context", *comparable(context, asked.context)),
                # A digest may look like a volatile value.
                compare.exact().values("context", *comparable_globals(context, asked.context)),
            )
        return Match.of(found, compare)

    def _result(self, step: ToolStep) -> Json:
        return (
            step.run.result if step.run and step.has_own_result and not step.edited else step.result
        )

    def _is_live(self, step: ToolStep | None) -> bool:
        plan = self._plan
        if plan is None or plan.live_after is None:
            return False
        return step is None or (plan.is_live(step.index) and step not in plan.edited_away)

    def _answer(self, step: ToolStep, names: tuple[Name, ...] = ()) -> ServeTool | Refuse:
        """For a marked function. What the model was told of a cancelled one is not its result."""
        if step.run and step.run.cancelled and not is_edited(step, self._plan):
            return ServeTool(step, None, False, self._tools_inside(step), names, cancelled=True)
        return self._serve(step, names)

    def _serve(self, step: ToolStep, names: tuple[Name, ...] = ()) -> ServeTool | Refuse:
        inside = self._tools_inside(step)
        if self._plan and step.index in self._plan.results:
            return ServeTool(step, self._plan.results[step.index], True, inside, names)
        if not step.has_result:
            return Refuse("tool_unreadable", step.call.name, step.index, key=b"%d" % step.index)
        recorded = result = self._result(step)
        if self._renaming:
            result = self._renaming.draft(names).apply(recorded)
        return ServeTool(step, result, step.edited, inside, names, result is not recorded)

    def _tools_inside(self, step: ToolStep) -> tuple[ToolStep, ...]:
        made = self._steps_inside(step)
        return tuple(s for s in made if isinstance(s, ToolStep) and s not in self.served)
