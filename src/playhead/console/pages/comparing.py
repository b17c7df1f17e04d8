"""The diff of two runs."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from litestar import get
from litestar.params import Parameter

from playhead.console import differences
from playhead.console.family import parent_of
from playhead.console.pages.common import (
    Html,
    Request,
    Typed,
    page,
    recent_runs,
    tape_named,
)
from playhead.model.errors import RunNotFound
from playhead.profiles.diffing import compare_runs
from playhead.server.errors import as_api_error
from playhead.server.routing import runs_of
from playhead.store.listing import Listed
from playhead.views.diffs import diff_view
from playhead.views.ending import shortfall


@get("/diff", sync_to_thread=True)
def diff_page(
    request: Request, a: Typed = "", b: Typed = "", part: Annotated[int, Parameter(ge=1)] = 1
) -> Html:
    recent = recent_runs(request)
    suggested = [] if a and b else list(islice(_suggested(request, a, recent), 8))
    context: dict[str, Any] = {
        "a": a,
        "b": b,
        "recent": recent,
        "suggested": suggested,
        "diff": None,
    }
    if not (a and b):
        return page(request, "diff.html", **context)
    try:
        comparison = compare_runs(tape_named(request, a), tape_named(request, b))
    except RunNotFound as error:
        return page(request, "diff.html", as_api_error(error), **context)
    parts = differences.pages_of(differences.pairs_of(comparison))
    part = min(part, len(parts))
    context |= {
        "diff": diff_view(comparison),
        "stretches": differences.stretches_of(parts[part - 1]),
        "sides": differences.sides,
        "sides_of": differences.sides_of,
        "comparison": comparison,
        "shortfalls": [(each.info.run, shortfall(each)) for each in (comparison.a, comparison.b)],
        "part": part,
        "parts": len(parts),
    }
    return page(request, "diff.html", **context)


def _suggested(request: Request, a: str, recent: list[Listed]) -> Iterator[tuple[str, str]]:
    """Each recent run with the one that was named, or else with its parent."""
    runs = runs_of(request)
    for name, is_fork in ((row.summary.run, row.summary.parent) for row in recent):
        with suppress(RunNotFound):
            first = a or (is_fork and parent_of(runs, runs.find(name).info))
            if first and first != name:
                yield first, name


ROUTES = (diff_page,)
