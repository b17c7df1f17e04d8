"""What a diff pairs and compares model steps by."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from playhead.compare.held_items import held_items
from playhead.compare.plain import merge_text, system_parts, without_ids
from playhead.compare.schemas import Orders, orders_in
from playhead.compare.shown_results import shown_by_step
from playhead.compare.view import EMPTY, Transcript, View, ViewedTurn
from playhead.model.messages import Message, Other, Part, Reference, readable_text
from playhead.model.records import JSON_HEADERS, Envelope, Response, Setup
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import Json, JsonObject, digest, encode, fingerprint

_CHOICE_COUNTS = ("n", "candidateCount")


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
    def __init__(self, tape: Tape, view: View, ignore: frozenset[str]) -> None:
        self._view, self._ignore = view, ignore
        # What a call merely looks up by its id was made before the run.
        self._ids = {
            step.answer.id
            for step in tape.model_steps
            if step.answer.id not in step.request.envelope.path.partition("?")[0].split("/")
        } - {""}
        self._configs: dict[Envelope, tuple[Setup, JsonObject, bytes]] = {}
        self._orders: dict[Envelope, Orders] = {}
        self._histories: dict[ModelStep, tuple[tuple[Part, ...], Transcript]] = {}
        self._edits, self._items = shown_by_step(tape), held_items(tape)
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
            system = self._view.blank(merge_text(setup.system + leading))
            if not self._ignore.isdisjoint(envelope.api.history_fields):
                system, transcript = self._view.blank(merge_text(setup.system)), EMPTY
            added = transcript.last_turn if request.history else ()
            newest = [each for _, each in (*held.last_turn, *added) if each.role != "assistant"]
            question = transcript.digest + (fingerprint(system) if system else b"")
            decision = self._view.answer(step.answer.message.parts)
            if not setup.parameters.keys().isdisjoint(_CHOICE_COUNTS):
                others = [p for each in _other_choices(step) for p in self._view.answer(each).parts]
                decision = Message("assistant", (*decision.parts, *others))
        else:
            system, transcript = (), EMPTY
            asked = dict(setup.parameters)
            path = envelope.compared[":path"].value.split("/")
            asked["path"] = "/".join("*" if part in self._ids else part for part in path)
            asked["messages"] = [entry.message for entry in request.history.entries()]
            asked = self._view.blank(asked)
            newest = [Message("", (Other(asked),))]
            question = fingerprint(asked)
            body = envelope.api.whole_body(step.call.response)
            decision = without_ids(body) if body else _text_or_digest(step.call.response.body)
        decision, status = self._view.blank(decision), _status(step)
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
            kept = {n: each.value for n, each in envelope.compared.items() if n not in self._ignore}
            setup = envelope.api.read_setup(kept)
            tools, parameters = list(setup.tools), setup.parameters
            if not envelope.api.conversational:
                parameters = {}
            elif self._view.portable:
                shared = envelope.api.shared_settings(setup)
                tools = shared.pop("tools")
                parameters = {n: value for n, value in shared.items() if n not in self._ignore}
            else:
                parameters = {"path": envelope.compared[":path"].value, **parameters}
            model = {} if "model" in self._ignore else {"model": envelope.model}
            config = model | self._view.blank({"tools": tools, **parameters})
            self._configs[envelope] = setup, config, fingerprint(config)
        return self._configs[envelope]

    def _history(self, step: ModelStep, held: Transcript) -> tuple[tuple[Part, ...], Transcript]:
        """The leading system messages and the rest, with what the provider adds to the request."""
        history, sent, view = step.request.history, step.call.sent, self._view
        edited = self._edits[step].within if step in self._edits else None
        holder = _holder(step)
        if holder is None:
            return system_parts(sent.history), view.transcript(history, edited, self._items, held)
        system, transcript = self._histories[holder]
        answer = view.blank(view.answer(holder.answer.message.parts))
        transcript = transcript.then(ViewedTurn.of([(0, answer)]))
        # Some clients repeat their system prompt on each call. Any other is a later message.
        is_new = system_parts(history) != system_parts(holder.request.history)
        for turn in history.turns():
            later = turn._replace(start=turn.start + is_new)
            transcript = transcript.then(view.turn(later, edited, self._items), turn.start)
        # A fork may have sent the whole history in the place of its handle.
        return system if _handle(sent.envelope) else system_parts(sent.history), transcript

    def _held_before(self, step: ModelStep) -> Transcript:
        """Stands for history that the provider holds and the tape does not."""
        handle = _handle(step.request.envelope)
        if not handle or handle in self._ids or _holder(step):
            return EMPTY
        return EMPTY.then(ViewedTurn.of([(0, Message("held", (Reference(handle),)))]))


def _other_choices(step: ModelStep) -> Iterator[tuple[Part, ...]]:
    """An answer is read as its first choice."""
    api = step.request.envelope.api
    body = api.whole_body(step.call.response)
    for name in ("choices", "candidates"):
        for choice in body[name][1:] if type(body.get(name)) is list else ():
            alone = Response(200, JSON_HEADERS, encode({name: [choice]}))
            yield api.read_answer(alone).message.parts


def _text_or_digest(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return f"{len(body):,} bytes with the digest {digest(body).hex()}"


def _holder(step: ModelStep) -> ModelStep | None:
    """The step whose history the provider puts in front of this one's."""
    return step.parent if _handle(step.request.envelope) else None


def _handle(envelope: Envelope) -> str:
    return envelope.previous_answer or envelope.conversation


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
