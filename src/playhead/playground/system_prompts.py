"""The distinct system prompts of a run, which may have several agents."""

from collections.abc import Sequence
from typing import NamedTuple

from playhead.compare.plain import system_parts
from playhead.model.errors import UsageError
from playhead.model.messages import Media, Part, Text
from playhead.model.tape import ModelStep, Tape
from playhead.playground.overrides import TryOverrides


class SystemPrompt(NamedTuple):
    text: str
    """Empty for the steps that have none."""
    steps: list[ModelStep]
    has_media: bool


class NewPrompt(NamedTuple):
    text: str
    dropped: tuple[str, ...]


def system_prompts(tape: Tape, among: Sequence[ModelStep]) -> list[SystemPrompt]:
    """In the order of their first use."""
    parts, found = _parts_by_step(tape), dict[str, list[ModelStep]]()
    for step in among:
        text = "\n".join([part.text for part in parts[step] if isinstance(part, Text)])
        found.setdefault(text, []).append(step)
    return [
        SystemPrompt(text, steps, any(isinstance(p, Media) for s in steps for p in parts[s]))
        for text, steps in found.items()
    ]


def new_prompts(
    tape: Tape, chosen: Sequence[ModelStep], overrides: TryOverrides
) -> dict[ModelStep, NewPrompt]:
    """For each of the chosen steps whose prompt is replaced."""
    if overrides.system is None and not overrides.systems:
        return {}
    chats = [step for step in tape.model_steps if step.request.envelope.api.conversational]
    sent, unused = set(chosen), dict(overrides.systems)
    in_use = [each for each in system_prompts(tape, chats) if not sent.isdisjoint(each.steps)]
    found: dict[ModelStep, NewPrompt] = {}
    for prompt in in_use:
        named = [step.index for step in prompt.steps if step.index in unused]
        if len(named) > 1:
            raise UsageError(
                f"systemPrompts: steps {named[0]} and {named[1]} have the same prompt. Name one."
            )
        text = unused.pop(named[0]) if named else overrides.system
        dropped = ["the media of the system prompt"] * prompt.has_media
        if not named and len(in_use) > 1 and not overrides.systems:
            dropped.append(
                f"the run's {len(in_use)} system prompts, which all became the one given"
            )
        if text is not None:
            found |= dict.fromkeys(sent.intersection(prompt.steps), NewPrompt(text, tuple(dropped)))
    if unused:
        firsts = ", ".join(str(each.steps[0].index) for each in in_use[:20])
        raise UsageError(
            f"systemPrompts: step {min(unused)} has no prompt that this try sends. Those that it"
            f" sends begin at these steps: {firsts}."
        )
    return found


def _parts_by_step(tape: Tape) -> dict[ModelStep, tuple[Part, ...]]:
    in_history: dict[ModelStep | None, tuple[Part, ...]] = {}
    parts = {}
    for step in tape.model_steps:
        envelope = step.call.sent.envelope
        if envelope.api.conversational:
            # History that the provider holds still begins with its system messages.
            is_held = envelope.previous_answer or envelope.conversation
            held = in_history.get(step.parent, ()) if is_held else ()
            in_history[step] = held or system_parts(step.call.sent.history)
            parts[step] = envelope.setup().system + in_history[step]
    return parts
