"""One command's coding agent, where it has a profile."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from playhead.model.errors import UsageError
from playhead.model.files import AgentInfo, Memory
from playhead.model.tape import Tape
from playhead.profiles import memory, order_setting, starting
from playhead.profiles.commands import recognise
from playhead.profiles.loading import Profile, agent_of, memory_kinds, profile_of
from playhead.secrets.masker import Masker
from playhead.session.known_agent import KnownAgent
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from playhead.runner.workspace_run import CopiedWorkspace
    from playhead.workspace.guard import Witness


class ProfileRun:
    @classmethod
    def of(
        cls, command: Sequence[str], tape: Tape, environment: Mapping[str, str]
    ) -> ProfileRun | None:
        """A run's profile also holds where a script starts its agent."""
        found = recognise(command)
        profile = found.profile if found else profile_of(tape)
        return cls(profile, command, tape, environment) if profile else None

    def __init__(
        self, profile: Profile, command: Sequence[str], tape: Tape, environment: Mapping[str, str]
    ) -> None:
        """Raises UsageError for a re-run that cannot work."""
        self._recorded = recorded = agent_of(tape)
        self.profile, self.agent = profile, KnownAgent(profile, recorded)
        self._environment, self._is_rerun = environment, bool(tape.records)
        self._memory = self._memory_of(tape)
        self._memory_folder: Path | None = None
        self._witnesses: dict[str, Witness] = {}
        self.own_variables: dict[str, str] = {}
        self._unrepeatable = self._order_setting = self._given_settings = ""
        if found := recognise(command):
            if profile.settings:
                self._given_settings = json.dumps(starting.given_settings(found))
            self.own_variables = starting.own_variables(found, environment)
            self._unrepeatable = starting.why_unrepeatable(found, os.isatty(0) and os.isatty(1))
        if recorded and recorded.unrepeatable:
            raise UsageError(
                f"{tape.info.run} cannot be run again, because {recorded.unrepeatable}. `show`,"
                " `diff` and `checkout` work on it."
            )
        if self._is_rerun and self._unrepeatable:
            raise UsageError(f"This command cannot replay a run, because {self._unrepeatable}.")

    def _memory_of(self, tape: Tape) -> Memory | None:
        if self._recorded and self._recorded.memory:
            return self._recorded.memory
        # A recording that was killed has not stored it.
        if kept := self.profile.project_memory:
            asked = (b"".join(s.request.envelope.fields.values()) for s in tape.model_steps[:3])
            return memory.named_in(b"".join(asked), kept)
        return None

    def begin_recording(self) -> None:
        from playhead.runner.agent_state import witness_of

        for each in self.profile.user_memory:
            self._witnesses[each] = witness_of(each, self.profile, self._environment)

    def begin_rerun(self, workspace: CopiedWorkspace, masker: Masker) -> None:
        from playhead.runner.agent_state import give_memory, keep_apart

        profile, environment, held = self.profile, self._environment, self._memory or Memory()
        held = Memory(held.folder, masker.restored(held.index.encode()).decode())
        self._memory_folder = give_memory(profile, held, environment, workspace)
        keep_apart(
            profile, self._recorded.written if self._recorded else (), environment, workspace
        )

    def kinds(self, folders: Sequence[Path]) -> tuple[str, ...]:
        """What may vary, for the agent as it is set up in `folders` and in the user's home."""
        if setting := self.profile.unordered.setting:
            self._order_setting = order_setting.digest_of(
                setting, self._environment, folders, self._given_settings
            )
        recorded = self._recorded
        kinds = self.profile.kinds(not recorded or recorded.order_setting == self._order_setting)
        return kinds + memory_kinds(self.profile, recorded)

    @property
    def environment(self) -> dict[str, str]:
        """For the calls that Playhead makes in the agent's place."""
        own = starting.network_variables(self.own_variables)
        # A name in lower case would beat the same name in capitals.
        replaced = {name.upper() for name in own}
        return {n: v for n, v in self._environment.items() if n.upper() not in replaced} | own

    def info(self, masker: Masker | None) -> AgentInfo:
        """The memory is left out until there is a `masker`."""
        name, version, held = (
            self.profile.name,
            self.agent.version,
            self._memory or self.agent.memory,
        )
        held = Memory(held.folder, masker.mask_text(held.index)) if held and masker else None
        written = tuple(each for each, witness in self._witnesses.items() if witness.written())
        written += self._recorded.written if self._recorded else ()
        return AgentInfo(name, version, self._unrepeatable, self._order_setting, held, written)

    @property
    def warning(self) -> str:
        if not self._unrepeatable:
            return ""
        return (
            "this session will be recorded for `show`, `diff` and `checkout`. It cannot be replayed"
            f" or forked, because {self._unrepeatable}."
        )

    def launch(
        self, command: list[str], variables: starting.Variables, workspace: CopiedWorkspace | None
    ) -> tuple[list[str], starting.Variables]:
        from playhead.hooks.mcp_stdio import wrapped_command
        from playhead.runner.workspace_run import users_folder
        from playhead.workspace.git import repository_at

        if (found := recognise(command)) is None:
            return command, variables
        environment, folder = self._environment, Path(mkdtemp(dir=endpoint().folder))
        if workspace:
            if workspace.guarded:
                starting.make_folders(found, environment)
            projects = [users_folder(workspace.info)]
            # The settings of a linked worktree are under the main one's path.
            if git := repository_at(projects[0]):
                projects.append(git.common_folder.parent)
            found = starting.with_project_setting(
                found, environment, projects, workspace.root, folder
            )
        # Without the server's name, which the agent's side adds.
        wrapper = wrapped_command([])[:-1]
        return starting.prepare(
            found,
            variables,
            environment,
            folder=folder,
            wrapper=wrapper,
            is_rerun=self._is_rerun,
            memory=self._memory_folder,
        )
