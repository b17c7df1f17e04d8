"""Restores the tool calls that a span lost, from a later request that repeats its answer.

Before it took up GenAI's messages, OpenLLMetry kept only the last call of an Anthropic stream.
"""

from msgspec import structs

from playhead.model.history import Entry
from playhead.model.records import LOST, Call, Gap, Record
from playhead.model.values import encode, parse
from playhead.providers.openai import CHAT
from playhead.traces.conventions import remedies
from playhead.traces.deduplicate import SpanRecord
from playhead.traces.stored_span import Header, lacking, unproven

_SCOPE = "opentelemetry.instrumentation.anthropic"
_LOST_CALLS = Gap("answer", "all of the answer's tool calls but the last", remedies.UPGRADE)
_NO_ECHO = Gap(
    "proof",
    "proof that the answer had only one tool call, as no later request repeats it",
    f"It is whole unless it was streamed. {remedies.UPGRADE}",
)


def may_lack_calls(header: Header, record: Record | None) -> bool:
    if header.scope != _SCOPE or not isinstance(record, Call) or record.trace is None:
        return False
    return not record.trace.all_tools and record.request.envelope.api is CHAT


def with_echoed_calls(spans: list[SpanRecord]) -> list[SpanRecord]:
    doubtful = [record for header, record in spans if may_lack_calls(header, record)]
    entries = {e for call in doubtful if isinstance(call, Call) for e in call.request.history.tail}
    # Of the echoes of one answer, a whole one comes last, whichever span arrived first.
    echoes = sorted((e for e in entries if e.calls), key=_fullness)
    by_last_call = {echo.calls[-1].id: echo for echo in echoes}
    if not doubtful:
        return spans
    return [
        SpanRecord(header, _restored(record, by_last_call))
        if isinstance(record, Call) and may_lack_calls(header, record)
        else SpanRecord(header, record)
        for header, record in spans
    ]


def _fullness(echo: Entry) -> tuple[bool, bool, bytes]:
    return len(echo.calls) > 1, _is_whole(echo), echo.raw


def _is_whole(echo: Entry) -> bool:
    return LOST.encode() not in encode(parse(echo.raw)["tool_calls"])


def _restored(call: Call, by_last_call: dict[str, Entry]) -> Call:
    held = CHAT.read_answer(call.response).message.calls
    if len(held) != 1:
        return call
    if (echo := by_last_call.get(held[0].id)) is None:
        return unproven(call, _NO_ECHO)
    if len(echo.calls) == 1:
        return call
    if not _is_whole(echo):
        return lacking(call, _LOST_CALLS)
    body = parse(call.response.body)
    body["choices"][0]["message"]["tool_calls"][:0] = parse(echo.raw)["tool_calls"][:-1]
    return structs.replace(call, response=structs.replace(call.response, body=encode(body)))
