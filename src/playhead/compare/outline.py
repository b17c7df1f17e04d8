"""Steps as a diff sees them: without ids, reasoning, timing or a dialect's spelling."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from playhead.compare.plain import Numbered, Plain, merge_text, system_parts, without_ids
from playhead.compare.schemas import Orders, orders_in
from playhead.model.history import PairedResult, Turn, without_system
from playhead.model.messages import (
    Message,
    Other,
    Part,
    Reference,
    readable_text,
)
from playhead.model.records import Envelope, Setup
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.model.values import Json, JsonObject, as_text, digest, fingerprint

# Parameters that mean the same in every dialect.
_PORTABLE = ("temperature", "top_p", "stop")


class _Past(NamedTuple):
    digest: bytes
    system: tuple[Part, ...]

    def then(self, turn: bytes) -> "_Past":
        return _Past(digest(self.digest + turn), self.system)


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
class Outline:
    step: ModelStep
    system: tuple[Part, ...]
    config: JsonObject
    config_key: bytes
    question: bytes
    newest: Numbered
    """What this request added, apart from the answer that it echoes."""
    newest_key: bytes
    decision: Json
    decision_key: bytes
    status: str

    @cached_property
    def gist(self) -> str:
        parts = [part for _, message in self.newest for part in message.parts]
        return "\n".join(map(readable_text, parts))[:300]


class Outliner:
    """With `portable`, it also leaves out what only some dialects can say."""

    def __init__(self, tape: Tape, portable: bool) -> None:
        self._portable = portable
        self.plain = Plain(portable)
        # What a call merely looks up by its id was made before the run.
        self._ids = {
            step.answer.id
            for step in tape.model_steps
            if step.answer.id not in step.request.envelope.path.partition("?")[0].split("/")
        } - {""}
        self._pasts: dict[tuple[_Edits | None, bytes], bytes] = {}
        self._turns: dict[tuple[object, ...], tuple[Numbered, bytes]] = {}
        self._configs: dict[Envelope, tuple[Setup, JsonObject, bytes]] = {}
        self._orders: dict[Envelope, Orders] = {}
        self._step_pasts: dict[ModelStep, _Past] = {}
        self._edits = _edits_by_step(tape)
        self.outlines = [self._outline(step) for step in tape.model_steps]

    def messages(self, step: ModelStep) -> Numbered:
        """The whole history of a step, each message with its index as sent."""
        stretches: list[Numbered] = []
        while holder := _holder(step):
            stretches += reversed(self._turns_after(holder, step))
            step = holder
        stretches += reversed([self._numbered(step, turn) for turn in step.request.history.turns()])
        stretches.append(self._held_before(step))
        return [each for stretch in reversed(stretches) for each in stretch]

    def orders(self, outline: Outline) -> Orders:
        envelope = outline.step.call.sent.envelope
        if envelope not in self._orders:
            self._orders[envelope] = orders_in(outline.config)
        return self._orders[envelope]

    def _outline(self, step: ModelStep) -> Outline:
        request, sent = step.request, step.call.sent
        envelope = request.envelope
        setup, config, config_key = self._config(sent.envelope)
        decision: Json
        if envelope.api.conversational:
            past, held = self._past(step), self._held_before(step)
            past = self._step_pasts[step] = past.then(_key(held)) if held else past
            leading = past.system if sent is request else system_parts(sent.history)
            system = merge_text(setup.system + leading)
            recent = request.history.recent
            added = self._numbered(step, recent[-1]) if recent else []
            newest = held + [each for each in added if each[1].role != "assistant"]
            question = past.digest + (fingerprint(system) if system else b"")
            decision = self.plain.answer(step.answer.message.parts)
        else:
            system = ()
            asked = dict(setup.parameters)
            path = envelope.compared[":path"].value.split("/")
            asked["path"] = "/".join("*" if part in self._ids else part for part in path)
            asked["messages"] = [entry.message for entry in request.history.entries()]
            newest = [(0, Message("", (Other(asked),)))]
            question = fingerprint(asked)
            body = envelope.api.whole_body(step.call.response)
            decision = without_ids(body) if body else digest(step.call.response.body).hex()
        status = _status(step)
        return Outline(
            step,
            system,
            config,
            config_key,
            question,
            newest,
            _key(newest),
            decision,
            fingerprint((status, decision if step.call.response.ok else None)),
            status,
        )

    def _config(self, envelope: Envelope) -> tuple[Setup, JsonObject, bytes]:
        if envelope not in self._configs:
            setup = envelope.setup()
            tools, parameters = list(setup.tools), setup.parameters
            if not envelope.api.conversational:
                parameters = {}
            elif self._portable:
                shared = ("name", "description", "parameters")
                tools = [{name: tool.get(name) for name in shared} for tool in tools]
                parameters = {name: parameters[name] for name in _PORTABLE if name in parameters}
            else:
                parameters = {"path": envelope.compared[":path"].value, **parameters}
            config = {"model": envelope.model, "tools": tools, **parameters}
            self._configs[envelope] = setup, config, fingerprint(config)
        return self._configs[envelope]

    def _past(self, step: ModelStep) -> _Past:
        if holder := _holder(step):
            past = self._step_pasts[holder]
            for messages in self._turns_after(holder, step):
                past = past.then(_key(messages))
            return past
        history, edits = step.request.history, self._edits.get(step)
        turns = history.recent
        for at in reversed(range(len(turns))):
            if known := self._pasts.get((edits, without_system(turns[at].stem))):
                turns = turns[at:]
                break
        else:
            known, turns = b"", tuple(history.turns())
        past = _Past(known, system_parts(history))
        ends = [*(turn.stem for turn in turns[1:]), history.digest]
        for turn, end in zip(turns, ends, strict=False):
            past = past.then(self._turn(step, turn)[1])
            self._pasts[edits, without_system(end)] = past.digest
        return past

    def _held_before(self, step: ModelStep) -> Numbered:
        """Stands for history that the provider holds and the tape does not."""
        envelope = step.request.envelope
        handle = envelope.previous_answer or envelope.conversation
        if not handle or handle in self._ids or _holder(step):
            return []
        return [(0, Message("held", (Reference(handle),)))]

    def _turns_after(self, holder: ModelStep, step: ModelStep) -> list[Numbered]:
        """The turns that a request would have added, had it sent the held answer itself."""
        first, *others = [self._numbered(step, turn) for turn in step.request.history.turns()] or [
            []
        ]
        return [[(0, self.plain.answer(holder.answer.message.parts)), *first], *others]

    def _numbered(self, step: ModelStep, turn: Turn) -> Numbered:
        return [(turn.start + at, message) for at, message in self._turn(step, turn)[0]]

    def _turn(self, step: ModelStep, turn: Turn) -> tuple[Numbered, bytes]:
        edits = self._edits[step].within(turn) if step in self._edits else {}
        key = (fingerprint(list(edits.items())) if edits else None, turn.start == 0, *turn.entries)
        known = self._turns.get(key)
        if known is None:
            messages = self.plain.turn(turn, edits)
            known = self._turns[key] = messages, _key(messages)
        return known


def _key(messages: Numbered) -> bytes:
    return fingerprint([message for _, message in messages])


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


def leading_system(turns: Sequence[Turn]) -> list[Message]:
    entries = turns[0].entries if turns else ()
    return [entry.message for entry in takewhile(lambda entry: entry.is_system, entries)]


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
