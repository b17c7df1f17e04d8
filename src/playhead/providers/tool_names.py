"""Tools whose names another provider refuses go there under others, and come back."""

import re

from msgspec import structs

from playhead.model.messages import ToolCall
from playhead.model.records import Envelope, Response
from playhead.model.values import digest, encode
from playhead.providers.prompt import PORTABLE_TOOL_NAME, Piece, Prompt, PromptResult, Speech


def rename_tools(prompt: Prompt, taken: re.Pattern[str]) -> None:
    def named(name: str) -> str:
        if taken.fullmatch(name):
            return name
        prompt.lose(f"the tool name {name[:80]!a}, replaced by {_portable(name)} for the model")
        return _portable(name)

    def renamed(piece: Piece) -> Piece:
        if isinstance(piece, ToolCall):
            return structs.replace(piece, name=named(piece.name))
        return piece._replace(name=named(piece.name)) if isinstance(piece, PromptResult) else piece

    prompt.tools = [tool._replace(name=named(tool.name)) for tool in prompt.tools]
    prompt.forced_tool = prompt.forced_tool and named(prompt.forced_tool)
    prompt.speeches = [Speech(role, [*map(renamed, pieces)]) for role, pieces in prompt.speeches]


def with_own_names(response: Response, asked: Envelope) -> Response:
    """A whole answer to a translation of `asked`, with the names that the agent knows."""
    body = response.body
    for tool in asked.setup().tools:
        if isinstance(name := tool.get("name"), str) and not PORTABLE_TOOL_NAME.fullmatch(name):
            field = b'("name"\\s*:\\s*)' + encode(_portable(name))
            body = re.sub(field, rb"\1" + encode(name).replace(b"\\", b"\\\\"), body)
    return response if body == response.body else structs.replace(response, body=body)


def _portable(name: str) -> str:
    """The digest keeps `a.b` apart from `a_b`."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:56]}_{digest(encode(name)).hex()[:6]}"
