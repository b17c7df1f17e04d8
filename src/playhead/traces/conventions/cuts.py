"""Marks the strings that a limit on the length of attributes has cut. It leaves no mark itself.

Only a span's longest strings can have been cut. JSON that ends early proves it. Any other sign
leaves a doubt, which `run_limits` settles with the help of other spans. With no sign at all, an
output is unproven until a longer string turns up.
"""

from collections.abc import Callable, Collection, Iterator
from zlib import crc32

from msgspec import structs

from playhead.model.records import LOST, Gap
from playhead.model.values import Json, JsonObject, encode
from playhead.traces.conventions.attributes import JsonState, json_state
from playhead.traces.conventions.cut_answers import ANSWERS, answers_among, goes_on, stops_short
from playhead.traces.decoded import DETAILS, RawSpan
from playhead.traces.spans import Content, Exchange, Longest

# What a user or a model wrote may be broken JSON without having been cut.
_FREE_TEXT = (".content", ".text")
_LABELS = ("name", ".kind", ".type", ".role", "id", "Id", "model", "reason")
_OUTPUTS = (
    *ANSWERS,
    "ai.toolCall.result",
    "gen_ai.tool.call.result",
    "langfuse.observation.output",
    "output.value",
    "tool_response",
)
_INPUTS = (
    "gen_ai.input.messages.",
    "gen_ai.prompt.",
    "gen_ai.system_instructions",
    "langfuse.observation.input",
    "llm.input_messages.",
    "llm.request.functions.",
)
_SHORTEST_LIMIT = 100
# A limit below this would cut ids and models' names too.
_SHORTEST_UNPROVEN = 32
_USUAL_STEP = 500
_COUNT_IN_UTF16 = ("nodejs", "webjs", "java", "dotnet")
UNPROVEN = Gap(
    "proof",
    "proof that the output is whole, as it is plain text and its process sent nothing longer",
    "It is whole unless a collector or OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT limits the length of"
    " attributes, which neither does by default.",
)


def read_marked(
    span: RawSpan, read: Callable[[RawSpan], Content | None]
) -> tuple[Content | None, Longest | None]:
    """Reads the span with LOST after each cut string, but for an output that is only in doubt."""
    with_events = _with_events(span) if span.events else {}
    if with_events:
        span = _with_marked_events(span, with_events)
    texts = _texts(span.attributes)
    measure = _utf16 if span.resource.get("telemetry.sdk.language") in _COUNT_IN_UTF16 else len
    length, longest = _longest(texts, measure)
    state = _state(longest)
    cut = _cut(span, texts, longest, state)
    waiting = () if state == "cut" else [name for name in cut if name.startswith(_OUTPUTS)]
    content = read(_mark(span, {name: cut[name] for name in cut.keys() - waiting}))
    if content is None:
        return None, None
    if with_events and isinstance(content, Exchange):
        content = _noting_unproven(span, with_events, content, but=texts)
    unproven = _unproven(span, texts, content)
    if length < _SHORTEST_LIMIT and not unproven:
        return content, None
    service, process = _source(span)
    if length < _SHORTEST_LIMIT or (state == "whole" and not cut):
        return content, Longest(length, service=service, process=process, unproven=unproven)
    at_limit = cut or longest
    outputs = [
        t for name, t in at_limit.items() if name.startswith(_OUTPUTS) and _serves(content, t)
    ]
    return content, Longest(
        length,
        is_cut=state == "cut",
        ending=_ending(next(iter(longest.values()))),
        in_input=any(name.startswith(_INPUTS) for name in at_limit),
        in_output=bool(outputs),
        service=service,
        process=process,
        doubt=max(map(_utf8, outputs)) if outputs and waiting else 0,
        unproven=unproven,
    )


def _unproven(
    span: RawSpan, texts: dict[str, str], content: Content, but: Collection[str] = ()
) -> int:
    """The size in bytes of a plain output that no string outgrows in every unit, or else 0."""
    is_ascii = all(map(str.isascii, texts.values()))
    for measure in (len,) if is_ascii else (len, _utf16, _utf8):
        length, longest = _longest(texts, measure)
        for name, text in longest.items() if length >= _SHORTEST_UNPROVEN else ():
            if name in but or not name.startswith(_OUTPUTS) or name.endswith(_LABELS):
                continue
            if json_state(text) == "whole" or not _serves(content, text):
                continue
            if length >= _SHORTEST_LIMIT or stops_short(text) or goes_on(span, texts, text, True):
                return _utf8(text)
    return 0


def _noting_unproven(
    span: RawSpan, texts: dict[str, str], read: Exchange, but: Collection[str] = ()
) -> Exchange:
    """For an answer that no other span bears on."""
    if any(gap.part == "answer" for gap in read.gaps) or not _unproven(span, texts, read, but):
        return read
    return structs.replace(read, gaps=(*read.gaps, UNPROVEN))


def _serves(content: Content, output: str) -> bool:
    """A model's reasoning is not served, nor is output.value where the answer is listed too."""
    return not isinstance(content, Exchange) or encode(output)[1:-1] in content.response


def marked_alone(span: RawSpan) -> RawSpan:
    """For a log record, whose limit is not that of any span. A doubt counts as a cut."""
    span = _with_marked_events(span, _with_events(span)) if span.events else span
    return _mark(span, _cut_among(span, _texts(span.attributes)))


def read_alone(span: RawSpan, read: Callable[[RawSpan], Exchange]) -> Exchange:
    return _noting_unproven(span, _texts(span.attributes), read(marked_alone(span)))


