"""Outside calls as a terminal shows them."""

from collections.abc import Iterator, Sequence

from playhead.cli.terminal import Cell, count, duration, one_line
from playhead.model.records import OutsideCall
from playhead.model.tape import Tape
from playhead.model.values import as_text
from playhead.views.outside import (
    OutsideView,
    outside_views,
    readable_answer,
    short_name,
    status_text,
)
from playhead.views.readable import unescaped_start

_NAME_WIDTH = 48
_CHARACTERS_SHOWN = 2_000


def outside_rows(
    tape: Tape, calls: Sequence[OutsideCall], most: int | None = None
) -> Iterator[list[Cell]]:
    """In the columns of a run's steps."""
    for view in outside_views(tape, calls[:most]):
        colour = {"ok": "", "error": "red"}.get(view.status, "yellow")
        yield [
            "",
            ("write", "yellow") if view.writes else ("read", "dim"),
            "  " + one_line(short_name(view), _NAME_WIDTH),
            *([_source(view)] if tape.info.fork else []),
            (status_text(view), colour),
            "",
            "",
            duration(view.duration_ns),
            (unescaped_start(as_text(readable_answer(view))), "dim"),
        ]
    if most and len(calls) > most:
        blanks = [""] * (6 if tape.info.fork else 5)
        yield ["", "", (f"  and {len(calls) - most:,} more; --step shows all", "dim"), *blanks]


def outside_sections(tape: Tape, calls: Sequence[OutsideCall]) -> Iterator[tuple[str, str]]:
    for view in outside_views(tape, calls):
        facts = [status_text(view), duration(view.duration_ns)]
        facts += [view.source] if tape.info.fork and _source(view) else []
        kind = "write" if view.writes else "read"
        yield f"outside {kind}: {short_name(view)} ({', '.join(facts)})", "\n".join(_parts(view))


def _source(view: OutsideView) -> str:
    return "" if view.status in ("refused", "withheld") else view.source


def _parts(view: OutsideView) -> Iterator[str]:
    if view.query:
        yield f"query: {_excerpt(as_text(view.query))}"
    if view.request is not None:
        yield f"sent: {_excerpt(as_text(view.request))}"
    size = f" ({count(view.response_bytes, 'byte')} in all)"
    yield f"got: {_excerpt(as_text(readable_answer(view)), size)}"


def _excerpt(text: str, note: str = "") -> str:
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…{note}"
