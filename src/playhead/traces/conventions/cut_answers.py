"""Whether an answer's own ending, or its span's count of tokens, shows that it goes on."""

import re

from playhead.traces.conventions.attributes import is_cut_json, load_object
from playhead.traces.decoded import RawSpan, whole_number

ANSWERS = (
    "ai.response.text",
    "gen_ai.choice.",
    "gen_ai.completion.",
    "gen_ai.output.messages.",
    "llm.output_messages.",
)
_LANGFUSE_OUTPUT = "langfuse.observation.output"
_LABELS = (".role", ".type", ".id", "finish_reason", ".signature", ".encrypted_content")
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
)
_REASONING_TOKENS = (
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.reasoning.output_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_MODELS = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "langfuse.observation.model.name",
)
# Their count of output tokens may include reasoning that the span does not show.
_REASONS = re.compile(
    r"\bo\d|gpt-([5-9]|oss)|gemini-(2\.5|[3-9]|\w+-latest)|\br1\b|reason|think|qwen-?[3-9]|qwq"
    r"|grok|glm|magistral|claude-[a-z]+-[5-9]",
    re.IGNORECASE,
)
# These write nothing but their answer. Of any other, a high count alone proves nothing.
_PLAIN = re.compile(r"gpt-[34]|claude-3-(?!7)|gemini-(1|2\.0)|llama|mistral", re.IGNORECASE)
# English has about as many tokens as these, give or take a tenth.
_WORD = re.compile(r"[A-Z]?[a-z]{1,9}|[A-Z]{1,3}|\d{1,3}|[!-/:-@\[-`{-~]{1,3}\n*|\n+|[^ ]|  +")
_SPREAD = 1.1
_FINER_IN_CLAUDE = 1.15
# No tokenizer splits any language much finer than this.
_PIECE = re.compile(r"[A-Za-z][a-z]{0,3}|[^ ]|  ")
_ENGLISH = re.compile(r" (?:the|and|of|you|with) ")
# What frames an answer, or a tool call in it, is counted too.
_FRAME_TOKENS = 50
_CALL_TOKENS = 80
_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens")

_SENTENCE_END = re.compile(r"[a-z)][.!?][*\"”]*\s+")
# Three words or more of prose, with no mark after them.
_UNFINISHED = re.compile(r"[A-Z][^\s:]*(?: [^\s:]+)+ [a-z'-]+")
_VERDICT = re.compile(r"\w: \S+\Z")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+\.)\s")
# A heading's or a list's mark alone, a comma, a word and a space, or a word that needs another.
_OPENER = re.compile(
    r"\A\s*(?:[-*•]|#+) ?\Z|(?:[,(] ?|[a-z] | (?:an|and|the|of|or|your|their|its))\Z"
)
_OPENS_BOLD = re.compile(r"(?:\A|\s)\*\*(?:[^\W\d]|\Z)")
_PAIRS = (("(", ")"), ("[", "]"), ("“", "”"))


def answers_among(span: RawSpan, texts: dict[str, str]) -> list[str]:
    is_generation = span.text("langfuse.observation.type") == "generation"
    names = (*ANSWERS, _LANGFUSE_OUTPUT) if is_generation else ANSWERS
    return [
        text
        for name, text in texts.items()
        if name.startswith(names) and not name.endswith(_LABELS)
    ]


def stops_short(text: str) -> bool:
    return not (text := text.rstrip(" ")) or text[-1].isalnum() or text[-1] in ",-("


