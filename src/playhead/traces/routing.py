"""Which run each span belongs to."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from playhead.model.names import session_run_name, trace_run_name
from playhead.traces.spans import SESSION_ATTRIBUTES
from playhead.traces.stored_span import Header

_FORK_RANK = -1
_NO_SESSION = len(SESSION_ATTRIBUTES)


class Destination(NamedTuple):
    """A run that a span names. Within a trace, only those of the lowest rank count."""

    rank: int
    name: str


def named_destination(header: Header) -> Destination | None:
    if header.fork:
        return Destination(_FORK_RANK, session_run_name(header.fork.id))
    return header.session and Destination(header.session[0], session_run_name(header.session[1]))


def trace_destination(trace_id: str) -> Destination:
    return Destination(_NO_SESSION, trace_run_name(trace_id))


class SpanRoute:
    """Where the spans of one trace go, given the runs that it has and those that it now names.

    One session takes the whole trace. Where there are several, a span goes with the nearest span
    above it that names one, and waits in the trace's own run while none is known.
    """

    def __init__(
        self, trace_id: str, stored: Collection[Destination], named: Collection[Destination]
    ) -> None:
        self.own = trace_destination(trace_id)
        self._stored = stored
        self._rank = min([self.own, *stored, *named]).rank
        self.destinations = {
            destination for destination in (*stored, *named) if destination.rank == self._rank
        } or {self.own}
        self.is_shared = len(self.destinations) > 1

    @property
    def superseded(self) -> Collection[Destination]:
        """The runs whose spans of this trace must be placed anew."""
        kept = sum(destination in self.destinations for destination in self._stored)
        return self._stored if kept == 0 or (kept == 1 and self.is_shared) else ()

    def place(self, headers: Sequence[Header], placed: Mapping[str, str]) -> list[Destination]:
        """`placed` has the run of each earlier span that one of these may hang from."""
        if not self.is_shared:
            return list(self.destinations) * len(headers)
        destinations = {span_id: Destination(self._rank, name) for span_id, name in placed.items()}
        below: defaultdict[str, list[str]] = defaultdict(list)
        for header in headers:
            if (
                (destination := named_destination(header))
                and destination in self.destinations
                and not header.from_log
            ):
                destinations[header.span_id] = destination
            below[header.parent_id].append(header.span_id)
        waiting = list(destinations)
        while waiting:
            above = waiting.pop()
            for span_id in below.pop(above, ()):
                if span_id not in destinations:
                    destinations[span_id] = destinations[above]
                    waiting.append(span_id)
        return [destinations.get(header.span_id, self.own) for header in headers]
