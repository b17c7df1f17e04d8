"""Starts a replay's processes under a connect filter, so that no direct call of theirs leaves.

This process itself stays free of it: a filter cannot be lifted, and a later test may need `sudo`.
One filter serves all blocks, since a fixture's server or a pool's worker does so too.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from playhead import hooks
from playhead.hooks import children
from playhead.runner.adoption import adoption
from playhead.sdk import attached, redirect
from playhead.sdk.between import between
from playhead.transport.standing import standing

if TYPE_CHECKING:
    from playhead.runner.connect_filter import Attempt, ConnectFilter

without_rights: dict[str, None] = {}
"""The shared programs in which the filter keeps `sudo` from working."""

_opened: list[ConnectFilter] = []
_opening = threading.Lock()
_for_fork: ConnectFilter | None = None


@cache
def filter_children() -> None:
    if sys.platform == "linux":
        children.starter_for = _starter_for
        children.wrap_others()
        hooks.when_imported("subprocess", children.wrap_fork_exec)
        os.register_at_fork(
            before=_before_fork, after_in_parent=adoption.after_fork, after_in_child=_after_fork
        )


def _starter_for(words: list[str], environment: children.Environment) -> children.Starter | None:
    if (under := _filter_for(environment)) and _keeps_rights(words, environment):
        return partial(under.run, is_filtered=False)
    return under.run if under else None


def _filter_for(environment: Mapping[Any, Any] | None) -> ConnectFilter | None:
    run = (capture := redirect.active) and capture.run
    direct = attached.filtered.get((environment or os.environ).get(hooks.SESSION, ""))
    if run and run.restraint.is_filtered:
        direct = direct or run.restraint.direct
    if not (direct or _is_shared_by_replays()):
        return None
    from playhead.runner.connect_filter import ConnectFilter

    with _opening:
        if not _opened:
            _opened.append(ConnectFilter(_admits, may_be_killed=True))
            atexit.register(_close)
    if direct:
        direct.adopt_orphans()
    return _opened[0]


def _is_shared_by_replays() -> bool:
    if not (between.gap.is_replaying and redirect.is_lasting()):
        return False
    from playhead.runner.direct_calls import is_filter_wanted

    return is_filter_wanted(os.environ)


def _keeps_rights(words: list[str], environment: Mapping[Any, Any] | None) -> bool:
    """What a suite shares also serves the tests that have no tape. Root has nothing to gain."""
    if not (os.geteuid() and between.gap.in_suite and redirect.is_lasting()):
        return False
    from playhead.runner.connect_filter import is_available
    from playhead.runner.rights import gains_rights

    if gains_rights(words, environment) or between.gap.tapes_need_rights():
        return True
    if is_available():
        without_rights[os.path.basename(words[0] if words else sys.executable)] = None
    return False


def _admits(attempt: Attempt) -> bool:
    from playhead.runner.connect_filter import is_for_web

    run = (capture := redirect.active) and capture.run
    url = "" if run and not attached.filtered else _session_of(attempt.thread)
    if direct := attached.filtered.get(url):
        return direct.admits(attempt)
    if run:
        return not run.restraint.is_filtered or run.restraint.direct.admits(attempt)
    has_outlived = url and not standing.has(url.rpartition("/")[2])
    if not has_outlived and (direct := between.direct_calls):
        return direct.admits(attempt)
    return not ((has_outlived or between.gap.is_shut) and is_for_web(attempt))


def _session_of(pid: int) -> str:
    from playhead.transport.process_table import parent_of, process_of, variables_of

    try:
        return variables_of(pid).get(hooks.SESSION, "")
    except PermissionError:
        parent = parent_of(process_of(pid))
        return _session_of(parent) if parent and parent != os.getpid() else ""


def _close() -> None:
    if _opened:
        _opened.pop().close()


def _before_fork() -> None:
    global _for_fork
    adoption.before_fork()
    under = _filter_for(None)
    _for_fork = None if under and _keeps_rights(children.starting.get() or [], None) else under


def _after_fork() -> None:
    global _opening
    adoption.reset()
    if _for_fork:
        _for_fork.enter()
    if _opened:
        _opened.pop().forget()
    _opening = threading.Lock()
