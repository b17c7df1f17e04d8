"""Which run each span belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

from playhead.core.names import session_run_name, trace_run_name
from playhead.core.spans import SESSION_ATTRIBUTES
from playhead.store.sightings import Header

_FORK_RANK = -1
_NO_SESSION = len(SESSION_ATTRIBUTES)


class Home(NamedTuple):
    """A run that a trace names. The least of them takes the spans that name none of its rank."""

    rank: int
    name: str


def named_by(header: Header) -> Home | None:
    if header.fork:
        return Home(_FORK_RANK, session_run_name(header.fork.id))
    return header.session and Home(header.session[0], session_run_name(header.session[1]))


def own_home(trace_id: str) -> Home:
    return Home(_NO_SESSION, trace_run_name(trace_id))


def home_of(named: Home | None, first: Home) -> Home:
    return named if named and named.rank == first.rank else first


def outgrown(stored: Iterable[Home], first: Home) -> list[Home]:
    """Those of a trace's runs that hold spans which belong elsewhere, now that `first` is known."""
    homes = sorted(stored)
    if not homes or homes[0] == first:
        return []
    return homes if homes[0].rank != first.rank else homes[:1]
