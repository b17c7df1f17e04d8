"""Where a piece of text in a request came from: which tool call, or none."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from playhead.compare.renaming import texts_in
from playhead.model.history import Turn
from playhead.model.messages import Answer, ToolCall, readable_text
from playhead.model.observations import answers_calls, observations
from playhead.model.values import Json, as_text
from playhead.session.passages import Speaker, tool_speaker
from playhead.session.result_pieces import Piece


@dataclass(eq=False)
class Asked:
    """A tool call that an answer gave out."""

    call: ToolCall
    at: int
    """Where its answer's calls begin in the timeline."""
    position: int
    result: Json = None
    has_result: bool = False

    @property
    def order(self) -> int:
        return self.at + self.position

    def texts(self) -> Iterator[str]:
        if isinstance(self.result, tuple):
            yield from map(readable_text, self.result)
        else:
            yield as_text(self.result)
            yield from texts_in(self.result)


class _Text(NamedTuple):
    text: str
    by_model: bool


class Timeline:
    """What the agent and its models have said so far, and the tools that they have called."""

    def __init__(self) -> None:
        self.events: list[_Text | Asked] = []
        self._waiting: dict[Asked, None] = {}
        self._ids: set[str] = set()

    def add_texts(self, texts: Iterable[str]) -> None:
        self.events += [_Text(text, False) for text in texts]

    def add_answer(self, answer: Answer) -> list[Asked]:
        message = answer.message
        said = [message.text, *texts_in([call.arguments for call in message.calls])]
        self.events += [_Text(text.strip(), True) for text in said]
        asked = [Asked(call, len(self.events), place) for place, call in enumerate(message.calls)]
        self.events += asked
        self._waiting |= dict.fromkeys(asked)
        self._ids |= {call.id for call in message.calls if call.id}
        return asked

    def add_results(self, turn: Turn, may_observe: bool) -> Iterator[Asked]:
        """Gives the calls that this turn answers."""
        calls = turn.calls
        for pair in turn.pairs():
            result = pair.result
            own = [each for each in self._waiting if result.id and each.call.id == result.id]
            if result.id not in self._ids and pair.position is not None:
                call = calls[pair.position]
                alike = [each for each in self._waiting if each.call.name == call.name]
                own = [each for each in alike if each.call.asks == call.asks] or alike
            yield from self._answer(own[:1], result.content)
        for seen in observations(turn)[:1] if may_observe else ():
            own = [each for each in self._waiting if answers_calls(turn, seen, [each.call])]
            yield from self._answer([e for e in own if e.at == own[-1].at], seen.result.content)

    def _answer(self, calls: list[Asked], result: Json) -> list[Asked]:
        for each in calls:
            each.result, each.has_result = result, True
            del self._waiting[each]
        return calls


@dataclass
class Sources:
    """The calls that have given one piece of an edited result, or may have."""

    timeline: Timeline
    piece: Piece
    edited: Asked
    outer: set[Speaker]
    """The calls that the edited one was made in. They only hand its result up."""
    _read: int = 0
    _givers: list[Asked] = field(default_factory=list)
    _unanswered: list[Asked] = field(default_factory=list)
    _passed_on: list[int] = field(default_factory=list)
    _said: dict[str, int] = field(default_factory=dict)

    def is_from_answer(self, text: str) -> bool:
        self._catch_up()
        return any(said in text or text.strip() in said for said in self._said)

    def edited_among(self, count: int) -> range | None:
        """Which of the piece's places in a request's new texts are the edited call's.

        None if nothing tells. Results are taken to be passed on in the order of their calls.
        """
        self._catch_up()
        running = (e for e in self._unanswered if e.call.name == self.edited.call.name)
        calls = {self.edited, *self._givers, *running}
        givers = sorted(calls, key=lambda each: each.order)
        if self._stood_before(givers[0]):
            return range(0)
        # Those that came before the last time that it was passed on have had their turn.
        last = next((at for at in reversed(self._passed_on) if at < givers[-1].at), -1)
        due = givers if count == len(givers) else [each for each in givers if each.at > last]
        if self.edited not in due:
            return range(0) if count <= len(due) or len(due) == 1 else None
        if len(due) == 1:
            # A second `status: open` may be that of something else.
            is_alone = len(givers) == 1 and not self.piece.label
            return range(count) if count == 1 or is_alone else None
        if count == len(due):
            return range(place := due.index(self.edited), place + 1)
        # A model that has seen another call's result may well have written it.
        return range(0) if any(at > self.edited.at for at in self._said.values()) else None

    def _stood_before(self, first: Asked) -> bool:
        """Then it is the user's own, or a value that the tool was told."""
        said = () if self.piece.is_whole else self._said.values()
        is_users = bool(self._passed_on) and self._passed_on[0] < first.at
        return is_users or any(at < self.edited.at for at in said)

    def _is_outer(self, call: ToolCall) -> bool:
        return tool_speaker(call.id, call.name) in self.outer

    def _catch_up(self) -> None:
        events, piece = self.timeline.events, self.piece
        for at in range(self._read, len(events)):
            if isinstance(event := events[at], Asked):
                if event.at >= self.edited.at or not self._is_outer(event.call):
                    self._unanswered.append(event)
            elif event.by_model and piece._replace(label="").spans(event.text):
                self._said.setdefault(event.text, at)
            elif piece.spans(event.text):
                self._passed_on.append(at)
        self._read = len(events)
        for each in self._unanswered:
            if each.has_result and any(map(piece.spans, each.texts())):
                self._givers.append(each)
        self._unanswered = [each for each in self._unanswered if not each.has_result]
