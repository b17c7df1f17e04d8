"""Takes a block along into the processes that it starts, and the pools that it gives work to.

Only native code in the block's own process gets the proxy's variables. Python's clients have hooks.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from typing import Any

from playhead import hooks
from playhead.hooks import children, standby
from playhead.sdk import native_clients, older_processes, redirect
from playhead.sdk.between import between
from playhead.sdk.current_tool import marked_variables
from playhead.sdk.filtered_children import filter_children
from playhead.sdk.redirect import Capture
from playhead.sdk.socket_guards import let_through
from playhead.sdk.threads import bound
from playhead.transport import callers
from playhead.transport.standing import standing

Variables = Mapping[str, str | None]

_POOL_METHODS = (
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
)

_told_natively: set[str] = set()
_ever_changed: set[str] = set()
_before_task: Variables = {}
_for_lasting_fork: Variables = {}
_standby_for_fork = ""


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            # Native code may have been given a value that `os.environ` never had.
            os.environ.pop(name, None)
            os.unsetenv(name)
        else:
            os.environ[name] = value


@cache
def follow_processes() -> None:
    filter_children()
    children.rules.insert(0, lambda _, environment: _for_program(environment))
    children.observers += (_note_start, callers.note_start)
    standby.for_children = _standby_for_children
    standby.follow_children()
    children.exports.insert(0, lambda _: _exported(_program_changes))
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
    hooks.when_imported("multiprocessing.process", _wrap_process)
    hooks.when_imported("multiprocessing.connection", _wrap_connection)
    hooks.when_imported("multiprocessing.queues", _wrap_queue)
    hooks.when_imported("multiprocessing.pool", _wrap_pool)
    hooks.when_imported("concurrent.futures.process", _wrap_executor)
    native_clients.follow(update_native_clients)


def update_native_clients() -> None:
    """Give them the open block's variables, or else the usual ones. `os.environ` sees no change."""
    changes: dict[str, str | None] = {}
    gap, block = between.gap, redirect.active
    if gap.leads or (block and block.run) or (gap.in_suite and native_clients.is_any_loaded()):
        # A client may read them only once, and serve many blocks.
        changes = between.native_variables()
    # Native code that reads a base URL, or starts a process, needs no proxy.
    changes |= redirect.active.gateway_urls(os.environ) if redirect.active else {}
    before = set(_told_natively)
    _told_natively.clear()
    _told_natively.update(changes)
    for name in before.union(changes):
        if (value := changes[name] if name in changes else os.getenv(name)) is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)


def _changes_for(environment: Mapping[Any, Any]) -> Variables:
    changes: Variables = {}
    capture = redirect.current()
    if redirect.is_lasting():
        if environment.get(hooks.SESSION) != between.url:
            _ever_changed.update(changes := between.variables_for(environment))
    elif capture and environment.get(hooks.SESSION) != capture.url:
        standing.is_needed |= capture is redirect.active
        changes = capture.variables_for(environment)
        _ever_changed.update(changes, capture.run.variables if capture.run else ())
    return {**changes, **marked_variables(environment)}


def _not_native(environment: Mapping[str, str]) -> Variables:
    """Undoes what only this process's native code was told."""
    return {name: environment.get(name) for name in _told_natively}


def _program_changes(environment: Mapping[str, str]) -> Variables:
    """Another program may have no hooks, so it gets the base URLs too."""
    _before_start()
    capture = redirect.current()
    urls = capture.gateway_urls(environment) if capture else {}
    return {**_not_native(environment), **urls, **_changes_for({**environment, **urls})}


