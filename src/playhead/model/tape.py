"""A run's steps, derived from its records."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from playhead.model.history import PairedResult, Turn, without_system
from playhead.model.limits import UNLIMITED, Limits
from playhead.model.lineage import Lineage, Trail
from playhead.model.messages import Answer, ToolCall, ToolResult
from playhead.model.observations import answers_calls, observations
from playhead.model.outside import ToolWindow, assign_to_tools
from playhead.model.polls import Polls
from playhead.model.records import (
    LOST,
    Call,
    OutsideCall,
    Record,
    Request,
    RestoredResult,
    Snapshot,
    Source,
    ToolRun,
    Traced,
)
from playhead.model.retries import group_tries, waiting_list
from playhead.model.runs import RunInfo, Summary
from playhead.model.values import Json, as_text


@dataclass(slots=True, eq=False)
class ModelStep:
    call: Call
    attempts: list[Call]
    answer: Answer
    """As the agent received it, at once or from a later poll."""
    index: int = -1
    parent: ModelStep | None = None
    """The step whose conversation this one continues."""
    children: list[ModelStep] = field(default_factory=list)
    tools: list[ToolStep] = field(default_factory=list)
    carried: list[ToolStep] = field(default_factory=list)
    """The tools whose results its request is the first to hold."""

    kind: ClassVar[Literal["llm"]] = "llm"

    @property
    def trace(self) -> Traced | None:
        return self.call.trace

    @property
    def request(self) -> Request:
        return self.call.request

    @property
    def source(self) -> Source:
        return self.call.source

    @property
    def provider_answer(self) -> Answer:
        response = self.call.provider_response
        return self.call.sent.envelope.api.read_answer(response) if response else self.answer

    @property
    def model(self) -> str:
        return self.call.sent.envelope.model or self.answer.model

    @property
    def failed(self) -> bool:
        response = self.call.response
        return not response.ok or response.cut == "provider" or self.answer.error is not None


class ReplyPlace(NamedTuple):
    """Where a result stands in the request that carries it."""

    turn_start: int
    call: int | str
    """The position of its call in the turn, else the call's id."""
    piece: int | None = None
    """For a result that came as a user message, which of that message's pieces it is."""


@dataclass(slots=True, eq=False)
class ToolStep:
    """Also the span of an agent, which has a name, an input and an output like a tool."""

    call: ToolCall
    issuer: ModelStep | None = None
    """None for a marked function that no answer asked for."""
    position: int = 0
    index: int = -1
    reply: ToolResult | None = None
    """The result as a later request carried it."""
    carrier: ModelStep | None = None
    place: ReplyPlace | None = None
    run: ToolRun | None = None
    outside: list[OutsideCall] = field(default_factory=list)

    @property
    def kind(self) -> Literal["tool", "agent"]:
        return self.run.kind if self.run else "tool"

    @property
    def trace(self) -> Traced | None:
        return self.run.trace if self.run else None

    @property
    def has_own_result(self) -> bool:
        """Its record or span says what it returned."""
        is_lost = self.trace is not None and self.trace.gap("result") is not None
        return self.run is not None and not self.run.cancelled and not is_lost

    @property
    def is_marked(self) -> bool:
        """It is a call of a function marked with `@playhead.tool`."""
        return self.run is not None and self.trace is None

    @property
    def function(self) -> str:
        """The name that a marked function asks for it by."""
        return self.run.name if self.run and self.is_marked else self.call.name

    @property
    def edited(self) -> bool:
        if self.issuer and self.position in self.issuer.call.edited_results:
            return True
        return self.run is not None and self.run.source == "edited"

    @property
    def restored(self) -> RestoredResult | None:
        return self.carrier.call.restored_results.get(self.position) if self.carrier else None

    @property
    def is_observed(self) -> bool:
        """Its result came as a user message, which all the calls of its answer share."""
        return self.place is not None and self.place.piece is not None

    def reply_in(self, turn: Turn) -> PairedResult | None:
        """Its result in a turn that stands for the one that carried it."""
        if self.place is None:
            return None
        if self.place.piece is None:
            return next((p for call, p in turn.links()[0] if call == self.place.call), None)
        found = observations(turn)
        return found[-1] if len(found) == self.place.piece + 1 else None

    @property
    def has_whole_reply(self) -> bool:
        return self.reply is not None and not (self._is_traced and _is_lost(self.reply))

    @property
    def has_result(self) -> bool:
        return self.edited or self.has_whole_reply or self.has_own_result

    @property
    def _is_traced(self) -> bool:
        return self.carrier is not None and self.carrier.call.trace_gap("request") is not None

    @property
    def result(self) -> Json:
        """What the model was told, else what the function returned."""
        if self.issuer and self.position in self.issuer.call.edited_results:
            return self.issuer.call.edited_results[self.position]
        if restored := self.restored:
            return restored.content
        if self.reply and not (self.has_own_result and self._is_traced and _is_lost(self.reply)):
            return self.reply.content
        return self.run.result if self.run else None

    @property
    def source(self) -> Source:
        if self.edited:
            return "edited"
        if self.run:
            return self.run.source
        carrier = self.carrier or self.issuer
        # A request that did not match may hold any result.
        is_unchecked = self.carrier is not None and self.carrier.call.stale and not self.restored
        return "live" if carrier is None or carrier.source == "live" or is_unchecked else "recorded"

    @property
    def failed(self) -> bool:
        if self.edited:
            return False
        flagged = self.reply is not None and self.reply.extra.get("is_error") is True
        flagged = restored.failed if (restored := self.restored) else flagged
        return flagged or (self.run is not None and self.run.error is not None)


