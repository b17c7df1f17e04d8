"""Joins an answer that a later call fetched to the question that it belongs to."""

from typing import Generic, NamedTuple, TypeVar

from playhead.model.messages import Answer
from playhead.model.records import Api, Call

T = TypeVar("T")


class Fetched(NamedTuple, Generic[T]):
    question: T
    answer: Answer
    is_new: bool
    """The answer is finished, and no earlier poll has had it so."""


class Polls(Generic[T]):
    def __init__(self) -> None:
        self._asked: dict[str, tuple[T, Api]] = {}
        self._finished: set[str] = set()

    def note(self, call: Call, answer: Answer, question: T) -> None:
        # A stream that was cut after a tool call has its tool steps already.
        if answer.pending and answer.id and not answer.message.calls:
            self._asked[answer.id] = question, call.request.envelope.api

    def fetched_by(self, call: Call) -> Fetched[T] | None:
        envelope = call.request.envelope
        if not self._asked or not call.response.ok or envelope.method == "DELETE":
            return None
        # A call that cancels an answer gets it too.
        for name in envelope.path.partition("?")[0].split("/")[-2:]:
            if name in self._asked:
                question, api = self._asked[name]
                if (answer := api.read_answer(call.response)).id == name:
                    is_new = not answer.pending and name not in self._finished
                    if is_new:
                        self._finished.add(name)
                    return Fetched(question, answer, is_new)
        return None
