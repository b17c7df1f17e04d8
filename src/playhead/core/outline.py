"""Steps as a diff sees them: without ids, reasoning, timing or a dialect's spelling."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from playhead.core.calls import Envelope, Setup
from playhead.core.history import Entry, Turn
from playhead.core.messages import (
    Media,
    Message,
    Other,
    Part,
    Reference,
    Text,
    ToolCall,
    ToolResult,
    readable_text,
)
from playhead.core.tape import ModelStep, Tape
from playhead.core.values import Json, JsonObject, as_text, digest, fingerprint, parse

_SYSTEM_ROLES = ("system", "developer")
_VARIES = re.compile(r"id|created|usage|system_fingerprint|encrypted_\w+|\w+_(id|at)|\w+Time")
# Parameters that mean the same in every dialect.
_PORTABLE = ("temperature", "top_p", "stop")
# The wrappers that clients put around a result where the API takes only an object.
_WRAPPERS = ("result", "return_value", "output")

Numbered = list[tuple[int, Message]]


class _Past(NamedTuple):
    digest: bytes
    system: tuple[Part, ...]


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
        self._ids = {step.answer.id for step in tape.model_steps} - {""}
        self._pasts: dict[tuple[bytes, bytes], _Past] = {}
        self._turns: dict[tuple[Entry, ...], tuple[Numbered, bytes]] = {}
        self._configs: dict[Envelope, tuple[Setup, JsonObject, bytes]] = {}
        self._done: dict[ModelStep, Outline] = {}
        self._edits: dict[tuple[Entry, ...], dict[int, Json]] = {}
        for tool in tape.tool_steps:
            if tool.edited and tool.carrier and tool.issuer:
                self._note_edit(tool.carrier, tool.reply, tool.result)
        self.outlines = [self._outline(step) for step in tape.model_steps]

    def messages(self, step: ModelStep) -> Numbered:
        """The whole history of a step, each message with its index as sent."""
        turns = step.request.history.turns()
        return [(turn.start + at, each) for turn in turns for at, each in self._turn(turn)[0]]

    def result(self, content: Json) -> Json:
        if not self._portable:
            return content
        if isinstance(content, dict) and len(content) == 1 and next(iter(content)) in _WRAPPERS:
            (content,) = content.values()
        return as_json(content)

    def _note_edit(self, carrier: ModelStep, reply: ToolResult | None, result: Json) -> None:
        for turn in carrier.request.history.recent:
            for at, pair in enumerate(turn.pairs()):
                if pair.result is reply:
                    sent_as_text = not isinstance(pair.result.content, dict)
                    edits = self._edits.setdefault(tuple(turn.entries), {})
                    edits[at] = as_text(result) if sent_as_text else result

    def _outline(self, step: ModelStep) -> Outline:
        request, sent = step.request, step.call.sent
        envelope = request.envelope
        setup, config, config_key = self._config(sent.envelope)
        decision: Json
        if envelope.api.conversational:
            past = self._past(step)
            leading = past.system if sent is request else _leading_system(sent.history.turns()[:1])
            system = _merge_text(setup.system + leading)
            turn = request.history.recent[-1] if request.history.recent else None
            newest = (
                [(turn.start + at, m) for at, m in self._turn(turn)[0] if m.role != "assistant"]
                if turn
                else []
            )
            question = past.digest + (fingerprint(system) if system else b"")
            decision = self._answer(step.answer.message.parts)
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
        outline = self._done[step] = Outline(
            step,
            system,
            config,
            config_key,
            question,
            newest,
            fingerprint([message for _, message in newest]),
            decision,
            fingerprint((status, decision if step.call.response.ok else None)),
            status,
        )
        return outline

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
        envelope, history = step.request.envelope, step.request.history
        seed = b""
        if step.parent in self._done and (envelope.previous_answer or envelope.conversation):
            assert step.parent is not None
            held = self._done[step.parent]
            seed = held.question + held.decision_key
        turns = history.recent
        known = next(
            (at for at in reversed(range(len(turns))) if (seed, turns[at].stem) in self._pasts),
            None,
        )
        if known is None:
            turns = tuple(history.turns())
            past = _Past(seed, _leading_system(turns[:1]))
        else:
            turns = turns[known:]
            past = self._pasts[seed, turns[0].stem]
        for turn, end in zip(
            turns, [*(each.stem for each in turns[1:]), history.digest], strict=False
        ):
            past = self._pasts[seed, end] = _Past(
                digest(past.digest + self._turn(turn)[1]), past.system
            )
        return past

    def _turn(self, turn: Turn) -> tuple[Numbered, bytes]:
        entries = tuple(turn.entries)
        if entries not in self._turns:
            messages = self._plain(turn, self._edits.get(entries, {}))
            self._turns[entries] = messages, fingerprint([message for _, message in messages])
        return self._turns[entries]

    def _plain(self, turn: Turn, edits: dict[int, Json]) -> Numbered:
        """The answer as one message, then each result in call order, then the rest."""
        echoed: list[Part] = []
        others: Numbered = []
        leading, results = turn.start == 0, 0
        for at, entry in enumerate(turn.entries):
            message = entry.message
            leading = leading and message.role in _SYSTEM_ROLES
            results += len(entry.results)
            if entry.from_model:
                echoed += message.parts
            elif not leading and len(message.parts) > len(entry.results):
                parts = tuple([self._part(p) for p in message.parts if type(p) is not ToolResult])
                others.append(
                    (at, Message(message.role, parts, {} if self._portable else message.extra))
                )
        messages: Numbered = [(0, self._answer(tuple(echoed)))] if echoed else []
        if results:
            pairs = list(enumerate(turn.pairs()))
            if results > 1:
                pairs.sort(key=lambda each: each[1].position or 0)
            for at, pair in pairs:
                content = self.result(edits.get(at, pair.result.content))
                messages.append(
                    (pair.message - turn.start, Message("tool", (ToolResult("", content),)))
                )
        return messages + others

    def _part(self, part: Part) -> Part:
        match part:
            case Text(text) if self._portable:
                return Text(text)
            case Media(source) if self._portable:
                return Media(source)
            case _:
                return part

    def _answer(self, parts: tuple[Part, ...]) -> Message:
        text = ""
        kept: list[Part] = []
        for part in parts:
            if type(part) is Text:
                text += part.text
            elif type(part) is ToolCall:
                kept.append(ToolCall("", part.name, part.arguments or {}))
            elif type(part) is Media:
                kept.append(Media(part.source))
            elif type(part) is Reference:
                kept.append(Reference(""))
            elif type(part) is Other and not self._portable:
                kept.append(Other(without_ids(part.value)))
        return Message("assistant", (Text(text), *kept) if text else tuple(kept))


def as_json(content: Json) -> Json:
    """A tool's result as a value, where it is JSON in a string."""
    if isinstance(content, str) and content.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            return parse(content)
    return content


def without_ids(value: Json) -> Json:
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if not _VARIES.fullmatch(k)}
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [without_ids(inner) for inner in value]
    return value


def _leading_system(turns: Sequence[Turn]) -> tuple[Part, ...]:
    parts: tuple[Part, ...] = ()
    for entry in turns[0].entries if turns else ():
        if entry.message.role not in _SYSTEM_ROLES:
            break
        parts += entry.message.parts
    return parts


def _merge_text(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    others = [part for part in parts if not isinstance(part, Text)]
    return (Text("\n\n".join(texts)), *others) if texts else tuple(others)


def _status(step: ModelStep) -> str:
    response = step.call.response
    if response.status and not response.ok:
        return f"HTTP {response.status}"
    if response.cut:
        return f"cut by the {response.cut}"
    return "error" if step.failed else "ok"
