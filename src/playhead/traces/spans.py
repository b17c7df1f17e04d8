"""A span of a trace, in terms that every tracing convention is read into."""

from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.model.records import Gap, ToolError
from playhead.model.values import Json, JsonObject

FORK_ID = "playhead.fork.id"
FORK_PARENT = "playhead.fork.parent"
FORK_PARENT_TRACE_ID = "playhead.fork.parent_trace_id"
FORK_STEP = "playhead.fork.step"
FORK_REPLAYED_CALLS = "playhead.fork.replayed_calls"

SESSION_ATTRIBUTES = (
    "session.id",
    "gen_ai.conversation.id",
    "traceloop.association.properties.session_id",
)
"""Where a trace has several, the earlier one names its run."""

NO_STEPS = (
    "Spans are arriving, but none is a model call, a tool call or an agent, so they make no run."
    " Trace the agent with OpenInference, OpenLLMetry, OpenTelemetry's GenAI conventions, the"
    " Langfuse SDK or the Vercel AI SDK."
)


class Exchange(Struct, frozen=True, kw_only=True):
    """A model call, as the HTTP exchange that it stood for. Its answer is never a stream."""

    upstream: str
    """`openai`, `anthropic` or `gemini`: whose API the agent called."""
    path: str
    request: bytes
    """JSON. Unless `exact`, a conversation is written as a chat completion."""
    status: int = 200
    response: bytes = b""
    """JSON. Where the answer is lost, it still gives the model and the usage."""
    exact: bool = False
    """The trace holds the request as it was sent."""
    vendor: str = ""
    gaps: tuple[Gap, ...] = ()
    all_tools: bool = False


class Work(Struct, frozen=True, kw_only=True):
    """A run of a tool or of an agent."""

    kind: Literal["tool", "agent"]
    name: str
    call_id: str = ""
    arguments: JsonObject = {}
    result: Json = None
    error: ToolError | None = None
    gaps: tuple[Gap, ...] = ()


class Events(Struct, frozen=True, kw_only=True):
    """Those of a model span's log records that arrived together, as chat completion JSON."""

    messages: list[tuple[int, bytes]] = []
    """Each with its record's time in nanoseconds, which gives their order."""
    choices: list[JsonObject] = []


Content: TypeAlias = Exchange | Work | Events


class ForkMark(Struct, frozen=True, array_like=True):
    id: str
    parent: str
    parent_trace_id: str
    step: int
    replayed_calls: int = 0


class Longest(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Of a span's strings, the only ones that a limit on their length can have cut."""

    length: int
    is_cut: bool = False
    """It is JSON that ends early."""
    ending: int | None = None
    """A byte that tells its last letters from most others. None if it is JSON, and whole."""
    in_input: bool = False
    in_output: bool = False
    service: int = 0
    """A hash of its name, or 0."""
    process: int = 0
    """A hash that spans share only if they had one limit, or 0."""
    doubt: int = 0
    """Unless 0, it counts as cut until its process sends a string that is longer than this."""
    unproven: int = 0
    """The same for an output with no sign of a cut, which is served with a notice until then."""


class Span(Struct, frozen=True, kw_only=True):
    trace_id: str
    """32 lower-case hex digits."""
    span_id: str
    parent_id: str = ""
    scope: str = ""
    """The instrumentation's name. Two spans of one scope are never taken for one call."""
    start_ns: int = 0
    end_ns: int = 0
    failed: bool = False
    is_root: bool = False
    """It has no parent, or one in another service."""
    from_log: bool = False
    """A log record that adds `content` to the span of this id, and is no step by itself."""
    session: tuple[int, str] | None = None
    """The place of its attribute in SESSION_ATTRIBUTES, and the id."""
    fork: ForkMark | None = None
    content: Content | None = None
    """None for a span that is no step, but may tell a run's session or outcome."""
    longest: Longest | None = None
