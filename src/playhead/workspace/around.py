"""The repository that a workspace is a folder of. A copy's git shows it as it was at the start.

Its other files stay as they are now, since the agent's own code may be among them.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from playhead.model.files import Around, Workspace, is_safe_path
from playhead.workspace.bases import link_objects
from playhead.workspace.git import Git, GitFailed, make_repository
from playhead.workspace.ignored import Mirror
from playhead.workspace.moving import Move
from playhead.workspace.places import base_folder, copies_folder, hold, restored_base
from playhead.workspace.repositories import copy_settings, put_state

_MOST_PATHS = 1000
_KEPT = "around"


def record_around(workspace: Workspace, outer: Git) -> Around | None:
    """None for a repository that is a home folder, or whose state does not fit in a header."""
    if copies_folder().resolve().is_relative_to(outer.root):
        return None
    way = str(Path(workspace.root).relative_to(outer.root))
    with suppress(GitFailed, OSError):
        state, listed = outer.state(), outer.paths("status", "--porcelain", "--no-renames", "-z")
        changed = [each[3:].rstrip("/") for each in listed if not _is_near(each[3:], way)]
        paths = [way, *changed, *state.staged]
        if state.head and len(paths) <= _MOST_PATHS and all(map(str.isprintable, paths)):
            base_folder(workspace).mkdir(mode=0o700, parents=True, exist_ok=True)
            hold(base_folder(workspace))
            make_repository(_kept(workspace), state.head)
            link_objects(outer.common_folder, _kept(workspace))
            return Around(way, state, tuple(changed))
    return None


def holder_of(workspace: Workspace, source: Path, outer: Git | None) -> Path | None:
    """The objects of the recorded repository, if `outer` is it and they can be had."""
    around = workspace.around
    if not (around and outer and is_safe_path(around.way) and outer.root / around.way == source):
        return None
    gits = Git(source, _kept(workspace)), Git(source, restored_base(workspace) / _KEPT), outer
    return next((each.common_folder for each in gits if each.has(around.git.head)), None)


def put_around(around: Around, top: Path, outer: Git, holder: Path, move: Move | None) -> None:
    """`top` stands for the outer root, and holds the copy. With a `move`, nothing is mounted."""
    make_repository(folder := top / ".git", around.git.head)
    (folder / "objects/info/alternates").write_text(f"{holder / 'objects'}\n")
    with suppress(FileNotFoundError):
        (folder / "shallow").write_bytes((holder / "shallow").read_bytes())
    copy_settings(outer, folder, move)
    changed = [p for p in around.changed if is_safe_path(p) and not _is_near(p, around.way)]
    if move:
        rules = [str(each / ".gitignore") for each in Path(around.way).parents]
        Mirror(outer.root, top, move, (0, 0)).bring([*changed, *rules])
    put_state(top, around.git, "", (), around.git.head)

    # Outside the workspace, git is to show only the changes that it showed then.
    git, shown = Git(outer.root, folder), set(changed)
    tracked = git.paths("ls-files", "-z")
    hidden = [path for path in tracked if path not in shown and not _is_near(path, around.way)]
    git.paths("update-index", "--assume-unchanged", "-z", "--stdin", given=hidden)
    new = git.paths("ls-files", "-z", "--others", "--exclude-standard", "--directory")
    with (folder / "info/exclude").open("ab") as exclude:
        for path in new:
            if path.rstrip("/") not in shown and not _is_near(path, around.way):
                exclude.write(b"\n/" + os.fsencode(re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)))


def _is_near(path: str, way: str) -> bool:
    """It is in the workspace, or a folder above it."""
    path, way = path.rstrip("/") + "/", way + "/"
    return path.startswith(way) or way.startswith(path)


def _kept(workspace: Workspace) -> Path:
    return base_folder(workspace) / _KEPT
