"""What every wire format provides. A format is four modules, one for each Protocol."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct, structs

from playhead.model.history import Entry
from playhead.model.messages import Answer, Message
from playhead.model.records import Call, Delivery, Envelope, Response, Setup
from playhead.model.values import Json, JsonObject, as_text, parse
from playhead.providers.fit import Fit
from playhead.providers.framing import Framing
from playhead.providers.framing.sse import SSE
from playhead.providers.prompt import PORTABLE_TOOL_NAME, Prompts
from playhead.providers.shared_settings import shared_settings

# What reading raises when JSON is not of the shape that its API documents.
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)

# These are not compared by default. The dialects share them, because compatible hosts and proxies
# accept one API's fields in another's requests.
HINTS = frozenset(
    {
        "cache_control",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "stream",
        "stream_options",
    }
)
LABELS = frozenset({"diagnostics", "labels", "metadata", "safety_identifier", "user"})

Query: TypeAlias = list[tuple[str, str]]


class OutputFields(NamedTuple):
    """The fields of a request that bound how much the model writes."""

    tokens: tuple[str, ...] = ()
    """The limit on each answer."""
    answers: tuple[str, ...] = ()
    """How many answers are asked for."""
    within: tuple[str, ...] = ()
    """The object that holds those fields, if they are not at the top level."""
    batch: str = ""
    """A field that may list several prompts, each of which is answered."""


class RequestFormat(Protocol):
    HISTORY_FIELDS: tuple[str, ...]
    """The top-level fields that may hold the list of messages."""

    def read_message(self, item: JsonObject) -> Message: ...

    def normalise(self, name: str, value: Json) -> Json:
        """A top-level field, less the spellings and hints that are not compared."""

    def read_setup(self, settings: JsonObject) -> Setup: ...


class AnswerFormat(Protocol):
    STREAM_END: re.Pattern[bytes]
    """Finds the event after which a client stops reading."""
    PRICING: tuple[str, str, str]
    """The price table's provider and flavour for this shape of usage, and the usage field."""

    def fold(self, events: Iterable[JsonObject]) -> JsonObject:
        """The body that the provider would have sent in place of a stream."""

    def unfold(self, body: JsonObject, with_usage: bool) -> list[bytes]:
        """A stream that folds into `body`."""

    def read(self, body: JsonObject) -> Answer: ...

    def write(self, answer: Answer) -> JsonObject: ...


class Given(Struct, frozen=True):
    """An exchange that the agent has had in a fork."""

    call: Call
    answer: JsonObject
    """The body that the agent was served, folded if it was a stream."""


class Inlined(NamedTuple):
    entries: list[Entry]
    handles: tuple[tuple[str, str], ...] = ()
    """The fields that change, each with its new value. An empty one is removed."""


class HeldState:
    """What the provider would hold of a fork's exchanges. Most APIs hold nothing."""

    def __init__(self, read: Callable[[Json], Entry]) -> None:
        self._read = read

    def add(self, given: Given) -> None:
        pass

    def inline(self, envelope: Envelope, entries: list[Entry]) -> Inlined:
        """A request's messages, with the state in the place of its handles."""
        return Inlined(entries)


class Origin(NamedTuple):
    """What reasoning was signed for, as far as its provider checks that."""

    model: str | None = None
    settings: bytes = b""
    """A digest of the other fields that are signed."""
    items: tuple[tuple[str | None, str | None], ...] = ()
    """The id and the type of each item of its answer."""


class Signing(NamedTuple):
    """What one turn's reasoning is judged by."""

    now: Origin
    origins: Callable[[str], Sequence[Origin]]
    """Of a signature that the agent was given, with the latest last."""
    has_other_model: bool
    """Whether any answer came from another model than `now` has."""
    has_dropped: bool
    """Whether an earlier turn has lost reasoning."""
    item: Callable[[str], JsonObject | None]
    """The message of the request that has an id."""

    def is_foreign(self, signature: str) -> bool:
        return any(origin.model != self.now.model for origin in self.origins(signature))


Completion: TypeAlias = Callable[[list[JsonObject]], list[str]]
"""Changes messages in place, and returns what it changed."""


