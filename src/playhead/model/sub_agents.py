"""The calls that a tool may have made: to a model, as a sub-agent does, or to a marked function."""

from playhead.model.messages import Text
from playhead.model.tape import ModelStep, Tape, ToolStep


def calls_within(tape: Tape, tool: ToolStep) -> list[ModelStep]:
    """Those before its result, except another agent's that only go on with earlier work.

    Nothing else tells who made a call in a tool that is not marked.
    """
    if tool.issuer is None or tool.carrier is None:
        return []
    within: dict[ModelStep, None] = {}
    for step in tape.steps[tool.issuer.tools[-1].index + 1 : tool.carrier.index]:
        if isinstance(step, ModelStep) and (step.parent in within or not _only_reports(step)):
            within[step] = None
    return list(within)


def marked_within(tape: Tape, tool: ToolStep) -> list[ToolStep]:
    """Those that no answer asked for, before the result of a tool that is not marked itself."""
    if tool.issuer is None or tool.carrier is None or tool.is_marked:
        return []
    between = tape.steps[tool.index + 1 : tool.carrier.index]
    return [s for s in between if isinstance(s, ToolStep) and s.is_marked and s.issuer is None]


def _only_reports(step: ModelStep) -> bool:
    """Its request adds tools' results, and no new task."""
    if not step.carried:
        return False
    added = (entry for entry in step.request.history.recent[-1].entries if not entry.from_model)
    has_text = any(type(part) is Text for entry in added for part in entry.message.parts)
    return step.carried[0].is_observed or not has_text
