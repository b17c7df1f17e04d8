"""Writes a run's files, as they were at one step, into a folder of the user's."""

import math
from collections.abc import Mapping
from pathlib import Path

from playhead.model.errors import UsageError
from playhead.model.file_history import FileHistory
from playhead.model.tape import Tape
from playhead.runner.catalog import secrets_in
from playhead.runner.workspace_run import users_folder
from playhead.secrets.masker import Masker
from playhead.workspace.restore import Restorer


def check_out(
    tape: Tape, at: int | None, folder: Path, environment: Mapping[str, str]
) -> list[str]:
    """Returns the files that could not be restored exactly."""
    run, workspace, history = tape.info.run, tape.info.workspace, FileHistory(tape)
    if workspace is None:
        raise UsageError(f"{run} has no workspace. Record it with --workspace DIR.")
    if at is not None and not 0 <= at < len(tape.steps):
        raise UsageError(f"There is no step {at}: {run} has {tape.extent}.")
    if at is None:
        files, git = history.files(math.inf), history.git(math.inf)
    else:
        files, git = history.before(tape.steps[at])
    masker = Masker(secrets_in(environment), agents_own=True)
    source, target = users_folder(workspace), folder.resolve()
    restorer = Restorer(workspace, target, source, history.objects, masker)
    try:
        if folder.is_symlink() or (folder.exists() and (folder.is_file() or any(folder.iterdir()))):
            raise UsageError(f"{folder} is not empty. Name a new folder.")
        restorer.begin()
        if restorer.base:
            restorer.put_base()
        restorer.put_files(files)
        restorer.put_empty_folders()
        restorer.put_first_git(git)
        restorer.stand_alone(git)
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}.") from error
    return list(restorer.inexact)
