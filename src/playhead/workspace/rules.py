"""What git ignores in a folder, whatever the agent does to the folder's repository."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.workspace.git import (
    Git,
    by_repository,
    make_repository,
    repository_around,
    repository_at,
)


class Rules:
    """A repository inside the folder has its own rules, and none of those around it."""

    def __init__(self, root: Path, source: Path, repositories: Collection[str]) -> None:
        """`root` is the user's folder `source`, or a copy of it. `repositories` may grow."""
        self._root, self._source, self._repositories = root, source, repositories
        self._scratch = TemporaryDirectory(prefix="playhead-")
        self._gits: dict[str, Git] = {}
        self._git("")

    def kept_in(self, prefix: str) -> list[str]:
        """All files of one repository but the ignored ones. An inner one ends in a slash."""
        listed = self._git(prefix).paths("ls-files", "-z", "--others", "--exclude-standard")
        return [prefix + path for path in listed] if prefix else listed

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """A folder's path ends in a slash. What lies beyond a link counts as ignored."""
        asked, found = [], set()
        for path in paths:
            if is_real_folder(self._root, path.rpartition("/")[0]):
                asked.append(path)
            else:
                found.add(path)
        for prefix, inside in by_repository(asked, self._repositories).items():
            # With "./", a name that starts with a colon is not read as a pattern.
            given = [f"./{path}" for path in inside]
            listed = self._git(prefix).paths("check-ignore", "-z", "--stdin", given=given)
            found.update(prefix + path[2:] for path in listed)
        return found

    def _git(self, prefix: str) -> Git:
        """It tracks nothing, and so knows the rules alone."""
        if prefix not in self._gits:
            make_repository(folder := Path(self._scratch.name, str(len(self._gits))))
            if not prefix or repository_at(self._source / prefix):
                rules = _rules_from_outside(self._source / prefix)
                (folder / "info/exclude").write_bytes(b"\n".join(rules))
            self._gits[prefix] = Git(self._root / prefix, folder)
        return self._gits[prefix]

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
