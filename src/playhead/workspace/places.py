"""What this machine keeps of a workspace beside the store: its base commit, and spare copies."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from playhead.model.errors import UsageError
from playhead.model.files import Workspace
from playhead.model.values import digest
from playhead.tape_files.locations import user_folder
from playhead.workspace.git import repository_at


def copies_folder(workspace: Workspace | None = None) -> Path:
    """The runs of one folder share their copies, which then differ by little."""
    folder = user_folder("XDG_CACHE_HOME", ".cache") / "copies"
    return folder / digest(os.fsencode(workspace.root)).hex()[:12] if workspace else folder


def base_folder(workspace: Workspace) -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "bases" / workspace.key


def keep_base(workspace: Workspace, root: Path) -> Path:
    """Hard links to the repository's objects. They take no room until git drops its own."""
    kept = base_folder(workspace)
    if kept.exists():
        return kept
    clones = filter(None, (repository_at(each) for each in (root, Path(workspace.root))))
    git = next((each for each in clones if each.has(workspace.base)), None)
    if git is None:
        raise UsageError(
            f"The run starts from commit {workspace.base[:12]}, which {root} does not have. Run"
            " this in a clone that has it, or fetch it."
        )
    kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = kept.with_name(f"{kept.name}.{uuid4().hex[:8]}")
    try:
        link_objects(git.common_folder, draft)
        # Another trial may have been quicker.
        with suppress(OSError):
            draft.rename(kept)
    except OSError as error:
        raise UsageError(f"Cannot keep the base commit in {kept.parent}: {error}.") from error
    finally:
        remove(draft)
    return kept


def link_objects(source: Path, folder: Path) -> None:
    """From one repository's folder to another's."""
    shutil.copytree(source / "objects", folder / "objects", copy_function=_link, dirs_exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.copy(source / "shallow", folder)
    if (source / "lfs/objects").is_dir():
        shutil.copytree(source / "lfs/objects", folder / "lfs/objects", copy_function=_link)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy(source, target)


def forget(workspace: Workspace) -> None:
    remove(base_folder(workspace))
    remove(copies_folder(workspace))


def remove(path: Path) -> None:
    """Whatever it is, and also where an agent has left it read-only. A link is not followed."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for inner in path.iterdir():
            remove(inner)
        path.rmdir()
