"""Spans and log records as either encoding of OTLP gives them, before a convention is applied."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from playhead.model.values import Json, JsonObject

Signal: TypeAlias = Literal["traces", "logs"]

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading raises where a value is not of the type that its convention gives it."""

STATUS_OK, STATUS_ERROR = 1, 2
DETAILS = "gen_ai.client.inference.operation.details"
"""The event that holds all of a call, in the attributes that its span would."""


class RawEvent(Struct, kw_only=True):
    """A log record, or an event of a span."""

    name: str
    time_ns: int
    attributes: JsonObject
    body: Json = None
    trace_id: str = ""
    span_id: str = ""
    scope: str = ""

    @property
    def label(self) -> str:
        return f"The log record {self.name[:80]!r}"


class RawSpan(Struct, kw_only=True):
    trace_id: str
    span_id: str
    parent_id: str = ""
    flags: int = 0
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    status: int = 0
    status_message: str = ""
    attributes: JsonObject
    dropped_attributes: int = 0
    events: list[RawEvent] = []
    dropped_events: int = 0
    scope: str = ""
    """The name of the instrumentation."""
    resource: JsonObject = {}

    @property
    def label(self) -> str:
        return f"The span {self.name[:80]!r} with the id {self.span_id[:32]!r}"

    @property
    def failed(self) -> bool:
        return self.status == STATUS_ERROR

    def text(self, *names: str) -> str:
        """The first of these attributes that holds any text."""
        for name in names:
            value = self.attributes.get(name)
            if value and type(value) is str:
                return value
        return ""

    def count(self, *names: str) -> int | None:
        for name in names:
            value = self.attributes.get(name)
            if value is not None and (number := whole_number(value)) is not None:
                return number
        return None


class UnreadableSpan(NamedTuple):
    why: str


Decoded: TypeAlias = RawSpan | RawEvent | UnreadableSpan


def whole_number(value: Json) -> int | None:
    """JavaScript sends a number as a double, and a resource's variable gives it as text."""
    if type(value) is str and value.isdecimal() and len(value) < 19:
        return int(value)
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value) if 0 <= value < 2**63 else None
    return None


def is_wanted_event(event_name: str) -> bool:
    """A stream may add an event for each of its chunks, and those are not worth decoding."""
    return event_name == "exception" or (
        event_name.startswith("gen_ai.") and not event_name.endswith(".chunk")
    )
