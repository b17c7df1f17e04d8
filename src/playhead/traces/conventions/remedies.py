"""The setting of each instrumentation that keeps what a trace lacks."""

from playhead.model import gaps
from playhead.traces.conventions.attributes import REDACTED
from playhead.traces.decoded import RawSpan

LENGTH = (
    "Raise or unset OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
)
COUNT = "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, which is 128 unless set."
COUNT_OR_UNFLATTEN = (
    f"{COUNT} Or set OPENINFERENCE_HIDE_INPUT_MESSAGES=true, which leaves the request in"
    " input.value."
)
EVENT_COUNT = "Raise OTEL_SPAN_EVENT_COUNT_LIMIT, which is 128 unless set."
UNFINISHED = "No setting keeps it: the agent must read the stream to its end."
WHOLE_CALLS = gaps.WHOLE_CALLS
ANTHROPIC_SIZE = "Raise ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES."
STREAM_HELPER = "Stream with messages.stream(), and not messages.create(stream=True)."
IMAGES = (
    "Raise OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH, which is 32000 unless set, and unset "
    "OPENINFERENCE_HIDE_INPUT_IMAGES."
)
TOOLS = "Use an instrumentation that records gen_ai.tool.definitions, or OpenInference."
UPGRADE = "Upgrade OpenLLMetry to a version that writes gen_ai.input.messages."
LANGFUSE_MEDIA = "Set LANGFUSE_MEDIA_UPLOAD_ENABLED=false."
LANGFUSE_MESSAGES = "Give the generation its messages as input, and the model's message as output."

_TRACELOOP = "Set TRACELOOP_TRACE_CONTENT=true."
_GENAI = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPENLLMETRY_SCOPES = (
    "traceloop",
    "@traceloop",
    "opentelemetry.instrumentation.anthropic",
    "opentelemetry.instrumentation.langchain",
    "opentelemetry.instrumentation.openai.",
)
_OPENLLMETRY_MARKS = ("llm.request.type", "gen_ai.is_streaming", "traceloop.span.kind")


def is_openllmetry(span: RawSpan) -> bool:
    return span.scope.startswith(_OPENLLMETRY_SCOPES) or any(
        name in span.attributes for name in _OPENLLMETRY_MARKS
    )


def capture(span: RawSpan, part: str) -> str:
    """What turns on the recording of this part of a call."""
    if "openinference" in span.scope or "openinference.span.kind" in span.attributes:
        return _unhide(span, part)
    if span.scope.startswith("com.anthropic.sdk"):
        if part == "tools":
            return WHOLE_CALLS
        return "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content."
    if "ai.operationId" in span.attributes:
        return "Leave recordInputs and recordOutputs on in the call's telemetry settings."
    if "langfuse.observation.type" in span.attributes:
        if part == "tools":
            return "Give the generation an input with `messages` and `tools`."
        return "Give the observation an input and an output, and leave their capture on."
    if span.scope.startswith("strands."):
        if part == "tools":
            return WHOLE_CALLS
        return "Take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN."
    if span.scope == "pydantic-ai":
        return "Set include_content and include_binary_content in InstrumentationSettings."
    if is_openllmetry(span):
        return _TRACELOOP
    if part == "tools":
        return TOOLS
    if "gen_ai.system" in span.attributes and "gen_ai.provider.name" not in span.attributes:
        return f"Set {_GENAI}=true, and export logs as well as traces."
    return f"Set {_GENAI}=SPAN_ONLY, or export logs as well if it is EVENT_ONLY."


def _unhide(span: RawSpan, part: str) -> str:
    if part == "tools":
        return "Unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_LLM_TOOLS."
    side = "INPUT" if part == "request" else "OUTPUT"
    if span.attributes.get(f"{side.lower()}.value") == REDACTED:
        return f"Unset OPENINFERENCE_HIDE_{side}S."
    hide = f"OPENINFERENCE_HIDE_{side}"
    return f"Unset {hide}S, {hide}_MESSAGES and {hide}_TEXT."
