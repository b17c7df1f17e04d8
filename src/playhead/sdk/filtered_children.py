"""Starts a replay's processes under a connect filter, so that no direct call of theirs leaves.

This process itself stays free of it: a filter cannot be lifted, and a later test may need `sudo`.
One filter serves all blocks, since a fixture's server or a pool's worker does so too.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

from playhead import hooks
from playhead.hooks import children
from playhead.sdk import attached, redirect
from playhead.sdk.between import between
from playhead.transport.standing import standing

if TYPE_CHECKING:
    from playhead.runner.connect_filter import Attempt, ConnectFilter

_ENVIRONMENT_POSITION = 5
"""Among the arguments of `fork_exec`."""

_opened: list[ConnectFilter] = []
_opening = threading.Lock()
_for_fork: ConnectFilter | None = None


@cache
def filter_children() -> None:
    if sys.platform == "linux":
        spawns = {name: _spawning(getattr(os, name)) for name in ("posix_spawn", "posix_spawnp")}
        children.replace_in_os(system=_waiting(os.system), **spawns)
        hooks.when_imported("subprocess", _wrap_subprocess)
        hooks.when_imported("uvloop", _wrap_uvloop)
        os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _filter_for(environment: Mapping[Any, Any] | None) -> ConnectFilter | None:
    run = (capture := redirect.active) and capture.run
    is_attached = (environment or os.environ).get(hooks.SESSION) in attached.filtered
    if not (is_attached or (run and run.restraint.is_filtered)):
        return None
    from playhead.runner.connect_filter import ConnectFilter

    with _opening:
        if not _opened:
            _opened.append(ConnectFilter(_admits))
            atexit.register(_close)
    return _opened[0]


def _admits(attempt: Attempt) -> bool:
    from playhead.runner.connect_filter import is_for_web
    from playhead.transport.process_table import variables_of

    run = (capture := redirect.active) and capture.run
    is_blocks = run and not attached.filtered
    url = "" if is_blocks else variables_of(attempt.thread).get(hooks.SESSION, "")
    if direct := attached.filtered.get(url):
        return direct.admits(attempt)
    if run:
        return not run.restraint.is_filtered or run.restraint.direct.admits(attempt)
    has_outlived = url and not standing.has(url.rpartition("/")[2])
    return not ((has_outlived or between.gap.is_shut) and is_for_web(attempt))


def _close() -> None:
    if _opened:
        _opened.pop().close()


def _started(start: Callable[[], int], environment: Mapping[Any, Any] | None = None) -> int:
    return under.run(start) if (under := _filter_for(environment)) else start()


def _spawning(start: Callable[..., int]) -> Callable[..., int]:
    def start_filtered(path: Any, argv: Any, env: Any, **options: Any) -> int:
        return _started(partial(start, path, argv, env, **options), env)

    return start_filtered


def _waiting(system: Callable[[Any], int]) -> Callable[[Any], int]:
    def system_filtered(command: Any) -> int:
        return _started(partial(system, command))

    return system_filtered


def _wrap_subprocess(subprocess: Any) -> None:
    """`multiprocessing` starts its workers with the same function."""
    native: Any = sys.modules["_posixsubprocess"]
    start = native.fork_exec

    @wraps(start)
    def fork_exec(*arguments: Any) -> Any:
        given = _as_mapping(arguments[_ENVIRONMENT_POSITION]) if attached.filtered else None
        return _started(partial(start, *arguments), given)

    native.fork_exec = subprocess._fork_exec = fork_exec


def _wrap_uvloop(module: Any) -> None:
    """It forks, but tells Python so only if it has a function to run in the child."""

    def wrapped(start: Any) -> Any:
        @wraps(start)
        def start_filtered(*arguments: Any, preexec_fn: Any = None, **options: Any) -> Any:
            in_child = preexec_fn or (int if _filter_for(None) else None)
            return start(*arguments, preexec_fn=in_child, **options)

        return start_filtered

    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(module.Loop, name, wrapped(getattr(module.Loop, name)))


def _as_mapping(entries: Sequence[bytes] | None) -> dict[str, str]:
    return dict(os.fsdecode(entry).partition("=")[::2] for entry in entries or ())


def _before_fork() -> None:
    global _for_fork
    _for_fork = _filter_for(None)


def _after_fork() -> None:
    global _opening
    if _for_fork:
        _for_fork.enter()
    if _opened:
        _opened.pop().forget()
    _opening = threading.Lock()
