"""Teaches a masker the credentials that only a run's model calls and traced tools show."""

import re
from collections.abc import Iterable
from itertools import islice

from playhead.model.history import Entry, History
from playhead.model.messages import Message, Text, ToolCall
from playhead.model.records import Call, Envelope, Record, Request, ToolRun
from playhead.model.values import Json, encode, parse
from playhead.secrets import search
from playhead.secrets.markers import SHOWN, SHOWN_QUICK, is_guessable
from playhead.secrets.masker import Masker
from playhead.secrets.shown_fields import credentials_in, may_name_one
from playhead.secrets.texts import Texts

# The other settings are schemas and the like, whose values are examples.
_PROMPTS = {"system", "instructions", "systemInstruction", "system_instruction", "input", "prompt"}
# Each slow check value takes tens of milliseconds. The rest get a quick one.
_SLOW_IN_RUN = 32
_SLOW_IN_MESSAGE = 4
# Each takes a search of its message.
_MOST_IN_MESSAGE = 2000
_MOST_CARRIED = 256
_LONGEST_OTHER_ANSWER = 64 * 1024


class CredentialFinder:
    """Takes only what the agent sent before the model said it.

    The agent sends that again in a replay, so the answers get it back. A password that the model
    made up could not be put back.
    """

    def __init__(self, masker: Masker, *, slow_checks: bool = True) -> None:
        self.is_at_start = True
        """No answer has come before, so all of the next history is the agent's own."""
        self.stood_earlier = False
        """Set when a credential turns out to have been in an earlier text."""
        self._masker = masker
        self._slow_left = _SLOW_IN_RUN if slow_checks else 0
        self._seen: set[Envelope | History | Entry | bytes] = set()
        self._sources: dict[str, str] = {}
        self._made_up: set[str] = set()
        self._said = Texts()
        self._by_model: list[bool] = []
        """For each text, whether the model wrote it."""

    def use(self, masker: Masker) -> None:
        """Go on with another masker, which learns the latest finds."""
        self._masker = masker
        for value, source in islice(reversed(self._sources.items()), _MOST_CARRIED):
            masker.learn_if_new(source, value)

    def learn_from(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Call):
                self.learn_from_request(record.request)
                self._learn_from_answer(record)
            # A marked tool's fields are hidden as it is called.
            elif isinstance(record, ToolRun) and record.trace:
                data = [record.arguments, record.result]
                if self._hear(encode(data), by_model=False):
                    self._learn(data)

    def learn_from_request(self, request: Request) -> None:
        envelope, history, seen = request.envelope, request.history, self._seen
        if envelope not in seen:
            seen.add(envelope)
            for name, raw in envelope.fields.items():
                if raw not in seen:
                    seen.add(raw)
                    if name not in _PROMPTS:
                        self._note(raw, by_model=False)
                    elif self._hear(raw, by_model=False):
                        self._learn(prompt := parse(raw), [prompt] if type(prompt) is str else [])
        for entry in history.added if history.parent in seen else history.entries():
            if entry not in seen:
                seen.add(entry)
                if self._hear(entry.raw, entry.from_model and not self.is_at_start):
                    self._learn(parse(entry.raw), _texts(entry.message))
        seen.add(history)
        self.is_at_start = False

    def _learn_from_answer(self, call: Call) -> None:
        envelope, body = call.request.envelope, call.response.body
        if len(body) > _LONGEST_OTHER_ANSWER and not envelope.api.conversational:
            return
        if body.startswith(b"\0"):
            # Bedrock's binary frames have to be read, which only a tool call is worth.
            self._note(body, by_model=True)
            is_named = "toolConfig" in envelope.fields or "tools" in envelope.fields
        elif call.response.chunks or not body.startswith(b"{"):
            is_named = self._hear(b"\n".join(self._masker.stream_texts(body)), by_model=True)
        else:
            is_named = self._hear(body, by_model=True)
        if is_named:
            message = envelope.api.read_answer(call.response).message
            arguments = [part.arguments for part in message.parts if type(part) is ToolCall]
            self._learn(arguments, _texts(message))

    def _hear(self, text: bytes, by_model: bool) -> bool:
        """Whether it is worth reading."""
        self._note(text, by_model)
        return may_name_one(text)

    def _note(self, text: bytes, by_model: bool) -> None:
        self._said.add(text)
        self._by_model.append(by_model)

    def _learn(self, data: Json, messages: Iterable[str] = ()) -> None:
        found = credentials_in(data, messages)
        for value, name in islice(found.items(), _MOST_IN_MESSAGE):
            if value not in self._sources:
                if value in self._made_up or not self._was_sent(value):
                    self._made_up.add(value)
                    continue
                self._sources[value] = self._source(name, value, len(found))
            self._masker.learn_if_new(self._sources[value], value)

    def _source(self, name: str, value: str, in_message: int) -> str:
        if is_guessable(SHOWN + name, value):
            if in_message > _SLOW_IN_MESSAGE or not self._slow_left:
                return SHOWN_QUICK + name
            self._slow_left -= 1
        return SHOWN + name

    def _was_sent(self, value: str) -> bool:
        plain, literal = value.encode(), search.literal_of(value)
        for at in range(self._said.first_with(literal), len(self._said)):
            text, by_model = self._said[at], self._by_model[at]
            if literal in text and (
                plain in text or re.search(search.spellings(value).encode(), text)
            ):
                self.stood_earlier |= not by_model and at + 1 < len(self._said)
                return not by_model
        return False


def _texts(message: Message) -> list[str]:
    return [part.text for part in message.parts if type(part) is Text]