def _for_program(given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if not (redirect.current() or redirect.is_lasting() or marked_variables({})):
        if given is not None or not _told_natively:
            return given
        merged = {**children.inherited(), **_not_native(os.environ)}
    else:
        pairs = (os.environ if given is None else given).items()
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        merged = {**environment, **_program_changes(environment)}
    return {name: value for name, value in merged.items() if value is not None}


def _standby_for_children() -> str:
    if between.is_leading or redirect.current():
        return ""
    # A suite may itself be on standby for another.
    return ("" if children.is_awaited.get() else between.standby()) or standby.own


def _note_start(process: Any, environment: Mapping[Any, Any]) -> None:
    older_processes.forget_ports()
    is_usual = between.gap.in_suite and not (between.gap.leads or redirect.active)
    if is_usual and hooks.SESSION not in environment:
        is_on_standby = older_processes.left_alone[process] = hooks.STANDBY in environment
        if children.has_input(process):
            words = children.words_of(process.args)
            children.before_write(
                process, partial(_before_input, process.pid, words, is_on_standby)
            )
    elif between.gap.in_suite and redirect.is_lasting():
        older_processes.left_alone[process] = True


def _watch() -> older_processes.Watch | None:
    capture = redirect.active
    return capture.watch if capture and capture.run else None


def _before_start() -> None:
    if (capture := redirect.active) and (watch := _watch()):
        watch.before_start()
        # The test itself may have put up a guard by now.
        let_through(capture.url, capture.is_live)


def _before_input(pid: int, words: list[str], is_on_standby: bool, _: object) -> None:
    # A thread that is older than the block may be keeping the process alive.
    if (watch := _watch()) and redirect.owner.get() is redirect.active:
        watch.before_input(pid, words, is_on_standby)


def _wrap_connection(module: Any) -> None:
    # An older queue holds the public method already.
    send = module.Connection._send_bytes

    @wraps(send)
    def send_watched(self: Any, data: Any) -> Any:
        # An executor wakes its own thread with an empty message.
        if len(data) and (watch := _watch()):
            watch.before_message()
        return send(self, data)

    module.Connection._send_bytes = send_watched


def _wrap_queue(module: Any) -> None:
    """Another thread sends the item, and could tell no one of a refusal."""

    def wrapped(put: Any) -> Any:
        @wraps(put)
        def put_watched(self: Any, *arguments: Any, **options: Any) -> Any:
            if watch := _watch():
                watch.before_message()
            return put(self, *arguments, **options)

        return put_watched

    for kind in (module.Queue, module.JoinableQueue):
        kind.put = wrapped(kind.put)


@contextmanager
def _exported(changes_for: Callable[[Mapping[str, str]], Variables]) -> Iterator[None]:
    """For a way to start a process that takes no environment."""
    changes = changes_for(os.environ)
    # What another thread has exported is for that one to put back.
    before = {name: old for name in changes if (old := os.getenv(name)) != changes[name]}
    set_variables(changes)
    try:
        yield
    finally:
        set_variables(before)
        update_native_clients()


def _worker_changes(environment: Mapping[str, str]) -> Variables:
    """A worker has the hooks, and its clients may serve later blocks: it gets the usual URLs."""
    _before_start()
    return {**_not_native(environment), **_changes_for(environment)}


def _wrap_process(module: Any) -> None:
    module.BaseProcess.start = _exported(_worker_changes)(module.BaseProcess.start)


def _before_fork() -> None:
    global _for_lasting_fork, _standby_for_fork
    older_processes.forget_ports()
    _standby_for_fork = _standby_for_children()
    _for_lasting_fork = {**os.environ, **_changes_for(os.environ)} if redirect.is_lasting() else {}
    if not _for_lasting_fork and (capture := redirect.active) and capture.run:
        capture.variables = {**capture.variables, **_changes_for(os.environ)}


def _after_fork() -> None:
    """The thread that serves the session stays behind."""
    if _for_lasting_fork:
        redirect.switch_to(None)
        redirect.set_outer_session(_for_lasting_fork)
        set_variables(_for_lasting_fork)
    elif (capture := redirect.active) and capture.run:
        capture.run = None
        set_variables(capture.variables)
    elif _standby_for_fork:
        standby.own = _standby_for_fork
        standby.follow_as_standby()
        redirect.set_outer_session({hooks.STANDBY: standby.own})


@dataclass
class _Task:
    """A pool's worker may be older than the block, or may have been started by an earlier one."""

    function: Callable[..., Any]
    capture: Capture | None
    variables: Variables

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        global _before_task
        redirect.install()
        follow_processes()
        redirect.switch_to(self.capture)
        redirect.owner.set(None)
        set_variables(_before_task)
        inherited = os.getenv(hooks.SESSION)
        if self.capture or inherited != self.variables.get(hooks.SESSION, inherited):
            redirect.set_outer_session({})
            _before_task = {name: os.getenv(name) for name in self.variables}
            set_variables(self.variables)
        update_native_clients()
        return self.function(*arguments, **options)


def _as_task(function: Callable[..., Any]) -> _Task:
    changes = _changes_for(os.environ)
    variables = {name: os.getenv(name) for name in (*_ever_changed, hooks.TOOL)} | dict(changes)
    if capture := redirect.current():
        upstreams = dict(capture.upstreams)
        capture = replace(
            capture, upstreams=upstreams, variables=variables, run=None, watch=None, has_ended=False
        )
    return _Task(function, capture, variables)


def _wrap_executor(module: Any) -> None:
    submit = module.ProcessPoolExecutor.submit

    @wraps(submit)
    def submit_task(self: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        return submit(self, _as_task(function), *arguments, **options)

    module.ProcessPoolExecutor.submit = submit_task


def _wrap_pool(module: Any) -> None:
    def wrapped(method: Any) -> Any:
        @wraps(method)
        def give(self: Any, func: Any, *arguments: Any, **options: Any) -> Any:
            work = bound(func) if isinstance(self, module.ThreadPool) else _as_task(func)
            return method(self, work, *arguments, **options)

        return give

    for name in _POOL_METHODS:
        setattr(module.Pool, name, wrapped(getattr(module.Pool, name)))
