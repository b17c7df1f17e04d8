"""Runs the user's pytest command with the plugin that watches it."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from playhead.migrating.observed import FOLDER_VARIABLE, SELECTION_FILE, Observed
from playhead.model.errors import PlayheadError

_PLUGIN = "playhead.pytest_plugin.migration"
# All passed, some failed, and none was selected.
_RAN_TO_ITS_END = (0, 1, 5)


def without_real_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The plugin cannot hold back a subprocess, or a call through a proxy on this machine."""
    return {
        name: f"playhead-unused-{name.lower()}" if name.endswith("_API_KEY") and value else value
        for name, value in environment.items()
        if name.lower() not in ("http_proxy", "https_proxy", "all_proxy")
    }


def selecting_tapes(command: Sequence[str]) -> list[str]:
    """`-m vcr` would select none of the tests once they have moved."""
    return [
        re.sub(r"(?:\b|(?<=^-m))vcr\b", "(vcr or tape)", word)
        if "-m" in (before, word[:2])
        else word
        for before, word in zip(["", *command], command, strict=False)
    ]


def run_suite(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
    only: Collection[str] | None = None,
    options: str = "",
) -> Observed:
    if only is not None:
        (folder / SELECTION_FILE).write_text("\0".join(only))
    added = f"{environment.get('PYTEST_ADDOPTS', '')} -p {_PLUGIN} {options}"
    variables = {**environment, "PYTEST_ADDOPTS": added, FOLDER_VARIABLE: os.fspath(folder)}
    status = subprocess.run(command, env=variables).returncode
    observed = Observed.take(folder)
    if status not in _RAN_TO_ITS_END or not observed.root:
        state = "Nothing was changed" if only is None else "The tapes and the edits are written"
        raise PlayheadError(
            f"pytest did not run the suite to its end (exit status {status}). {state}. The command"
            " must start pytest, in an environment that has Playhead."
        )
    return observed
