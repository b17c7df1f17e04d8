"""Reading and writing a repository, through the `git` command."""

import hashlib
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.files import Files, FileState, GitObject, GitState

SUBMODULE = 0o160000
# Inherited from a hook or a rebase, these would lead to the user's repository from any folder.
LOCATING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "submodule.recurse=0")
_QUIET = [word for setting in _SETTINGS for word in ("-c", setting)]
_MOST_REFS = 200


class GitFailed(UsageError):
    pass


class Git:
    def __init__(self, root: Path, folder: Path | None = None) -> None:
        """`folder` is the repository, if it is not the root's own."""
        self.root = root
        self._folder = folder or root / ".git"
        self._place = [f"--git-dir={self._folder}", f"--work-tree={root}"]
        self._environment = {n: v for n, v in os.environ.items() if n not in LOCATING_VARIABLES}
        self._environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}

    def __call__(self, *arguments: str, given: bytes = b"", may_fail: bool = False) -> bytes:
        try:
            done = subprocess.run(
                ["git", *_QUIET, *self._place, *arguments],
                input=given,
                capture_output=True,
                cwd=self.root,
                env=self._environment,
                check=False,
                # Ctrl-C is for the agent, and the last snapshot follows it.
                start_new_session=True,
            )
        except OSError as error:
            raise GitFailed(f"A workspace needs git, which did not start: {error}.") from error
        if done.returncode and not may_fail:
            cause = done.stderr.decode(errors="replace").strip().rstrip(".")
            raise GitFailed(f"git {arguments[0]} failed in {self.root}: {cause}.")
        return done.stdout

    def text(self, *arguments: str) -> str:
        """Empty if the command fails."""
        return os.fsdecode(self(*arguments, may_fail=True)).strip()

    def paths(self, *arguments: str, given: Iterable[str] = ()) -> list[str]:
        """For a command that takes and gives paths that end in NUL."""
        joined = b"".join([os.fsencode(path) + b"\0" for path in given])
        return os.fsdecode(self(*arguments, given=joined, may_fail=bool(joined))).split("\0")[:-1]

    @cached_property
    def own_folder(self) -> Path:
        return self._plain_folder or Path(self.text("rev-parse", "--absolute-git-dir"))

    @cached_property
    def common_folder(self) -> Path:
        """For a linked worktree, the main one's."""
        found = self._plain_folder or self.root / self.text("rev-parse", "--git-common-dir")
        return found.resolve()

    @property
    def _plain_folder(self) -> Path | None:
        return self._folder if (self._folder / "objects").is_dir() else None

    def has(self, commit: str) -> bool:
        return bool(self.text("rev-parse", "-q", "--verify", f"{commit}^{{commit}}"))

    @property
    def head(self) -> str:
        """Empty before the first commit."""
        return self.text("rev-parse", "-q", "--verify", "HEAD")

    def submodules(self) -> list[str]:
        listed = self.paths("ls-files", "-z", "--stage")
        return [each.split("\t", 1)[1] for each in listed if int(each[:6], 8) == SUBMODULE]

    def tree(self, commit: str) -> dict[str, FileState]:
        entries = (each.split("\t", 1) for each in self.paths("ls-tree", "-rz", commit))
        return {
            path: FileState(mode, entry[12:])
            for entry, path in entries
            if (mode := int(entry[:6], 8)) != SUBMODULE
        }

    def sizes(self, commit: str) -> dict[str, int]:
        """Of the commit's files. A partial clone knows only those that it has."""
        listed = self("ls-tree", "-rlz", commit, may_fail=True)
        entries = (each.split("\t", 1) for each in os.fsdecode(listed).split("\0")[:-1])
        return {path: int(n) for entry, path in entries if (n := entry.split()[3]).isdigit()}

    def state(self) -> GitState:
        head = self.head
        since = head or self.text("hash-object", "-t", "tree", "--stdin")
        whole = ("--no-renames", "--ignore-submodules=none")
        raw = self.paths("diff-index", "--cached", *whole, "--raw", "-z", since)
        staged: Files = {}
        for entry, path in zip(raw[::2], raw[1::2], strict=True):
            _, mode, _, id, status = entry.split()
            if status != "U":
                staged[path] = None if status == "D" else FileState(int(mode, 8), id)
        upstream = self.text("rev-parse", "--symbolic-full-name", "@{upstream}")
        upstream = upstream if upstream.startswith("refs/remotes/") else ""
        listed = self(
            "for-each-ref",
            f"--count={_MOST_REFS}",
            "--format=%(refname) %(objectname) %(symref)",
            *("refs/heads", "refs/remotes/*/HEAD", "refs/remotes/*/main", "refs/remotes/*/master"),
            *filter(None, [upstream]),
        )
        lines = map(str.split, listed.decode(errors="replace").splitlines())
        branch = self("symbolic-ref", "-q", "HEAD", may_fail=True).decode(errors="replace").strip()
        return GitState(head, branch, staged, {words[0]: words[-1] for words in lines}, upstream)

    def objects(self, ids: Iterable[str]) -> Iterator[tuple[str, GitObject]]:
        """Those that the repository has."""
        wanted = "".join(f"{id}\n" for id in ids).encode()
        output, at = self("cat-file", "--batch", given=wanted) if wanted else b"", 0
        while at < len(output):
            end = output.index(b"\n", at)
            id, kind, *size = output[at:end].decode().split()
            at = end + 1
            if size:
                yield id, GitObject(cast(Any, kind), output[at : at + int(size[0])])
                at += int(size[0]) + 1