def _is_lost(result: ToolResult) -> bool:
    return LOST in as_text(result.content)


Step: TypeAlias = ModelStep | ToolStep


class Tape:
    def __init__(
        self, info: RunInfo, records: Iterable[Record] = (), limits: Limits = UNLIMITED
    ) -> None:
        self.info = info
        self.stored_summary: Summary | None = None
        """The store's summary, if it has one, so that steps need not be priced again."""
        self.is_try = info.fork is not None and info.fork.is_try
        self.records = sorted(records, key=attrgetter("order"))
        self.steps = _derive_steps(self.records, self.is_try, limits, info.holds_writes)
        self.model_steps = [step for step in self.steps if isinstance(step, ModelStep)]
        self.tool_steps = [
            step for step in self.steps if isinstance(step, ToolStep) and step.kind == "tool"
        ]
        self.snapshots = [record for record in self.records if isinstance(record, Snapshot)]
        self.outside = [record for record in self.records if isinstance(record, OutsideCall)]
        self.owners = self._assign_outside() if self.outside else {}
        """For each outside call that a tool made, that tool."""

    def _assign_outside(self) -> dict[OutsideCall, ToolStep]:
        following = {step: later.call.order for step, later in pairwise(self.model_steps)}
        tools = {tool.index: tool for tool in self.tool_steps}
        windows = (_window(tool, following) for tool in self.tool_steps)
        owners = {call: tools[step] for call, step in assign_to_tools(self.outside, windows)}
        for call, tool in owners.items():
            tool.outside.append(call)
        return owners

    @property
    def outside_of_run(self) -> list[OutsideCall]:
        return [call for call in self.outside if call not in self.owners]

    @property
    def unmarked_tools(self) -> set[str]:
        """The names of the tools that run for real whenever the agent does."""
        return {step.call.name for step in self.tool_steps if not step.is_marked}

    @property
    def extent(self) -> str:
        """Completes "The run has ..."."""
        return f"steps 0 to {len(self.steps) - 1}" if self.steps else "no steps"


def _window(tool: ToolStep, following: dict[ModelStep, int]) -> ToolWindow:
    if tool.run:
        return ToolWindow(tool.index, tool.call, tool.run, tool.run.order, math.inf)
    assert tool.issuer is not None
    closes = tool.carrier.call.order if tool.carrier else following.get(tool.issuer, math.inf)
    return ToolWindow(tool.index, tool.call, None, tool.issuer.call.order, closes)


def _derive_steps(
    records: list[Record], is_try: bool, limits: Limits, is_by_letters: bool
) -> list[Step]:
    """A run from before outside calls were kept joins only equal names, so its numbers stay."""
    steps: list[Step] = []
    lineage: Lineage[ModelStep] = Lineage()
    awaiting_result: dict[str, ToolStep] = {}
    awaiting_run: defaultdict[str, deque[ToolStep]] = defaultdict(waiting_list)
    polled: Polls[ModelStep] = Polls()
    # The steps that asked for tools, by the stem of their request's last turn.
    issuers: dict[bytes, ModelStep] = {}
    for tries in group_tries(records):
        if isinstance(tries, ToolRun):
            named = awaiting_result.get(tries.call_id) if tries.call_id else None
            name = _letters(tries.name) if is_by_letters else tries.name
            if named and named.run is None and named.call.name == tries.name:
                named.run = tries
            elif tries.kind == "agent" or not _merge_run(tries, awaiting_run[name]):
                steps.append(ToolStep(ToolCall("", tries.name, tries.arguments), run=tries))
            continue
        call = tries.pop()
        api = call.request.envelope.api
        step = ModelStep(call, tries, api.read_answer(call.response))
        steps.append(step)
        if api.conversational:
            polled.note(call, step.answer, step)
            # A try's calls continue the parent's answers, not each other's, and it runs no tool.
            if not is_try and not _link_failure(step, issuers):
                _link(step, lineage, awaiting_result)
        elif fetched := polled.fetched_by(call):
            # The answer and its cost count once, at the question.
            step.answer = Answer(id=fetched.answer.id)
            if not fetched.is_new:
                continue
            step = fetched.question
            step.answer = fetched.answer
        else:
            continue
        if call.response.ok:
            lineage.add(Trail.of(step.request, step.answer), step)
        calls = step.answer.message.calls
        limits.check_steps_and_pending(len(steps) + len(calls))
        for position, tool_call in enumerate(calls):
            tool = awaiting_result[tool_call.id] = ToolStep(tool_call, step, position)
            for name in _function_names(tool_call.name) if is_by_letters else [tool_call.name]:
                awaiting_run[name].append(tool)
            step.tools.append(tool)
        steps += step.tools
        if calls and (turns := step.request.history.recent):
            issuers[without_system(turns[-1].stem)] = step
    for index, each in enumerate(steps):
        each.index = index
    return steps


