"""Tells whether the user has changed what decides the order of a list in an agent's prompt."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from playhead.model.values import digest, encode
from playhead.profiles.loading import OrderSetting
from playhead.profiles.starting import settings_path

_SCRIPT = re.compile(r"(?:(~|\$HOME|\$\{HOME\})|\$\w+)?\"?([\w./-]+\.(?:sh|py|rb|[cm]?[jt]s))\b")


def digest_of(
    setting: OrderSetting, environment: Mapping[str, str], folders: Sequence[Path], given: str
) -> str:
    """`folders` are where relative paths begin, and `given` is JSON from the command line."""
    paths = (settings_path(file, environment) for file in setting.files)
    texts = [text for path in paths for text in _texts(folder / path for folder in folders)]
    texts += [given, *(environment.get(name, "") for name in setting.variables)]
    values = [value for text in texts for value in _values(setting.key, text)]
    scripts = [text for value in values for text in _scripts(value, folders)]
    return digest(encode([values, scripts]))[:4].hex() if values else ""


def _texts(paths: Iterator[Path]) -> Iterator[str]:
    for path in dict.fromkeys(paths):
        with suppress(OSError):
            if path.is_file():
                yield path.read_text(errors="replace")


def _values(key: str, text: str) -> Iterator[str]:
    for found in re.finditer(rf'"{key}"\s*:\s*', text):
        try:
            yield json.dumps(json.JSONDecoder().raw_decode(text, found.end())[0])
        except ValueError:
            # It is a list with comments, or with a comma at its end.
            yield text[found.end() :].partition("]")[0]


def _scripts(value: str, folders: Sequence[Path]) -> Iterator[str]:
    for home, path in _SCRIPT.findall(value.replace("\\", "")):
        # One that seems absolute may follow a variable that holds the project's folder.
        starts = [Path.home()] if home else [*folders, Path("/")]
        yield from _texts(start / path.lstrip("/") for start in starts)
