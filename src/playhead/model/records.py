"""What a run holds: an agent's model calls, the tools that it ran, and its outside calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Meta, Struct, structs

from playhead.model.files import FileChange, GitObject, GitState
from playhead.model.history import History
from playhead.model.messages import Answer, Part
from playhead.model.values import Json, JsonObject, digest, encode

Delivery: TypeAlias = Literal["whole", "events", "array"]
Source: TypeAlias = Literal["live", "recorded", "edited"]


class Setup(Struct, frozen=True):
    """What a request sets beside its messages, in terms that every dialect shares."""

    system: tuple[Part, ...] = ()
    tools: tuple[Json, ...] = ()
    parameters: JsonObject = {}


class Api(Protocol):
    """What the core needs to know of a wire format."""

    @property
    def name(self) -> str: ...

    @property
    def conversational(self) -> bool: ...

    @property
    def history_fields(self) -> tuple[str, ...]: ...

    def whole_body(self, response: Response) -> JsonObject: ...

    def read_answer(self, response: Response) -> Answer: ...

    def read_setup(self, settings: JsonObject) -> Setup: ...

    def shared_settings(self, setup: Setup) -> JsonObject:
        """All its tools and parameters, each spelled alike for the APIs that have it."""


class Setting(NamedTuple):
    """One top-level field of a request, normalised."""

    value: Json
    digest: bytes
    orders: dict[str, list[str]] | None = None
    """Of the `properties` of its schemas, by path. The digest covers them."""


class Blob(NamedTuple):
    """A request body that is not a JSON object."""

    content_type: str
    data: bytes


class Envelope(Struct, eq=False, kw_only=True):
    """All of a request but its messages. Most steps of a run share one."""

    api: Api
    upstream: str
    method: str
    path: str
    """As sent, below the base URL, with the query but no key."""
    fields: dict[str, bytes]
    """As sent, less credentials."""
    list_field: str | None
    """The field that held the history, if the request had it as a list."""
    blob: Blob | None
    compared: dict[str, Setting]
    uncompared: dict[str, bytes]
    delivery: Delivery
    model: str
    previous_answer: str
    """The id of a provider-held answer that this request continues."""
    conversation: str
    """The id of a provider-held conversation that this request continues."""
    credentials: dict[str, str]
    """Taken out of `fields`; held in memory so that they can be masked elsewhere."""
    _keys: dict[frozenset[str], bytes] = {}

    def key(self, ignore: frozenset[str]) -> bytes:
        key = self._keys.get(ignore)
        if key is None:
            names = sorted(self.compared.keys() - ignore)
            values = b"".join([self.compared[name].digest for name in names])
            key = self._keys[ignore] = digest(encode([self.api.name, names]) + values)
        return key

    def setup(self) -> Setup:
        return self.api.read_setup({name: each.value for name, each in self.compared.items()})


class Request(Struct, frozen=True, eq=False):
    envelope: Envelope
    history: History

    def key(self, ignore: frozenset[str] = frozenset()) -> bytes:
        """Equal for two requests exactly when they ask the same question."""
        if ignore and not ignore.isdisjoint(self.envelope.api.history_fields):
            return self.envelope.key(ignore)
        return self.envelope.key(ignore) + self.history.digest


JSON_HEADERS = {"content-type": "application/json"}


class Response(Struct, frozen=True):
    status: int | None
    """None if the connection ended before a status arrived."""
    headers: dict[str, str] = {}
    body: bytes = b""
    chunks: tuple[tuple[int, int], ...] = ()
    """For a stream: each chunk's milliseconds since the request, and its size."""
    cut: Literal["agent", "provider"] | None = None
    """The side that hung up before the end."""

    @property
    def ok(self) -> bool:
        return self.status is not None and self.status < 400

    @property
    def retryable(self) -> bool:
        if self.status is None or self.cut == "provider":
            return True
        return self.status in (408, 409, 429) or self.status >= 500


LOST = "[playhead-lost]"
"""In a request from a trace, ends a string of which the trace lacks the rest, or all."""
LOST_MESSAGES = "[playhead-lost-messages]"
"""The text of a user message that stands for any number of messages that the trace lacks."""


# Without `proof`, an answer or a result is served, though it cannot be shown to be whole.
GapPart = Literal["request", "tools", "answer", "result", "proof"]


class Gap(Struct, frozen=True):
    """Something that a trace lacks."""

    part: GapPart
    what: str
    """Completes "The trace lacks ...", with the cause."""
    remedy: str
    """A sentence that names the setting that would keep it."""


class Traced(Struct, frozen=True, omit_defaults=True):
    """Marks a record that was read from a span."""

    trace_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    exact: bool = False
    """The span held the request as it was sent."""
    gaps: tuple[Gap, ...] = ()
    all_tools: bool = False
    """Its instrumentation records each tool in full, so what is absent was not sent."""

    def gap(self, part: str) -> Gap | None:
        return next((gap for gap in self.gaps if gap.part == part), None)


class RestoredResult(NamedTuple):
    """A recorded tool result, which a fork's model saw in place of the agent's own."""

    content: Json
    failed: bool = False
    is_noise: bool = False
    """The agent's own differed only where a setting or a profile says that it may."""


