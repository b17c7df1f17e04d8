"""The state of a workspace: its files, and its repository's commit, branch and index."""

import stat
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, TypeAlias

from msgspec import Meta, Struct

ObjectId: TypeAlias = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]


class FileState(NamedTuple):
    mode: Annotated[int, Meta(ge=0, le=0o177777)]
    id: ObjectId
    """What git calls its content. For a link, that is the target."""

    @property
    def identity(self) -> tuple[bool, bool, str]:
        """The other permissions follow the user's umask."""
        return stat.S_ISLNK(self.mode), bool(self.mode & stat.S_IXUSR), self.id


Files: TypeAlias = dict[str, FileState | None]
"""By path below the root. None is a file that is not there."""


def is_same(a: FileState | None, b: FileState | None) -> bool:
    return (a and a.identity) == (b and b.identity)


class FileChange(NamedTuple):
    before: FileState | None
    after: FileState | None
    patch: str = ""
    """For people to read. Empty for a binary file, and cut if it is long."""

    @property
    def kind(self) -> Literal["added", "deleted", "changed"]:
        return "added" if self.before is None else "deleted" if self.after is None else "changed"


class GitObject(NamedTuple):
    type: Literal["blob", "tree", "commit", "tag"]
    data: bytes


class GitState(Struct, frozen=True, omit_defaults=True):
    head: ObjectId = ""
    branch: str = ""
    """Its full name. Empty if HEAD is detached."""
    staged: Files = {}
    """Where the index differs from HEAD."""
    refs: dict[str, str] = {}
    """Each branch's commit, or the name that it stands for."""
    upstream: str = ""
    """The full name of the remote branch that `branch` follows."""
    inner: dict[str, "GitState"] = {}
    """By path, the submodules and other repositories inside the workspace, at any depth."""


class Memory(Struct, frozen=True, omit_defaults=True):
    """What a coding agent had noted of the project at the start, outside the workspace."""

    folder: str = ""
    index: str = ""
    """The text of the file that its prompt shows."""


class AgentInfo(Struct, frozen=True, omit_defaults=True):
    """A coding agent that has a profile."""

    profile: str
    version: str = ""
    unrepeatable: str = ""
    """Why the run cannot be replayed, if it cannot."""
    order_setting: str = ""
    """A digest of the setting by which the user orders a part of its prompt."""
    memory: Memory | None = None
    written: tuple[str, ...] = ()
    """The entries of its profile's `user_memory` that changed during the recording."""


class Around(Struct, frozen=True, omit_defaults=True):
    """The repository that a workspace is a folder of, at the start."""

    way: str
    """From its root to the workspace."""
    git: GitState
    changed: tuple[str, ...] = ()
    """What `git status` listed outside the workspace."""


class Workspace(Struct, frozen=True, omit_defaults=True):
    """The folder that a run's agent worked on."""

    root: str
    key: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """Names what this machine keeps of it beside the store. Forks share it."""
    base: ObjectId = ""
    """The commit at the start. The snapshots hold only what differs from it."""
    cwd: str | None = None
    """Where the agent was started, below the root. None if that was elsewhere."""
    home: str = ""
    empty_folders: tuple[str, ...] = ()
    agent: AgentInfo | None = None
    inner: tuple[tuple[str, ObjectId], ...] = ()
    """The path and the commit at the start of each repository inside it."""
    around: Around | None = None
    task: str = ""
    """The argument of the agent's command that its first prompt wraps in other text."""


@dataclass
class FileFindings:
    first_step: int | None = None
    """The first step after which a replay's files were not the recording's."""
    first_paths: list[str] = field(default_factory=list)
    at_end: list[str] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def is_safe_path(path: str) -> bool:
    """A tape may come from anyone, and its paths are written to."""
    parts = path.lower().split("/")
    return "\0" not in path and not {"", ".", "..", ".git"}.intersection(parts)
