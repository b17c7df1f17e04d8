"""Where a run stands among its parent and its forks."""

from contextlib import suppress
from typing import NamedTuple

from playhead.console.fork_tree import Branch, fork_tree
from playhead.model.errors import RunNotFound
from playhead.model.runs import RunInfo
from playhead.store.removal import trace_key
from playhead.store.replays import Replays
from playhead.store.runs import Runs, StoredRun


class Family(NamedTuple):
    parent: str | None
    """The parent's name, if that very run is still in the store."""
    forks: Branch
    waits_for_its_end: bool
    replay: str | None
    """The id of the open replay that writes it."""


def family_of(runs: Runs, replays: Replays, found: StoredRun) -> Family:
    waits = waits_for_its_end(replays, found)
    writing = replays.open_in(runs.project, found.pk) if waits else []
    tree = fork_tree(found.info, runs.descendants(found.info))
    return Family(parent_of(runs, found.info), tree, waits, writing[0].id if writing else None)


def parent_of(runs: Runs, info: RunInfo) -> str | None:
    """Found by its trace id, since another run may have taken its name."""
    if info.fork is None or not info.fork.ancestors:
        return None
    trace_id = trace_key(info.fork.ancestors[-1].trace_id)
    # A tape that was imported twice has one trace id under two names.
    with suppress(RunNotFound):
        if trace_key(runs.find(info.fork.parent).info.trace_id) == trace_id:
            return info.fork.parent
    return runs.name_of(trace_id)


def waits_for_its_end(replays: Replays, found: StoredRun) -> bool:
    """Whether it is an open fork of the server's. Any other fork is ended by what runs it."""
    origin = found.info.fork
    if origin is None or origin.is_try or origin.trial or found.ended or found.owner:
        return False
    return not replays.has_own_writer(found.pk)
