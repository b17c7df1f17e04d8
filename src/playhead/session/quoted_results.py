"""Edits a result where the agent passes it on as text, as one member of a team does.

Each text is judged when it is first sent, and keeps that verdict in every later request.
"""

from collections.abc import Sequence
from functools import lru_cache

from playhead.compare.edited_results import Replacement
from playhead.model.errors import UsageError
from playhead.model.messages import Answer
from playhead.model.records import Envelope, Request
from playhead.model.tape import Tape, ToolStep
from playhead.session.followed_result import FollowedResult, Quote, tool_of
from playhead.session.passages import (
    MODEL,
    USER,
    Passage,
    Speaker,
    passages,
    passages_from,
    prompts_among,
)
from playhead.session.result_sources import Timeline

_SHOWN = 60
_UNCLEAR = "unless it has that text from elsewhere, such as another call"
_LEFT_OUT = "and the edit has nothing in its place"


class EditLost(UsageError):
    """A live request would rest on the result that an edit should replace."""

    def __init__(self, step: ToolStep | None, cause: str) -> None:
        edit = f"The edit of step {step.index}" if step else "An edit"
        super().__init__(
            f"{edit} would not reach the model: {cause}. It was not sent."
            " Mark the tool with @playhead.tool, so that the agent itself gets the edit."
        )


class QuotedResults:
    def __init__(self, tape: Tape, may_observe: bool) -> None:
        self._tape, self._may_observe = tape, may_observe
        self._timeline = Timeline()
        self._unread: list[tuple[Request, Answer]] = []
        self._followed: list[FollowedResult] = []
        self._answers: set[str] = set()
        self._last: Request | None = None
        self._seen: dict[tuple[Speaker, str], str] = {}
        self._edited: dict[tuple[Speaker, str], tuple[str, set[bytes]]] = {}
        self._lost: dict[tuple[Speaker, str], EditLost] = {}
        self._in_fields = lru_cache(maxsize=16)(_prompts_in_fields)

    @property
    def revision(self) -> int:
        """Goes up when another text is to be edited or refused."""
        return len(self._edited) + len(self._lost)

    def note(self, request: Request, answer: Answer, edits: Sequence[Replacement]) -> None:
        """`edits` are those of this answer's calls."""
        self._unread.append((request, answer))
        tools = [(edit, tool) for edit in edits if (tool := tool_of(self._tape, edit))]
        if not (tools or self._followed):
            return
        for sent, had in self._unread:
            self._read(sent)
            self._answers.add(had.message.text)
            asked = self._timeline.add_answer(had)
        self._unread.clear()
        self._followed += [
            FollowedResult(self._tape, tool, edit, asked[edit.position], self._timeline)
            for edit, tool in tools
        ]

    def see(self, request: Request) -> None:
        """For one that is about to go live."""
        if self._followed:
            self._read(request)

    def in_head(self, request: Request, is_listed: bool, with_prompts: bool) -> list[Passage]:
        """The passages outside the list of messages that are to be edited or refused."""
        if not self.revision:
            return []
        unlisted = () if is_listed else passages(0, request.history.entries())
        prompts = self._prompts(request) if with_prompts else ()
        return [*filter(self.changes, [*prompts, *unlisted])]

    def changes(self, passage: Passage) -> bool:
        return passage.key in self._edited or passage.key in self._lost

    def edited(self, passage: Passage) -> tuple[str, set[bytes]]:
        """With the identities of the edits in it. Raises EditLost."""
        if lost := self._lost.get(passage.key):
            raise lost
        return self._edited[passage.key]

    def _read(self, request: Request) -> None:
        history = request.history
        if request is self._last or not history.recent:
            return
        self._last, turn = request, history.recent[-1]
        answered = [*self._timeline.add_results(turn, self._may_observe)]
        for followed in self._followed:
            if followed.asked in answered:
                followed.add_result(followed.asked.result)
        speakers = {USER, MODEL}.union(*(followed.speakers for followed in self._followed))
        messages = [
            each
            for each in passages_from(history, min(history.keep, turn.start))
            if each.speaker in speakers
            if (each.place >= turn.start and each.speaker != MODEL) or each.key not in self._seen
            if not (each.speaker == MODEL and each.text in self._answers)
        ]
        groups = self._prompts(request), messages
        opens = not (
            turn.start or request.envelope.previous_answer or request.envelope.conversation
        )
        for new, is_task in zip(groups, (False, opens), strict=True):
            found = [followed.quotes_in(new, is_task) for followed in self._followed]
            for passage, *quotes in zip(new, *found, strict=True):
                pairs = zip(self._followed, quotes, strict=True)
                self._judge(passage, [(quote, by) for by, own in pairs for quote in own])
        for new in groups:
            self._timeline.add_texts(each.text for each in new)

    def _prompts(self, request: Request) -> list[Passage]:
        listed = [part for each in request.history.system for part in each.message.parts]
        return [*self._in_fields(request.envelope), *prompts_among(listed)]

    def _judge(self, passage: Passage, quotes: list[tuple[Quote, FollowedResult]]) -> None:
        text, untouched, applied = passage.text, len(passage.text), set()
        for quote, by in sorted(quotes, key=lambda each: -each[0].start):
            if not quote.is_edited:
                continue
            if quote.new is None or not quote.is_sure or quote.end > untouched:
                self._lose(passage, quote, by)
            text = f"{text[: quote.start]}{quote.new}{text[quote.end :]}"
            untouched = quote.start
            applied.add(by.identity)
        if self._seen.setdefault(passage.key, text) != text and quotes:
            # The same text is the edited call's in one place, and another call's in the other.
            self._lose(passage, *quotes[0])
        elif applied:
            self._edited[passage.key] = text, applied

    def _lose(self, passage: Passage, quote: Quote, by: FollowedResult) -> None:
        old = passage.text[quote.start : quote.end]
        shown = old if len(old) <= _SHOWN else f"{old[:_SHOWN]}..."
        why = _LEFT_OUT if quote.new is None and quote.is_sure else _UNCLEAR
        cause = f"the agent passes on {shown!r} from the result of {by.tool.call.name}, {why}"
        self._lost.setdefault(passage.key, EditLost(by.tool, cause))


def _prompts_in_fields(envelope: Envelope) -> list[Passage]:
    return prompts_among(envelope.setup().system) if envelope.api.conversational else []
