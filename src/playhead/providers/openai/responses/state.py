"""Earlier responses, their items and conversations, which the provider holds.

A fork cannot count on the provider to hold what was replayed, and must not add to it.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from playhead.model.history import Entry
from playhead.model.records import Envelope
from playhead.model.values import Json, parse
from playhead.providers.dialect import Given, HeldState, Inlined

CREATES_CONVERSATION = re.compile(r"/conversations/?(\?|$)")
CONVERSATION_IN_PATH = re.compile(r"/conversations/([^/?]+)(/items)?(?:/([^/?]+))?")


class _Answer(NamedTuple):
    given: Given
    conversation: Sequence[Entry]
    earlier: int
    """How many items its conversation had before it."""


class Responses(HeldState):
    def __init__(self, read: Callable[[Json], Entry]) -> None:
        super().__init__(read)
        self._answers: dict[str, _Answer] = {}
        self._items: dict[str | None, Entry] = {}
        self._conversations: dict[str, list[Entry]] = {}
        """Only those whose creation was replayed: any other is not the tape's."""
        self._named_by = cache(_named_by)

    def add(self, given: Given) -> None:
        envelope, answer_id = given.call.request.envelope, given.answer.get("id")
        is_replayed = given.call.source != "live"
        items = self._conversations.get(envelope.conversation)
        if answer_id and "output" in given.answer:
            self._answers[answer_id] = _Answer(given, items or (), len(items or ()))
        for item in (given.answer.get("output") or ()) if is_replayed else ():
            if item.get("id"):
                self._items[item["id"]] = self._read(item)
        if CREATES_CONVERSATION.search(envelope.path):
            if answer_id and is_replayed:
                self._conversations[answer_id] = self._posted(envelope)
        elif items is not None:
            items += self._exchanged(given)
        elif (path := CONVERSATION_IN_PATH.search(envelope.path)) and (
            items := self._conversations.get(path[1])
        ) is not None:
            if envelope.method == "POST" and path[2]:
                items += self._posted(envelope)
            elif envelope.method == "DELETE" and path[3]:
                left = [each for each in items if parse(each.raw).get("id") != path[3]]
                self._conversations[path[1]] = left

    def inline(self, envelope: Envelope, entries: list[Entry]) -> Inlined:
        handles: dict[str, str] = {}
        stretches: list[Sequence[Entry]] = [entries]
        named = parse(envelope.fields.get("conversation", b"null"))
        if (named := named.get("id") if isinstance(named, dict) else named) in self._conversations:
            handles["conversation"] = ""
            stretches.append(self._conversations[named])
        # Answers that name each other must not loop.
        previous, seen = envelope.previous_answer, set()
        while previous not in seen and (answer := self._answers.get(previous)):
            if answer.given.call.source == "live":
                break
            seen.add(previous)
            stretches.append(self._exchanged(answer.given))
            previous = answer.given.call.request.envelope.previous_answer
            handles["previous_response_id"] = previous
            if not previous:
                stretches.append(answer.conversation[: answer.earlier])
        whole: list[Entry] = []
        for stretch in reversed(stretches):
            whole += stretch
        whole = list(map(self._items.get, map(self._named_by, whole), whole))
        return Inlined(whole, tuple(handles.items()))

    def _exchanged(self, given: Given) -> list[Entry]:
        output = given.answer.get("output") or ()
        return [*given.call.request.history.entries(), *map(self._read, output)]

    def _posted(self, envelope: Envelope) -> list[Entry]:
        items = parse(envelope.fields.get("items", b"null")) or ()
        listed = [{"role": "user", "content": items}] if isinstance(items, str) else items
        return [*map(self._read, listed)]


def _named_by(entry: Entry) -> str | None:
    """The id of the item that a reference stands for."""
    item = parse(entry.raw)
    is_reference = (item.get("type") or item.get("role") or "item_reference") == "item_reference"
    return item.get("id") if is_reference else None
