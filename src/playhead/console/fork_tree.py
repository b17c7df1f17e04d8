"""A run's forks, and theirs, as a tree."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from playhead.model.runs import Origin, RunInfo, Summary

# Templates render the tree by recursion. Deeper forks join the last level.
_DEEPEST = 12


@dataclass
class Branch:
    name: str
    origin: Origin | None = None
    summary: Summary | None = None
    depth: int = 0
    forks: list["Branch"] = field(default_factory=list)


def fork_tree(root: RunInfo, descendants: Iterable[tuple[RunInfo, Summary | None]]) -> Branch:
    """A fork whose parent was removed hangs from its nearest ancestor that is left."""
    tree = Branch(root.run)
    by_trace_id = {root.trace_id: tree}
    for info, summary in sorted(descendants, key=lambda each: len(each[0].lineage)):
        ancestors = (by_trace_id.get(each.trace_id) for each in reversed(info.lineage[:-1]))
        parent = next(filter(None, ancestors), tree)
        branch = Branch(info.run, info.fork, summary, parent.depth + 1)
        parent.forks.append(branch)
        if branch.depth < _DEEPEST:
            by_trace_id[info.trace_id] = branch
    return tree
