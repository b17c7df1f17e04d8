"""One command's workspace: the user's folder for a recording, and else a private copy."""

import os
import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.file_history import FileHistory
from playhead.model.files import FileFindings, Workspace
from playhead.model.limits import Limits
from playhead.model.records import Snapshot
from playhead.model.tape import Tape
from playhead.model.values import JsonObject
from playhead.secrets.masker import Masker
from playhead.session.moved_root import MovedRoot
from playhead.session.session import Session
from playhead.tape_files.locations import (
    keep_store_out_of,
    repository_root,
    store_location,
    user_folder,
)
from playhead.workspace import namespaces, places
from playhead.workspace.copies import PrivateCopy
from playhead.workspace.following import FileFollower
from playhead.workspace.git import LOCATING_VARIABLES, repository_at
from playhead.workspace.tracker import Tracker

_CHANGE_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')


class WorkspaceRun:
    info: Workspace
    _tracker: Tracker
    _start: list[Snapshot]
    copy: PrivateCopy | None = None

    def attach(self, session: Session) -> None:
        replay, restorer = session.replay, self.copy.restorer if self.copy else None
        self._follower = FileFollower(
            self._tracker, self._start, replay.tape, replay.plan, restorer
        )
        if session.journal:
            self._follower.store = session.journal.add_snapshots
        session.on_decision = self._follower.on_decision

    def finish(self) -> FileFindings:
        return self._follower.finish()

    def close(self, is_kept: bool) -> None:
        """`is_kept` says whether a run was stored."""
        self._tracker.listing.close()


class RecordedWorkspace(WorkspaceRun):
    def __init__(self, folder: Path, environment: Mapping[str, str], limits: Limits) -> None:
        root = folder.resolve()
        if not root.is_dir():
            raise UsageError(f"The workspace {folder} is not a folder.")
        _check_not_home(root)
        git, here = repository_at(root), Path.cwd()
        base = git.text("rev-parse", "-q", "--verify", "HEAD") if git else ""
        store = Path(store_location(environment)).resolve()
        apart = [str(store.relative_to(root))] if store.is_relative_to(root) else []
        self._tracker = Tracker(root, base, limits, apart)
        self._start, empty = self._tracker.start()
        keep_store_out_of(root, environment)
        cwd = str(here.relative_to(root)) if here.is_relative_to(root) else None
        self.info = Workspace(
            str(root), secrets.token_hex(8), base, cwd, str(Path.home()), tuple(empty[:1000])
        )
        if base:
            places.keep_base(self.info, root)

    def close(self, is_kept: bool) -> None:
        super().close(is_kept)
        if not is_kept:
            places.remove(places.base_folder(self.info))


