"""The items of a run's answers, which a later request may name in place of sending them."""

from functools import cached_property

from playhead.model.history import Entry, Turn
from playhead.model.messages import Reference
from playhead.model.records import JSON_HEADERS, Api, Response
from playhead.model.tape import Tape
from playhead.model.values import JsonObject, encode


class HeldItems:
    def __init__(self, tape: Tape) -> None:
        self._steps = tape.model_steps
        self._read: dict[str, Entry] = {}

    def put_in(self, turn: Turn) -> Turn:
        """A reference to an item from before the run stays."""
        return turn._replace(entries=[*map(self._named_by, turn.entries)])

    def _named_by(self, entry: Entry) -> Entry:
        match entry.message.parts:
            case (Reference(name),) if name in self._items:
                if name not in self._read:
                    api, item = self._items[name]
                    alone = Response(200, JSON_HEADERS, encode({"output": [item]}))
                    self._read[name] = Entry(encode(item), api.read_answer(alone).message)
                return self._read[name]
        return entry

    @cached_property
    def _items(self) -> dict[str, tuple[Api, JsonObject]]:
        items = {}
        for step in self._steps:
            api = step.request.envelope.api
            output = api.whole_body(step.call.response).get("output")
            for item in output if isinstance(output, list) else ():
                if isinstance(item, dict) and isinstance(item.get("id"), str):
                    items[item["id"]] = api, item
        return items


def held_items(tape: Tape) -> HeldItems | None:
    """None if no request names any, so that two runs share the turns that they have in common."""
    entries = (entry for step in tape.model_steps for entry in step.request.history.added)
    parts = (part for entry in entries for part in entry.message.parts)
    return HeldItems(tape) if Reference in map(type, parts) else None