def goes_on(span: RawSpan, texts: dict[str, str], answer: str, is_round: bool) -> bool:
    """The stranger its ending, the fewer tokens must be missing."""
    reasons = {
        text.lower() for name, text in texts.items() if "finish" in name or "stop_reason" in name
    }
    chose_its_end = reasons.isdisjoint(_OUT_OF_TOKENS)
    is_broken = chose_its_end and (_breaks_off(answer) or (is_round and stops_short(answer)))
    if is_broken and not _has_stop_sequence(span):
        return True
    model, held = span.text(*_MODELS), "\n".join(answers_among(span, texts))
    written, reasoning = _counts(span)
    usual = len(_WORD.findall(held)) * (_FINER_IN_CLAUDE if "claude" in model else 1)
    if written and written <= usual * _SPREAD:
        return False
    may_be_cut = not _VERDICT.search(answer[-80:])
    if is_broken or (chose_its_end and may_be_cut and _lacks_its_full_stop(answer)):
        return True
    if not reasoning and _REASONS.search(model):
        return False
    most = usual * _SPREAD**2 if _is_english(held) else _most_tokens(held)
    most += _CALL_TOKENS * sum(n.startswith(ANSWERS) and n.endswith("name") for n in texts)
    if is_round or (may_be_cut and stops_short(answer)) or answer.endswith((" ", ":", ":\n")):
        return written > most
    is_sure = bool(reasoning or _PLAIN.search(model))
    return is_sure and written > most * _SPREAD + _FRAME_TOKENS


def _has_stop_sequence(span: RawSpan) -> bool:
    """It may end an answer anywhere."""
    settings = span.text("llm.invocation_parameters", "langfuse.observation.model.parameters")
    return '"stop' in settings or any(
        name.endswith("stop_sequences") or value == "stop_sequence"
        for name, value in span.attributes.items()
    )


def _counts(span: RawSpan) -> tuple[int, int]:
    """The output tokens that are not known to be reasoning, and those that are. 0 if untold."""
    if usage := load_object(span.attributes.get("langfuse.observation.usage_details")):
        return whole_number(usage.get("completion_tokens", usage.get("output"))) or 0, 0
    reasoning = span.count(*_REASONING_TOKENS) or 0
    return max((span.count(*_OUTPUT_TOKENS) or 0) - reasoning, 0), reasoning


def _is_english(text: str) -> bool:
    return len(_ENGLISH.findall(text)) * 120 > len(text) > len(text.encode()) * 0.9


def _most_tokens(text: str) -> int:
    # A character outside ASCII may take a token for every two of its bytes.
    return len(_PIECE.findall(text)) + (len(text.encode()) - len(text)) // 2


def _breaks_off(answer: str) -> bool:
    """As a model that chose its end does not: in JSON, code, brackets, quotes or a sentence."""
    if is_cut_json(answer) or answer.count("```") % 2:
        return True
    line = answer.rpartition("\n")[2]
    if _OPENER.search(line[-200:]) or _leaves_open(line):
        return True
    *sentences, last = _SENTENCE_END.split(answer)
    # A list's items and a poem's lines need no full stop, and a signature has none.
    return bool(sentences and "\n" not in last and _UNFINISHED.fullmatch(last))


def _leaves_open(line: str) -> bool:
    if line.endswith((".", "!", "?")):
        return False
    if any(line.rfind(opening) > line.rfind(closing) for opening, closing in _PAIRS):
        return True
    if line.count('"') % 2 and not line.rpartition('"')[0][-1:].strip():
        return True
    return bool(line.count("**") % 2 and _OPENS_BOLD.search(line))


def _lacks_its_full_stop(answer: str) -> bool:
    """So do some whole answers, such as one that ends with a command or a hashtag."""
    *earlier, line = answer.split("\n")
    before = next((each.rstrip() for each in reversed(earlier) if each.strip()), "")
    if not line.strip(" -"):
        return answer.endswith("\n\n")
    if not stops_short(line) or "://" in line.split()[-1]:
        return False
    if _SENTENCE_END.search(line):
        return True
    if _LIST_ITEM.match(line):
        return before.endswith(".") or not _LIST_ITEM.match(before)
    is_signed = len(line) < 60 and before.endswith(",")
    return not (is_signed or line[-1].isdigit()) and bool(_SENTENCE_END.search(answer))
