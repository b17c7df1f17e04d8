"""What a step did to the workspace's files, and how two runs left them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from msgspec import Struct

from playhead.model.file_history import FileHistory, patch_of
from playhead.model.files import FileChange, FileState, is_same
from playhead.model.tape import ModelStep, Step, Tape

Kind: TypeAlias = Literal["added", "deleted", "changed"]

_MOST_PATCHES = 200
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(,0)?")


class FileView(Struct, frozen=True):
    path: str
    change: Kind
    lines_added: int
    lines_removed: int
    patch: str
    """Empty for a binary or large file, and where only its place or mode changed."""


class FileDifference(Struct, frozen=True):
    """A file that two runs left differently."""

    path: str
    a: Kind | None
    b: Kind | None
    """What the run did to it. None if it left the file as it found it."""
    patch: str
    """From `a` to `b` if both wrote it, and else the change of the one that did."""


class PatchLine(NamedTuple):
    text: str
    """With its mark."""
    number: int | None
    """In the new file, or for a removed line in the old one. None for a heading."""


_views: WeakKeyDictionary[Tape, dict[int | None, list[FileView]]] = WeakKeyDictionary()


def file_views(tape: Tape, step: Step | None) -> list[FileView]:
    """None stands for what the agent changed outside any step."""
    if not tape.snapshots:
        return []
    if tape not in _views:
        history = FileHistory(tape)
        _views[tape] = {
            None if each is None else each.index: [_view(*pair) for pair in changes.items()]
            for each in (None, *tape.steps)
            if (changes := history.of(each))
        }
    return _views[tape].get(None if step is None else step.index, [])


def changes_files(tape: Tape) -> bool:
    return any(each.changes and not each.is_start for each in tape.snapshots)


def files_changed_by(tape: Tape, step: Step) -> list[FileView]:
    """For an answer, also what the tools that it asked for changed."""
    steps: list[Step] = [step, *step.tools] if isinstance(step, ModelStep) else [step]
    return [view for each in steps for view in file_views(tape, each)]


def net_changes(tape: Tape) -> list[tuple[FileView, list[int]]]:
    """Each file that the run left changed, from its start to its end, and the steps that did it."""
    if not tape.snapshots:
        return []
    history, steps, patches = FileHistory(tape), defaultdict(list), defaultdict(list)
    for step in tape.steps:
        for view in file_views(tape, step):
            steps[view.path].append(step.index)
    for snapshot in tape.snapshots:
        for path, change in () if snapshot.is_start else snapshot.changes.items():
            patches[path].append(change.patch)
    found = []
    for path, change in sorted(history.in_all().items()):
        held = change.after and history.objects.get(change.after.id)
        if len(patches[path]) > 1 and (held or not change.after):
            end = held.data if held else b""
            if (start := _undone(end, patches[path])) is not None:
                change = change._replace(patch=patch_of(start, end))
        found.append((_view(path, change), steps[_shown(path)]))
    return found


def _undone(content: bytes, patches: list[str]) -> bytes | None:
    """A file before these patches, as a run does not hold the files of its base commit.

    None if they do not lead there, as when one is cut short.
    """
    lines = content.decode(errors="replace").splitlines()
    for patch in reversed(patches):
        if not patch or patch.endswith("\n...\n"):
            return None
        for hunk in reversed(re.split(r"(?m)^(?=@@ )", patch)[1:]):
            heading, *body = hunk.split("\n")[:-1] or [""]
            if not (found := _HUNK.match(heading)):
                return None
            at = int(found[2]) - (not found[3])
            old, new = ([line[1:] for line in body if line[:1] != mark] for mark in "+-")
            if lines[at : at + len(new)] != new:
                return None
            lines[at : at + len(new)] = old
    return "".join(f"{line}\n" for line in lines).encode()


def patch_lines(patch: str) -> Iterator[PatchLine]:
    old = new = 0
    for line in patch.split("\n")[:-1]:
        if found := _HUNK.match(line):
            old, new = int(found[1]), int(found[2])
        if (mark := line[:1]) in ("+", "-", " "):
            yield PatchLine(line, old if mark == "-" else new)
            old, new = old + (mark != "+"), new + (mark != "-")
        else:
            yield PatchLine(line, None)


def _view(path: str, change: FileChange) -> FileView:
    marks = [line[:1] for line in change.patch.split("\n")]
    return FileView(_shown(path), change.kind, marks.count("+"), marks.count("-"), change.patch)


def _shown(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_differences(a: Tape, b: Tape) -> list[FileDifference]:
    """Among the files that either run changed."""
    if not (a.info.workspace and b.info.workspace):
        return []
    histories = FileHistory(a), FileHistory(b)
    changes, ends = [each.in_all() for each in histories], [each.files() for each in histories]
    held = histories[0].objects | histories[1].objects

    def content(state: FileState | None) -> bytes | None:
        return b"" if state is None else held[state.id].data if state.id in held else None

    found: list[FileDifference] = []
    for path in sorted(changes[0].keys() | changes[1].keys()):
        first, second = (each.get(path) for each in changes)
        either = first or second
        assert either is not None
        states = [end.get(path, either.before) for end in ends]
        if is_same(*states):
            continue
        old, new = map(content, states)
        patch = "" if first and second else either.patch
        if first and second and old is not None and new is not None and len(found) < _MOST_PATCHES:
            patch = patch_of(old, new)
        kinds = (None if each is None else each.kind for each in (first, second))
        found.append(FileDifference(_shown(path), next(kinds), next(kinds), patch))
    return found


def difference_text(difference: FileDifference, a: str, b: str) -> str:
    """`a` and `b` are the runs' names."""
    if difference.a and difference.b:
        return f"{difference.a} in {a} (-), {difference.b} in {b} (+)"
    return f"{difference.a or difference.b} only in {a if difference.a else b}"


def size_text(view: FileView) -> str:
    return f"+{view.lines_added:,} -{view.lines_removed:,}" if view.patch else ""
