"""Where two runs part ways, and what follows from it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, zip_longest
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct, structs

from playhead.compare import similarity
from playhead.compare.alignment import Pairing
from playhead.compare.causes import Causes, not_results
from playhead.compare.matching import is_partial
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.outside_diff import OutsideChange, outside_change
from playhead.compare.partial import PartialMatcher
from playhead.compare.plain import as_json
from playhead.compare.renaming import Renaming
from playhead.compare.schemas import Orders, order_differences, order_is_known, reordered
from playhead.compare.step_summary import RunSummary, StepSummary
from playhead.compare.view import View
from playhead.compare.volatile import Volatile
from playhead.compare.walker import first
from playhead.model.messages import Message
from playhead.model.records import Call, Request
from playhead.model.sub_agents import calls_within
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json, fingerprint

Kind: TypeAlias = Literal["input", "decision", "config", "structure"]


class Aligned(Struct, frozen=True):
    op: Literal["same", "changed", "insert", "delete"]
    why: Kind | None
    a: int | None
    b: int | None
    consequence: bool = False
    """A change in the steps that it builds on accounts for it."""
    edited: bool = False
    """A fork's edit is what changed it."""
    outside: OutsideChange | None = None


class Divergence(Struct, frozen=True):
    a: int | None
    b: int | None
    kind: Kind
    explanation: str
    difference: Difference | None
    """`recorded` is the first run's side, and `got` the second's."""


class StepChange(NamedTuple):
    """Both sides of one changed part of a step, in full."""

    what: str
    a: Json
    b: Json


def repeated_steps(original: Tape, tried: Tape) -> dict[ModelStep, ModelStep]:
    """Empty unless `tried` is a try of `original`."""
    fork = tried.info.fork
    parents = [each.trace_id for each in fork.ancestors[-1:]] if fork and fork.is_try else []
    if original.info.trace_id not in parents:
        return {}
    repeats = {step.call.repeats: step for step in tried.model_steps}
    return {step: repeats[step.index] for step in original.model_steps if step.index in repeats}


