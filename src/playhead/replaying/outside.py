"""Answering outside calls from the tape, and deciding which of the others may leave."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import count, islice
from typing import Literal, NamedTuple

from playhead.compare.matching import Match, volatile_cure
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.renaming import Name, Renaming
from playhead.compare.shortlist import Shortlist
from playhead.compare.walker import first
from playhead.model.outside import may_be_a_tools
from playhead.model.records import OutsideCall, OutsideRequest
from playhead.model.tape import ToolStep
from playhead.model.values import Json, fingerprint
from playhead.replaying.events import Forward, Refuse
from playhead.replaying.machine import Replay
from playhead.secrets.masker import Masker

# A fork fetches a new one, and the write that carries it is still the recorded one.
_ANTI_FORGERY = re.compile(
    r"_?(anti[-_]?)?[cx]srf([-_]?(middleware)?token)?|authenticity_token|__RequestVerificationToken",
    re.IGNORECASE,
)


class ServeOutside(NamedTuple):
    call: OutsideCall
    names: tuple[Name, ...] = ()


class Deny(NamedTuple):
    fate: Literal["refused", "withheld"]
    cause: Literal["unrecorded", "repeated", "too_large"] = "unrecorded"
    divergence: Refuse | None = None
    """If a tool step made the call."""


def is_named(target: str, names: Collection[str]) -> bool:
    """A host's name covers all of its ports, and the MCP servers on its paths."""
    target = target.lower()
    address = target.partition("/")[0]
    host, _, port = address.rpartition(":")
    return target in names or address in names or (port.isdigit() and host in names)


