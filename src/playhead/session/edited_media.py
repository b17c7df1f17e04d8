"""Keeps the images and documents of a tool result whose text is edited.

An editor shows each as a line of text, such as `[media: image/png, 88 bytes]`. Where that line is
still in the edit, the model gets the block that it stands for, and never the line.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from playhead.compare.edited_results import Replacement
from playhead.model.errors import UsageError
from playhead.model.history import PairedResult
from playhead.model.messages import Media, Part, Text
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import Json, JsonObject, as_text, parse
from playhead.model.wording import value_text
from playhead.providers.dialect import Dialect
from playhead.session.restorations import results_as_sent

# Where Gemini and Ollama carry media: beside the result, and not in it.
_BESIDE = ("parts", "images")
_LINE = re.compile(r"\[media: [^\]\n]+\]")


class _Block(NamedTuple):
    part: Part
    wire: Json
    field: str


def media_beside(tool: ToolStep) -> tuple[Part, ...]:
    """What the model was sent with the result, and `tool.result` does not hold."""
    blocks = () if tool.edited else _recorded(tool)
    return tuple(block.part for block in blocks if block.field in _BESIDE)


def set_edited_result(
    tape: Tape, dialect: Dialect, item: JsonObject, found: PairedResult, edit: Replacement
) -> None:
    assert dialect.rewriter is not None
    holder, tool = dialect.rewriter.find_result(item, found.ordinal), _tool_of(tape, edit)
    # The tool has run again, and may have made another image than the one in the editor.
    blocks = _by_line(_blocks(dialect, holder, found.result.content))
    if tool and tool.carrier and tool.carrier.call.sent.envelope.api is dialect:
        blocks |= _by_line(_recorded(tool))
    is_spliced = isinstance(edit.result, str) and any(line in edit.result for line in blocks)
    pieces = list(_split(edit.result, blocks)) if is_spliced else []
    text = "\n".join(piece for piece in pieces if isinstance(piece, str))
    _refuse_lines(text if is_spliced else edit.result, tool)
    kept = [piece for piece in pieces if isinstance(piece, _Block)]
    if not kept:
        dialect.rewriter.set_result(item, found.ordinal, edit.result)
    elif (field := kept[0].field) in _BESIDE:
        is_object = isinstance(found.result.content, dict)
        dialect.rewriter.set_result(item, found.ordinal, _object_in(text) if is_object else text)
        holder[field] = [block.wire for block in kept]
    else:
        dialect.rewriter.set_result(item, found.ordinal, edit.result)
        # Each API spells a block of text as it spells its other blocks.
        kind = kept[0].wire.get("type")
        typed = {"type": "input_text" if kind.startswith("input_") else "text"} if kind else {}
        holder[field] = [typed | {"text": p} if isinstance(p, str) else p.wire for p in pieces]


def _refuse_lines(left: Json, tool: ToolStep | None) -> None:
    """Unless the tool itself wrote those words."""
    result = tool.reply.content if tool and tool.reply else None
    if isinstance(result, tuple):
        result = tuple(part for part in result if not isinstance(part, Media))
    said = value_text(result)
    for line in _LINE.findall(as_text(left)):
        if line not in said:
            raise UsageError(
                f"The edited result has the line {line}, but the run holds no such file to send in"
                " its place, so the call was not sent. Take the line out. To keep a recorded"
                " file, give the edit as text, with the line as `playhead show` has it."
            )


def _tool_of(tape: Tape, edit: Replacement) -> ToolStep | None:
    def likeness(tool: ToolStep) -> tuple[bool, bool]:
        same_history = tool.issuer is not None and tool.issuer.request.history.digest == edit.stem
        return same_history, tool.call.id == edit.call.id

    place = edit.call.name, edit.position
    tools = (tool for tool in tape.tool_steps if (tool.call.name, tool.position) == place)
    return max(tools, key=likeness, default=None)


def _recorded(tool: ToolStep) -> list[_Block]:
    """As the model got them."""
    for pair, dialect, holder in results_as_sent(tool):
        if pair.position in (None, tool.position):
            return list(_blocks(dialect, holder, pair.result.content))
    return []


def _blocks(dialect: Dialect, holder: JsonObject, result: Json) -> Iterator[_Block]:
    for field in ("content", "output", *_BESIDE):
        wire, parts = holder.get(field), result
        if field in _BESIDE and isinstance(wire, list):
            parts = dialect.requests.read_message({"role": "user", field: wire}).parts
        if isinstance(parts, tuple) and isinstance(wire, list):
            pairs = zip(parts, wire, strict=False)
            yield from (_Block(*pair, field) for pair in pairs if not isinstance(pair[0], Text))


def _by_line(blocks: Iterable[_Block]) -> dict[str, deque[_Block]]:
    """Two images of one size have the same line."""
    found = defaultdict[str, deque[_Block]](deque)
    for block in blocks:
        found[value_text((block.part,))].append(block)
    return dict(found)


def _split(text: str, blocks: dict[str, deque[_Block]]) -> Iterator[str | _Block]:
    for piece in re.split(f"({'|'.join(map(re.escape, blocks))})", text):
        if same := blocks.get(piece):
            yield same[0]
            same.rotate(-1)
        elif piece.strip():
            yield piece.strip("\n")


def _object_in(text: str) -> Json:
    with suppress(ValueError):
        if isinstance(value := parse(text, exact=True), dict):
            return value
    return text