class Comparison:
    def __init__(
        self, a: Tape, b: Tape, ignore: Iterable[str] = (), volatile: Iterable[str] = ()
    ) -> None:
        """Against its own try, a run is compared only on the steps that were sent again."""
        self.a, self.b = a, b
        self._pairs = repeated_steps(a, b)
        traces = (step.trace for step in chain(a.model_steps, b.model_steps))
        portable = _dialects(a) != _dialects(b) or any(each and not each.exact for each in traces)
        ignored, self._volatile = frozenset(ignore), Volatile(volatile)
        self._partial = PartialMatcher(ignored)
        self._view = View("portable" if portable else "dialect", self._volatile)
        self._runs = RunSummary(a, self._view, ignored), RunSummary(b, self._view, ignored)
        self._summaries = {each.step: each for side in self._runs for each in side.steps}
        self._calls = {
            tool: fingerprint(self._view.blank(tool.call.asks))
            for tool in chain(a.tool_steps, b.tool_steps)
        }
        self._comparer = Comparer()
        self._knows_outside = all(t.info.captures_outside and not t.is_try for t in (a, b))
        self.aligned = self._classify(self._pair())
        changed = self._earliest([each for each in self.aligned if each.op != "same"])
        self.first_divergence = self._explain(changed) if changed else None

    def changes(self, aligned: Aligned) -> list[StepChange]:
        """What is new in a changed step. A change further back in its history is not repeated."""
        assert aligned.a is not None
        assert aligned.b is not None
        a, b = self.a.steps[aligned.a], self.b.steps[aligned.b]
        if isinstance(a, ToolStep) and isinstance(b, ToolStep):
            changes = [
                StepChange("tool", a.call.name, b.call.name),
                StepChange("arguments", *self._view.blank((a.call.asks[1], b.call.asks[1]))),
                StepChange("status", _tool_status(a), _tool_status(b)),
                StepChange("result", self._result(a), self._result(b)),
            ]
            if outside := aligned.outside:
                sides = "\n".join(outside.a), "\n".join(outside.b)
                changes.append(StepChange("outside calls", *sides))
        else:
            old, new = self._summary(a), self._summary(b)
            names = (
                {}
                if self._trace_agrees(old, new, self._partial.settings)
                else old.config | new.config
            )
            changes = [StepChange(n, old.config.get(n), new.config.get(n)) for n in names]
            before, after = self._orders(old, new)
            changes += [
                StepChange(f"the order of {path}", ", ".join(before[path]), ", ".join(after[path]))
                for path in reordered(before, after)
            ]
            changes += [
                StepChange("system", old.system, new.system),
                StepChange("input", not_results(old), not_results(new)),
                StepChange("status", old.status, new.status),
                StepChange("answer", old.decision, new.decision),
            ]
        return [change for change in changes if fingerprint(change.a) != fingerprint(change.b)]

    def outside_of_runs(self) -> OutsideChange | None:
        if not self._knows_outside:
            return None
        return outside_change(self.a.outside_of_run, self.b.outside_of_run, self._view.blank)

    def _earliest(self, changed: list[Aligned]) -> Aligned | None:
        """A tool's result comes after the steps of a sub-agent that it runs."""
        head = next(iter(changed), None)
        if head is None or head.a is None or head.why != "decision" or head.edited:
            return head
        step = self.a.steps[head.a]
        inner = calls_within(self.a, step) if isinstance(step, ToolStep) else []
        indexes = {call.index for call in inner} | {t.index for call in inner for t in call.tools}
        return self._earliest([each for each in changed if each.a in indexes]) or head

    def _pair(self) -> Pairing[Step]:
        models, ours = self._pairs or self._pair_model_steps(), self.a.steps
        if self._pairs:
            ours = [s for s in ours if (s.issuer if isinstance(s, ToolStep) else s) in models]
        agents = Pairing(
            *(
                [s for s in side if isinstance(s, ToolStep) and s.kind == "agent"]
                for side in (ours, self.b.steps)
            )
        )
        agents.in_order(lambda step: step.call.name)
        # Only a trace shows where an agent began, so one that a run lacks is no difference.
        lone = {*chain(*agents.left())}
        steps: Pairing[Step] = Pairing(
            *([s for s in side if s not in lone] for side in (ours, self.b.steps))
        )
        for pairs in (models, self._pair_tool_steps(models), agents.to_b):
            for a, b in pairs.items():
                steps.pair(a, b)
        return steps

    def _pair_model_steps(self) -> dict[ModelStep, ModelStep]:
        models = Pairing(self._runs[0].steps, self._runs[1].steps)
        # Order decides between equal steps.
        models.in_order(_whole)
        models.in_any_order(_whole)
        models.in_any_order(lambda o: (o.question, o.config_key))
        models.in_any_order(lambda o: o.question)
        # What is left has another history. Its newest input and its answer may still tell.
        for key in (_input_and_decision, _decision, _input):
            models.in_any_order(key, unique=True)
            models.in_order(key)
        self._pair_continuations(models)
        models.fill_gaps(
            _api_kind, lambda a, b: similarity.shared_ratio(a.newest_text, b.newest_text)
        )
        return {a.step: b.step for a, b in models.to_b.items()}

    def _pair_tool_steps(self, models: dict[ModelStep, ModelStep]) -> dict[ToolStep, ToolStep]:
        def issuer(tool: ToolStep) -> ModelStep | None:
            return tool.issuer and models.get(tool.issuer, tool.issuer)

        def exchange(tool: ToolStep) -> Hashable:
            return (
                tool.issuer and self._summaries[tool.issuer].question,
                calls[tool],
                _result_key(tool),
            )

        calls = self._calls
        ours = [tool for tool in self.a.tool_steps if not self._pairs or tool.issuer in models]
        tools = Pairing(ours, self.b.tool_steps)
        tools.in_order(lambda tool: (issuer(tool), tool.position, calls[tool], _result_key(tool)))
        # Of several identical model steps, nothing told which were to be paired.
        tools.in_any_order(exchange)
        tools.in_any_order(lambda tool: (issuer(tool), calls[tool]))
        tools.in_order(calls.__getitem__)
        tools.in_any_order(lambda tool: (issuer(tool), tool.call.name))
        return tools.to_b

    def _pair_continuations(self, models: Pairing[StepSummary]) -> None:
        for summary in models.left()[0]:
            parent = summary.step.parent
            partner = parent and models.to_b.get(self._summaries[parent])
            children = (
                [self._summaries[child] for child in partner.step.children] if partner else []
            )
            if free := [child for child in children if child not in models.to_a]:
                models.pair(summary, free[0])

    def _classify(self, pairing: Pairing[Step]) -> list[Aligned]:
        aligned = []
        causes = Causes(self._summaries)
        for a, b in pairing.merged():
            outside = self._outside(a, b)
            why = self._why(a, b) if a and b else "structure"
            edited = bool(why and a and b and (a.source == "edited") != (b.source == "edited"))
            follows = why in ("input", "structure") and causes.account_for(a, b)
            if why:
                causes.note(a, b, asked_otherwise=why == "input")
            why = why or ("decision" if outside else None)
            op: Literal["same", "changed", "insert", "delete"] = (
                "insert" if a is None else "delete" if b is None else "changed" if why else "same"
            )
            aligned.append(
                Aligned(
                    op,
                    why,
                    a.index if a else None,
                    b.index if b else None,
                    follows and not edited,
                    edited,
                    outside,
                )
            )
        return aligned

    def _outside(self, a: Step | None, b: Step | None) -> OutsideChange | None:
        if isinstance(a, ToolStep) and isinstance(b, ToolStep) and self._knows_outside:
            return outside_change(a.outside, b.outside, self._view.blank)
        return None

    def _why(self, a: Step, b: Step) -> Kind | None:
        if a.kind == "agent":
            return None  # Whatever it did differently shows in the steps inside it.
        if isinstance(a, ToolStep) and isinstance(b, ToolStep):
            if self._calls[a] != self._calls[b]:
                return "input"
            if self.a.is_try or self.b.is_try:
                return None
            same = _result_key(a) == _result_key(b) or fingerprint(self._result(a)) == fingerprint(
                self._result(b)
            )
            return None if same and _tool_status(a) == _tool_status(b) else "decision"
        old, new = self._summary(a), self._summary(b)
        if old.question != new.question and not self._trace_agrees(
            old, new, self._partial.question
        ):
            return "input"
        if old.config_key != new.config_key and not self._trace_agrees(
            old, new, self._partial.settings
        ):
            return "config"
        if reordered(*self._orders(old, new)):
            return "config"
        return None if old.decision_key == new.decision_key else "decision"

    def _orders(self, old: StepSummary, new: StepSummary) -> tuple[Orders, Orders]:
        """Of both steps' schemas; empty unless they differ and both are as they were sent."""
        before, after = self._runs[0].orders(old), self._runs[1].orders(new)
        differ = before != after and all(
            order_is_known(summary.step.call, bool(tape.info.imported_from))
            for summary, tape in ((old, self.a), (new, self.b))
        )
        return (before, after) if differ else ({}, {})

    def _trace_agrees(
        self,
        old: StepSummary,
        new: StepSummary,
        compare: Callable[[Call, Request, Comparer], Iterator[Difference]],
    ) -> bool:
        """Whether a step from a trace agrees with the other in all that the trace holds."""
        a, b = old.step.call, new.step.call
        renaming = Renaming(self._volatile) if self._volatile else None
        return any(
            is_partial(traced, other.sent)
            and not (other.stale and compare == self._partial.question)
            and not first(
                compare(
                    traced, other.sent, Comparer(None, renaming and renaming.draft(), partial=True)
                )
            )
            for traced, other in ((a, b), (b, a))
        )

    def _explain(self, changed: Aligned) -> Divergence:
        assert changed.why is not None
        if changed.a is None or changed.b is None:
            tape, index = (self.b, changed.b) if changed.a is None else (self.a, changed.a)
            assert index is not None
            text = f"Only {tape.info.run} has step {index}, {_describe(tape.steps[index])}."
            return Divergence(changed.a, changed.b, "structure", text, None)
        a, b = self.a.steps[changed.a], self.b.steps[changed.b]
        if isinstance(a, ToolStep) and isinstance(b, ToolStep):
            change = self.changes(changed)[0]
            difference = first(self._comparer.values(*change))
            what = (
                "was called with other arguments"
                if changed.why == "input"
                else "made other outside calls"
                if change.what == "outside calls"
                else "gave another result"
            )
            text = f"The tool {a.call.name} {what}"
        else:
            difference = first(self._differences(changed.why, self._summary(a), self._summary(b)))
            text = {
                "input": "The model was asked another question",
                "config": "The same question was asked with another configuration",
                "decision": "The same question got another answer",
            }[changed.why]
        text += f", first at {difference.place}." if difference else "."
        text += " The cause is the edit of this step." if changed.edited else ""
        return Divergence(changed.a, changed.b, changed.why, text, difference)

    def _differences(self, why: Kind, old: StepSummary, new: StepSummary) -> Iterator[Difference]:
        compare = self._comparer
        if why == "config" and is_partial(old.step.call, new.step.call.sent):
            yield from self._partial.settings(old.step.call, new.step.call.sent, compare)
        elif why == "config":
            yield from compare.values("", old.config, new.config)
            yield from order_differences(*self._orders(old, new), compare)
        elif why == "decision":
            status = compare.values("status", old.status, new.status)
            if isinstance(old.decision, Message) and isinstance(new.decision, Message):
                content = compare.parts("content", old.decision.parts, new.decision.parts)
                yield from (structs.replace(d, role="assistant") for d in chain(status, content))
            else:
                yield from chain(status, compare.values("response", old.decision, new.decision))
        elif not old.step.request.envelope.api.conversational:
            yield from compare.parts("request", old.newest[0].parts, new.newest[0].parts)
        else:
            if found := first(compare.parts("system", old.system, new.system)):
                yield first(self._system_messages(old, new)) or structs.replace(
                    found, role="system"
                )
            yield from compare.conversations(old.transcript.messages(), new.transcript.messages())

    def _system_messages(self, old: StepSummary, new: StepSummary) -> Iterator[Difference]:
        """Gives the message's index, where both requests have their system prompt as messages."""
        ours, theirs = ([e.message for e in o.step.call.sent.history.system] for o in (old, new))
        for index, (a, b) in enumerate(zip_longest(ours, theirs) if ours and theirs else ()):
            yield from self._comparer.messages(
                index, a, b and structs.replace(b, role=(a or b).role)
            )

    def _summary(self, step: Step) -> StepSummary:
        assert isinstance(step, ModelStep)
        return self._summaries[step]

    def _result(self, tool: ToolStep) -> Json:
        return self._view.blank(as_json(self._view.result(tool.result)))


def _dialects(tape: Tape) -> set[str]:
    apis = {step.call.sent.envelope.api for step in tape.model_steps}
    return {api.name for api in apis if api.conversational}


def _result_key(tool: ToolStep) -> Hashable:
    result = tool.result
    return result if type(result) is str else fingerprint(result)


def _whole(summary: StepSummary) -> Hashable:
    return summary.question, summary.config_key, summary.decision_key


def _input_and_decision(summary: StepSummary) -> Hashable:
    return _api_kind(summary), summary.newest_key, summary.decision_key


def _decision(summary: StepSummary) -> Hashable:
    return _api_kind(summary), summary.decision_key


def _input(summary: StepSummary) -> Hashable:
    return _api_kind(summary), summary.newest_key


def _api_kind(summary: StepSummary) -> str:
    api = summary.step.request.envelope.api
    return "" if api.conversational else api.name


def _tool_status(tool: ToolStep) -> str:
    return "error" if tool.failed else "ok" if tool.has_result else "no result"


def _describe(step: Step) -> str:
    if isinstance(step, ToolStep):
        return f"a call of the tool {step.call.name}"
    return f"a call to {step.model or step.request.envelope.api.name}"
