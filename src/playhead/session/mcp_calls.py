"""One MCP request: the form in which it is stored, and its recording.

An answer is stored as one JSON object, whatever the transport: the server's `result` or `error`,
and under `before` what the server sent meanwhile. There, a request of the server's own has the
client's `reply`.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, Protocol, TypeAlias

from playhead.model.records import JSON_HEADERS, OutsideRequest, Response
from playhead.model.values import JsonObject, encode, parse

Message: TypeAlias = dict[str, Any]
Cut: TypeAlias = Literal["agent", "provider"]

INITIALIZE = "initialize"
HANDSHAKES = (INITIALIZE, "server/discover")
STREAM = "sse"
"""Stands on the tape for opening a connection by the HTTP+SSE transport."""
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
SETUP = (INITIALIZE, LISTEN, "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
"""These change only the connection."""

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_READS = {*SETUP, *HANDSHAKES, "completion/complete", "tasks/result"}
_INTERNAL_ERROR = -32603


class Client(Protocol):
    """Where the messages of a playback go."""

    def send(self, message: Message) -> None: ...

    def hang_up(self, recorded: Response) -> None:
        """As the server did at this point."""


def read_message(data: bytes) -> Message | None:
    """None for anything but one JSON-RPC message."""
    try:
        message = parse(data, exact=True)
    except (ValueError, RecursionError):
        return None
    return message if is_message(message) else None


def is_message(value: object) -> bool:
    return (
        isinstance(value, dict)
        and "jsonrpc" in value
        and isinstance(value.get("method", ""), str)
        and not isinstance(value.get("id"), dict | list)
    )


def is_request(message: Message) -> bool:
    return "method" in message and message.get("id") is not None


def is_introduction(method: str) -> bool:
    return method in (*SETUP, *HANDSHAKES, STREAM) or method.endswith("/list")


def part(value: object, *names: str) -> Message:
    """The object at this path, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def note_read_only(known: set[str], listing: bytes) -> None:
    with suppress(ValueError):
        tools = part(parse(listing), "result").get("tools")
        for tool in tools if isinstance(tools, list) else ():
            is_read_only = part(tool, "annotations").get("readOnlyHint") is True
            (known.add if is_read_only else known.discard)(str(part(tool).get("name")))


def progress_token(request: Message) -> object:
    return part(request, "params", "_meta").get("progressToken")


def outside_request(
    server: str, query: JsonObject, message: Message, is_read_only: Callable[[str], bool]
) -> OutsideRequest:
    method = message["method"]
    left_out = ("_meta", "clientInfo") if method == INITIALIZE else ("_meta",)
    params = {name: each for name, each in part(message, "params").items() if name not in left_out}
    address = str(params.get("name") or params.get("uri") or "")
    if method == "tools/call":
        reads = is_read_only(address)
    else:
        reads = method in _READS or method.endswith(("/list", "/get", "/read"))
    return OutsideRequest("mcp", server, method, address, query, params, not reads)


def failure(request: Message, text: str) -> Message:
    """A tool's error reaches the model. One of the protocol would end most agents."""
    if request["method"] != "tools/call":
        return {"error": {"code": _INTERNAL_ERROR, "message": text}}
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": True, "resultType": "complete"}}


def answer_to(request: Message, outcome: Message) -> Message:
    return {"jsonrpc": "2.0", "id": request["id"], **outcome}


def as_own(request: bytes) -> Message:
    """A client's request, for Playhead to send again. The client must hear nothing of it."""
    message: Message = parse(request, exact=True) | {"id": f"playhead-own-{secrets.token_hex(8)}"}
    part(message, "params", "_meta").pop("progressToken", None)
    return message


def outcome_of(answer: Message) -> Message:
    return {name: answer[name] for name in ("result", "error") if name in answer}


def stored_event(message: Message) -> Message:
    """Without the ids and tokens, which the next connection chooses anew."""
    event: Message = {name: message[name] for name in ("method", "params") if name in message}
    if message["method"] == PROGRESS:
        event["params"] = part(message, "params") | {"progressToken": None}
    return for_subscription(event, None) | ({"id": None} if is_request(message) else {})


def for_subscription(event: Message, listen_id: object) -> Message:
    if _SUBSCRIPTION not in (meta := part(event, "params", "_meta")):
        return event
    return event | {"params": event["params"] | {"_meta": meta | {_SUBSCRIPTION: listen_id}}}


class Recording:
    """A request that is on its way to the real server."""

    def __init__(self, request: Message, save: Callable[["Recording", Response], None]) -> None:
        self.request = request
        self.headers: dict[str, str] = {}
        self.asked: dict[object, Message] = {}
        """The server's own requests that have no reply yet, by id."""
        self.clear: Callable[[], Awaitable[Message | None]] | None = None
        """Set if it has markers. Await it first: it gives the answer to one that is withheld."""
        self._before: list[Message] = []
        self._save = save
        self.is_saved = False

    def add(self, message: Message) -> None:
        """Call it before the client has the message."""
        if "method" not in message:
            self.finish(outcome_of(message))
        elif message["method"] != CANCELLED:
            self._before.append(event := stored_event(message))
            if is_request(message):
                self.asked[message["id"]] = event
            elif message["method"] == ACKNOWLEDGED:
                # A subscription has no answer until the connection ends.
                self.finish({})

    def finish(self, outcome: Message, cut: Cut | None = None) -> None:
        body = encode(outcome | ({"before": self._before} if self._before else {}))
        self.save(Response(200, JSON_HEADERS | self.headers, body, cut=cut))

    def save(self, response: Response) -> None:
        if not self.is_saved:
            self.is_saved = True
            self._save(self, response)