class CopiedWorkspace(WorkspaceRun):
    copy: PrivateCopy
    private_folders: Sequence[Path] = ()
    """Outside the workspace. What the agent writes to them is dropped."""

    def __init__(
        self,
        tape: Tape,
        command: Sequence[str],
        environment: Mapping[str, str],
        limits: Limits,
        masker: Masker,
    ) -> None:
        assert tape.info.workspace is not None
        self.info = info = tape.info.workspace
        self._environment, self._source = environment, users_folder(info)
        self._mounts = self._source.is_dir() and namespaces.may_mount(
            environment, places.copies_folder()
        )
        self._check_agent_can_be_moved(command)
        history, store = FileHistory(tape), Path(store_location(environment)).resolve()
        self.copy = PrivateCopy(info, history, self._source, store, self._mounts, masker.restored)
        recorded = Path(info.root)
        # A tape from elsewhere may name any folder, and only a clone may be hidden by the copy.
        is_clone = bool(info.base and (git := repository_at(recorded)) and git.has(info.base))
        self._covered = [*dict.fromkeys([self._source, *[recorded] * is_clone])]
        self.root = self._covered[-1] if self._mounts else self.copy.folder
        """Where the agent sees its files."""
        self._start = [structs.replace(s, source="recorded") for s in tape.snapshots if s.is_start]
        self._tracker = Tracker(self.copy.folder, info.base, limits, self.copy.apart)
        objects = {id: held for each in self._start for id, held in each.objects.items()}
        self._tracker.resume(history.files(0), history.git(0), objects)
        self._tracker.watch()

    def attach(self, session: Session) -> None:
        super().attach(session)
        if str(self.root) != self.info.root:
            others = [] if self._mounts else [str(self._source)]
            session.moved_root = MovedRoot(self.info.root, str(self.root), others)

    def close(self, is_kept: bool) -> None:
        super().close(is_kept)
        self.copy.release()

    def plan(self) -> JsonObject:
        """For `namespaces.entering`."""
        copy, plan = self.copy, {"cwd": self._cwd}
        if not self._mounts:
            return plan
        pairs = [(self._source / path, copy.folder / path) for path in copy.mounted]
        for folder in self._covered:
            # A linked worktree's repository is elsewhere.
            if (git := repository_at(folder)) and not git.common_folder.is_relative_to(folder):
                pairs += [(git.common_folder, git.common_folder)]
        pairs += [(folder, folder) for folder in self.private_folders]
        overlays = [
            (str(lower), str(copy.scratch / "overlays" / str(number)), str(target))
            for number, (lower, target) in enumerate(dict.fromkeys(pairs))
        ]
        binds = [(str(copy.folder), str(folder)) for folder in self._covered]
        return plan | {"overlays": overlays, "binds": binds}

    def command(self, words: Sequence[str], seal: JsonObject | None) -> list[str]:
        """Raises UsageError if there is no such program."""
        if "/" not in words[0] and not shutil.which(words[0]):
            raise UsageError(f"Cannot run {words[0]!r}: No such file or directory.")
        moved = [self._moved_argument(word) for word in words]
        if self._mounts or seal:
            return [*namespaces.entering(self.plan() | {"seal": seal}), *moved]
        return [*_CHANGE_FOLDER, self._cwd, *moved]

    @property
    def variables(self) -> dict[str, str | None]:
        changed: dict[str, str | None] = dict.fromkeys(LOCATING_VARIABLES)
        # Else git in a plain folder would find the repository around it, which is the user's.
        changed |= {"GIT_CEILING_DIRECTORIES": str(self.root.parent), "PWD": self._cwd}
        if self._mounts:
            return changed
        moved = {name: self._moved(value) for name, value in self._environment.items()}
        own = ("PLAYHEAD_", "XDG_")
        moved = {
            n: v for n, v in moved.items() if v != self._environment[n] and not n.startswith(own)
        }
        return moved | changed | {"PLAYHEAD_MOVED_ROOT": f"{self._source}\n{self.root}"}

    @property
    def _cwd(self) -> str:
        here = Path.cwd()
        if not here.is_relative_to(self._source):
            return str(here)
        inside = self.root / here.relative_to(self._source)
        return str(
            inside if (self.copy.folder / here.relative_to(self._source)).is_dir() else self.root
        )

    def _moved(self, text: str) -> str:
        source = re.escape(str(self._source))
        return re.sub(rf"(?<![\w.-]){source}(?![\w-]|\.\w)", lambda _: str(self.root), text)

    def _moved_argument(self, word: str) -> str:
        """A relative path must lead where it did, or to that place in the copy."""
        if self.root == self._source:
            return word
        option, equals, value = word.rpartition("=") if word[:1] == "-" else ("", "", word)
        if value and not os.path.isabs(value) and os.path.exists(value):
            target, here = Path(value).resolve(), Path.cwd()
            if not (here.is_relative_to(self._source) and target.is_relative_to(self._source)):
                is_moved = here.is_relative_to(self._source) and value.startswith("..")
                if is_moved or target.is_relative_to(self._source):
                    word = f"{option}{equals}{target}"
        return self._moved(word)

    def _check_agent_can_be_moved(self, command: Sequence[str]) -> None:
        source = self._source
        _check_not_home(source)
        if self._mounts or Path.cwd().is_relative_to(source):
            return
        values = [word.rpartition("=")[2] for word in command]
        named = any(os.path.exists(v) and Path(v).resolve().is_relative_to(source) for v in values)
        others = (v for n, v in self._environment.items() if n != "OLDPWD")
        if not named and not any(str(source) in text for text in (*command, *others)):
            raise UsageError(
                f"The agent would work on {source} itself: this system cannot mount a copy there,"
                " and neither the command nor a variable names that folder. Start the agent in"
                " it, or give the agent the folder as an argument."
            )


def users_folder(workspace: Workspace) -> Path:
    """The folder that stands for the recorded one now: it, or the clone that we are in."""
    recorded, here = Path(workspace.root), Path.cwd()
    if here.is_relative_to(recorded) and (not workspace.base or repository_root() == recorded):
        return recorded
    root = repository_root()
    git = repository_at(root) if workspace.base else None
    if git and (git.has(workspace.base) or not recorded.is_dir()):
        return root
    return recorded if recorded.is_dir() or workspace.cwd is None else here


def _check_not_home(root: Path) -> None:
    folders = (places.copies_folder(), user_folder("XDG_DATA_HOME", ".local/share"))
    for folder in folders:
        if folder.resolve().is_relative_to(root):
            raise UsageError(
                f"{root} cannot be a workspace, because Playhead keeps its own files in {folder}."
                " Go to the project's folder, or name it with --workspace."
            )
