"""An outside call as the API, the terminal and the console present it."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.model.figures import count
from playhead.model.records import OutsideCall, OutsideRequest, Source
from playhead.model.tape import Tape
from playhead.model.values import Json, JsonObject, as_text, parse
from playhead.providers.framing.sse import read_events
from playhead.views.readable import texts_of

OutsideStatus: TypeAlias = Literal["ok", "error", "cut", "too_large", "refused", "withheld"]
Fared: TypeAlias = Literal["", "failed", "replayed", "refused", "withheld"]

_LONGEST_READ = 1024 * 1024
_LONGEST_SHOWN = 64 * 1024


class OutsideView(Struct, frozen=True, kw_only=True):
    """An HTTP request that is not a model call, or an MCP request."""

    protocol: Literal["http", "mcp"]
    name: str
    target: str
    """The host, or the MCP server."""
    method: str
    address: str
    """The URL without its query, or the MCP tool, prompt or resource."""
    writes: bool
    status: OutsideStatus
    http_status: int | None
    source: Source
    start_ns: int
    duration_ns: int
    query: JsonObject
    request: Json
    response: Json
    """JSON or text, and None if it is empty or binary. For MCP, the result or the error."""
    response_bytes: int
    content_type: str | None
    clipped: list[Literal["request", "response"]]
    """The bodies that are given only as the start of their text."""


def outside_views(
    tape: Tape, calls: Iterable[OutsideCall], longest: int = _LONGEST_SHOWN
) -> list[OutsideView]:
    return [_view(tape, call, longest) for call in calls]


def short_name(view: OutsideView) -> str:
    if view.protocol == "mcp":
        return f"MCP {view.name}"
    return f"{view.method} {view.address.partition('://')[2]}"


def status_text(view: OutsideView) -> str:
    if view.http_status and view.status in ("ok", "error"):
        return str(view.http_status)
    return view.status.replace("_", " ")


def readable_answer(view: OutsideView) -> Json:
    """The answer, the text of an MCP tool's result, or a description in brackets."""
    if view.status in ("refused", "withheld"):
        return "(not sent)"
    if view.status == "too_large":
        return "(too large to keep)"
    if view.response is None:
        if not view.response_bytes:
            return "(no answer)" if view.status == "cut" else "(empty)"
        return f"({view.content_type or 'binary data'}, {count(view.response_bytes, 'byte')})"
    match view.protocol, view.response:
        case "mcp", {"content": [_, *_] as blocks}:
            return "\n".join(map(_block_text, blocks))
    return view.response


def tallies(calls: Iterable[OutsideCall], is_fork: bool) -> list[tuple[str, Fared]]:
    """Such as "2 writes" and "1 write withheld", each with how its calls fared."""
    kinds = Counter(
        ("write" if call.request.writes else "read", _fared(call, is_fork)) for call in calls
    )
    return [(f"{count(n, noun)} {fared}".strip(), fared) for (noun, fared), n in kinds.items()]


def _fared(call: OutsideCall, is_fork: bool) -> Fared:
    if call.fate == "refused" or call.fate == "withheld":
        return call.fate
    # A write that the tape answered was not made again.
    if is_fork and call.request.writes and call.source == "recorded":
        return "replayed"
    is_mcp = call.request.protocol == "mcp"
    return "failed" if _status(call, _answer(call) if is_mcp else None) == "error" else ""


def outside_texts(call: OutsideCall) -> Iterator[str]:
    request = call.request
    return texts_of([request.name, request.address, request.query, request.body, _answer(call)])


def _view(tape: Tape, call: OutsideCall, longest: int) -> OutsideView:
    request, response = call.request, call.response
    answer = _answer(call)
    status = _status(call, answer)
    clipped: list[Literal["request", "response"]] = []

    def shown(side: Literal["request", "response"], value: Json) -> Json:
        if len(text := as_text(value)) <= longest:
            return value
        clipped.append(side)
        return text[:longest]

    return OutsideView(
        protocol=request.protocol,
        name=request.name,
        target=request.target,
        method=request.method,
        address=request.address,
        writes=request.writes,
        status=status,
        http_status=response.status if request.protocol == "http" and call.was_sent else None,
        source=call.source,
        start_ns=tape.info.start_ns + call.start_us * 1000,
        duration_ns=call.duration_us * 1000,
        query=request.query,
        request=shown("request", request.body),
        response=shown("response", answer),
        response_bytes=len(response.body),
        content_type=response.headers.get("content-type"),
        clipped=clipped,
    )


def _status(call: OutsideCall, answer: Json) -> OutsideStatus:
    if call.fate != "answered":
        return call.fate
    if call.response.cut:
        return "cut"
    match call.request.protocol, answer:
        case "mcp", {"isError": True} | {"error": {"code": _}}:
            return "error"
    return "ok" if call.response.ok else "error"


def _answer(call: OutsideCall) -> Json:
    body = call.response.body
    is_whole = len(body) <= _LONGEST_READ
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(body[:_LONGEST_READ], is_whole)
    except UnicodeDecodeError:
        if not call.response.headers.get("content-type", "").startswith("text/"):
            return None
        text = body[:_LONGEST_READ].decode(errors="replace")
    if not text or "\0" in text:
        return None
    if is_whole and text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = parse(body, exact=True)
            return _outcome(call.request, value if isinstance(value, list) else [value], value)
    return _outcome(call.request, read_events(body), text) if is_whole else text


def _outcome(request: OutsideRequest, messages: Iterable[Json], otherwise: Json) -> Json:
    """An MCP answer may come after notifications, and is wrapped in a JSON-RPC message."""
    for message in messages if request.protocol == "mcp" else ():
        match message:
            case {"result": result}:
                return result
            case {"error": error}:
                return {"error": error}
    return otherwise


def _block_text(block: Json) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"mimeType": str(kind), "data": _}:
            return f"({kind})"
    return as_text(block)
