"""The tools that a request lets its provider run, whose work is part of the answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from playhead.model.records import Envelope
from playhead.model.values import Json, JsonObject, parse

_TYPES = re.compile(
    r"(?:openrouter:)?(advisor|browser_search|code_execution|code_interpreter|file_search"
    r"|image_generation|mcp|tool_search|web_fetch|web_search|x_search)"
)
# Gemini and Bedrock name a tool by its key.
_KEYS = re.compile(
    r"(?i)code_?execution|enterprise_?web_?search|file_?search|google_?(maps|search\w*)"
    r"|mcp_?servers|retrieval|systemTool|url_?context"
)
_SEARCHES_ONCE = re.compile(r"-search-(preview|api)|:online$|(^|/)sonar(-pro|-reasoning.*)?$")
_RESEARCHES = re.compile(r"(^|/)compound(-beta)?(-mini)?$|deep-research")
# Keeps an absurd number from overflowing a price.
_MOST_USES = 10**6


class HostedTool(NamedTuple):
    kind: str
    most_uses: int | None = None
    """None if nothing in the request limits them."""


def hosted_tools(envelope: Envelope) -> list[HostedTool]:
    def field(name: str) -> Json:
        return parse(envelope.fields.get(name) or b"null")

    config = field("toolConfig")
    offered = _objects(field("tools")) + _objects(type(config) is dict and config.get("tools"))
    tools = [found for tool in offered for found in _hosted_in(tool)]
    tools += [HostedTool("mcp")] * bool(field("mcp_servers"))
    has_plugin = any(each.get("id") == "web" for each in _objects(field("plugins")))
    if has_plugin or field("web_search_options") is not None:
        tools.append(HostedTool("web_search", 1))
    tools = tools or built_in(envelope.model)
    if in_all := _limit(field("max_tool_calls")):
        tools = [HostedTool(kind, min(uses or in_all, in_all)) for kind, uses in tools]
    if b"compact" in envelope.fields.get("context_management", b""):
        tools.append(HostedTool("compaction"))
    return tools


def built_in(model: str) -> list[HostedTool]:
    """What a model uses without being offered it."""
    if _RESEARCHES.search(model):
        return [HostedTool("web_search")]
    return [HostedTool("web_search", 1)] if _SEARCHES_ONCE.search(model) else []


def _hosted_in(tool: JsonObject) -> Iterator[HostedTool]:
    match tool:
        case {"execution": "client"}:
            pass
        case {"type": "shell", "environment": {"type": str(place)}} if place != "local":
            yield HostedTool("shell")
        case {"type": str(kind)}:
            if found := _TYPES.match(kind):
                yield HostedTool(found[1], _limit(tool.get("max_uses")))
        case _:
            yield from (HostedTool(k) for k in tool if _KEYS.fullmatch(k) and tool[k] is not None)


def _objects(value: Json) -> list[JsonObject]:
    """Gemini takes one tool in place of a list."""
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict]


def _limit(value: Json) -> int | None:
    return min(value, _MOST_USES) if type(value) is int and value > 0 else None