def states_in(state: GitState | None) -> dict[str, GitState]:
    """Of each repository, by its prefix: its folder with a slash, or nothing for the root."""
    if state is None:
        return {}
    outer = {"": structs.replace(state, inner={})} if state.head or state.branch else {}
    return outer | {f"{path}/": each for path, each in sorted(state.inner.items())}


def joined_state(states: Mapping[str, GitState]) -> GitState:
    inner = {prefix[:-1]: each for prefix, each in states.items() if prefix}
    return structs.replace(states.get("", GitState()), inner=inner)


def by_repository(paths: Iterable[str], prefixes: Collection[str]) -> dict[str, list[str]]:
    """Each path as the innermost repository that holds it would name it."""
    grouped: dict[str, list[str]] = {}
    inner = sorted(filter(None, prefixes), reverse=True)
    for path in paths:
        prefix = next((each for each in inner if path.startswith(each) and path != each), "")
        grouped.setdefault(prefix, []).append(path[len(prefix) :])
    return grouped


def object_hash(size: int, like: str, kind: str = "blob") -> Any:
    """The hash of the repository that the id `like` is from, ready for an object's content."""
    name = "sha256" if len(like) == 64 else "sha1"
    return hashlib.new(name, b"%b %d\0" % (kind.encode(), size), usedforsecurity=False)


def object_id(data: bytes, like: str, kind: str = "blob") -> str:
    digest = object_hash(len(data), like, kind)
    digest.update(data)
    return str(digest.hexdigest())


def repository_at(root: Path) -> Git | None:
    """A folder further down in a repository counts as a plain folder."""
    return Git(root) if (root / ".git").exists() else None


def is_repository(folder: str) -> bool:
    return os.path.exists(f"{folder}/.git/HEAD") or os.path.isfile(f"{folder}/.git")


def repository_around(folder: Path) -> Git | None:
    return next(filter(None, map(repository_at, folder.parents)), None)


def make_repository(folder: Path, like: str = "") -> None:
    """Quicker than `git init`, and free of the user's templates."""
    for each in ("objects/info", "refs/heads", "info"):
        (folder / each).mkdir(parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    wide = "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
    (folder / "config").write_text("[core]\n\tbare = false\n" + (wide if len(like) == 64 else ""))
