"""`playhead import`."""

import gc
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import Command, argument
from playhead.cli.options import upstream_option, upstreams_of
from playhead.cli.runs import json_option, print_json
from playhead.model.errors import UsageError

if TYPE_CHECKING:
    from playhead.importers.importing import ImportResult

_TOTALS = {
    "imported": "imported",
    "present": "in the store already",
    "skipped": "skipped",
    "failed": "failed",
}


@click.command("import", cls=Command)
@argument(
    "paths",
    "FILE...",
    "Files, or folders to search for them.",
    click.Path(readable=False, path_type=Path),
)
@click.option(
    "--name", metavar="ID", help="The run's id. Left out: the one in the file, or the file's name."
)
@upstream_option
@json_option
def import_files(
    paths: list[Path], name: str | None, upstream: list[str] | None, as_json: bool
) -> None:
    """Add tape files, VCR cassettes, HAR files and OTLP JSON traces to the store."""
    from playhead.cli.terminal import count, exit_status, say, say_all
    from playhead.importers.importing import Importer
    from playhead.importers.sources import find_sources
    from playhead.runner.catalog import RunCatalog

    sources = find_sources(paths)
    results: list[ImportResult] = []
    said: set[str] = set()
    # Reading makes many objects and no cycle, so looking for garbage often only takes time.
    gc.freeze()
    gc.set_threshold(50_000)
    with closing(Importer(RunCatalog(os.environ), name, upstreams_of(upstream))) as importer:
        for batch in _with_progress(importer.add(sources), len(sources)):
            results += [result for result in batch if result.kind != "read"]
            say_all(line for result in batch for line in _lines(result, said))
    kinds: Counter[str] = Counter(result.kind for result in results)
    if as_json:
        runs = {summary.run: summary for result in results for summary in result.runs}
        print_json({"runs": list(runs.values()), "files": list(map(_file_view, results))})
    if kinds["skipped"] == len(results):
        raise UsageError(
            f"Found nothing to import among {count(len(results), 'file')}: no tape file, no OTLP "
            "JSON, and no VCR cassette or HAR file with a call to keep. Name a file to see why."
        )
    if len(results) > 1:
        totals = [f"{kinds[kind]:,} {words}" for kind, words in _TOTALS.items() if kinds[kind]]
        say(f"{count(len(results), 'file')}: {', '.join(totals)}.")
    errors = [result.error for result in results if result.error and result.kind == "failed"]
    raise SystemExit(max(map(exit_status, errors), default=0))


def _with_progress(
    batches: Iterable[list["ImportResult"]], total: int
) -> Iterator[list["ImportResult"]]:
    from playhead.cli.terminal import progress_bar

    done: set[Path] = set()
    with progress_bar("importing files") as update:
        update(0, total)
        for batch in batches:
            done.update(result.path for result in batch)
            update(len(done), total)
            yield batch


def _lines(result: "ImportResult", said: set[str]) -> Iterator[tuple[str, str]]:
    """Each with its style. `said` are the runs that earlier lines have reported."""
    from playhead.views.summary import extent

    path = str(result.path)
    for run in result.runs if result.kind != "present" else ():
        first = f"imported {run.run} from {path}: {extent(run)}."
        yield f"{path} is part of {run.run}." if run.run in said else first, ""
        said.add(run.run)
    if result.kind == "present":
        named = "".join(f", as {run.run}" for run in result.runs)
        yield f"{path} is in the store already{named}.", ""
    elif result.kind == "failed":
        cause = str(result.error)
        yield (
            cause if cause.startswith((f"{path},", f"Cannot read {path}")) else f"{path}: {cause}",
            "red",
        )
    if result.remark:
        yield f"{path}: {result.remark}", "yellow"


def _file_view(result: "ImportResult") -> dict[str, object]:
    return {
        "path": os.fsencode(result.path).decode(errors="replace"),
        "result": result.kind,
        "runs": [summary.run for summary in result.runs],
        "message": str(result.error or result.remark).encode(errors="replace").decode() or None,
    }
