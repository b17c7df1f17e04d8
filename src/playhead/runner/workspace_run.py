"""One command's workspace: the user's folder for a recording, and else a private copy."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.file_history import FileHistory
from playhead.model.files import FileFindings, Workspace, is_safe_path
from playhead.model.limits import Limits
from playhead.model.records import Snapshot
from playhead.model.tape import Tape
from playhead.model.values import JsonObject
from playhead.runner.store_apart import keep_store_out_of
from playhead.secrets.masker import Masker
from playhead.session.moved_root import MovedRoot
from playhead.session.session import Session
from playhead.tape_files.locations import USUAL_STORE, repository_root, store_location, user_folder
from playhead.transport.endpoint import endpoint
from playhead.transport.trust import startup_variables
from playhead.workspace import guard, namespaces, places
from playhead.workspace.around import record_around
from playhead.workspace.bases import with_bases
from playhead.workspace.copies import PrivateCopy
from playhead.workspace.following import FileFollower
from playhead.workspace.git import LOCATING_VARIABLES, repository_around, repository_at, states_in
from playhead.workspace.listing import Listing
from playhead.workspace.moving import Move
from playhead.workspace.tracker import Tracker

_CHANGE_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')
_MOST_EMPTY_FOLDERS = 1000


class WorkspaceRun:
    info: Workspace
    tracker: Tracker
    start: list[Snapshot]
    _environment: Mapping[str, str]
    _claim: Path | None = None
    copy: PrivateCopy | None = None

    def attach(self, session: Session) -> None:
        replay, restorer = session.replay, self.copy.restorer if self.copy else None
        self._follower = FileFollower(self.tracker, self.start, replay.tape, replay.plan, restorer)
        if session.journal:
            self._follower.store = session.journal.add_snapshots
        # A repair keeps the run's id, and the run stays if it fails.
        if (writes := session.spec.writes) and writes.trace_id != replay.tape.info.trace_id:
            self._claim = places.claim(self.info, writes.trace_id, self._environment)
        if self.copy:
            # It may have been imported, or recorded on another machine.
            places.claim(self.info, replay.tape.info.trace_id, self._environment)
        self.tracker.prepare()
        session.on_decision = self._follower.on_decision

    def finish(self) -> FileFindings:
        return self._follower.finish()

    def close(self, is_kept: bool) -> None:
        """`is_kept` says whether a run was stored."""
        self.tracker.listing.close()
        if self._claim and not is_kept:
            places.remove(self._claim)


class RecordedWorkspace(WorkspaceRun):
    def __init__(self, folder: Path, environment: Mapping[str, str], limits: Limits) -> None:
        root = folder.resolve()
        if not root.is_dir():
            raise UsageError(f"The workspace {folder} is not a folder.")
        _check_not_home(root)
        self._environment, stores = environment, _stores_in(root, environment)
        listing, here = Listing(root, root, stores), Path.cwd()
        cwd = str(here.relative_to(root)) if here.is_relative_to(root) else None
        self.info = Workspace(str(root), secrets.token_hex(8), "", cwd, str(Path.home()))
        try:
            listing.add_submodules()
            empty = listing.watch_all()
            self.info = with_bases(self.info, listing.repositories)
            self.tracker = Tracker(listing, self.info, limits)
            self.start = self.tracker.start()
            if outer := not repository_at(root) and repository_around(root):
                self.info = structs.replace(self.info, around=record_around(self.info, outer))
        except BaseException:
            listing.close()
            places.remove(places.base_folder(self.info))
            raise
        self.notices = keep_store_out_of(root, environment)
        # The agent sees the name of a store that had to stay, so its copies need one too.
        empty = [f"{path}/" for path in stores if (root / path).is_dir()] + empty
        self.info = structs.replace(self.info, empty_folders=tuple(empty[:_MOST_EMPTY_FOLDERS]))

    def close(self, is_kept: bool) -> None:
        super().close(is_kept)
        if not is_kept:
            places.remove(places.base_folder(self.info))


class CopiedWorkspace(WorkspaceRun):
    copy: PrivateCopy

    def __init__(
        self,
        tape: Tape,
        command: Sequence[str],
        environment: Mapping[str, str],
        limits: Limits,
        masker: Masker,
        has_sandbox: bool = False,
    ) -> None:
        """An agent that `has_sandbox` could not start it inside another."""
        assert tape.info.workspace is not None
        self.info = info = tape.info.workspace
        self._environment, self._source = environment, users_folder(info)
        self._mounts = self._source.is_dir() and namespaces.may_mount(
            environment, places.copies_folder()
        )
        self._check_agent_can_be_moved(command)
        history, stores = FileHistory(tape), _stores_in(self._source, environment)
        self._around = None if "" in states_in(history.git(0)) else repository_around(self._source)
        self.copy = copy = PrivateCopy(
            info, history, self._source, stores, self._mounts, masker, self._around
        )
        recorded = Path(info.root)
        # A tape from elsewhere may name any folder, and only a clone may be hidden by the copy.
        is_clone = bool(info.base and (git := repository_at(recorded)) and git.has(info.base))
        self._covered = [*dict.fromkeys([self._source, *[recorded] * is_clone])]
        self.root = self._covered[-1] if self._mounts else self.copy.folder
        """Where the agent sees its files."""
        self.start = [structs.replace(s, source="recorded") for s in tape.snapshots if s.is_start]
        self._moved = Move([self._source], self.root).text
        listing = Listing(copy.folder, self._source, [*copy.apart, *stores])
        back = None if self._mounts else Move([copy.folder], info.root)
        self.tracker = Tracker(listing, info, limits, back)
        objects = {id: held for each in self.start for id, held in each.objects.items()}
        self.tracker.resume(history.files(0), history.git(0), objects)
        listing.watch(copy.folders)
        self.guarded: list[Path] = []
        self._witnesses: list[guard.Witness] = []
        self._modes: guard.Modes | None = None
        self._private_folders: list[Path] = []
        self._stand_ins: dict[Path, Path] = {}
        """By the path outside the workspace at which each is mounted."""
        self._own_folders: list[Path] = []
        if self._mounts:
            return
        gits = filter(None, [self._around, *map(repository_at, self._covered)])
        users = [*self._covered, *(git.common_folder for git in gits)]
        users = [each.resolve() for each in dict.fromkeys(users) if each.is_dir()]
        apart = [self._source / path for path in stores]
        if not has_sandbox and guard.may_guard(environment):
            self.guarded = users
            self._modes = guard.Modes.of(users, apart) if guard.locked(users) else None
        else:
            self._witnesses.append(guard.Witness(users, apart))

    def drop_writes_to(self, path: Path) -> bool:
        """For a file or folder outside the workspace. False if that cannot be done."""
        if not (self._mounts and path.exists()):
            return False
        if path.is_dir():
            self._private_folders.append(path.resolve())
        else:
            shutil.copyfile(path, self._stand_in(path))
        return True

    def own_folder_at(self, path: Path) -> Path:
        """Where to fill a new folder that the agent finds at `path`, for this run only.

        Without mounts, whatever is there is removed.
        """
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._mounts:
            return self._stand_in(path)
        places.remove(path)
        self._own_folders.append(path)
        return path

    def _stand_in(self, path: Path) -> Path:
        (folder := self.copy.scratch / "overlays").mkdir(exist_ok=True)
        return self._stand_ins.setdefault(path, folder / f"own-{len(self._stand_ins)}")

    @property
    def is_started_apart(self) -> bool:
        """What the agent keeps for its working folder need not be the user's."""
        return self._mounts or Path(self.cwd).is_relative_to(self.copy.scratch)

    def watch(self, witness: guard.Witness) -> None:
        self._witnesses.append(witness)

    def put_modes_back(self) -> list[str]:
        return self._modes.put_back() if self._modes else []

    def escaped(self) -> list[str]:
        """The user's own files that have changed since the start, where nothing prevents that."""
        return [path for witness in self._witnesses for path in witness.written()]

    def attach(self, session: Session) -> None:
        super().attach(session)
        if str(self.root) != self.info.root:
            others = [] if self._mounts else [str(self._source)]
            session.moved_root = MovedRoot(self.info.root, str(self.root), others)

    def close(self, is_kept: bool) -> None:
        tracker = self.tracker
        touched = tracker.listing.touched()
        if touched is None:
            # A check may have run since the last snapshot.
            tracker.take()
        super().close(is_kept)
        self._modes = None
        for folder in self._own_folders:
            places.remove(folder)
        self.copy.release(touched, tracker.files, tracker.base_files)

    def plan(self) -> JsonObject:
        """For `namespaces.entering`."""
        copy, plan = self.copy, {"cwd": self.cwd}
        if not self._mounts:
            return plan | {"read_only": guard.locked(self.guarded)}
        pairs = [(self._source / path, copy.folder / path) for path in copy.mounted]
        for folder in self._covered:
            # A linked worktree's repository is elsewhere.
            if (git := repository_at(folder)) and not git.common_folder.is_relative_to(folder):
                pairs += [(git.common_folder, git.common_folder)]
        pairs += [(folder, folder) for folder in self._private_folders]
        if around := self._around:
            # An overlay cannot hold its own upper layer, as that of a repository at home would.
            whole = [] if copy.scratch.is_relative_to(around.root) else [around.root]
            if not (whole and around.common_folder.is_relative_to(around.root)):
                whole.append(around.common_folder)
            pairs += [(folder, folder) for folder in whole]
        overlays = [
            (str(lower), str(copy.scratch / "overlays" / str(number)), str(target))
            for number, (lower, target) in enumerate(dict.fromkeys(pairs))
        ]
        binds = [(str(own), str(path)) for path, own in self._stand_ins.items()]
        binds += [(str(copy.folder), str(folder)) for folder in self._covered]
        if around and (own := copy.top / ".git").is_dir():
            if (around.root / ".git").is_file():
                # That of a linked worktree or a submodule.
                (pointer := copy.scratch / "git").write_text(f"gitdir: {own}\n")
                own = pointer
            binds.append((str(own), str(around.root / ".git")))
        return plan | {"overlays": overlays, "binds": binds}

    def command(self, words: Sequence[str], seal: JsonObject | None) -> list[str]:
        """Raises UsageError if there is no such program."""
        if "/" not in words[0] and not shutil.which(words[0]):
            raise UsageError(f"Cannot run {words[0]!r}: No such file or directory.")
        moved = [self._moved_argument(word) for word in words]
        if self._mounts or seal or guard.locked(self.guarded):
            return [*namespaces.entering(self.plan() | {"seal": seal}), *moved]
        return [*guard.sandboxed(self.guarded), *_CHANGE_FOLDER, self.cwd, *moved]

    @property
    def variables(self) -> dict[str, str | None]:
        changed: dict[str, str | None] = dict.fromkeys(LOCATING_VARIABLES)
        changed["PWD"] = self.cwd
        # Else git in a plain folder could find a repository around it, which is the user's.
        changed["GIT_CEILING_DIRECTORIES"] = str(
            self.root.parent if self._mounts else self.copy.scratch
        )
        if self._mounts and self._around:
            # That one is under an overlay, and the copy is a mount within it.
            changed["GIT_CEILING_DIRECTORIES"] = str(self._around.root.parent)
            changed["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        if self._mounts:
            return changed
        moved = {name: self._moved(value) for name, value in self._environment.items()}
        own = ("PLAYHEAD_", "XDG_")
        moved = {
            n: v for n, v in moved.items() if v != self._environment[n] and not n.startswith(own)
        }
        temporary = Path(tempfile.gettempdir()).resolve()
        if any(Path(each).is_relative_to(temporary) for each in guard.locked(self.guarded)):
            # Landlock allows nothing new in a folder above one that it guards.
            changed["TMPDIR"] = tempfile.mkdtemp(dir=endpoint().folder)
        # A check loads no other hook, and must import the copy too.
        changed["PYTHONPATH"] = startup_variables(self._environment)["PYTHONPATH"]
        return moved | changed | {"PLAYHEAD_MOVED_ROOT": f"{self._source}\n{self.root}"}

    @property
    def cwd(self) -> str:
        here = Path.cwd()
        if not here.is_relative_to(self._source):
            return str(here)
        inside = self.root / here.relative_to(self._source)
        return str(
            inside if (self.copy.folder / here.relative_to(self._source)).is_dir() else self.root
        )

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
    if not (recorded.is_absolute() and is_safe_path(workspace.root[1:].replace(".git", "git"))):
        raise UsageError(f"The run's workspace {workspace.root!r} is not a folder's full path.")
    if here.is_relative_to(recorded) and (not workspace.base or repository_root() == recorded):
        return recorded
    root = repository_root()
    git = repository_at(root) if workspace.base else None
    if git and (git.has(workspace.base) or not recorded.is_dir()):
        return root
    return recorded if recorded.is_dir() or workspace.cwd is None else here


def _stores_in(root: Path, environment: Mapping[str, str]) -> list[str]:
    stores = {Path(store_location(environment)).resolve(), root / USUAL_STORE} - {root}
    return sorted(str(each.relative_to(root)) for each in stores if each.is_relative_to(root))


def _check_not_home(root: Path) -> None:
    folders = (places.copies_folder(), user_folder("XDG_DATA_HOME", ".local/share"))
    for folder in folders:
        if folder.resolve().is_relative_to(root):
            raise UsageError(
                f"{root} cannot be a workspace, because Playhead keeps its own files in {folder}."
                " Go to the project's folder, or name it with --workspace."
            )
