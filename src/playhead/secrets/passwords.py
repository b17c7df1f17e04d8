"""Finds the passwords that only a run's model calls show, in JSON such as a tool's arguments."""

import re
from collections.abc import Iterator
from contextlib import suppress

from playhead.model.history import Entry, History
from playhead.model.messages import Text, ToolCall, ToolResult
from playhead.model.records import Call
from playhead.model.values import Json, parse
from playhead.secrets import rules, search
from playhead.secrets.fields import hidden_fields, is_password_field
from playhead.secrets.masker import Masker

_NAME = re.compile(rb"ss(?:w(?:or)?d|phrase)")
_QUOTED_FIELD = re.compile(r"""["'](\w++)["']: ?(?:(["'])([^\s\\]+?)\2|([0-9]++)(?!\.[0-9]))""")
# Of a stream, only so much of the end is looked at, for speed. Its tool calls come last, and the
# next request repeats them.
_LONGEST_STREAM = 16 * 1024
# Each takes a slow hash. Masked without one, a table of users could never be replayed.
_MOST_IN_ONE = 4


class PasswordFinder:
    """Takes only what the agent sent before the model said it.

    The agent sends that again in a replay, so the answers get it back. A password that the model
    made up could not be put back.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._histories: set[History] = set()
        self._entries: set[Entry] = set()
        self._judged: set[str] = set()
        self._said: list[tuple[bytes, bool]] = []
        """Each text in order, and whether the model wrote it."""

    def learn_from(self, call: Call) -> None:
        history, is_first = call.request.history, not self._histories
        entries = history.added if history.parent in self._histories else history.entries()
        self._histories.add(history)
        for entry in entries:
            if entry not in self._entries:
                self._entries.add(entry)
                self._said.append((entry.raw, entry.from_model and not is_first))
                if _may_name_one(entry.raw):
                    self._learn(call, [parse(entry.raw), *_fields_in_text(entry)], entry.raw)
        body = call.response.body
        is_long = call.response.chunks and len(body) > _LONGEST_STREAM
        if _may_name_one(body[-_LONGEST_STREAM:] if is_long else body):
            self._said.append((body, True))
            parts = call.request.envelope.api.read_answer(call.response).message.parts
            self._learn(call, [part.arguments for part in parts if type(part) is ToolCall], body)

    def _learn(self, call: Call, data: Json, text: bytes) -> None:
        found: dict[str, Json] = {}

        def note(name: str, given: str | int) -> str:
            if is_password_field(name) and rules.is_telling_password(str(given)):
                found[str(given)] = {name: given}
            return ""

        with suppress(RecursionError):
            hidden_fields(data, note)
        new = [value for value in found if value not in self._judged]
        if new and len(found) <= _MOST_IN_ONE:
            self._judged.update(new)
            # A login in a URL may stand in any text, such as a manual or a test's code.
            fields = (value for value in new if f":{value}@".encode() not in text)
            self._masker.hide_credentials([found[v] for v in fields if self._was_sent(call, v)])

    def _was_sent(self, call: Call, value: str) -> bool:
        holds = re.compile(search.spellings(value).encode()).search
        if any(map(holds, call.request.envelope.fields.values())):
            return True
        return not next((by_model for text, by_model in self._said if holds(text)), True)


def _fields_in_text(entry: Entry) -> Iterator[Json]:
    """In a message, or a result that is printed data. Other results are often source code."""
    for part in entry.message.parts:
        match part:
            case Text(text):
                pass
            case ToolResult(content=str(text)) if text.startswith(("{", "[")):
                pass
            case _:
                continue
        yield from ({name: word or number} for name, _, word, number in _QUOTED_FIELD.findall(text))


def _may_name_one(text: bytes) -> bool:
    return _NAME.search(text.lower()) is not None