class OutsideTrack:
    def __init__(self, replay: Replay, masker: Masker, allow_writes: Iterable[str]) -> None:
        self._replay, self._masker = replay, masker
        self.allowed = tuple(allow_writes)
        self.served: dict[OutsideCall, int] = {}
        """Each with the turn at which it was last served."""
        # By exact request, and by kind for those that only a comparison can match.
        self._equal: defaultdict[bytes, dict[OutsideCall, None]] = defaultdict(dict)
        self._alike: defaultdict[tuple[str, str], dict[OutsideCall, None]] = defaultdict(dict)
        self._spent: defaultdict[tuple[str, str], dict[bytes, OutsideCall]] = defaultdict(dict)
        self._keys = {call: _key(call.request) for call in replay.tape.outside}
        self.numbers = {call: number for number, call in enumerate(self._keys)}
        self._turns = count()
        for call, key in self._keys.items():
            self._equal[key][call] = self._alike[_kind(call.request)][call] = None
        self._requests = {key: call.request for call, key in self._keys.items()}
        self._shortlists = {
            kind: Shortlist(
                {self._keys[call]: None for call in calls},
                lambda key: _compared(self._requests[key]),
                replay.renaming,
            )
            for kind, calls in self._alike.items()
        }
        live = (step for step in replay.tape.model_steps if self._is_live(step.index))
        self._first_live_order = next((step.call.order for step in live), None)

    def decide(self, asked: OutsideRequest) -> ServeOutside | Forward | Deny:
        replay, key = self._replay, _key(asked)
        if replay.is_recording:
            return Forward()
        found = self._unserved_match(asked, key)
        if replay.plan and replay.plan.repairs:
            return found if found and found.call.fate == "answered" else Forward()
        if replay.is_past_cut and not (found and self._precedes_cut(found.call)):
            if not asked.writes or self.is_allowed(asked):
                return Forward()
            if found and found.call.fate == "answered":
                return found
            return Deny("withheld", "repeated" if self._served_match(asked, key) else "unrecorded")
        repeated = None if found else self._served_match(asked, key)
        if found := found or (None if asked.writes else repeated):
            if found.call.fate == "too_large":
                return Deny("refused", "too_large", self._divergence(asked, key, explained=False))
            return found
        cause: Literal["repeated", "unrecorded"] = "repeated" if repeated else "unrecorded"
        return Deny("refused", cause, self._divergence(asked, key, explained=not repeated))

    def spend(self, call: OutsideCall) -> None:
        key, kind = self._keys[call], _kind(call.request)
        self.served[call] = next(self._turns)
        self._equal[key].pop(call, None)
        self._alike[kind].pop(call, None)
        self._spent[kind].pop(key, None)
        self._spent[kind][key] = call

    @property
    def unasked_writes(self) -> list[tuple[ToolStep, OutsideCall]]:
        """Of the tools that the agent was given, and ran by itself, before any cut."""
        replay = self._replay
        plan, tools = replay.plan, replay.tools
        return [
            (tool, call)
            for call, tool in replay.tape.owners.items()
            if call.request.writes and call.was_sent and call not in self.served
            if tool.issuer and not replay.is_unasked(tool.issuer)
            if not (tool.is_marked or tool in tools.served or tool in tools.inside)
            if plan is None or (tool.index < plan.cut and not plan.repairs)
        ]

    def holds(self, request: OutsideRequest) -> bool:
        return self._requests.get(_key(request)) == request

    def _unserved_match(self, asked: OutsideRequest, key: bytes) -> ServeOutside | None:
        # Under a renaming, a request that looks equal may mean another thing.
        equal = () if self._replay.renaming else self._equal.get(key, ())
        return self._match(asked, equal, True) or self._match(asked, self._likely_unserved(asked))

    def _served_match(self, asked: OutsideRequest, key: bytes) -> ServeOutside | None:
        spent = self._spent[_kind(asked)]
        if key in spent and not self._replay.renaming:
            return ServeOutside(spent[key])
        return self._match(asked, self._likely_served(asked))

    def _likely_unserved(self, asked: OutsideRequest) -> Iterator[OutsideCall]:
        """The next one, which it nearly always is, and then the others that may match."""
        if alike := self._alike[_kind(asked)]:
            yield next(iter(alike))
            keys = self._shortlists[_kind(asked)].of(_compared(asked))
            calls = (call for key in keys for call in islice(self._equal[key], 1))
            yield from sorted(calls, key=self.numbers.__getitem__)

    def _likely_served(self, asked: OutsideRequest) -> Iterator[OutsideCall]:
        """The latest first."""
        if spent := self._spent[_kind(asked)]:
            yield next(reversed(spent.values()))
            keys = self._shortlists[_kind(asked)].of(_compared(asked))
            calls = (spent[key] for key in keys if key in spent)
            yield from sorted(calls, key=self.served.__getitem__, reverse=True)

    def _match(
        self, asked: OutsideRequest, calls: Iterable[OutsideCall], are_equal: bool = False
    ) -> ServeOutside | None:
        for call in calls:
            match = Match(None) if are_equal else self._compare(call, asked, self._replay.renaming)
            if match.difference is None:
                return ServeOutside(call, match.names)
        return None

    def _compare(
        self, call: OutsideCall, asked: OutsideRequest, renaming: Renaming | None
    ) -> Match:
        compare, recorded = Comparer(self._masker, renaming and renaming.draft()), call.request
        names = (
            ("url", "query", "body") if asked.protocol == "http" else ("name", "query", "params")
        )
        parts = zip(names, _compared(recorded), _compared(asked), strict=True)
        found = next(filter(None, (first(compare.values(*each)) for each in parts)), None)
        return Match.of(found, compare)

    def _divergence(self, asked: OutsideRequest, key: bytes, explained: bool) -> Refuse | None:
        running = self._replay.running_tools if may_be_a_tools(asked) else []
        if not running:
            return None
        own = [(t, call) for t in running for call in t.outside if call not in self.served]
        alike = [each for each in own if _kind(each[1].request) == _kind(asked)]
        alike.sort(key=lambda each: each[1].request.address != asked.address)
        name = self._masker.mask_text(asked.name)
        if alike and explained:
            (tool, call), renaming = alike[0], self._replay.renaming
            match = self._compare(call, asked, renaming)
            cure = volatile_cure(match, renaming, partial(self._compare, call, asked))
            return Refuse(
                "outside_differs", name, tool.index, match.difference, key=key, volatile=cure
            )
        if own and explained:
            tool, call = own[0]
            other = Difference(field="call", recorded=call.request.name, got=name)
            return Refuse("outside_differs", name, tool.index, other, key=key)
        return Refuse("outside_differs", name, running[0].index, key=key)

    def _precedes_cut(self, call: OutsideCall) -> bool:
        if self._replay.went_live:
            return False
        if tool := self._replay.tape.owners.get(call):
            return not self._is_live(tool.index)
        return self._first_live_order is None or call.order < self._first_live_order

    def is_allowed(self, asked: OutsideRequest) -> bool:
        names = {name.lower() for name in self.allowed}
        return "all" in names or asked.scope.lower() in names or is_named(asked.target, names)

    def _is_live(self, index: int) -> bool:
        return self._replay.plan is not None and self._replay.plan.is_live(index)


def _key(request: OutsideRequest) -> bytes:
    return fingerprint((*_kind(request), *_compared(request)))


def _compared(request: OutsideRequest) -> list[Json]:
    return [request.address, *map(_without_anti_forgery, (request.query, request.body))]


def _without_anti_forgery(fields: Json) -> Json:
    if not isinstance(fields, dict):
        return fields
    return {name: value for name, value in fields.items() if not _ANTI_FORGERY.fullmatch(name)}


def _kind(request: OutsideRequest) -> tuple[str, str]:
    return request.target, request.method
