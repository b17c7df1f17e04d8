"""Whether a limit on the length of attributes has cut a span's strings. It leaves no mark."""

import re
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from playhead.model.values import Json
from playhead.traces.conventions.attributes import is_cut_json, load
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Longest

# What a user or a model wrote may be broken JSON without having been cut.
_FREE_TEXT = (".content", ".text")
_ANSWERS = (
    "ai.response.text",
    "gen_ai.choice.",
    "gen_ai.completion.",
    "gen_ai.output.messages.",
    "llm.output_messages.",
)
_OUTPUTS = (
    *_ANSWERS,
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
    "llm.input_messages.",
)
_SHORTEST_LIMIT = 100
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_REASONING_TOKENS = (
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.reasoning.output_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_MODELS = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
# Their count of output tokens may include reasoning that the span does not show.
_REASONS = re.compile(
    r"\bo\d|gpt-([5-9]|oss)|gemini-(2\.5|[3-9]|\w+-latest)|\br1\b|reason|think|qwen-?[3-9]|qwq"
    r"|grok|glm|magistral|claude-[a-z]+-[5-9]",
    re.IGNORECASE,
)
# These write nothing but their answer. Of any other, a high count alone proves nothing.
_PLAIN = re.compile(r"gpt-[34]|claude-3-(?!7)|gemini-(1|2\.0)|llama|mistral", re.IGNORECASE)
# No tokenizer splits text much finer than this. Prose has a fifth fewer tokens than pieces.
_PIECE = re.compile(r"[A-Za-z][a-z]{0,3}|[^ ]|  ")
_BYTES_A_TOKEN_OF_PROSE = 4
# What frames an answer, or a tool call in it, is counted too.
_FRAME_TOKENS = 20
_CALL_TOKENS = 80
_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens")
_SENTENCE_END = re.compile(r"[a-z)][.!?:]\s")
_MID_SENTENCE = re.compile(r"(?:[^\W\d_] ?|[,(] ?)\Z")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+\.)\s")


def length_limit(span: RawSpan) -> int | None:
    """The length at which the span's strings were cut, if it gives that away.

    Only its longest strings can have been cut. The more usual their length is as a limit, the
    less other evidence it takes.
    """
    texts = _texts(span)
    limit, longest = _longest(texts)
    if _has_cut_json(longest):
        return limit
    if limit < _SHORTEST_LIMIT:
        return None
    distinct = set(longest.values())
    is_round = limit % 50 == 0 or (limit + 1) % 128 <= 1
    stops_short = all(map(_stops_short, distinct))
    answers = [text for name, text in longest.items() if name.startswith(_ANSWERS)]
    is_cut = (
        any(map(_has_usual_length, distinct))
        or is_round + stops_short + (len(distinct) > 1) > 1
        or (len(set(map(_ending, distinct))) > 1 and any(map(_stops_short, distinct)))
        or (answers and _is_cut_answer(span, texts, answers[0], is_round or stops_short))
    )
    return limit if is_cut and not all(map(_is_whole_json, distinct)) else None


def longest_of(span: RawSpan) -> Longest | None:
    """What the run's other spans need, to tell whether this one was cut, or they were."""
    length, longest = _longest(_texts(span))
    if length < _SHORTEST_LIMIT:
        return None
    is_cut, text = _has_cut_json(longest), next(iter(longest.values()))
    if not is_cut and text.startswith(("{", "[")) and text.endswith(("}", "]")):
        return Longest(length)
    return Longest(
        length,
        is_cut,
        _ending(text),
        any(name.startswith(_INPUTS) for name in longest),
        any(name.startswith(_OUTPUTS) for name in longest),
    )


def _texts(span: RawSpan) -> dict[str, str]:
    texts = {name: text for name, text in span.attributes.items() if type(text) is str}
    for name, value in span.attributes.items():
        if type(value) in (list, dict) and name.startswith("gen_ai."):
            texts.update(_strings(name, value))
    return texts


def _longest(texts: dict[str, str]) -> tuple[int, dict[str, str]]:
    length = max(map(len, texts.values()), default=0)
    return length, {name: text for name, text in texts.items() if len(text) == length}


def _has_cut_json(texts: dict[str, str]) -> bool:
    return any(
        (not name.endswith(_FREE_TEXT) or text.startswith('[{"type": ')) and is_cut_json(text)
        for name, text in texts.items()
    )


def _ending(text: str) -> int:
    """Texts from one template differ in their numbers. Eight bits give no secret away."""
    return crc32("".join(filter(str.isalpha, text[-24:])).encode()) & 0xFF


def _strings(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """In a structured attribute, each string is cut by itself."""
    if type(value) is str:
        yield name, value
    elif type(value) in (list, dict):
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            yield from _strings(f"{name}.{key}", inner)


def _has_usual_length(text: str) -> bool:
    # JavaScript and Java count in UTF-16.
    sizes = {len(text), len(text.encode("utf-16-le", "surrogatepass")) // 2}
    return any(
        size % 500 == 0 or size % 1024 == 0 or size.bit_count() == 1 or size in (255, 4095, 65535)
        for size in sizes
    )


def _stops_short(text: str) -> bool:
    return not (text := text.rstrip(" ")) or text[-1].isalnum() or text[-1] in ",-("


def _is_whole_json(text: str) -> bool:
    with suppress(ValueError):
        return text.endswith(("}", "]")) and load(text) is not None
    return False


def _is_cut_answer(span: RawSpan, texts: dict[str, str], answer: str, is_suspect: bool) -> bool:
    written = _written_tokens(span)
    held = [text for name, text in texts.items() if name.startswith(_ANSWERS)]
    if written and written * _BYTES_A_TOKEN_OF_PROSE <= sum(len(text.encode()) for text in held):
        return False
    reasons = (text for name, text in texts.items() if "finish" in name or "stop_reason" in name)
    if _breaks_off(answer) and not any(each.lower() in _OUT_OF_TOKENS for each in reasons):
        return True
    calls = sum(name.startswith(_ANSWERS) and name.endswith(".name") for name in texts)
    room = sum(map(_most_tokens, held)) + _FRAME_TOKENS + calls * _CALL_TOKENS
    is_sure = span.count(*_REASONING_TOKENS) or _PLAIN.search(span.text(*_MODELS))
    return written > room if is_suspect else bool(is_sure) and written > room * 1.5


def _written_tokens(span: RawSpan) -> int:
    """Those of the answer itself; 0 if the span does not tell."""
    reasoning = span.count(*_REASONING_TOKENS)
    if not reasoning and _REASONS.search(span.text(*_MODELS)):
        return 0
    return max((span.count(*_OUTPUT_TOKENS) or 0) - (reasoning or 0), 0)


def _most_tokens(text: str) -> int:
    # A character outside ASCII may take a token for every two of its bytes.
    return len(_PIECE.findall(text)) + (len(text.encode()) - len(text)) // 2


def _breaks_off(answer: str) -> bool:
    """As a model that came to its own end does not: in JSON, code, bold type or a sentence."""
    if is_cut_json(answer) or answer.count("```") % 2:
        return True
    line = answer.rpartition("\n")[2]
    if line.count("**") % 2 and line.lstrip(" -#.0123456789").startswith("**"):
        return True
    # A list's items and a poem's lines need no full stop, and a signature has none.
    is_prose = _SENTENCE_END.search(line) or (
        len(line) > 60 and not _LIST_ITEM.match(line) and _SENTENCE_END.search(answer)
    )
    return bool(is_prose and _MID_SENTENCE.search(line[-2:]) and "://" not in line.split()[-1])
