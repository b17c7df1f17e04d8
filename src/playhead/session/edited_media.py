"""Keeps the images and documents of a tool result whose text is edited.

An editor shows each as a line of text, such as `[media: image/png, 88 bytes]`. Where that line is
still in the edit, the model gets the block that it stands for.
"""

import re
from collections import defaultdict, deque

from playhead.compare.edited_results import Replacement
from playhead.model.history import PairedResult
from playhead.model.messages import Text
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import Json, JsonObject
from playhead.model.wording import value_text
from playhead.providers.dialect import Dialect
from playhead.session.restorations import as_sent

_Blocks = dict[str, deque[JsonObject]]
"""By the line that stands for them. Two images of one size have the same."""


def set_edited_result(
    tape: Tape, dialect: Dialect, item: JsonObject, found: PairedResult, edit: Replacement
) -> None:
    assert dialect.rewriter is not None
    holder = dialect.rewriter.find_result(item, found.ordinal)
    blocks: _Blocks = {}
    if isinstance(edit.result, str):
        # The tool has run again, and may have made another image than the one in the editor.
        blocks = _blocks(holder, found.result.content) | _recorded_blocks(tape, dialect, edit)
    dialect.rewriter.set_result(item, found.ordinal, edit.result)
    if any(line in edit.result for line in blocks):
        holder[_field(holder)] = _spliced(edit.result, blocks)


def _recorded_blocks(tape: Tape, dialect: Dialect, edit: Replacement) -> _Blocks:
    def likeness(tool: ToolStep) -> tuple[bool, bool]:
        same_history = tool.issuer is not None and tool.issuer.request.history.digest == edit.stem
        return same_history, tool.call.id == edit.call.id

    place = edit.call.name, edit.position
    tools = (tool for tool in tape.tool_steps if (tool.call.name, tool.position) == place)
    tool = max(tools, key=likeness, default=None)
    if not (tool and tool.carrier and tool.reply and isinstance(tool.result, tuple)):
        return {}
    api, fields = as_sent(tool)
    return _blocks(fields, tool.result) if api is dialect else {}


def _field(holder: JsonObject) -> str:
    return "output" if "output" in holder else "content"


def _blocks(holder: JsonObject, parts: Json) -> _Blocks:
    wire, found = holder.get(_field(holder)), defaultdict[str, deque[JsonObject]](deque)
    if isinstance(parts, tuple) and isinstance(wire, list):
        for part, block in zip(parts, wire, strict=False):
            if isinstance(block, dict) and not isinstance(part, Text):
                found[value_text((part,))].append(block)
    return found


def _spliced(text: str, blocks: _Blocks) -> list[JsonObject]:
    # Each API spells a block of text as it spells its other blocks.
    kind = next(iter(blocks.values()))[0].get("type")
    typed = {"type": "input_text" if kind.startswith("input_") else "text"} if kind else {}
    spliced = []
    for piece in re.split(f"({'|'.join(map(re.escape, blocks))})", text):
        if same := blocks.get(piece):
            spliced.append(same[0])
            same.rotate(-1)
        elif piece.strip():
            spliced.append(typed | {"text": piece.strip("\n")})
    return spliced