def _link(
    step: ModelStep, lineage: Lineage[ModelStep], awaiting_result: dict[str, ToolStep]
) -> None:
    start = (step.attempts[0] if step.attempts else step.call).start_us
    found = lineage.find(
        step.request,
        # A span of a stream may be closed long after its answer was read.
        possible=lambda earlier: (
            earlier.call.end_us <= start or bool(earlier.call.response.cut or earlier.trace)
        ),
        continued=lambda earlier: bool(earlier.children),
    )
    turn: Turn | None = None
    if found:
        step.parent, turn = found
        step.parent.children.append(step)
    elif step.request.history.recent:
        turn = step.request.history.recent[-1]
    if turn is None or not awaiting_result:
        return
    siblings = step.parent.tools if step.parent else []
    calls = turn.calls
    pairs = turn.pairs()
    if not pairs and siblings and step.parent and (observed := observations(turn)):
        _carry_observation(step, step.parent, turn, observed[0])
    for position, result, *_ in pairs:
        tool = awaiting_result.get(result.id) if result.id else None
        if position is not None and position < len(siblings):
            # Ids may be empty, reused or invented by the client; then only position tells.
            placed = siblings[position]
            named = tool and tool.issuer is step.parent and placed.call.id != result.id
            if not named and placed.call.name == calls[position].name:
                tool = placed
        if tool and tool.reply is None:
            place = ReplyPlace(turn.start, result.id if position is None else position)
            _carry(step, tool, result, place)


def _link_failure(step: ModelStep, issuers: dict[bytes, ModelStep]) -> bool:
    """For a request that is an earlier one with a tool's error added to its last message."""
    history = step.request.history
    issuer = issuers.get(without_system(history.recent[-1].stem)) if history.recent else None
    if issuer is None or issuer.children or len(issuer.request.history) != len(history):
        return False
    before, turn = observations(issuer.request.history.recent[-1]), history.recent[-1]
    after = observations(turn)
    if not before or [each.digest for each in before] != [each.digest for each in after[:-1]]:
        return False
    step.parent = issuer
    issuer.children.append(step)
    _carry_observation(step, issuer, turn, after[-1])
    return True


def _carry_observation(step: ModelStep, issuer: ModelStep, turn: Turn, found: PairedResult) -> None:
    is_open = all(tool.reply is None for tool in issuer.tools)
    if is_open and answers_calls(turn, found, issuer.answer.message.calls):
        for tool in issuer.tools:
            _carry(step, tool, found.result, ReplyPlace(turn.start, tool.position, found.ordinal))


def _carry(step: ModelStep, tool: ToolStep, result: ToolResult, place: ReplyPlace) -> None:
    tool.reply, tool.carrier, tool.place = result, step, place
    step.carried.append(tool)


@lru_cache(maxsize=256)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(maxsize=256)
def _function_names(tool: str) -> frozenset[str]:
    """A framework may offer `get_order` as `shop-get_order`, `shop__get_order` or `Get Order`."""
    return frozenset(map(_letters, (tool, re.split(r"__|[-.:/]", tool)[-1])))


def _merge_run(run: ToolRun, waiting: deque[ToolStep]) -> bool:
    while waiting and (waiting[0].reply or waiting[0].run):
        waiting.popleft()
    unanswered = [tool for tool in waiting if not tool.reply and not tool.run]
    # The function may have parameters with defaults that the model left out.
    agreeing = [
        tool
        for tool in unanswered
        if isinstance(asked := tool.call.arguments or {}, dict)
        and all(run.arguments.get(name, value) == value for name, value in asked.items())
    ]
    named = [tool for tool in unanswered if tool.call.name == run.name]
    chosen = agreeing or (named if len(named) == 1 else [])
    if chosen:
        min(chosen, key=lambda tool: tool.call.name != run.name).run = run
    return bool(chosen)