class Rewriter(Protocol):
    """Prepares a fork's request for the provider, by changing its arguments in place.

    Of the messages, a `body` has only the leading system messages. The rest come turn by turn.
    """

    def check_overrides(self, body: JsonObject, model: str | None, system: str | None) -> None:
        """Raise UsageError if the request cannot take them."""

    def find_result(self, item: JsonObject, ordinal: int) -> JsonObject:
        """The object in a message that holds one of its tool results."""

    def set_result(self, item: JsonObject, ordinal: int, result: Json) -> None: ...

    def set_model(self, body: JsonObject, path: str, model: str) -> str:
        """Returns the path to call."""

    def set_system(self, body: JsonObject, system: str) -> None: ...

    def signatures(self, given: Given) -> Iterable[tuple[str, Origin]]:
        """Those of an answer that the provider may come to reject."""

    def origin_of(self, body: JsonObject, path: str) -> Origin:
        """What the answer to this request would be signed for."""

    def drop_signed_reasoning(self, items: list[JsonObject], signing: Signing) -> list[str]:
        """Remove from a turn what the provider would now reject. Returns what was dropped."""


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    requests: RequestFormat
    answers: AnswerFormat
    rewriter: Rewriter | None = None
    """None for an opaque route."""
    _prompts: Prompts | None = None
    _: KW_ONLY
    framing: Framing = SSE
    streams_by_default: bool = False
    """True if a request with no `stream` field gets a stream."""
    end_events: Callable[[Envelope], int] = lambda envelope: 1
    """How many matches of `STREAM_END` end the stream that a request gets."""
    read_url: Callable[[str, Query], tuple[str, Query, Delivery | None]] | None = None
    """Where the URL asks for a stream: the path and query to compare, and the delivery."""
    hints: frozenset[str] = HINTS
    """Top-level fields that do not change the answer, and are not compared."""
    labels: frozenset[str] = LABELS
    """Not compared in a model call. On another route they may be all that is asked."""
    output_fields: OutputFields = OutputFields()  # noqa: RUF009
    fit: Callable[[JsonObject, Fit], None] = lambda body, fit: None
    """Changes what another model would refuse in a request."""
    moved: Callable[[str, JsonObject], str | None] = lambda path, body: None
    """The path of the host's other API, if the model takes this request only there."""
    complete_calls: Callable[[str, Sequence[Message]], Completion] | None = None
    """Gives tool calls that a host did not make what its own answers show it to demand."""
    held_state: type[HeldState] = HeldState
    tool_name: re.Pattern[str] = PORTABLE_TOOL_NAME
    is_free: bool = False
    """Nothing is billed by the token."""
    word_error: Callable[[JsonObject], JsonObject] | None = None
    """Puts one of Playhead's own errors where its clients read one."""
    system_fields: tuple[str, ...] = ()
    text_prompt_field: str = ""
    """A field in which a string stands for one user message."""
    previous_answer_field: str = ""
    """Names an answer that the provider holds, and that the request continues."""
    conversation_field: str = ""
    """Names a conversation that the provider holds."""

    @property
    def prompts(self) -> Prompts:
        assert self._prompts is not None, "an opaque call is never translated"
        return self._prompts

    @property
    def conversational(self) -> bool:
        return self.rewriter is not None

    @property
    def history_fields(self) -> tuple[str, ...]:
        return self.requests.HISTORY_FIELDS

    def read_setup(self, settings: JsonObject) -> Setup:
        try:
            setup = self.requests.read_setup(settings)
        except MISSHAPEN:
            return Setup(parameters=settings)
        is_shaped = all(isinstance(tool, dict) for tool in setup.tools)
        return setup if is_shaped else Setup(parameters=settings)

    def shared_settings(self, setup: Setup) -> JsonObject:
        try:
            return shared_settings(setup, self.prompts)
        except MISSHAPEN:
            return {"tools": list(setup.tools), **setup.parameters}

    def whole_body(self, response: Response) -> JsonObject:
        """The answer as one JSON object; empty if it is not one."""
        try:
            if self.framing.is_used_by(response.headers):
                return self.answers.fold(self.framing.read(response.body))
            body = parse(response.body)
            return body if isinstance(body, dict) else self.answers.fold(body)
        except MISSHAPEN:
            return {}

    def read_answer(self, response: Response) -> Answer:
        body = self.whole_body(response)
        error = body.get("error")
        if isinstance(error, dict):
            error = error.get("message") or error
        if not response.ok:
            # AWS puts it at the top, and not always in lower case.
            error = error or body.get("message") or body.get("Message")
            text = as_text(error) if error else response.body[:500].decode(errors="replace")
            return Answer(error=text or _no_answer(response))
        try:
            answer = self.answers.read(body)
        except MISSHAPEN:
            answer = Answer()
        if error:
            return structs.replace(answer, error=as_text(error))
        return answer


def _no_answer(response: Response) -> str:
    if response.status:
        return f"HTTP {response.status}"
    return f"the {response.cut} hung up before any answer"