def sizes(text: str) -> set[int]:
    """Python counts characters, JavaScript and Java count in UTF-16, and a collector bytes."""
    return {len(text), _utf16(text), _utf8(text)}


def _with_events(span: RawSpan) -> dict[str, str]:
    """Its texts, and those of its events."""
    texts = _texts(span.attributes)
    for at, event in enumerate(span.events):
        if event.name == DETAILS:
            texts |= _texts(event.attributes)
        elif event.name != "exception":
            texts.update(_strings(f"{event.name}.{at}", event.attributes))
    return texts


def _with_marked_events(span: RawSpan, texts: dict[str, str]) -> RawSpan:
    """An event's limit may not be that of the span's attributes, so no other span is asked."""
    cut = set(_cut_among(span, texts).values())
    events = [structs.replace(e, attributes=_with_lost(e.attributes, cut)) for e in span.events]
    return structs.replace(span, events=events)


def _cut_among(span: RawSpan, texts: dict[str, str]) -> dict[str, str]:
    longest = _longest(texts, len)[1]
    return _cut(span, texts, longest, _state(longest))


def _cut(
    span: RawSpan, texts: dict[str, str], longest: dict[str, str], state: JsonState
) -> dict[str, str]:
    """Those that were cut or seem so. `state` is that of the longest."""
    if state == "cut" or (not state and _seem_cut(span, texts, longest)):
        return longest | _longest_otherwise(texts, sizes(next(iter(longest.values()))).__contains__)
    return _longest_otherwise(texts, lambda size: size >= _USUAL_STEP and _is_usual(size))


def _longest_otherwise(texts: dict[str, str], is_limit: Callable[[int], bool]) -> dict[str, str]:
    """Those that are the longest in another unit than characters, if that length is a limit."""
    if not all(map(str.isascii, texts.values())):
        for measure in (_utf16, _utf8):
            length, longest = _longest(texts, measure)
            if is_limit(length) and _state(longest) != "whole":
                return longest
    return {}


def _seem_cut(span: RawSpan, texts: dict[str, str], longest: dict[str, str]) -> bool:
    """The more usual their length is as a limit, the less other evidence it takes."""
    distinct = set(longest.values())
    length = max(map(len, distinct))
    if length < _SHORTEST_LIMIT:
        return False
    if _is_usual(length):
        return True
    is_round = length % 50 == 0 or (length + 1) % 128 <= 1
    answers = answers_among(span, longest)
    if answers and goes_on(span, texts, answers[0], is_round):
        return True
    if answers and len(distinct) == 1:
        return False
    are_short = list(map(stops_short, distinct))
    return is_round + all(are_short) + (len(distinct) > 1) > 1 or (
        any(are_short) and len(set(map(_ending, distinct))) > 1
    )


def _is_usual(size: int) -> bool:
    return (
        size % _USUAL_STEP == 0
        or size % 1024 == 0
        or size.bit_count() == 1
        or size in (255, 4095, 65535)
    )


def _texts(attributes: JsonObject) -> dict[str, str]:
    texts = {}
    for name, value in attributes.items():
        if type(value) is str:
            texts[name] = value
        elif type(value) in (list, dict) and name.startswith(("gen_ai.", "llm.")):
            texts.update(_strings(name, value))
    return texts


def _strings(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """In a structured attribute, each string is cut by itself."""
    if type(value) is str:
        yield name, value
    elif type(value) in (list, dict):
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            yield from _strings(f"{name}.{key}", inner)


def _longest(texts: dict[str, str], measure: Callable[[str], int]) -> tuple[int, dict[str, str]]:
    length = max(map(measure, texts.values()), default=0)
    return length, {name: text for name, text in texts.items() if measure(text) == length}


def _utf16(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _utf8(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _state(texts: dict[str, str]) -> JsonState:
    """`cut` if one is JSON that ends early, and `whole` if all are whole JSON."""
    found: JsonState = "whole"
    for name, text in texts.items():
        state = json_state(text)
        if state == "cut" and (not name.endswith(_FREE_TEXT) or text.startswith('[{"type": ')):
            return state
        if state != "whole":
            found = ""
    return found


def _ending(text: str) -> int:
    """Texts from one template differ in their numbers. Eight bits give no secret away."""
    return crc32("".join(filter(str.isalpha, text[-24:])).encode()) & 0xFF


def _source(span: RawSpan) -> tuple[int, int]:
    """Its service, and its process. Where none is named, only a trace's spans surely share one."""
    told = span.resource.get
    name, instance, pid = told("service.name"), told("service.instance.id"), told("process.pid")
    service = crc32(name.encode()) if type(name) is str else 0
    process = f"{instance} {told('host.name')} {pid}" if instance or pid else span.trace_id
    return service, crc32(f"{span.scope} {process}".encode(), service)


def _mark(span: RawSpan, cut: dict[str, str]) -> RawSpan:
    if not cut:
        return span
    texts = set(cut.values())
    # A structured attribute's strings have their places after its name.
    held = {
        name: _with_lost(value, texts)
        for name, value in span.attributes.items()
        if not name.endswith(_LABELS) and (name in cut or _holds_any(name, value, cut))
    }
    return structs.replace(span, attributes=span.attributes | held)


def _holds_any(name: str, value: Json, names: Collection[str]) -> bool:
    return type(value) in (list, dict) and any(each.startswith(f"{name}.") for each in names)


def _with_lost(value: Json, cut: set[str]) -> Json:
    if type(value) is list:
        return [_with_lost(each, cut) for each in value]
    if type(value) is dict:
        return {name: _with_lost(each, cut) for name, each in value.items()}
    return value.removesuffix(LOST) + LOST if type(value) is str and value in cut else value
