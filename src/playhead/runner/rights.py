"""Whether a command gains rights as it starts, which none does under a filter."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from shutil import which
from typing import Any

_SHELL = r"(ba|da|z|k)?sh"
_BEFORE_PROGRAM = r"\w+=.*|-.*|[\d.]+[smh]?|(.*/)?(exec|env|nohup|setsid|nice|time(out)?|then|do)"
_SCRIPT_BYTES = 16384


def gains_rights(words: list[str], environment: Mapping[Any, Any] | None) -> bool:
    path = os.pathsep.join(os.get_exec_path(environment))
    files = filter(None, (which(name, path=path) for name in _programs_in(words)))
    return any(map(_is_privileged, files))


def _programs_in(words: list[str]) -> Iterator[str]:
    commands = [words]
    if words and re.fullmatch(_SHELL, os.path.basename(words[0])):
        commands = [each.split() for each in re.split(r"[;&|(\n]", " ".join(words[1:]))]
    for command in commands:
        yield next((word for word in command if not re.fullmatch(_BEFORE_PROGRAM, word)), "")


def _is_privileged(file: str) -> bool:
    with suppress(OSError):
        if os.stat(file).st_mode & stat.S_ISUID or "security.capability" in os.listxattr(file):
            return True
        with open(file, "rb") as program:
            start = program.read(_SCRIPT_BYTES)
        # A snap is a link to `snap`. Ubuntu's `firefox` is a script that runs such a link.
        is_launcher = start.startswith(b"#!") and b"/snap/bin/" in start
        return is_launcher or os.path.basename(os.path.realpath(file)) == "snap"
    return False
