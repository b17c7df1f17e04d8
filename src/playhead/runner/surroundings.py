"""What one command's agent runs in: its workspace, its seal and its profile's settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.figures import some_of
from playhead.model.files import FileFindings, Workspace
from playhead.model.limits import Limits
from playhead.model.tape import Tape
from playhead.runner.profile_run import ProfileRun
from playhead.secrets.masker import Masker
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from playhead.runner.workspace_run import CopiedWorkspace, WorkspaceRun
    from playhead.session.session import Session
    from playhead.transport.app import SessionApp
    from playhead.workspace.namespaces import Seal


class Launch(NamedTuple):
    command: list[str]
    variables: Mapping[str, str | None]


class Surroundings:
    """Whatever of it has been opened is ended by `close`."""

    def __init__(
        self, profile: ProfileRun | None, environment: Mapping[str, str], limits: Limits
    ) -> None:
        self._profile, self._environment, self._limits = profile, environment, limits
        self._workspace: WorkspaceRun | None = None
        self._copied: CopiedWorkspace | None = None
        self._seal: Seal | None = None
        self._masker: Masker | None = None
        self.notices: list[str] = []

    def open_folder(self, folder: Path) -> None:
        """For a recording."""
        from playhead.runner.workspace_run import RecordedWorkspace

        self._workspace = recorded = RecordedWorkspace(folder, self._environment, self._limits)
        self.notices += recorded.notices
        if self._profile:
            self._profile.begin_recording()

    def open_copy(self, tape: Tape, command: Sequence[str], masker: Masker) -> None:
        from playhead.runner.workspace_run import CopiedWorkspace

        if not command:
            raise UsageError(
                f"{tape.info.run} changed files, so its agent must run in a private copy of them,"
                " which only a command can. Use `playhead replay` or `playhead fork`."
            )
        has_sandbox = bool(self._profile and self._profile.profile.rerun.has_sandbox)
        self._copied = CopiedWorkspace(
            tape, command, self._environment, self._limits, masker, has_sandbox
        )
        self._workspace, self._masker = self._copied, masker
        if self._profile:
            self._profile.begin_rerun(self._copied, masker)

    def open_seal(self, wanted: bool | None) -> None:
        """By default, a run with a workspace is sealed."""
        if not (self._workspace is not None if wanted is None else wanted):
            return
        from playhead.workspace.namespaces import Seal, may_seal

        if may_seal(self._environment):
            self._seal = Seal(endpoint().folder, endpoint().port, endpoint().listen_also)
        else:
            self.notices.append(
                "only HTTP and MCP were held back: this system allows no network namespace."
            )

    @property
    def info(self) -> Workspace | None:
        info = self._workspace.info if self._workspace else None
        if info and self._profile:
            return structs.replace(info, agent=self._profile.info(self._masker))
        return info

    @property
    def folders(self) -> list[Path]:
        """Where the agent's files are: its working folder, and those above it in the workspace."""
        if self._workspace is None or (cwd := self._workspace.info.cwd) is None:
            return [Path.cwd()]
        root = self._copied.copy.folder if self._copied else Path(self._workspace.info.root)
        return [root / each for each in (Path(cwd), *Path(cwd).parents)]

    @property
    def is_sealed(self) -> bool:
        return self._seal is not None

    @property
    def seal_has_stopped(self) -> bool:
        return bool(self._seal and self._seal.has_stopped)

    @property
    def is_contained(self) -> bool:
        return bool(self._seal or self._copied)

    def attach(self, session: Session, app: SessionApp) -> None:
        self._masker = session.masker
        if self._workspace:
            self._workspace.attach(session)
        if self._seal:
            app.proxy.relay.client.loopback_socket = self._seal.inner_socket

    def admit(self) -> None:
        """Lets a sealed agent in, once its session is served."""
        if self._seal:
            self._seal.start()

    def for_agent(self, words: list[str], variables: dict[str, str | None]) -> Launch:
        if self._profile:
            words, variables = self._profile.launch(words, variables, self._copied)
        seal = self._seal.plan if self._seal else None
        if self._copied:
            return Launch(self._copied.command(words, seal), self._copied.variables | variables)
        if seal:
            from playhead.workspace.namespaces import entering

            words = [*entering({"seal": seal}), *words]
        return Launch(words, variables)

    def for_check(self, words: Sequence[str]) -> Launch:
        """It runs on the files that the agent has left, and is not sealed."""
        if self._copied:
            return Launch(self._copied.command(words, None), self._copied.variables)
        return Launch(list(words), {})

    def escape(self) -> str | None:
        """Says which of the user's own files have changed, if any have."""
        if self._copied is None:
            return None
        if modes := self._copied.put_modes_back():
            return (
                "Modes of your own files changed during the run, and were put back:"
                f" {some_of(modes)}. Unless it was you, a command of the run has reached outside"
                " its copy."
            )
        if not (paths := self._copied.escaped()):
            return None
        return (
            f"Your own files changed during the run: {some_of(paths)}. Nothing here could prevent"
            " that, so unless it was you, a command of the run has written outside its copy."
        )

    def finish(self, has_failed: bool) -> FileFindings:
        files = self._workspace.finish() if self._workspace else FileFindings()
        if (has_failed or files.at_end) and self._copied and self._copied.guarded:
            self.notices.append(
                f"any write to {self._copied.guarded[0]} itself was denied, as on Linux was a new"
                " file directly in a folder above it. PLAYHEAD_WRITE_GUARD=0 allows them."
            )
        return files

    def close(self, is_kept: bool) -> None:
        """`is_kept` says whether a run was stored."""
        if self._seal:
            self._seal.close()
        if self._workspace:
            self._workspace.close(is_kept)
