"""The answers that an agent has had in a fork, each of which is read once."""

from collections.abc import Callable, Iterator

from msgspec import structs

from playhead.model.messages import Answer
from playhead.model.polls import Polls
from playhead.model.records import Call
from playhead.model.tape import Tape
from playhead.model.values import encode, parse
from playhead.providers.dialect import Dialect, Given
from playhead.providers.parse_cache import ParseCache
from playhead.providers.rendering import dialect_of
from playhead.providers.signatures import Signatures


def answers_from_before(tape: Tape) -> Iterator[Given]:
    """A run may open with older history, which was signed for its first model too."""
    for step in tape.model_steps:
        sent = step.call.sent
        if step.parent is None and sent.envelope.api.conversational:
            items = [parse(entry.raw) for entry in sent.history.entries() if entry.from_model]
            if items:
                answer = dialect_of(sent.envelope).prompts.echoed_answers(items)
                yield Given(structs.replace(step.call, source="recorded"), answer)


class Had:
    """What the first `count` answers mean for the requests of one dialect."""

    def __init__(self, dialect: Dialect, older: list[Given], parse_cache: ParseCache) -> None:
        assert dialect.rewriter is not None
        self._dialect = dialect
        self.state = dialect.held_state(lambda item: parse_cache.entry(dialect, encode(item)))
        self.signatures = Signatures(dialect.rewriter)
        self.is_edited = False
        self.count = 0
        for each in older:
            if each.call.sent.envelope.api is dialect:
                self.signatures.add(each)

    def add(self, given: Given) -> None:
        api = given.call.request.envelope.api
        if api is self._dialect or not api.conversational:
            self.state.add(given)
            self.signatures.add(given)
            self.is_edited |= given.call.source == "edited"
        self.count += 1


class GivenAnswers:
    def __init__(
        self, older: list[Given], parse_cache: ParseCache, on_read: Callable[[Call, Answer], None]
    ) -> None:
        """`older` are those that the run opened with."""
        self._older, self._parse_cache, self._on_read = older, parse_cache, on_read
        self._unread: list[Call] = []
        self._given: list[Given] = []
        self._polls: Polls[int] = Polls()
        self._had: dict[tuple[Dialect, bool], Had] = {}

    def note(self, call: Call) -> None:
        if call.response.ok:
            self._unread.append(call)

    def in_dialect(self, dialect: Dialect, is_translated: bool) -> Had:
        self.read_new()
        if (had := self._had.get((dialect, is_translated))) is None:
            had = self._had[dialect, is_translated] = Had(dialect, self._older, self._parse_cache)
        for given in self._given[had.count :]:
            # No provider holds an answer that came from another.
            call = structs.replace(given.call, source="recorded") if is_translated else given.call
            had.add(Given(call, given.answer))
        return had

    def read_new(self) -> None:
        for call in self._unread:
            place = len(self._given)
            if fetched := self._polls.fetched_by(call):
                if not fetched.is_new:
                    continue
                place = fetched.question
                call = structs.replace(self._given[place].call, response=call.response)
                self._had = {key: had for key, had in self._had.items() if had.count <= place}
            dialect = dialect_of(call.request.envelope)
            self._given[place : place + 1] = [Given(call, dialect.whole_body(call.response))]
            answer = dialect.read_answer(call.response)
            self._polls.note(call, answer, place)
            self._on_read(call, answer)
        self._unread.clear()
