"""A digest of the agent's and the check's code. Trials of different code cannot be pooled."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from playhead.workspace.git import LOCATING_VARIABLES

# Any other file may be one that the trials themselves write.
CODE = re.compile(r".*\.(py|[mc]?[jt]sx?|sh|bash|go|rs|rb|java|kt|cs|php|jar)")


def code_digest(
    words: Iterable[str],
    folder: Path,
    workspace: Path | None,
    kind: re.Pattern[str] = CODE,
    depth: str = "*",
) -> str:
    """Of the scripts that `words` name, and of the files of that `kind` around `folder`.

    Outside a repository, `depth` finds them.
    Trials get the files of a `workspace` from the recording, so these do not count.
    """
    named = {(folder / name).resolve() for name in names_in(words) if _is_script(folder / name)}
    listed = _in_repository(folder)
    if listed is None:
        listed = [
            path for each in {folder, *(n.parent for n in named)} for path in each.glob(depth)
        ]
    around = {path.resolve() for path in listed if kind.fullmatch(path.name)}
    around = {path for path in around if not (workspace and path.is_relative_to(workspace))}
    contents = []
    for path in filter(Path.is_file, named | around):
        with suppress(OSError), path.open("rb") as file:
            contents.append(hashlib.file_digest(file, "sha256").digest())
    # Without the paths, so that a search goes on in another clone.
    return hashlib.sha256(b"".join(sorted(contents))).hexdigest()[:12]


def names_in(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        # A word may be a whole line for a shell.
        yield from {word, *word.split()}


def _is_script(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(CODE.fullmatch(path.name)) or file.read(2) == b"#!"
    return False


def _in_repository(folder: Path) -> list[Path] | None:
    """The files that git does not ignore; None outside a repository."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard", ":/"]
    variables = {name: v for name, v in os.environ.items() if name not in LOCATING_VARIABLES}
    with suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
        return [folder / os.fsdecode(path) for path in done.stdout.split(b"\0") if path]
    return None
