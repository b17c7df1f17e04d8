"""What a diff pairs and compares model steps by."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from playhead.compare.plain import merge_text, system_parts, without_ids
from playhead.compare.schemas import Orders, orders_in
from playhead.compare.view import EMPTY, Transcript, View, ViewedTurn
from playhead.model.history import PairedResult, Turn, without_system
from playhead.model.messages import Message, Other, Part, Reference, readable_text
from playhead.model.records import Envelope, Setup
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.model.values import Json, JsonObject, as_text, digest, fingerprint

# Parameters that mean the same in every dialect.
_PORTABLE = ("temperature", "top_p", "stop")


class _Edit(NamedTuple):
    content: bytes
    """The digest of the turn that carried the real result. It outlives a sliding window."""
    stem: bytes | None
    """Where that turn stood, if its content recurs in the run."""
    ordinal: int
    result: Json


@dataclass(eq=False)
class _Edits:
    """The edited results in a step's history, which holds the real ones."""

    each: list[_Edit]

    def within(self, turn: Turn) -> dict[int, Json]:
        content = turn.digest()
        return {
            edit.ordinal: edit.result
            for edit in self.each
            if edit.content == content and edit.stem in (None, without_system(turn.stem))
        }


@dataclass(eq=False)
class StepSummary:
    step: ModelStep
    system: tuple[Part, ...]
    transcript: Transcript
    question: bytes
    config: JsonObject
    config_key: bytes
    newest: list[Message]
    """What this request added, apart from the answer that it echoes."""
    decision: Json
    decision_key: bytes
    status: str

    @cached_property
    def newest_key(self) -> bytes:
        return fingerprint(self.newest)

    @cached_property
    def newest_text(self) -> str:
        parts = [part for message in self.newest for part in message.parts]
        return "\n".join(map(readable_text, parts))[:300]


class RunSummary:
    def __init__(self, tape: Tape, view: View) -> None:
        self._view = view
        # What a call merely looks up by its id was made before the run.
        self._ids = {
            step.answer.id
            for step in tape.model_steps
            if step.answer.id not in step.request.envelope.path.partition("?")[0].split("/")
        } - {""}
        self._configs: dict[Envelope, tuple[Setup, JsonObject, bytes]] = {}
        self._orders: dict[Envelope, Orders] = {}
        self._histories: dict[ModelStep, tuple[tuple[Part, ...], Transcript]] = {}
        self._edits = _edits_by_step(tape)
        self.steps = [self._summary(step) for step in tape.model_steps]

    def orders(self, summary: StepSummary) -> Orders:
        envelope = summary.step.call.sent.envelope
        if envelope not in self._orders:
            self._orders[envelope] = orders_in(summary.config)
        return self._orders[envelope]

    def _summary(self, step: ModelStep) -> StepSummary:
        request, sent = step.request, step.call.sent
        envelope = request.envelope
        setup, config, config_key = self._config(sent.envelope)
        decision: Json
        if envelope.api.conversational:
            held = self._held_before(step)
            leading, transcript = self._histories[step] = self._history(step, held)
            system = merge_text(
                setup.system + (leading if sent is request else system_parts(sent.history))
            )
            added = transcript.last_turn if request.history else ()
            newest = [each for _, each in (*held.last_turn, *added) if each.role != "assistant"]
            question = transcript.digest + (fingerprint(system) if system else b"")
            decision = self._view.answer(step.answer.message.parts)
        else:
            system, transcript = (), EMPTY
            asked = dict(setup.parameters)
            path = envelope.compared[":path"].value.split("/")
            asked["path"] = "/".join("*" if part in self._ids else part for part in path)
            asked["messages"] = [entry.message for entry in request.history.entries()]
            newest = [Message("", (Other(asked),))]
            question = fingerprint(asked)
            body = envelope.api.whole_body(step.call.response)
            decision = without_ids(body) if body else _text_or_digest(step.call.response.body)
        status = _status(step)
        decision_key = fingerprint((status, decision if step.call.response.ok else None))
        return StepSummary(
            step,
            system,
            transcript,
            question,
            config,
            config_key,
            newest,
            decision,
            decision_key,
            status,
        )

    def _config(self, envelope: Envelope) -> tuple[Setup, JsonObject, bytes]:
        if envelope not in self._configs:
            setup = envelope.setup()
            tools, parameters = list(setup.tools), setup.parameters
            if not envelope.api.conversational:
                parameters = {}
            elif self._view.portable:
                shared = ("name", "description", "parameters")
                tools = [{name: tool.get(name) for name in shared} for tool in tools]
                parameters = {name: parameters[name] for name in _PORTABLE if name in parameters}
            else:
                parameters = {"path": envelope.compared[":path"].value, **parameters}
            config = {"model": envelope.model, "tools": tools, **parameters}
            self._configs[envelope] = setup, config, fingerprint(config)
        return self._configs[envelope]

    def _history(self, step: ModelStep, held: Transcript) -> tuple[tuple[Part, ...], Transcript]:
        """The leading system messages and the rest, with what the provider adds to the request."""
        history, view = step.request.history, self._view
        edited = self._edits[step].within if step in self._edits else None
        holder = _holder(step)
        if holder is None:
            return system_parts(history), view.transcript(history, edited, held)
        system, transcript = self._histories[holder]
        transcript = transcript.then(ViewedTurn.of([(0, view.answer(holder.answer.message.parts))]))
        for turn in history.turns():
            transcript = transcript.then(view.turn(turn, edited), turn.start)
        return system, transcript

    def _held_before(self, step: ModelStep) -> Transcript:
        """Stands for history that the provider holds and the tape does not."""
        envelope = step.request.envelope
        handle = envelope.previous_answer or envelope.conversation
        if not handle or handle in self._ids or _holder(step):
            return EMPTY
        return EMPTY.then(ViewedTurn.of([(0, Message("held", (Reference(handle),)))]))


