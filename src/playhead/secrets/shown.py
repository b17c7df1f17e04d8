"""Teaches a masker the credentials that only a run's model calls and traced tools show."""

import sys
from collections.abc import Iterable, Sequence

from playhead.model.history import Entry, History
from playhead.model.messages import Message, Text, ToolCall
from playhead.model.records import Call, Envelope, Record, Request, ToolRun
from playhead.model.values import Json, encode, parse
from playhead.secrets import stated
from playhead.secrets.forms import forms_of
from playhead.secrets.index import SecretIndex
from playhead.secrets.markers import SHOWN, SHOWN_QUICK, is_guessable, source_name
from playhead.secrets.masker import Masker
from playhead.secrets.shown_fields import credential_arguments, credentials_in, may_name_one
from playhead.secrets.texts import Texts

# The other settings are schemas and the like, whose values are examples.
_PROMPTS = {"system", "instructions", "systemInstruction", "system_instruction", "input", "prompt"}
# Each slow check value takes tens of milliseconds. The rest get a quick one.
_SLOW_IN_RUN = 32
_SLOW_IN_MESSAGE = 4
_LONGEST_OTHER_ANSWER = 64 * 1024


class CredentialFinder:
    """Takes what the agent sent before the model said it, and a tool call's credential arguments.

    The agent sends the former again in a replay, so the answers get it back. For the latter it gets
    a marker, as for one that the model states in prose. Whatever else the model made up, such as an
    example in code, stays as it is.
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
        self._lent = SecretIndex()
        self._not_lent: list[str] = []
        self._said = Texts()
        self._by_model: list[bool] = []
        """For each text, whether the model wrote it."""

    def use(self, masker: Masker) -> None:
        """Go on with another masker, which then masks all the finds so far."""
        self._masker = masker
        for value in self._not_lent:
            source = source_name(self._sources[value])
            # By their number, they yield to what the masker knows itself.
            for secret in forms_of(sys.maxsize, source, source, value):
                self._lent.add(secret)
        self._not_lent.clear()
        # A batch may hold hundreds of runs, and each index would be asked for each text.
        if self._lent:
            masker.borrow(self._lent)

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
                    self._learn(parse(entry.raw), _texts(entry.message), _arguments(entry.message))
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
            self._learn(arguments := _arguments(message), _texts(message), arguments)

    def _hear(self, text: bytes, by_model: bool) -> bool:
        """Whether it is worth reading."""
        self._note(text, by_model)
        return may_name_one(text)

    def _note(self, text: bytes, by_model: bool) -> None:
        self._said.add(text)
        self._by_model.append(by_model)

    def _learn(self, data: Json, messages: Sequence[str] = (), arguments: Json = None) -> None:
        used = credential_arguments(arguments) if arguments else {}
        for text in messages:
            used |= stated.credentials_in(text)
        found = credentials_in(data, messages) | used
        new = [
            value
            for value in found
            if value not in self._sources and (value in used or value not in self._made_up)
        ]
        first = self._said.first_holders(new)
        for value in new:
            at = first.get(value)
            if value not in used and (at is None or self._by_model[at]):
                self._made_up.add(value)
                continue
            self.stood_earlier |= at is not None and at + 1 < len(self._said)
            self._sources[value] = self._source(found[value], value, len(found))
            self._not_lent.append(value)
            self._masker.learn_if_new(self._sources[value], value)

    def _source(self, name: str, value: str, in_message: int) -> str:
        if is_guessable(SHOWN + name, value):
            if in_message > _SLOW_IN_MESSAGE or not self._slow_left:
                return SHOWN_QUICK + name
            self._slow_left -= 1
        return SHOWN + name


def _texts(message: Message) -> list[str]:
    return [part.text for part in message.parts if type(part) is Text]


def _arguments(message: Message) -> list[Json]:
    return [part.arguments for part in message.parts if type(part) is ToolCall]
