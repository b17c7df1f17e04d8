"""Keeps a re-run of a coding agent from changing what the agent keeps in the user's home."""

from collections.abc import Mapping
from pathlib import Path

from playhead.model.errors import UsageError
from playhead.model.files import Memory
from playhead.profiles import memory
from playhead.profiles.loading import Profile
from playhead.profiles.starting import settings_path
from playhead.runner.workspace_run import CopiedWorkspace
from playhead.workspace.guard import Witness, is_lifted


def witness_of(entry: str, profile: Profile, environment: Mapping[str, str]) -> Witness:
    """`entry` is one of the profile's `user_memory`."""
    unpacked = [settings_path(each, environment) for each in profile.unpacked]
    return Witness([settings_path(entry, environment)], unpacked)


def keep_apart(
    profile: Profile,
    written: tuple[str, ...],
    environment: Mapping[str, str],
    workspace: CopiedWorkspace,
) -> None:
    """Raises UsageError if the user's memory would get what the recording has `written` to it."""
    for each in profile.rerun.private:
        workspace.drop_writes_to(settings_path(each, environment))
    for each in profile.user_memory:
        if workspace.drop_writes_to(path := settings_path(each, environment)):
            continue
        if is_lifted(environment):
            continue
        if each in written:
            raise UsageError(
                f"The recording changed {path}, and running it again would too: a copy takes its"
                " place only if it exists, and Linux allows namespaces. To allow the change, set"
                " PLAYHEAD_WRITE_GUARD=0."
            )
        workspace.watch(witness_of(each, profile, environment))


def give_memory(
    profile: Profile, held: Memory, environment: Mapping[str, str], workspace: CopiedWorkspace
) -> Path | None:
    """Returns the folder that the agent is to use."""
    if (kept := profile.project_memory) is None:
        return None
    projects, cwd = settings_path(kept.projects, environment), workspace.cwd
    name = memory.own_name(workspace.copy.scratch)
    if kept.names:
        if not workspace.is_started_apart:
            if is_lifted(environment):
                return None
            raise UsageError(
                f"{profile.label} would use and change your own memory of {cwd}: this system cannot"
                " mount a copy there. Record it from within its workspace. To allow the change, set"
                " PLAYHEAD_WRITE_GUARD=0."
            )
        names = settings_path(kept.names, environment)
        name = memory.registered_name(names, projects, kept.marker, cwd) or memory.own_name(
            Path(cwd)
        )
    try:
        folder = workspace.own_folder_at(projects / name)
        memory.write(held, kept, folder / kept.folder)
        if kept.marker:
            (folder / kept.marker).write_text(cwd)
    except OSError as error:
        raise UsageError(f"Cannot give {profile.label} a memory of its own: {error}.") from error
    return projects / name / kept.folder
