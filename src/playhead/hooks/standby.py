"""For a Python or Node that a test with no tape starts, and that a later tape test may reach.

It has the hooks, but they leave its calls alone unless a block is open. It is told so by a sign: a
file that exists only then. The setting is that file's path, and the values of SESSION, WATCHED and
BYPASSED. Tabs part them, since scripts read their environment line by line.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager, suppress
from functools import cache

from playhead.hooks import INHERITED, SESSION, STANDBY, when_imported

# To import the module from its package would import Playhead, which this Python may lack.
from playhead.hooks.children import (
    exports,
    inherited,
    is_mcp_server,
    replace_in_os,
    ruled,
    rules,
    words_of,
    wrap_others,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    from playhead.hooks.children import Environment

_HOOKS = os.path.dirname(os.path.abspath(__file__))
_PRELOAD = os.path.join(_HOOKS, "preload.cjs").replace("\\", "\\\\").replace('"', '\\"')
LOADERS = {
    "PYTHONPATH": (os.path.join(_HOOKS, "startup"), os.pathsep),
    "NODE_OPTIONS": (f'--require "{_PRELOAD}"', " "),
}
"""By variable: what makes Python or Node load the hooks, and what parts that from the rest."""
RUNS_HOOKS = r"(?i:python|pypy)(3[\d.]*t?)?|node(js)?"
BARS_HOOKS = r"-[bBOPqsu]*[IES]|--(experimental-)?permission"
"""An option with which Python does not load them, or Node may not."""
# Taken now, since the test that starts a process may have put mocks in their place.
_open, _environ = open, os.environ

own = INHERITED[STANDBY]
"""The setting of this process, if it is on standby."""
for_children: Callable[[], str] = lambda: own  # noqa: E731


def loading_hooks(environment: Mapping[str, str]) -> dict[str, str]:
    """What makes Python and Node load the hooks, before what they loaded already."""
    # For the wrapper of an MCP server that Node starts.
    variables = {"PLAYHEAD_CAPTURE_PYTHON": sys.executable}
    for name, (loader, separator) in LOADERS.items():
        # An empty entry stands for the current folder, so none may be added or dropped.
        rest = _without_loader(name, environment.get(name, ""))
        variables[name] = loader if rest is None else loader + separator + rest
    return variables


def _without_loader(name: str, value: str) -> str | None:
    loader, separator = LOADERS[name]
    if value in ("", loader):
        return None
    return value.replace(loader + separator, "").replace(separator + loader, "")


def hide() -> None:
    """A process on standby has the environment that it would have without Playhead."""
    for name in (STANDBY, "PLAYHEAD_CAPTURE_PYTHON", *LOADERS):
        value = os.environ.pop(name, "")
        if name in LOADERS and (rest := _without_loader(name, value)) is not None:
            os.environ[name] = rest


def open_session() -> str | None:
    if not own:
        return None
    sign, url, *_ = own.split("\t")
    return url if os.path.exists(sign) else None


@cache
def follow_children() -> None:
    rules.append(_passed_on)
    wrap_others()
    when_imported("multiprocessing.util", _wrap_spawn)


@cache
def follow_as_standby() -> None:
    """Also into a program that it waits for, or becomes, as `poetry run` does."""
    follow_children()
    exports.append(_exporting)
    execv, execve = os.execv, os.execve

    def become(path: Any, argv: Any) -> None:
        with _exporting(words_of(argv)):
            execv(path, argv)

    def become_with(path: Any, argv: Any, env: Any) -> None:
        given: Any = ruled(argv, env)
        execve(path, argv, given)

    replace_in_os(execv=become, execve=become_with)


def _passed_on(words: list[str], given: Environment) -> Environment:
    # A replay answers in such a server's place, so its own calls belong on no tape.
    if is_mcp_server.get() or not (setting := for_children()):
        return given
    pairs = (_environ if given is None else given).items()
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    if SESSION in environment:
        return given
    proxy = _proxy_variables(setting)
    if not (proxy or _may_run_hooks(words, environment.get("PATH"))):
        return given
    environment = inherited() if given is None else environment
    merged = {**environment, **proxy, **loading_hooks(environment), STANDBY: setting}
    return {name: value for name, value in merged.items() if value is not None}


def _proxy_variables(setting: str) -> dict[str, str | None]:
    """The sign holds them, for a program that starts while a block is open."""
    try:
        with _open(setting.partition("\t")[0]) as sign:
            from json import load

            return dict(load(sign))
    except OSError:
        return {}


def _may_run_hooks(words: list[str], path: str | None) -> bool:
    """The command names Python or Node, or begins with a script, which may start either."""
    import re
    from itertools import takewhile

    options = takewhile(lambda word: word.startswith("-"), words[1:])
    is_barred = any(re.match(BARS_HOOKS, option) for option in options)
    if is_barred and re.fullmatch(RUNS_HOOKS, os.path.basename(words[0])):
        return False
    names = map(os.path.basename, " ".join(words).split())
    if any(re.fullmatch(f"{RUNS_HOOKS}|uvx?|pixi", name) for name in names):
        return True
    program = next((word for word in words if "=" not in word and word != "exec"), "")
    for folder in [""] if os.sep in program else (path or os.defpath).split(os.pathsep):
        with suppress(OSError, ValueError), _open(os.path.join(folder, program), "rb") as file:
            return file.read(2) == b"#!"
    # It may be found from another folder.
    return os.sep in program and not os.path.isabs(program)


def _wrap_spawn(module: Any) -> None:
    module.spawnv_passfds = _exporting(["python"])(module.spawnv_passfds)


@contextmanager
def _exporting(words: list[str]) -> Iterator[None]:
    """For a way to start a process that takes no environment."""
    changed = _passed_on(words, None) or {}
    before = inherited() if changed else {}
    names = [name for name in {*changed, *before} if changed.get(name) != before.get(name)]
    try:
        _export(names, changed)
        yield
    finally:
        _export(names, before)


def _export(names: list[str], values: Mapping[str, str]) -> None:
    for name in names:
        if name in values:
            os.putenv(name, values[name])
        else:
            os.unsetenv(name)
