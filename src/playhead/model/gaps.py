"""What a run's trace lacks, grouped so that each cause is reported once."""

from collections import defaultdict

from msgspec import Struct

from playhead.model.figures import named_steps
from playhead.model.hosted_tools import hosted_tools
from playhead.model.records import Call, Gap, GapPart, Request
from playhead.model.tape import Tape, ToolStep

_EFFECTS = {
    "request": "A replay cannot compare that part, and the playground cannot send it.",
    "tools": "A replay cannot compare them, and the playground cannot send them.",
    "answer": "A replay stops there.",
    "result": "The tape cannot answer that tool.",
    "proof": "A replay serves it as it is.",
}
WHOLE_CALLS = (
    "This instrumentation has no setting for it. OpenInference's for OpenAI or Anthropic keeps "
    "whole calls, as does `playhead record`."
)
HOSTED_WORK = Gap("answer", "parts of the answer, such as a hosted tool's work", WHOLE_CALLS)


class GapSummary(Struct, frozen=True):
    steps: list[int]
    part: GapPart
    what: str
    effect: str
    remedy: str

    def __str__(self) -> str:
        return (
            f"At {named_steps(self.steps)}, the trace lacks {self.what}. {self.effect}"
            f" {self.remedy}"
        )


def answer_gap(call: Call, asked: Request) -> Gap | None:
    """A portable span may keep no sign of hosted tools. The agent's own request shows them."""
    if call.trace is None:
        return None
    is_doubtful = not call.trace.exact and call.response.ok and hosted_tools(asked.envelope)
    return call.trace.gap("answer") or (HOSTED_WORK if is_doubtful else None)


def _is_harmless(gap: Gap, step: ToolStep) -> bool:
    """True for an agent's span, which is never replayed, and where a model call fills the gap."""
    known = step.has_result if gap.part == "result" else step.issuer is not None
    return (known and gap.part != "proof") or step.kind == "agent"


def gaps_of(tape: Tape) -> list[GapSummary]:
    steps: defaultdict[Gap, list[int]] = defaultdict(list)
    for step in tape.steps:
        for gap in step.trace.gaps if step.trace else ():
            if not (isinstance(step, ToolStep) and _is_harmless(gap, step)):
                steps[gap].append(step.index)
    return [
        GapSummary(indexes, gap.part, gap.what, _EFFECTS[gap.part], gap.remedy)
        for gap, indexes in steps.items()
    ]
