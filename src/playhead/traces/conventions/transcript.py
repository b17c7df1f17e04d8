"""Writes traced messages as those of a chat completion, and notes what they lack.

Every convention's messages come in one loose shape: a role with `parts` or `content`, and perhaps
`tool_calls`. A part is GenAI's or a provider's own, since instrumentations pass many through.
"""

from collections import deque
from collections.abc import Callable
from typing import Literal

from playhead.compare.plain import DOCUMENTS, unwrapped
from playhead.model.gaps import HOSTED_WORK
from playhead.model.records import LOST, LOST_MESSAGES, Gap
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.fields import tidy
from playhead.traces.conventions import remedies
from playhead.traces.conventions.attributes import REDACTED
from playhead.traces.decoded import MALFORMED

Side = Literal["request", "answer"]

UNFINISHED = Gap(
    "answer", "the end of the answer, whose stream was left unfinished", remedies.UNFINISHED
)

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "function": "tool"}
_TEXTS = frozenset({"text", "input_text", "output_text"})
_CALLS = frozenset({"tool_call", "tool_use"})
_RESULTS = frozenset({"tool_call_response", "tool_result"})
# It cannot be served without its signature, which traces do not keep.
_REASONING = frozenset(
    {"reasoning", "thinking", "redacted_thinking", "anthropic_redacted_thinking"}
)
_IMAGES = frozenset({"image", "image_url", "input_image", "anthropic_image"})
_MEDIA = _IMAGES | {"blob", "uri", "file", "input_file", "input_audio", "audio", "document"}
_MEDIA |= {"anthropic_document", "binary", "image-url", "document-url", "audio-url", "video-url"}
_MEDIA |= {"video_url", "search_result", "anthropic_search_result"}
# In a tool result, any other "type" is taken to be the tool's own data.
_BLOCKS = _IMAGES | {"document", "input_file", "search_result", "tool_reference"}
_KNOWN = _TEXTS | _CALLS | _RESULTS | _REASONING | _MEDIA
# The Vercel AI SDK lists it among an answer's parts.
_STREAM_START = "anthropic.message_start"
_HOSTED_IDS = ("srvtoolu_", "mcptoolu_")
TOOL_REASONS = ("tool_call", "tool_calls", "tool_use")
_FINISH_REASONS = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
    "malformed_function_call": "error",
    "malformed_response": "error",
    "unexpected_tool_call": "error",
}


def cut_text(side: Side) -> Gap:
    return Gap(side, f"the end of a text of the {side}, which was cut", remedies.LENGTH)


