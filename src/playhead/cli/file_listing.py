"""Changes to a workspace's files as a terminal shows them."""

from collections.abc import Iterator, Sequence

from playhead.cli.terminal import Cell, count, paragraphs
from playhead.cli.text import Text
from playhead.model.values import printable
from playhead.views.diffs import Diff
from playhead.views.files import FileView, difference_text, size_text

_COLOURS = {"added": "green", "deleted": "red", "changed": "yellow"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}
_FILES_LISTED = 5
_FILES_DETAILED = 20
_LINES_SHOWN = 40


def file_rows(views: Sequence[FileView], columns: int) -> Iterator[list[Cell]]:
    """In the columns of a run's steps. The path is in the last, which has the most room."""
    blanks = [""] * (columns - 4)
    for view in views[:_FILES_LISTED]:
        change = f"  {view.change}", _COLOURS[view.change]
        yield ["", ("file", "dim"), change, *blanks, f"{view.path} {size_text(view)}"]
    if rest := len(views[_FILES_LISTED:]):
        yield ["", "", "", *blanks, (f"and {count(rest, 'more file')}", "dim")]


def file_lines(views: Sequence[FileView], in_full: bool) -> Iterator[Text | str]:
    shown = views if in_full else views[:_FILES_DETAILED]
    for view in shown:
        yield Text(printable(f"{view.change} {view.path} {size_text(view)}".rstrip()), "cyan")
        yield from _patch_lines(view.patch, None if in_full else _LINES_SHOWN)
        yield ""
    if rest := len(views) - len(shown):
        yield from (Text(f"… and {count(rest, 'more file')}", "dim"), "")


def file_difference_lines(diff: Diff) -> Iterator[Text | str]:
    yield Text(f"Files that differ at the end: {len(diff.files):,}", "bold")
    for each in diff.files[:_FILES_DETAILED]:
        what = printable(difference_text(each, diff.a.run, diff.b.run))
        yield Text.assemble((printable(each.path), "cyan"), f"  {what}")
        yield from _patch_lines(each.patch, _LINES_SHOWN)
    if rest := len(diff.files[_FILES_DETAILED:]):
        yield Text(f"… and {count(rest, 'more file')}; --json lists them all", "dim")


def _patch_lines(patch: str, most: int | None) -> Iterator[Text]:
    lines = patch.split("\n")[:-1]
    for line in lines[:most]:
        yield Text(paragraphs(line, "  "), _LINE_STYLES.get(line[:1], ""))
    if most and len(lines) > most:
        yield Text(f"  … and {count(len(lines) - most, 'more line')}", "dim")
