"""The one place where the ways to start a process are wrapped."""

from __future__ import annotations

import io
import os
import sys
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

_ENVIRONMENT_POSITION = 10
"""Of `env`, among the arguments of `Popen`."""

rules: list[Callable[[list[str], Environment], Environment]] = []
"""Each takes a command and its environment, and gives the environment to start it with."""
observers: list[Callable[[Any, Mapping[Any, Any]], None]] = []
"""Each is told of a `Popen` that has started, and of its environment."""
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


def _ruled(command: Any, environment: Environment) -> Environment:
    for rule in rules:
        environment = rule(words_of(command), environment)
    return environment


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
                given = listed[_ENVIRONMENT_POSITION] = _ruled(command, given)
            else:
                given = options["env"] = _ruled(command, options.get("env"))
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


@cache
def wrap_others() -> None:
    """The ways that do without `Popen`. They matter only where there are rules."""
    replace_in_os(posix_spawn=with_rules(os.posix_spawn), posix_spawnp=with_rules(os.posix_spawnp))
    when_imported("uvloop", _wrap_uvloop)


def replace_in_os(**functions: Any) -> None:
    for name, function in functions.items():
        # Pickle looks for it by this, as in `pool.map(os.system, commands)`.
        wraps(getattr(os, name))(function).__module__ = "os"
        setattr(os, name, function)


def with_rules(start: Any) -> Any:
    """For a function of `os` that takes a path, a command and an environment."""

    def start_process(path: Any, argv: Any, env: Any, **options: Any) -> Any:
        return start(path, argv, _ruled(argv, env), **options)

    return start_process


def _wrap_uvloop(module: Any) -> None:
    def wrapped(start: Any) -> Any:
        @wraps(start)
        def start_process(*arguments: Any, env: Any = None, **options: Any) -> Any:
            command = " ".join(words_of(arguments))
            return start(*arguments, env=_ruled(command, env), **options)

        return start_process

    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(module.Loop, name, wrapped(getattr(module.Loop, name)))