class Transcript:
    """One side of one call."""

    def __init__(
        self, side: Side, span_id: str, capture: Callable[[str], str], is_gemini: bool
    ) -> None:
        self.side = side
        self.messages: list[JsonObject] = []
        self.gaps: dict[str, Gap] = {}
        self.uses_tools = False
        self._capture = capture
        self._is_gemini = is_gemini
        # In a request an id must not vary with the span, or no two requests would share a prefix.
        self._id_prefix = f"call_{span_id}_" if side == "answer" else "call_"
        self._calls = 0
        self._unanswered: deque[str] = deque()
        self._call_ids: set[str] = set()

    def lacks(self, what: str, remedy: str = "") -> None:
        """Without a remedy, the cause is that content capture is off."""
        if what not in self.gaps:
            self.gaps[what] = Gap(self.side, what, remedy or self._capture(self.side))

    def lose(self, cause: str, remedy: str = "") -> None:
        """Mark the place of missing messages."""
        self.lacks(f"{'messages' if self.side == 'request' else 'the answer'}, {cause}", remedy)
        if not self.messages or self.messages[-1].get("content") != LOST_MESSAGES:
            self.messages.append({"role": "user", "content": LOST_MESSAGES})

    def add_all(self, items: list[Json], cause: str, remedy: str) -> None:
        """A None stands for messages that are missing for this cause."""
        for item in items:
            if item is None:
                self.lose(cause, remedy)
            else:
                self.add(item)

    def add_history(self, items: list[Json], cause: str, remedy: str) -> None:
        """A request's messages. One that opens with a result follows a previous_response_id."""
        for at, item in enumerate(items):
            role = item.get("role") if type(item) is dict else None
            if role == "tool":
                self.add_all([*items[:at], None], "which the provider held", remedies.WHOLE_CALLS)
                items = items[at:]
            if role != "system":
                break
        self.add_all(items, cause, remedy)

    def add(self, item: Json) -> None:
        try:
            self.messages += self._read(item)
        except MALFORMED:
            self.lose("which the instrumentation left empty or malformed", remedies.WHOLE_CALLS)

    def choices(self, items: list[Json], cause: str, remedy: str) -> list[JsonObject]:
        """Reads answers, each of which may have a `finish_reason`."""
        choices: list[JsonObject] = []
        for item in items:
            self.messages = []
            self.add_all([item], cause, remedy)
            message = self.messages[-1] if self.messages else {}
            if message.get("role") != "assistant":
                self.lacks("the answer, which is malformed", remedies.WHOLE_CALLS)
                continue
            reason = str(item.get("finish_reason", "stop") or "").lower()
            if reason in ("", "error"):
                self.unfinished()
            elif reason in TOOL_REASONS and "tool_calls" not in message:
                self.lacks_hosted_parts()
            if type(content := message["content"]) is list:
                if any(part["type"] != "text" for part in content):
                    self.lacks("the answer's media", remedies.WHOLE_CALLS)
                message["content"] = "".join([part.get("text", "") for part in content])
            usual = "tool_calls" if "tool_calls" in message else "stop"
            reason = _FINISH_REASONS.get(reason, usual)
            choices.append({"index": len(choices), "message": message, "finish_reason": reason})
        return choices

    def lacks_hosted_parts(self) -> None:
        self.lacks(HOSTED_WORK.what, HOSTED_WORK.remedy)

    def unfinished(self) -> None:
        self.lacks(UNFINISHED.what, UNFINISHED.remedy)

    def text(self, value: Json) -> str:
        if value is None or value == REDACTED:
            cause = "not captured" if value is None else "redacted"
            self.lacks(f"text of the {self.side}, which was {cause}")
            return LOST
        text = value if type(value) is str else as_text(value)
        if text.endswith(LOST):
            gap = cut_text(self.side)
            self.lacks(gap.what, gap.remedy)
        return text

    def _read(self, item: JsonObject) -> list[JsonObject]:
        role = (item.get("role") or ("user" if self.side == "request" else "assistant")).lower()
        role = _ROLES.get(role, role)
        parts = item["parts"] if "parts" in item else item.get("content")
        if role == "tool" and "parts" not in item:
            return [self._result(item.get("tool_call_id"), parts)]
        if type(parts) is not list:
            parts = [] if parts is None else [{"type": "text", "text": parts}]
        if not parts and role == "user":
            raise ValueError("a user's message is never empty")
        messages, content, calls, refusal = [], [], [], None
        for part in parts:
            kind = part.get("type")
            if kind in _TEXTS:
                if text := self.text(part.get("content", part.get("text"))):
                    content.append({"type": "text", "text": text})
            elif kind in _CALLS and not str(part.get("id")).startswith(_HOSTED_IDS):
                # Some providers put a blank `function_call` in every answer.
                if part.get("name") != "":
                    calls.append(self._call(part.get("id"), part))
            elif kind in _RESULTS and role != "assistant":
                messages.append(self._result(part.get("id", part.get("tool_use_id")), _held(part)))
            elif kind in _MEDIA:
                content += self._media(part)
            elif kind == "refusal":
                refusal = self.text(part.get("content", part.get("refusal")))
            elif kind == "custom" and part.get("kind") == _STREAM_START:
                continue
            elif kind not in _REASONING and self.side == "answer":
                self.lacks_hosted_parts()
        for call in item.get("tool_calls") or ():
            calls.append(self._call(call.get("id"), call.get("function", call)))
        if content or calls or not messages:
            message = {"role": role, "content": _simplest(content)}
            if calls:
                message["tool_calls"] = calls
            elif not content:
                message["content"] = None if refusal else ""
            if refusal:
                message["refusal"] = refusal
            messages.append(message)
        return messages

    def _call(self, call_id: Json, function: JsonObject) -> JsonObject:
        self.uses_tools = True
        call_id = as_text(call_id) if call_id else f"{self._id_prefix}{self._calls}"
        self._calls += 1
        self._call_ids.add(call_id)
        self._unanswered.append(call_id)
        if "arguments" in function or "input" in function:
            arguments = self.text(function.get("arguments", function.get("input")) or "{}")
        else:
            arguments = self.text(None)
        # Arguments are compared as a value, and the start of one is not a value.
        arguments = LOST if arguments.endswith(LOST) else arguments
        called = {"name": self.text(function.get("name")), "arguments": arguments}
        return {"id": call_id, "type": "function", "function": called}

    def _result(self, call_id: Json, result: Json) -> JsonObject:
        self.uses_tools = True
        call_id = as_text(call_id or "")
        if call_id in self._call_ids:
            self._call_ids.remove(call_id)
        else:
            # Gemini gives no ids, and OpenLLMetry records a Responses call under its item's id.
            while self._unanswered:
                if (waiting := self._unanswered.popleft()) in self._call_ids:
                    self._call_ids.remove(call_id := waiting)
                    break
        # Gemini takes only an object for a result, so clients wrap the tool's own.
        if self._is_gemini and (inner := unwrapped(result)) is not result:
            result = "" if inner is None else inner
        content = self._result_content(result)
        # Results in JSON are compared as values, and the start of one is not a value.
        if type(content) is str and content.endswith(LOST) and content.startswith(("{", "[")):
            content = LOST
        return {"role": "tool", "tool_call_id": call_id, "content": content}

    def _result_content(self, result: Json) -> Json:
        if type(result) is not list or not result or not all(map(is_content, result)):
            return self.text(result)
        content: list[JsonObject] = []
        for part in result:
            if part["type"] in _TEXTS:
                content.append({"type": "text", "text": self.text(part["text"])})
            elif part["type"] in _MEDIA:
                content += self._media(part)
        return _simplest(content) or ""

    def _media(self, part: JsonObject) -> list[JsonObject]:
        kind = part["type"]
        inner = part.get("source") or part.get(kind) or part
        fields = inner if type(inner) is dict else part
        if kind in DOCUMENTS and ("content" in part or fields.get("type") in ("text", "content")):
            return [tidy(part)]
        media_type = str(fields.get("mime_type") or fields.get("media_type") or "")
        data = fields.get("content") or fields.get("data")
        source = next(
            filter(None, map(fields.get, ("url", "uri", "image_url", "file_data", "file_id"))), None
        )
        if kind == "input_audio" and data:
            audio = {"data": self.text(data), "format": fields.get("format")}
            return [{"type": kind, kind: audio}]
        if data and not source:
            source = data if data == REDACTED else f"data:{media_type};base64,{data}"
        if source == REDACTED:
            self.lacks("an image or a file, which was redacted", remedies.IMAGES)
            source = LOST
        elif not source:
            self.lacks("an image or a file, which was not recorded", remedies.WHOLE_CALLS)
            source = LOST
        else:
            source = self.text(source)
        if source == fields.get("file_id"):
            return [{"type": "file", "file": {"file_id": source}}]
        if kind in _IMAGES or "image" in f"{kind} {part.get('modality')} {media_type}":
            return [{"type": "image_url", "image_url": {"url": source}}]
        return [{"type": "file", "file": {"file_data": source}}]


def is_part(value: Json) -> bool:
    kind = value.get("type") if type(value) is dict else None
    return type(kind) is str and kind in _KNOWN


def _held(part: JsonObject) -> Json:
    """A result's value. None if it was not captured."""
    for name in ("response", "result", "content"):
        if name in part:
            return "" if part[name] is None else part[name]
    return None


def is_content(part: Json) -> bool:
    kind = part.get("type") if type(part) is dict else None
    return type(kind) is str and ("text" in part if kind in _TEXTS else kind in _BLOCKS)


def _simplest(content: list[JsonObject]) -> Json:
    if len(content) == 1 and content[0]["type"] == "text":
        return content[0]["text"]
    return content or None
