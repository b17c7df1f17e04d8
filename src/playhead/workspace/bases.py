"""Keeps the commits that a run starts from: the workspace's own, and those of repositories in it.

Their objects are hard links to the user's, which take no room until git drops its own.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.files import Workspace, is_safe_path
from playhead.workspace.git import Git, make_repository, repository_at
from playhead.workspace.places import base_folder, hold, remove, restored_base


def with_bases(workspace: Workspace, repositories: Mapping[str, Git]) -> Workspace:
    heads = {prefix: head for prefix, git in sorted(repositories.items()) if (head := git.head)}
    # One tree cannot hold two kinds of id, and a header holds only text.
    size = len(next(iter(heads.values()), ""))
    inner = [(p[:-1], h) for p, h in heads.items() if p and len(h) == size and p.isprintable()]
    return structs.replace(workspace, base=heads.get("", ""), inner=tuple(inner))


def base_commits(workspace: Workspace) -> dict[str, str]:
    """By the repository's prefix, outer ones first."""
    inner = {f"{path}/": commit for path, commit in sorted(workspace.inner) if is_safe_path(path)}
    return {prefix: commit for prefix, commit in ({"": workspace.base} | inner).items() if commit}


def keep_base(workspace: Workspace, root: Path) -> str:
    """Returns what git calls all of their files together. Empty if there is no commit."""
    if not (commits := base_commits(workspace)):
        return ""
    kept = base_folder(workspace)
    try:
        if not kept.exists():
            _keep(workspace, root, commits)
        hold(kept)
        return (kept / "files").read_text() if commits.keys() - {""} else workspace.base
    except OSError as error:
        raise UsageError(f"Cannot keep the base commit in {kept.parent}: {error}.") from error


def _keep(workspace: Workspace, root: Path, commits: dict[str, str]) -> None:
    restored = restored_base(workspace)
    holders = (
        [restored]
        if os.path.isdir(restored)
        else [_holder(workspace, root, *each) for each in commits.items()]
    )
    kept = base_folder(workspace)
    kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = kept.with_name(f"{kept.name}.{uuid4().hex[:8]}")
    try:
        make_repository(draft, next(iter(commits.values())))
        for folder in dict.fromkeys(holders):
            link_objects(folder, draft)
        if commits.keys() - {""}:
            (draft / "files").write_text(_joined_tree(Git(draft, draft), commits))
        # Another trial may have been quicker.
        with suppress(OSError):
            draft.rename(kept)
    finally:
        remove(draft)


def _holder(workspace: Workspace, root: Path, prefix: str, commit: str) -> Path:
    """The folder of a repository that has the commit."""
    for clone in (root, Path(workspace.root)):
        places = [repository_at(clone / prefix)]
        if prefix and (outer := repository_at(clone)):
            # A submodule may have been taken out since, and a worktree's commits are the outer's.
            places += [Git(clone, outer.own_folder / "modules" / prefix), outer]
        if git := next((each for each in places if each and each.has(commit)), None):
            return git.common_folder
    way_out = (
        "Run `git submodule update --init --recursive`, or fetch that commit there."
        if prefix
        else "Run this in a clone that has it, or fetch it."
    )
    raise UsageError(
        f"The run starts from commit {commit[:12]}, which {root / prefix} does not have. {way_out}"
    )


def _joined_tree(git: Git, commits: dict[str, str]) -> str:
    """One tree in which each inner repository is a plain folder."""
    entries = [
        entry.replace("\t", f"\t{prefix}", 1)
        for prefix, commit in commits.items()
        for entry in git.paths("ls-tree", "-rz", commit)
    ]
    # An inner file takes the place of its submodule's entry.
    git("update-index", "-z", "--index-info", given=os.fsencode("\0".join([*entries, ""])))
    return git("write-tree", "--missing-ok").decode().strip()


def link_objects(source: Path, folder: Path) -> None:
    """Adds one repository's to another's."""
    lists = shutil.ignore_patterns("info", "multi-pack-index*")
    for name in ("objects", "lfs/objects"):
        if (source / name).is_dir():
            shutil.copytree(
                source / name, folder / name, ignore=lists, copy_function=_link, dirs_exist_ok=True
            )
    for name in ("shallow", "objects/info/alternates"):
        with suppress(FileNotFoundError):
            lines = os.fsdecode((source / name).read_bytes()).splitlines()
            if name != "shallow":
                lines = [str(source / "objects" / line) for line in lines]
            with (folder / name).open("a", errors="surrogateescape") as file:
                file.writelines(f"{line}\n" for line in lines)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy(source, target)
