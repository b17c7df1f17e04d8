"""The diff of two runs."""

from typing import Annotated, Any

from litestar import get
from litestar.params import Parameter

from playhead.console import differences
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
from playhead.views.diffs import diff_view


@get("/diff", sync_to_thread=True)
def diff_page(
    request: Request, a: Typed = "", b: Typed = "", part: Annotated[int, Parameter(ge=1)] = 1
) -> Html:
    recent = recent_runs(request)
    pairs = [(a or row.summary.parent, row.summary.run) for row in recent]
    suggested = [(first, second) for first, second in pairs if first and first != second][:8]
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
        "part": part,
        "parts": len(parts),
    }
    return page(request, "diff.html", **context)


ROUTES = (diff_page,)