def _text_or_digest(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return f"{len(body):,} bytes with the digest {digest(body).hex()}"


def _edits_by_step(tape: Tape) -> dict[ModelStep, _Edits]:
    if not any(tool.edited for tool in tape.tool_steps):
        return {}
    places = {tool: place for tool in tape.tool_steps if (place := _place_of_reply(tool))}
    turns = {(turn.digest(), tool.issuer) for tool, (turn, _, _) in places.items()}
    recurrences = Counter(content for content, _ in turns)
    own: defaultdict[ModelStep | None, list[_Edit]] = defaultdict(list)
    for tool, (turn, ordinal, pair) in places.items():
        if tool.edited:
            stem = without_system(turn.stem) if recurrences[turn.digest()] > 1 else None
            result = tool.result if isinstance(pair.result.content, dict) else as_text(tool.result)
            for step in {tool.carrier, *(tool.issuer.children if tool.issuer else ())}:
                own[step].append(_Edit(turn.digest(), stem, ordinal, result))
    edits: dict[ModelStep, _Edits] = {}
    for step in tape.model_steps:
        inherited = edits.get(step.parent) if step.parent else None
        if step in own:
            edits[step] = _Edits([*(inherited.each if inherited else ()), *own[step]])
        elif inherited:
            edits[step] = inherited
    return edits


def _place_of_reply(tool: ToolStep) -> tuple[Turn, int, PairedResult] | None:
    # Equal messages are one object, so the same result may stand in several places.
    places = [
        (turn, at, pair)
        for turn in reversed(tool.carrier.request.history.recent if tool.carrier else ())
        for at, pair in enumerate(turn.pairs())
        if pair.result is tool.reply
    ]
    return max(places, key=lambda place: place[2].position == tool.position, default=None)


def _holder(step: ModelStep) -> ModelStep | None:
    """The step whose history the provider puts in front of this one's."""
    envelope = step.request.envelope
    return step.parent if envelope.previous_answer or envelope.conversation else None


def _status(step: ModelStep) -> str:
    response = step.call.response
    if response.status and not response.ok:
        return f"HTTP {response.status}"
    if response.cut:
        return f"cut by the {response.cut}"
    if step.failed:
        return "error"
    if step.call.trace_gap("answer"):
        return "not in the trace"
    return "truncated" if step.answer.truncated else "blocked" if step.answer.blocked else "ok"
