"""Gives one repository of a copy its recorded state, and the user's settings."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from playhead.model.files import GitObject, GitState, is_safe_path
from playhead.workspace.git import Git, object_id
from playhead.workspace.ignored import Mirror
from playhead.workspace.moving import Move
from playhead.workspace.places import remove

# With these a copy's git would act on the user's repository, or misread its own.
_NOT_COPIED = (
    "core.worktree",
    "core.bare",
    "core.repositoryformat",
    "core.sparse",
    "extensions.",
    "lfs.storage",
    "core.splitindex",
    "branch.",
)


def put_state(
    root: Path, state: GitState, is_index_of: str, converted: Iterable[str], like: str
) -> None:
    """Git may hold the `converted` files with other line ends. `like` is an id of its kind."""
    git = Git(root)
    (root / ".git/index.lock").unlink(missing_ok=True)
    refs = {
        name: at for name, at in state.refs.items() if is_safe_path(name) and name[:5] == "refs/"
    }
    if state.head and is_safe_path(state.branch) and state.branch.startswith("refs/"):
        refs[state.branch] = state.head
    asked = "".join(f"{at}\n" for at in refs.values() if at.isalnum()).encode()
    known = git("cat-file", "--batch-check", given=asked).decode().splitlines()
    commits = {line.split()[0] for line in known if " commit " in line}
    remove(root / ".git/refs/heads")
    (root / ".git/packed-refs").unlink(missing_ok=True)
    for name, at in refs.items():
        if at in commits or at in refs:
            (ref := root / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(f"{at}\n" if at in commits else f"ref: {at}\n")
    (root / ".git/HEAD").write_text(f"ref: {state.branch}\n" if state.branch else f"{state.head}\n")
    if not state.head:
        git("read-tree", "--empty")
    elif state.head != is_index_of:
        git("read-tree", "--reset", state.head, may_fail=True)
        # Else `git apply --index` and the like would take each file for changed.
        git("update-index", "-q", "--refresh", may_fail=True)
    if state.upstream.count("/") > 2 and state.branch.startswith("refs/heads/"):
        remote, name = state.upstream.split("/", 3)[2:]
        branch = f"branch.{state.branch.removeprefix('refs/heads/')}"
        git("config", f"{branch}.remote", remote, may_fail=True)
        git("config", f"{branch}.merge", f"refs/heads/{name}", may_fail=True)
    absent = "0" * len(like)
    entries = [
        os.fsencode(f"{each.mode:o} {each.id}\t{path}\0" if each else f"0 {absent}\t{path}\0")
        for path, each in state.staged.items()
    ]
    if unsure := set(converted).difference(state.staged):
        # Git takes a file of another size for changed, unless its entry has no size.
        listed = git.paths("ls-files", "-z", "--stage")
        entries += [os.fsencode(f"{e}\0") for e in listed if e.split("\t", 1)[1] in unsure]
    if entries:
        git("update-index", "-z", "--index-info", given=b"".join(entries))


def write_objects(
    folder: Path, objects: Mapping[str, GitObject], unmask: Callable[[bytes], bytes]
) -> None:
    parents: dict[str, str] = {}
    for id, (kind, masked) in objects.items():
        file, data = folder / "objects" / id[:2] / id[2:], unmask(masked)
        if not file.exists() and object_id(data, id, kind) == id:
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(zlib.compress(b"%b %d\0%b" % (kind.encode(), len(data), data), 1))
            heading = data.partition(b"\n\n")[0] if kind == "commit" else b""
            parents |= {each.decode(): id for each in re.findall(rb"\nparent (\w+)", heading)}
    # Of a repository that the agent has cloned, a run has only the last commits.
    unheld = parents.keys() - objects.keys()
    if missing := unheld - dict(Git(folder.parent).objects(unheld)).keys():
        with (folder / "shallow").open("a") as shallow:
            shallow.writelines(f"{parents[each]}\n" for each in sorted(missing))


def copy_settings(users: Git, folder: Path, move: Move | None) -> None:
    with suppress(OSError):
        shutil.copy(users.common_folder / "info/exclude", folder / "info")
    hooks = Mirror(users.common_folder, folder, move, (0, 0))
    hooks.copy((users.common_folder / "hooks").resolve(), folder / "hooks")
    entries = users.paths("config", "--local", "-z", "--list")
    with (folder / "config").open("a", errors="surrogateescape") as config:
        config.writelines(_config_lines(map(move.text, entries) if move else entries))


def _config_lines(entries: Iterable[str]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    for entry in entries:
        key, has_value, value = entry.partition("\n")
        if key.startswith(_NOT_COPIED) or key.endswith(".pushurl"):
            continue
        section, *middle, name = key.split(".")
        heading = f"[{section} {quoted('.'.join(middle))}]" if middle else f"[{section}]"
        yield f"{heading}\n\t{name} = {quoted(value) if has_value else 'true'}\n"
        if section == "remote" and name == "url" and _is_folder(value):
            # No seal stops a push to a folder.
            yield "\tpushurl = /dev/null/withheld-by-playhead\n"


def _is_folder(url: str) -> bool:
    """To git, a colon makes a host's name only before the first slash."""
    return ":" not in url.partition("/")[0] or url.startswith("file:")
