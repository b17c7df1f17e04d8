"""A run's files at each of its steps, and which step changed which."""

import difflib
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from playhead.model.files import FileChange, Files, GitObject, GitState, is_same
from playhead.model.limits import MIB
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import as_text

_LONGEST_PATCH = 64 * 1024
_LARGEST_PATCHED = MIB


class FileHistory:
    """Snapshots are taken as each model call arrives, and at the end."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    @cached_property
    def objects(self) -> dict[str, GitObject]:
        return {id: held for each in self._tape.snapshots for id, held in each.objects.items()}

    @cached_property
    def base(self) -> Files:
        """Of each file that any snapshot has, its state in the base commit."""
        changes = (each.changes for each in reversed(self._tape.snapshots))
        return {path: change.before for each in changes for path, change in each.items()}

    def files(self, before: float = math.inf) -> Files:
        """Those that may differ from the base commit, before the record of this order."""
        taken = (each for each in self._tape.snapshots if each.is_start or each.order < before)
        return {path: change.after for each in taken for path, change in each.changes.items()}

    def git(self, before: float = math.inf) -> GitState | None:
        taken = (
            each for each in self._tape.snapshots[::-1] if each.is_start or each.order < before
        )
        return next((each.git for each in taken if each.git), None)

    def before(self, step: Step) -> tuple[Files, GitState | None]:
        """Of tools that one answer asked for together, the earlier ones count as done."""
        if isinstance(step, ModelStep):
            return self.files(step.call.order), self.git(step.call.order)
        order = step.issuer.call.order if step.issuer else step.run.order if step.run else 0
        files = self.files(order)
        for sibling in step.issuer.tools[: step.position] if step.issuer else ():
            files |= {path: change.after for path, change in self.of(sibling).items()}
        return files, self.git(order)

    def of(self, step: Step | None) -> dict[str, FileChange]:
        """What a step changed. None stands for the agent itself, outside any tool."""
        return self._by_step.get(step, {})

    def in_all(self) -> dict[str, FileChange]:
        """What the run changed between its start and its end."""
        found: dict[str, FileChange] = {}
        for snapshot in self._tape.snapshots:
            for path, change in () if snapshot.is_start else snapshot.changes.items():
                found[path] = _joined(found.get(path), change)
        return {path: each for path, each in found.items() if not is_same(each.before, each.after)}

    @cached_property
    def _by_step(self) -> dict[Step | None, dict[str, FileChange]]:
        models = self._tape.model_steps
        orders = [step.call.order for step in models]
        found: defaultdict[Step | None, dict[str, FileChange]] = defaultdict(dict)
        running: list[ToolStep] = []
        seen, has_tools = 0, bool(self._tape.tool_steps)
        for snapshot in self._tape.snapshots:
            if snapshot.is_start:
                continue
            reached = bisect_left(orders, snapshot.order)
            running += [tool for step in models[seen:reached] for tool in step.tools]
            seen = reached
            running = [t for t in running if _is_open(t, snapshot.order, models[seen - 1])]
            for path, owner in _owners(snapshot.changes, running).items():
                # An agent that calls no tools acts on the text of an answer.
                step = owner or (models[seen - 1] if seen and not has_tools else None)
                found[step][path] = _joined(found[step].get(path), snapshot.changes[path])
        return found


def _joined(earlier: FileChange | None, later: FileChange) -> FileChange:
    if earlier is None:
        return later
    return FileChange(earlier.before, later.after, earlier.patch + later.patch)


def _is_open(tool: ToolStep, order: int, latest: ModelStep) -> bool:
    return tool.carrier.call.order > order if tool.carrier else tool.issuer is latest


def _owners(paths: Iterable[str], running: list[ToolStep]) -> dict[str, ToolStep | None]:
    """One snapshot covers all the tools that ran together, so their arguments must tell."""
    if len(running) < 2:
        return dict.fromkeys(paths, running[0] if running else None)
    texts = {tool: as_text(tool.call.arguments) for tool in running}

    def likelihood(path: str, tool: ToolStep) -> tuple[int, ...]:
        text, name = texts[tool], tool.call.name.lower()
        only_reads = any(word in name for word in ("read", "grep", "glob", "list", "search"))
        runs_commands = any(word in name for word in ("bash", "shell", "exec", "command"))
        names_it = (path in text) + (path.rpartition("/")[2] in text)
        return not only_reads, names_it, runs_commands, tool.index

    return {path: max(running, key=lambda tool: likelihood(path, tool)) for path in paths}


def patch_of(before: bytes, after: bytes) -> str:
    """The hunks of a unified diff. Empty unless both sides are text of a modest size."""
    if max(len(before), len(after)) > _LARGEST_PATCHED or b"\0" in before or b"\0" in after:
        return ""
    old, new = (side.decode(errors="replace").splitlines() for side in (before, after))
    lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    patch = "".join(f"{line}\n" for line in lines)
    # Whole lines, so that no secret is cut in two before it is masked.
    end = patch.rfind("\n", 0, _LONGEST_PATCH) + 1
    return patch if len(patch) <= _LONGEST_PATCH else f"{patch[:end]}...\n"


def differing(a: Files, b: Files, base: Files) -> list[str]:
    """`base` has the state of a file that only one side lists."""
    return sorted(
        path
        for path in a.keys() | b.keys()
        if not is_same(a.get(path, base.get(path)), b.get(path, base.get(path)))
    )
