"""Reads a request into terms that all dialects share, and notes what those cannot hold."""

import mimetypes
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.history import Turn
from playhead.model.messages import (
    SYSTEM_ROLES,
    Media,
    Other,
    Part,
    Reasoning,
    Reference,
    Text,
    ToolCall,
    ToolResult,
)
from playhead.model.records import Envelope
from playhead.model.values import JsonObject, as_text
from playhead.providers.prompt import Attachment, Piece, Prompt, PromptResult, Speech, Tool
from playhead.providers.registry import PROVIDERS
from playhead.providers.rendering import dialect_of
from playhead.providers.shared_settings import json_schema

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_DATA_URL = re.compile(r"data:([^;,]*+)[^,]*;base64,")
_FORMAT = re.compile(r'"(?:mimeType|format)":"([\w./+-]+)"')


class UsedIds(NamedTuple):
    """The first `size` ids of `places`, which a history shares with those that continue it."""

    places: dict[str, int]
    size: int = 0

    def has(self, call_id: str) -> bool:
        return self.places.get(call_id, self.size) < self.size

    def adding(self, call_id: str) -> "UsedIds":
        places, size = self
        if self.has(call_id):
            return self
        if len(places) > size and places.get(call_id) != size:
            places = dict(islice(places.items(), size))
        places[call_id] = size
        return UsedIds(places, size + 1)


def read_settings(envelope: Envelope, model: str) -> Prompt:
    """All of a prompt but what the messages give."""
    setup = envelope.setup()
    parameters = dict(setup.parameters)
    handles = [envelope.previous_answer, envelope.conversation]
    handles += [provider.held_history(parameters) for provider in PROVIDERS]
    if held := next(filter(None, handles), None):
        raise _held(as_text(held))
    if isinstance(parameters.get("stop"), str):
        parameters["stop"] = [parameters["stop"]]
    prompt = Prompt(model, parameters=parameters)
    for tool in setup.tools:
        _add_tool(prompt, tool)
    dialect_of(envelope).prompts.read_options(prompt)
    prompt.answer_schema = json_schema(prompt.answer_schema)
    if prompt.forced_tool and prompt.forced_tool not in [tool.name for tool in prompt.tools]:
        prompt.lose(f"the choice of the tool {prompt.forced_tool}")
        prompt.forced_tool = None
    if not prompt.tools:
        prompt.tool_choice = None
    parts = _pieces(prompt, setup.system)
    prompt.system = "\n\n".join(part.text for part in parts if isinstance(part, Text))
    return prompt


def _add_tool(prompt: Prompt, tool: JsonObject) -> None:
    if "type" in tool or not isinstance(tool.get("name"), str):
        prompt.lose(f"the tool {tool.get('type') or next(iter(tool), '')}")
        return
    for name in tool.keys() - {"name", "description", "parameters", "strict"}:
        if tool[name]:
            prompt.lose(f"the tool setting {name}")
    schema = {"type": "object", "properties": {}} | json_schema(tool.get("parameters") or {})
    prompt.tools.append(
        Tool(tool["name"], tool.get("description"), schema, bool(tool.get("strict")))
    )


def add_turn(prompt: Prompt, turn: Turn, used: UsedIds) -> tuple[list[str], UsedIds]:
    """Returns the texts of the turn's system messages, and the ids used after it."""
    calls = []
    for call in turn.calls:
        # Each provider wants ids that are short, plain and used once.
        usable = _PORTABLE_ID.fullmatch(call.id) and not used.has(call.id)
        call_id = call.id if usable else f"call_translated_{used.size}"
        used = used.adding(call_id)
        calls.append(ToolCall(call_id, call.name, call.arguments))
    from_model: list[Piece] = []
    from_user: list[Piece] = []
    system: list[str] = []
    for entry in turn.entries:
        pieces = list(_pieces(prompt, entry.message.parts))
        if "name" in entry.message.extra:
            prompt.lose("the names of speakers")
        if entry.message.role in SYSTEM_ROLES:
            system += [piece.text for piece in pieces if isinstance(piece, Text)]
            if from_user or prompt.speeches or from_model:
                prompt.lose("the place of a later system message")
        else:
            (from_model if entry.from_model else from_user).extend(pieces)
    results: list[Piece] = []
    for position, result, *_ in sorted(turn.pairs(), key=lambda pair: pair.position or 0):
        if position is None:
            raise UsageError(
                f"The result of the tool call {result.id} has no call before it, and other APIs"
                " need one."
            )
        content = result.content
        if isinstance(content, tuple):
            inner = list(_pieces(prompt, content))
            # Not every API takes media in a result, but each takes it in the message after.
            from_user[:0] = [piece for piece in inner if isinstance(piece, Attachment)]
            content = "\n".join(piece.text for piece in inner if isinstance(piece, Text))
        call = calls[position]
        results.append(
            PromptResult(
                call.id,
                call.name,
                "" if content is None else content,
                result.extra.get("is_error") is True,
            )
        )
    if any(isinstance(piece, Attachment) for piece in from_model):
        prompt.lose("media in an earlier answer")
    _add_message(
        prompt, Speech("assistant", [*(p for p in from_model if isinstance(p, Text)), *calls])
    )
    _add_message(prompt, Speech("user", results + from_user))
    return system, used


def _add_message(prompt: Prompt, speech: Speech) -> None:
    if prompt.speeches and prompt.speeches[-1].role == speech.role:
        prompt.speeches[-1] = Speech(speech.role, prompt.speeches[-1].pieces + speech.pieces)
    elif speech.pieces:
        prompt.speeches.append(speech)


def _pieces(prompt: Prompt, parts: tuple[Part, ...]) -> Iterator[Text | Attachment]:
    for part in parts:
        match part:
            case Text(text) if text.strip():
                yield Text(text)
            case Media():
                if attachment := _attachment(part):
                    yield attachment
                else:
                    prompt.lose("a file that the first provider holds")
            case Reasoning():
                prompt.lose("reasoning")
            case Reference(item):
                raise _held(item)
            case Other(value):
                kind = (
                    value.get("type") or next(iter(value), "")
                    if isinstance(value, dict)
                    else "unknown"
                )
                prompt.lose(f"content of the kind {kind}")
            case Text() | ToolCall() | ToolResult():
                pass


def _attachment(media: Media) -> Attachment | None:
    source, described = media.source, as_text(media.extra)
    if data := _DATA_URL.match(source):
        return Attachment(data[1], source[data.end() :])
    stated = found[1] if (found := _FORMAT.search(described)) else ""
    if source.startswith(("http://", "https://")) and "generativelanguage." not in source:
        guessed = mimetypes.guess_type(source.partition("?")[0])[0]
        family = next(
            (f"{kind}/*" for kind in ("image", "video", "audio") if kind in described),
            "application/pdf",
        )
        return Attachment(stated if "/" in stated else guessed or family, url=source)
    if "input_audio" in described and stated:
        return Attachment(f"audio/{'mpeg' if stated == 'mp3' else stated}", source)
    return None


def _held(handle: str) -> UsageError:
    return UsageError(
        f"Part of the history is held by the first provider, as {handle}, and is not on the tape. "
        "Another provider cannot see it. Use a model of the same provider."
    )
