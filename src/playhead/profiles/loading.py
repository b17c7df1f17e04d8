"""Finding the profile of a command."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct


class Profile(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    name: str
    commands: tuple[str, ...]
    ignore: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()


def profile_of(command: Sequence[str]) -> Profile | None:
    program = os.path.basename(command[0]) if command else ""
    return next((each for each in _profiles() if program in each.commands), None)


@cache
def _profiles() -> list[Profile]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return [msgspec.toml.decode(file.read_bytes(), type=Profile) for file in files]
