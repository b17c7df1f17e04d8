"""Adds to a store the runs in files: tapes, VCR cassettes, HAR files and OTLP JSON."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import structs

from playhead.importers import har, vcr
from playhead.importers.captured import OtherFormat, UnreadableFile
from playhead.importers.captured_runs import CapturedRuns, NoModelCall
from playhead.importers.sources import Format, Source, open_source, plain_name
from playhead.importers.span_files import SpanFiles
from playhead.model.errors import ApiError, NameTaken, PlayheadError, RunNotFound, UsageError
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.names import LONGEST_NAME, check_run_name
from playhead.model.runs import Summary
from playhead.model.tape import Tape
from playhead.model.values import digest
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog, RunStore, likely_secrets
from playhead.secrets.masker import Masker
from playhead.secrets.shown import CredentialFinder
from playhead.session.upstreams import check_upstreams
from playhead.tape_files.files import record_lines, take_tape
from playhead.tape_files.locations import repository_root
from playhead.views.summary import SpansAdded, summarise
from playhead.workspace.places import claim

# A commit costs more than reading a small cassette, so files are stored some at a time.
_BATCH_FILES = 100
_BATCH_BYTES = 4 * MIB


class ImportResult(NamedTuple):
    path: Path
    kind: Literal["imported", "present", "skipped", "failed", "read"]
    """An OTLP file is first only read, and gets another result at the end."""
    runs: Sequence[Summary] = ()
    error: PlayheadError | None = None
    remark: str = ""


@dataclass
class _Read:
    """A run that waits to be stored."""

    path: Path
    tape: Tape
    masker: Masker
    other_names: Iterator[str]
    remark: str

    def rename(self, name: str) -> None:
        self.tape.info = structs.replace(self.tape.info, run=name)


class Importer:
    def __init__(
        self, catalog: RunCatalog, name: str | None = None, upstreams: Mapping[str, str] = {}
    ) -> None:
        if name is not None:
            check_run_name(name)
        check_upstreams(upstreams)
        self._catalog, self._name = catalog, name
        environment = catalog.environment
        self._limits = Limits.read(environment)
        self._secrets = likely_secrets(environment)
        self._captured = CapturedRuns(environment, upstreams, self._secrets)
        self._names_given: set[str] = set()
        root = repository_root()
        self._checkout = f"{root}{os.sep}" if (root / ".git").exists() else ""

    @cached_property
    def _runs(self) -> RunStore:
        return self._catalog.open_runs(create=True)

    def close(self) -> None:
        if "_runs" in self.__dict__:
            self._runs.close()

    def add(self, sources: Sequence[Source]) -> Iterator[list[ImportResult]]:
        """The sources' results, some at a time. Raises if the store itself fails."""
        batch: list[_Read | ImportResult] = []
        span_files, size = SpanFiles(), 0
        for source in sources:
            try:
                kind, data = open_source(source, self._limits)
                size += len(data)
                if kind == "otlp":
                    span_files.read(source.path, data, self._limits)
                    batch.append(ImportResult(source.path, "read"))
                else:
                    batch.append(self._read(source.path, kind, data))
            except PlayheadError as error:
                batch.append(_refused(source, error))
            # Only the spans of one run may come in several files.
            if self._name is not None and len(sources) > 1 and isinstance(batch[-1], _Read):
                raise UsageError("--name names one run. Import one file with it, or leave it out.")
            if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
                yield self._store(batch)
                batch, size = [], 0
        yield self._store(batch)
        yield list(self._store_spans(span_files, {source.path: source for source in sources}))

    def _store_spans(self, files: SpanFiles, sources: dict[Path, Source]) -> Iterator[ImportResult]:
        added = SpansAdded([], 0, "")
        if spans := files.spans(self._name):
            added = self._runs.add_spans(spans, Masker(self._secrets), self._limits)
        shared = files.results_by_file(added)
        # The store does not tell which file's spans it means.
        suspects = {file.path for file in shared if file.has_step and not file.runs} or {
            file.path for file in shared[-1:]
        }
        for file in shared:
            why = added.why if file.path in suspects else ""
            if file.problem or (why and added.rejected):
                yield ImportResult(
                    file.path, "failed", file.runs, UnreadableFile(f"{file.problem} {why}".strip())
                )
            elif file.runs or file.has_step:
                yield ImportResult(
                    file.path, "imported" if file.runs else "present", file.runs, remark=why
                )
            else:
                error = NoModelCall(
                    "none of its spans is of a model call, a tool or an agent. Log records need "
                    "their spans."
                )
                yield _refused(sources[file.path], error)

    def _read(self, path: Path, kind: Format, data: bytes) -> _Read | ImportResult:
        most_values = self._limits.for_batch(len(data))
        if kind == "tape":
            tape = take_tape(data, str(path), self._limits, most_values)
            masker, name, remark = Masker(self._secrets), tape.info.run, ""
            CredentialFinder(masker).learn_from(tape.records)
        else:
            check_values(data, most_values)
            traffic = har.read_har(data) if kind == "har" else vcr.read_cassette(data, most_values)
            tape, masker, remark = self._captured.read(traffic, len(data))
            name = _run_name([plain_name(path).stem])
            tape.info = structs.replace(tape.info, imported_from=self._place_of(path))
            self._limits.check_steps(len(tape.steps))
        read = _Read(
            path, tape, masker, iter(()) if self._name else _longer_names(path, name), remark
        )
        # The copy keeps the trace id, so that an erasure finds it.
        read.rename(self._name or name)
        return read

    def _place_of(self, path: Path) -> str:
        """The same in every checkout, and it gives away no folder's name."""
        place = os.path.realpath(path).removeprefix(self._checkout)
        return digest(os.fsencode(place)).hex()[:16]

    def _store(self, batch: list[_Read | ImportResult]) -> list[ImportResult]:
        waiting = {at: read for at, read in enumerate(batch) if isinstance(read, _Read)}
        results = {
            at: result for at, result in enumerate(batch) if isinstance(result, ImportResult)
        }
        while waiting:
            held = self._held(waiting.values())
            chosen: dict[str, int] = {}
            traces: set[str] = set()
            for at, read in waiting.items():
                info = read.tape.info
                if info.trace_id in held:
                    results[at] = ImportResult(read.path, "present", [held[info.trace_id]])
                # Of two that clash, the later waits to see what became of the earlier.
                elif info.trace_id not in traces and chosen.setdefault(info.run, at) == at:
                    traces.add(info.trace_id)
            reads = [waiting[at] for at in chosen.values()]
            added = self._runs.add_all([(read.tape, read.masker) for read in reads])
            for at, read, outcome in zip(chosen.values(), reads, added, strict=True):
                if result := self._result(read, outcome):
                    results[at] = result
                    self._names_given.update(summary.run for summary in result.runs)
            waiting = {at: read for at, read in waiting.items() if at not in results}
        return [results[at] for at in range(len(batch))]

    def _held(self, reads: Iterable[_Read]) -> dict[str, Summary]:
        """The runs that came of the same calls before, under whatever name, by trace id."""
        traces = [read.tape.info.trace_id for read in reads if read.tape.info.imported_from]
        if self._name is not None or not traces:
            return {}
        with _unless_forbidden():
            return {summary.trace_id: summary for summary in self._runs.with_traces(traces)}
        return {}

    def _result(self, read: _Read, outcome: Summary | PlayheadError) -> ImportResult | None:
        """None if the run has another name now, and should be tried again."""
        if isinstance(outcome, Summary):
            if workspace := read.tape.info.workspace:
                # Else its base would go with the run that it was exported from.
                claim(workspace, outcome.trace_id, self._catalog.environment)
            return ImportResult(read.path, "imported", [outcome], remark=read.remark)
        if isinstance(outcome, NameTaken):
            with _unless_forbidden():
                return self._settle_name(read, outcome)
        return ImportResult(read.path, "failed", error=outcome)

    def _settle_name(self, read: _Read, taken: NameTaken) -> ImportResult | None:
        info = read.tape.info
        try:
            held = self._runs.load(info.run, ParseCache())
        except RunNotFound:
            return ImportResult(read.path, "failed", error=taken)
        if info.imported_from and held.info.trace_id == info.trace_id:
            return ImportResult(read.path, "present", [summarise(held)])
        if record_lines(held.records, read.masker) == record_lines(read.tape.records, read.masker):
            return ImportResult(read.path, "present", [summarise(held)])
        if info.imported_from and held.info.imported_from == info.imported_from:
            taken = NameTaken(
                f"it has changed since it was imported as {info.run!r}. To replace that run, "
                f"`playhead rm {shlex.quote(info.run)}` and import again. To keep both, import "
                "with --name."
            )
        # A tape file states its run's name, which gives way only to another file's.
        elif (info.imported_from or info.run in self._names_given) and (
            name := next(read.other_names, None)
        ):
            read.rename(name)
            return None
        return ImportResult(read.path, "failed", error=taken)


def _refused(source: Source, error: PlayheadError) -> ImportResult:
    is_other = isinstance(error, OtherFormat | NoModelCall) and not source.named
    # Its traceback and its cause hold the whole file.
    alone = type(error)(str(error))
    return ImportResult(source.path, "skipped" if is_other else "failed", error=alone)


def _longer_names(path: Path, name: str) -> Iterator[str]:
    """With more and more of the file's folders before the name."""
    parts = [name]
    for folder in reversed(path.resolve().parts[1:-1]):
        parts.insert(0, folder)
        yield _run_name(parts)


def _run_name(parts: list[str]) -> str:
    name = "".join(char if char.isprintable() else "_" for char in ".".join(parts))
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 9]}-{digest(name.encode()).hex()[:8]}"
    return name.lstrip("-@. ").rstrip() or "imported"


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    """A key that may only add runs cannot look at those that are there."""
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
