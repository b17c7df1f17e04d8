"""Links each request to the earlier one that it extends, whichever was stored first.

A stored request refers to those that arrived before it. Left so, a run's tape file would depend
on the order of arrival.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import structs

from playhead.model.history import Entry, History
from playhead.model.records import Envelope, Request


@dataclass(slots=True, eq=False)
class _Node:
    """A sequence of messages after the system prompt."""

    above: _Node | None = None
    entry: Entry | None = None
    depth: int = 0
    below: dict[Entry, _Node] = field(default_factory=dict)
    holder: History | None = None
    """The latest relinked history that starts with it."""


class Relinker:
    """Give it a run's requests in order of start."""

    def __init__(self) -> None:
        self._root = _Node()
        self._nodes: dict[History, _Node] = {}
        self._envelopes: dict[Envelope, Envelope] = {}

    def request(self, stored: Request) -> Request:
        envelope = stored.envelope
        if envelope not in self._envelopes:
            fields = dict(sorted(envelope.fields.items()))
            self._envelopes[envelope] = structs.replace(envelope, fields=fields)
        return Request(self._envelopes[envelope], self._relinked(stored.history))

    def _relinked(self, stored: History) -> History:
        node, fresh, system = self._node(stored), [], stored.system
        while node.holder is None and node.above:
            fresh.append(node)
            node = node.above
        tail = [each.entry for each in reversed(fresh) if each.entry]
        parent = node.holder
        if parent is None:
            history = History([*system, *tail])
        elif len(parent.system) == len(system):
            head = () if list(parent.system) == list(system) else system
            history = History(tail, parent, len(system) + node.depth, head)
        else:
            history = History(stored.entries())
        for each in (*fresh, *([node] if parent else [])):
            each.holder = history
        return history

    def _node(self, history: History) -> _Node:
        waiting: list[History] = []
        link: History | None = history
        while link is not None and link not in self._nodes:
            waiting.append(link)
            link = link.parent
        for each in reversed(waiting):
            system = len(each.system)
            node = self._nodes[each.parent] if each.parent and each.keep > system else self._root
            while node.above and node.depth > each.keep - system:
                node = node.above
            for entry in each.tail[max(system - each.keep, 0) :]:
                if entry not in node.below:
                    node.below[entry] = _Node(node, entry, node.depth + 1)
                node = node.below[entry]
            self._nodes[each] = node
        return self._nodes[history]
