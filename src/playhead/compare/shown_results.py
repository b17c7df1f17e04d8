"""Where a fork's model saw another tool result than the agent sent: edited, or restored."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from playhead.model.history import Turn, without_system
from playhead.model.observations import observations
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.model.values import Json, as_text


class _Shown(NamedTuple):
    stem: bytes | None
    """Where its turn stood, if the same content recurs in the run."""
    ordinal: int
    """As in `EditedResults`."""
    result: Json


class _Place(NamedTuple):
    content: bytes
    """The digest of the turn or piece with the agent's result. It outlives a sliding window."""
    stem: bytes
    ordinal: int


@dataclass(eq=False)
class ShownResults:
    """For a step's history, which holds the agent's own results."""

    by_content: dict[bytes, list[_Shown]]
    earlier: "ShownResults | None" = None

    def within(self, turn: Turn) -> dict[int, Json]:
        contents = [turn.digest(), *(each.digest for each in observations(turn))]
        found: dict[int, Json] = {}
        results: ShownResults | None = self
        while results:
            for content in contents:
                for each in results.by_content.get(content, ()):
                    if each.stem in (None, without_system(turn.stem)):
                        found.setdefault(each.ordinal, each.result)
            results = results.earlier
        return found


def shown_by_step(tape: Tape) -> dict[ModelStep, ShownResults]:
    if not any(tool.edited or tool.restored for tool in tape.tool_steps):
        return {}
    places = {tool: place for tool in tape.tool_steps if (place := _place_of_reply(tool))}
    turns = {(place.content, tool.issuer) for tool, place in places.items()}
    recurrences = Counter(content for content, _ in turns)
    # Every result may be restored, so all steps share those, and each turn is viewed once.
    restored = ShownResults(defaultdict(list))
    edited: defaultdict[ModelStep | None, dict[bytes, list[_Shown]]] = defaultdict(dict)
    for tool, (content, stem, ordinal) in places.items():
        if not (tool.edited or tool.restored) or tool.reply is None:
            continue
        result = tool.result if isinstance(tool.reply.content, dict) else as_text(tool.result)
        result = result if tool.edited or tool.is_observed else tool.restored
        shown = _Shown(stem if recurrences[content] > 1 else None, ordinal, result)
        if tool.edited:
            for step in {tool.carrier, *(tool.issuer.children if tool.issuer else ())}:
                edited[step].setdefault(content, []).append(shown)
        else:
            restored.by_content[content].append(shown)
    by_step: dict[ModelStep, ShownResults] = {}
    for step in tape.model_steps:
        inherited = by_step[step.parent] if step.parent else restored
        by_step[step] = ShownResults(edited[step], inherited) if step in edited else inherited
    return by_step


def _place_of_reply(tool: ToolStep) -> _Place | None:
    for turn in tool.carrier.request.history.recent if tool.carrier and tool.place else ():
        if tool.place and turn.start == tool.place.turn_start and (pair := tool.reply_in(turn)):
            stem = without_system(turn.stem)
            if tool.is_observed:
                return _Place(pair.digest, stem, ~pair.ordinal)
            return _Place(turn.digest(), stem, turn.pairs().index(pair))
    return None
