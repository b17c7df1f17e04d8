"""The one place where the ways to start a process are wrapped."""

from __future__ import annotations

import io
import os
import sys
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, partial, wraps
from itertools import takewhile
from weakref import ref

from playhead.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Environment = Mapping[Any, Any] | None
    Starter = Callable[[Callable[[], Any]], Any]

_ENVIRONMENT_POSITION = 10
"""Of `env`, among the arguments of `Popen`."""
_ENTRIES_POSITION = 5
"""The same for `fork_exec`."""

rules: list[Callable[[list[str], Environment], Environment]] = []
"""Each takes a command and its environment, and gives the environment to start it with."""
observers: list[Callable[[Any, Mapping[Any, Any]], None]] = []
"""Each is told of a `Popen` that has started, and of its environment."""
exports: list[Callable[[list[str]], Any]] = []
"""For `os.system`, which takes no environment. Each gives a context that changes this one's."""
starter_for: Callable[[list[str], Environment], Starter | None] = lambda *_: None  # noqa: E731
"""Gives what is to call the function that starts this command."""
starting: ContextVar[list[str] | None] = ContextVar("playhead_starting", default=None)
"""The command for which this process is about to fork."""
is_awaited = ContextVar("playhead_is_awaited", default=False)
"""The process that is starting will have ended when its caller goes on."""
is_mcp_server = ContextVar("playhead_is_mcp_server", default=False)
"""An MCP SDK is starting it."""


def words_of(command: Any) -> list[str]:
    if isinstance(command, (str, bytes, os.PathLike)):
        return os.fsdecode(command).split()
    # What is no list may be an iterator, which only its own call may read.
    listed = command if isinstance(command, (list, tuple)) else ()
    return [os.fsdecode(word) for word in listed if isinstance(word, (str, bytes, os.PathLike))]


def inherited() -> dict[str, str]:
    """What a child gets by default. `os.environ` may be a mock, and lacks what C code has set."""
    try:
        import ctypes

        entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ")
    except (ImportError, ValueError):
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in takewhile(bool, entries))
    return {name: value for name, _, value in pairs if name}


def ruled(command: Any, environment: Environment) -> Environment:
    for rule in rules:
        environment = rule(words_of(command), environment)
    return environment


def _started(start: Callable[[], Any], words: list[str], environment: Environment) -> Any:
    starter, token = starter_for(words, environment), starting.set(words)
    try:
        return starter(start) if starter else start()
    finally:
        starting.reset(token)


def wrap(subprocess: Any) -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_process(self: Any, *arguments: Any, **options: Any) -> None:
        listed = list(arguments)
        command = listed[0] if listed else options.get("args")
        # Each function of that module that starts a process also waits for it.
        token = is_awaited.set(sys._getframe(1).f_globals is vars(subprocess))
        try:
            if len(listed) > _ENVIRONMENT_POSITION:
                given = listed[_ENVIRONMENT_POSITION]
                given = listed[_ENVIRONMENT_POSITION] = ruled(command, given)
            else:
                given = options["env"] = ruled(command, options.get("env"))
            start(self, *listed, **options)
        finally:
            is_awaited.reset(token)
        environment = os.environ if given is None else given
        if has_input(self):
            from playhead.hooks.mcp_unwrapped import check_for

            if check := check_for(self.pid, words_of(command), environment, options.get("cwd")):
                before_write(self, check)
        for tell in observers:
            tell(self, environment)

    communicate = subprocess.Popen.communicate

    @wraps(communicate)
    def communicate_checked(self: Any, input: Any = None, timeout: Any = None) -> Any:
        for check in getattr(self, "playhead_checks", ()) if input else ():
            check(input)
        return communicate(self, input, timeout)

    subprocess.Popen.__init__, subprocess.Popen.communicate = start_process, communicate_checked
    when_imported("asyncio.base_subprocess", _wrap_asyncio)


def has_input(process: Any) -> bool:
    return isinstance(process.stdin, io.IOBase)


def before_write(process: Any, check: Callable[[Any], None]) -> None:
    """`check` sees what is written to the input of this `Popen`, and may raise."""
    vars(process).setdefault("playhead_checks", []).append(check)
    _check_writes(process.stdin, process.playhead_checks)


def _check_writes(pipe: Any, checks: list[Callable[[Any], None]]) -> None:
    # A pipe that held itself would not close when its last user lets it go.
    pipe.write = partial(_write, ref(pipe), checks)


def _write(pipe: Any, checks: list[Callable[[Any], None]], data: Any) -> Any:
    for check in checks:
        check(data)
    return type(pipe()).write(pipe(), data)


def _wrap_asyncio(module: Any) -> None:
    connect = module.WriteSubprocessPipeProto.connection_made

    @wraps(connect)
    def connection_made(self: Any, transport: Any) -> None:
        connect(self, transport)
        if self.fd == 0 and (checks := getattr(self.proc._proc, "playhead_checks", None)):
            _check_writes(transport, checks)

    module.WriteSubprocessPipeProto.connection_made = connection_made


def wrap_fork_exec(subprocess: Any) -> None:
    """Only for `starter_for`. `multiprocessing` starts its workers with the same function."""
    native: Any = sys.modules["_posixsubprocess"]
    start = native.fork_exec

    @wraps(start)
    def fork_exec(*arguments: Any) -> Any:
        entries = arguments[_ENTRIES_POSITION]
        given = entries and dict(os.fsdecode(entry).partition("=")[::2] for entry in entries)
        return _started(partial(start, *arguments), words_of(arguments[0]), given or None)

    native.fork_exec = subprocess._fork_exec = fork_exec


@cache
def wrap_others() -> None:
    """The ways that do without `Popen`."""
    spawns = {name: _spawning(getattr(os, name)) for name in ("posix_spawn", "posix_spawnp")}
    replace_in_os(system=_in_shell(os.system), **spawns)
    when_imported("uvloop", _wrap_uvloop)


def replace_in_os(**functions: Any) -> None:
    for name, function in functions.items():
        # Pickle looks for it by this, as in `pool.map(os.system, commands)`.
        wraps(getattr(os, name))(function).__module__ = "os"
        setattr(os, name, function)


def _spawning(start: Any) -> Any:
    def start_process(path: Any, argv: Any, env: Any, **options: Any) -> Any:
        env = ruled(argv, env)
        return _started(partial(start, path, argv, env, **options), words_of(argv), env)

    return start_process


def _in_shell(system: Any) -> Any:
    def run_in_shell(command: Any) -> Any:
        words = words_of(command)
        with ExitStack() as changes:
            changes.callback(is_awaited.reset, is_awaited.set(True))
            for exporting in exports:
                changes.enter_context(exporting(words))
            return _started(partial(system, command), ["sh", *words], None)

    return run_in_shell


def _wrap_uvloop(module: Any) -> None:
    def wrapped(start: Any) -> Any:
        @wraps(start)
        async def start_process(*arguments: Any, env: Any = None, **options: Any) -> Any:
            words = " ".join(words_of(arguments)).split()
            env, token = ruled(words, env), starting.set(["sh", *words])
            try:
                # It forks, but tells Python so only if it has a function to run in the child.
                if not options.get("preexec_fn") and starter_for(["sh", *words], env):
                    options["preexec_fn"] = int
                return await start(*arguments, env=env, **options)
            finally:
                starting.reset(token)

        return start_process

    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(module.Loop, name, wrapped(getattr(module.Loop, name)))
