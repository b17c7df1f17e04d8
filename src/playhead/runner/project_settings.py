"""A project's settings: the table `[tool.playhead]` of the nearest `pyproject.toml`."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from playhead.compare.volatile import Volatile
from playhead.model.errors import UsageError
from playhead.tape_files.locations import folders_above, replace_file

_FILE_NAME = "pyproject.toml"


class ProjectSettings(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    volatile: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    bypass: tuple[str, ...] = ()
    allow_writes: tuple[str, ...] = ()
    results: Literal["strict", "recorded"] | None = None
    seal: bool | None = None


def read_settings(folder: Path) -> ProjectSettings:
    return next(filter(None, map(_settings_in, _files_above(folder))), ProjectSettings())


def settings_file(folder: Path) -> Path:
    """The file that has the table, else the one that should get it."""
    files = _files_above(folder)
    return Path(next(filter(_settings_in, files), files[0] if files else folder / _FILE_NAME))


def add_volatile(path: Path, kinds: Sequence[str]) -> None:
    """The file keeps its comments and its layout."""
    import tomlkit

    document = tomlkit.parse(_text_of(str(path)) if path.exists() else "")
    table = document.setdefault("tool", tomlkit.table(True)).setdefault("playhead", {})
    listed = table.setdefault("volatile", [])
    for kind in kinds:
        if kind not in listed:
            listed.append(tomlkit.string(kind, literal="\\" in kind and "'" not in kind))
    text = tomlkit.dumps(document)
    if "\r\n" in text:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    replace_file(path, [text.encode()])


def _files_above(folder: Path) -> list[str]:
    """Nearest first, up to the repository's root."""
    files = []
    for here in folders_above(folder):
        files.append(os.path.join(here, _FILE_NAME))
        if os.path.exists(os.path.join(here, ".git")):
            break
    return [*filter(os.path.isfile, files)]


def _settings_in(file: str) -> ProjectSettings | None:
    text = _text_of(file)
    return _parse(file, text) if "playhead" in text else None


def _text_of(file: str) -> str:
    try:
        with open(file, encoding="utf-8-sig", newline="") as opened:
            return opened.read()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


@lru_cache(maxsize=16)
def _parse(file: str, text: str) -> ProjectSettings | None:
    import tomllib

    try:
        match tomllib.loads(text):
            case {"tool": {"playhead": table}}:
                settings = msgspec.convert(table, ProjectSettings)
                Volatile(settings.volatile)
                return settings
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
    except msgspec.ValidationError as error:
        raise UsageError(
            f"[tool.playhead] in {file} is wrong: {error}. It takes `results`, `seal`, and"
            " `volatile`, `ignore`, `bypass` and `allow-writes`, each a list, as in"
            ' `volatile = ["date"]`.'
        ) from error
    except UsageError as error:
        raise UsageError(f"[tool.playhead] in {file} is wrong: {error}") from error
    return None
