"""What git ignores in a folder, whatever the agent does to the folder's repository."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.workspace.git import Git, make_repository, repository_around, repository_at


class Rules:
    def __init__(self, root: Path, source: Path) -> None:
        """`root` is the user's folder `source`, or a copy of it."""
        self._root = root
        self._scratch = TemporaryDirectory(prefix="playhead-")
        make_repository(folder := Path(self._scratch.name))
        (folder / "info/exclude").write_bytes(b"\n".join(_rules_from_outside(source)))
        self.git = Git(root, folder)
        """It tracks nothing, and so knows the rules alone."""

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """A folder's path ends in a slash. What lies beyond a link counts as ignored."""
        asked, beyond = [], set()
        for path in paths:
            if is_real_folder(self._root, path.rpartition("/")[0]):
                # The prefix keeps a name that starts with a colon from being read as a pattern.
                asked.append(f"./{path}")
            else:
                beyond.add(path)
        found = self.git.paths("check-ignore", "-z", "--stdin", given=asked) if asked else []
        return beyond.union(path[2:] for path in found)

    def close(self) -> None:
        self._scratch.cleanup()


def is_real_folder(root: Path, folder: str) -> bool:
    """No link is on the way to it. It need not exist."""
    while folder:
        if os.path.islink(f"{root}/{folder}"):
            return False
        folder = folder.rpartition("/")[0]
    return True


def _rules_from_outside(source: Path) -> Iterator[bytes]:
    if own := repository_at(source):
        yield from _lines(own.common_folder / "info/exclude")
        return
    # A folder that the repository around it ignores is no part of that repository.
    if (outer := repository_around(source)) and not outer.text("check-ignore", str(source)):
        files = [(outer.root, outer.common_folder / "info/exclude")]
        above = (each for each in reversed(source.parents) if each.is_relative_to(outer.root))
        for folder, file in (*files, *((each, each / ".gitignore") for each in above)):
            way = os.fsencode(source.relative_to(folder)) + b"/"
            for line in _lines(file):
                sign, pattern = (b"!", line[1:]) if line[:1] == b"!" else (b"", line)
                if b"/" not in pattern.rstrip(b"/ ") or pattern.startswith(b"**/"):
                    yield line
                elif (anchored := pattern.removeprefix(b"/")).startswith(way):
                    yield sign + anchored[len(way) - 1 :]


def _lines(file: Path) -> list[bytes]:
    with suppress(OSError):
        return file.read_bytes().splitlines()
    return []
