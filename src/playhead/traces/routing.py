"""Which run each span belongs to."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from playhead.model.names import session_run_name, trace_run_name
from playhead.traces.spans import SESSION_ATTRIBUTES
from playhead.traces.stored_span import Header

_FORK_RANK = -1
_NO_SESSION = len(SESSION_ATTRIBUTES)


class Home(NamedTuple):
    """A run that a span names. Within a trace, only those of the lowest rank count."""

    rank: int
    name: str


def named_by(header: Header) -> Home | None:
    if header.fork:
        return Home(_FORK_RANK, session_run_name(header.fork.id))
    return header.session and Home(header.session[0], session_run_name(header.session[1]))


def own_home(trace_id: str) -> Home:
    return Home(_NO_SESSION, trace_run_name(trace_id))


class SpanRoute:
    """Where the spans of one trace go, given the runs that it has and those that it now names.

    One session takes the whole trace. Where there are several, a span goes with the nearest span
    above it that names one, and waits in the trace's own run while none is known.
    """

    def __init__(self, trace_id: str, stored: Collection[Home], named: Collection[Home]) -> None:
        self.own = own_home(trace_id)
        self._stored = stored
        self._rank = min([self.own, *stored, *named]).rank
        self.homes = {home for home in (*stored, *named) if home.rank == self._rank} or {self.own}
        self.is_shared = len(self.homes) > 1

    @property
    def outgrown(self) -> Collection[Home]:
        """The runs whose spans of this trace must be placed anew."""
        kept = sum(home in self.homes for home in self._stored)
        return self._stored if kept == 0 or (kept == 1 and self.is_shared) else ()

    def place(self, headers: Sequence[Header], placed: Mapping[str, str]) -> list[Home]:
        """`placed` has the run of each earlier span that one of these may hang from."""
        if not self.is_shared:
            return list(self.homes) * len(headers)
        homes = {span_id: Home(self._rank, name) for span_id, name in placed.items()}
        below: defaultdict[str, list[str]] = defaultdict(list)
        for header in headers:
            if (home := named_by(header)) and home in self.homes and not header.from_log:
                homes[header.span_id] = home
            below[header.parent_id].append(header.span_id)
        waiting = list(homes)
        while waiting:
            above = waiting.pop()
            for span_id in below.pop(above, ()):
                if span_id not in homes:
                    homes[span_id] = homes[above]
                    waiting.append(span_id)
        return [homes.get(header.span_id, self.own) for header in headers]
