"""Two instrumentations of one call each write a span for it. The fuller one is kept."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, assert_never

from playhead.compare.plain import system_parts
from playhead.model.messages import Answer, readable_text
from playhead.model.records import Call, OutsideCall, Record, Snapshot, ToolRun
from playhead.traces.stored_span import Header

# A duplicate span starts right after the other one, however many calls are in flight.
_LOOK_BACK = 256


class SpanRecord(NamedTuple):
    header: Header
    record: Record


def completeness(record: Record) -> tuple[bool, ...]:
    trace = record.trace
    assert trace is not None
    kept = [not trace.gap(part) for part in ("answer", "result", "request")]
    return (*kept, trace.exact, not trace.gap("tools"), not trace.gap("proof"))


@dataclass(eq=False)
class _Span:
    header: Header
    record: Record

    @property
    def model_call(self) -> Call | None:
        return self.record if isinstance(self.record, Call) else None

    @cached_property
    def answer(self) -> Answer | None:
        call = self.model_call
        if call is None or call.trace_gap("answer") or not call.response.ok:
            return None
        return call.request.envelope.api.read_answer(call.response)

    @cached_property
    def fixed_input(self) -> str:
        """A call's system prompt or the texts that it embeds, without spacing, if known."""
        call = self.model_call
        if call is None or call.trace_gap("request"):
            return ""
        setup = call.request.envelope.setup()
        parts = setup.system + system_parts(call.request.history)
        given = None if call.request.envelope.api.conversational else setup.parameters.get("input")
        texts = [*map(readable_text, parts), *(given if type(given) is list else [given])]
        return "".join(word for text in texts if type(text) is str for word in text.split())

    @cached_property
    def id(self) -> str:
        """The provider's id of the answer or the tool call, where the span holds it."""
        match record := self.record:
            case ToolRun():
                return record.call_id
            case Call():
                given = (self.answer or record.request.envelope.api.read_answer(record.response)).id
                return "" if self.header.span_id in given else given
            case OutsideCall() | Snapshot():
                raise AssertionError("A span is a model call or a tool.")
            case _:
                assert_never(record)


def without_duplicates(recorded: list[SpanRecord]) -> list[SpanRecord]:
    ids = {each.header.span_id for each in recorded}
    scopes = {each.header.scope for each in recorded}
    if len(scopes) == 1 and not any(each.header.parent_id in ids for each in recorded):
        return recorded
    spans = sorted(
        (_Span(*each) for each in recorded),
        key=lambda s: (s.header.start_ns, -s.header.end_ns, s.header.parent_id in ids),
    )
    groups: list[list[_Span]] = []
    group_of: dict[str, list[_Span]] = {}
    for span in spans:
        group = group_of.get(span.header.parent_id)
        if (
            group is None
            or group[-1].header.span_id != span.header.parent_id
            or not _is_nested_duplicate(span, group[-1])
        ):
            group = _sibling_group(span, groups[-_LOOK_BACK:]) if len(scopes) > 1 else None
        if group is None:
            groups.append(group := [])
        group.append(span)
        group_of[span.header.span_id] = group
    # The innermost span is nearest to the call itself, so its times count.
    return [
        SpanRecord(group[-1].header, max((span.record for span in group), key=completeness))
        for group in groups
    ]


def _is_nested_duplicate(child: _Span, parent: _Span) -> bool:
    """A stream that is left open makes the next call its child, so being one is not enough."""
    if child.header.start_ns > parent.header.end_ns or not _may_be_same_call(parent, child):
        return False
    # Different ids prove two calls only within one scope: a framework may make up its own id.
    if (
        parent.id
        and child.id
        and (parent.id == child.id or parent.header.scope == child.header.scope)
    ):
        return parent.id == child.id
    if parent.answer and child.answer:
        return True
    # A framework may also join several messages into one.
    outer, inner = _last_texts(parent, child)
    return outer in inner or inner in outer


def _last_texts(a: _Span, b: _Span) -> tuple[str, str]:
    """Of two calls' last messages. Both are empty unless both are known."""
    first, second = (
        None if call is None or call.trace_gap("request") else call.request.history.last
        for call in (a.model_call, b.model_call)
    )
    return (first.message.text, second.message.text) if first and second else ("", "")


def _sibling_group(span: _Span, groups: list[list[_Span]]) -> list[_Span] | None:
    """An instrumentation that does not make its span current leaves the other as a sibling."""
    fitting = [
        group
        for group in reversed(groups)
        if span.header.start_ns <= group[-1].header.end_ns
        and all(other.header.scope != span.header.scope for other in group)
        and _may_be_same_call(group[-1], span)
    ]
    if named := [group for group in fitting if span.id and group[-1].id == span.id]:
        return named[0]
    unnamed = (group for group in fitting if not (span.id and group[-1].id))
    return next((group for group in unnamed if _same_request_and_place(group[-1], span)), None)


def _may_be_same_call(a: _Span, b: _Span) -> bool:
    old, new = a.record, b.record
    if isinstance(old, ToolRun) and isinstance(new, ToolRun):
        agree = old.arguments == new.arguments or not (old.arguments and new.arguments)
        other_call = a.id and b.id and a.id != b.id
        return (old.kind, old.name) == (new.kind, new.name) and agree and not other_call
    if not (isinstance(old, Call) and isinstance(new, Call)) or old.response.ok != new.response.ok:
        return False
    if old.request.envelope.api.conversational != new.request.envelope.api.conversational:
        return False
    if (a.id and a.id == b.id) or a.answer is None or b.answer is None:
        return True
    return a.answer.message.echo() == b.answer.message.echo()


def _same_request_and_place(outer: _Span, inner: _Span) -> bool:
    old, new = outer.record, inner.record
    if isinstance(old, Call) and isinstance(new, Call):
        a, b = old.request, new.request
        if a.envelope.model and b.envelope.model and a.envelope.model != b.envelope.model:
            return False
        if len(set(_last_texts(outer, inner))) > 1:
            return False
        # A framework may add to a system prompt, or split its texts into batches.
        if (
            outer.fixed_input not in inner.fixed_input
            and inner.fixed_input not in outer.fixed_input
        ):
            return False
    if outer.header.trace_id != inner.header.trace_id:
        return outer.answer is not None and inner.answer is not None
    return outer.header.parent_id == inner.header.parent_id or outer.answer is not None