class Call(Struct, frozen=True, eq=False, kw_only=True):
    """One HTTP exchange. `request` and `response` are the agent's side of it."""

    order: int
    """Its place among the run's records, by start."""
    start_us: int
    """Since the start of the run."""
    duration_us: int
    request: Request
    response: Response
    retry: bool = False
    """The SDK marked it as a retry."""
    vendor: str = ""
    """Whose prices apply, where the provider's address told."""
    api_headers: dict[str, str] = {}
    """Those of the request that select a version or a feature of the API."""
    source: Source = "live"
    provider_request: Request | None = None
    provider_response: Response | None = None
    repeats: int | None = None
    """In a try: the parent's step that this call sends again."""
    edited_results: dict[int, Json] = {}
    """Replacements for the results of this answer's tool calls, by position."""
    restored_results: dict[int, RestoredResult] = {}
    """For the results that this request is the first to carry, by the position of their calls."""
    stale: bool = False
    """The answer was given before a change to its question."""
    dropped: tuple[str, ...] = ()
    """What had to be left out of `provider_request`."""
    trace: Traced | None = None
    provider: str = ""
    """The variable or the host by which the agent reached its provider; empty if unknown."""
    inside: int | None = None
    """The order of the marked tool that made this call."""

    @property
    def end_us(self) -> int:
        return self.start_us + self.duration_us

    @property
    def sent(self) -> Request:
        """What the model saw."""
        return self.provider_request or self.request

    def trace_gap(self, part: str) -> Gap | None:
        return self.trace.gap(part) if self.trace else None


class ToolError(Struct, frozen=True):
    type: str
    """The exception's module and qualified name, joined by a colon."""
    message: str
    args: list[Json] = []


class ToolRun(Struct, frozen=True, eq=False, kw_only=True):
    """One call of a function marked with `@playhead.tool`, or the span of a tool or an agent."""

    order: int
    start_us: int
    duration_us: int
    name: str
    arguments: JsonObject
    result: Json = None
    error: ToolError | None = None
    source: Source = "live"
    kind: Literal["tool", "agent"] = "tool"
    call_id: str = ""
    trace: Traced | None = None
    inside: int | None = None
    """The order of the marked tool that called this one."""
    context: JsonObject | None = None
    """The data beside its arguments that it can read, such as its object's attributes.

    None for a span and in old tapes. These do not say which calls the tool made, either.
    """
    cancelled: bool = False
    """It was cancelled or abandoned before it had a result."""
    result_types: Json = None
    """What a marked function with no return annotation needs to rebuild its result."""

    @property
    def end_us(self) -> int:
        return self.start_us + self.duration_us


class OutsideRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An HTTP request that is not a model call, or an MCP request, in the form that is compared."""

    protocol: Literal["http", "mcp"]
    target: str
    """The host, with any port, or the name of the MCP server."""
    method: str
    address: str = ""
    """The URL without its query, or the name of the MCP tool, prompt or resource."""
    query: JsonObject = {}
    body: Json = None
    """Parsed. For MCP, the parameters without `_meta`."""
    writes: bool = False

    @property
    def is_mcp_tool(self) -> bool:
        return self.protocol == "mcp" and self.method == "tools/call"

    @property
    def name(self) -> str:
        if self.protocol == "http":
            return f"{self.method} {self.address}"
        return self.scope if self.is_mcp_tool else f"{self.target} {self.method}"

    @property
    def scope(self) -> str:
        """The narrowest name by which `--allow-writes` covers it."""
        return f"{self.target}.{self.address}" if self.is_mcp_tool else self.target


Fate: TypeAlias = Literal["answered", "too_large", "refused", "withheld"]


class OutsideCall(Struct, frozen=True, eq=False, kw_only=True):
    """Something that the agent read from the world, or did to it. It has no step number."""

    order: int
    start_us: int
    duration_us: int
    request: OutsideRequest
    response: Response
    fate: Fate = "answered"
    """A download that was too large has no body. A refused or withheld call was never sent."""
    source: Source = "live"
    trace: Traced | None = None
    inside: int | None = None
    """The order of the marked tool that made this call."""

    @property
    def end_us(self) -> int:
        return self.start_us + self.duration_us

    @property
    def was_sent(self) -> bool:
        return self.fate in ("answered", "too_large")


class Snapshot(Struct, frozen=True, eq=False, kw_only=True):
    """How the workspace has changed since the last snapshot. A large one is several records."""

    order: int
    start_us: int
    changes: dict[str, FileChange] = {}
    objects: dict[str, GitObject] = {}
    """By id, those that neither the base commit nor an earlier snapshot has."""
    git: GitState | None = None
    """Where it has changed."""
    is_start: bool = False
    """It leads from the base commit to the files that the agent found."""
    duration_us: int = 0
    source: Source = "live"
    trace: Traced | None = None
    inside: int | None = None

    @property
    def end_us(self) -> int:
        return self.start_us


Record: TypeAlias = Call | ToolRun | OutsideCall | Snapshot


def renumbered(records: Sequence[Record]) -> Iterator[Record]:
    """With orders that count from 0."""
    numbers = {record.order: number for number, record in enumerate(records)}
    for number, record in enumerate(records):
        inside = None if record.inside is None else numbers.get(record.inside)
        yield structs.replace(record, order=number, inside=inside)
