"""The OTLP files of one import. A run may be spread over several, so all are stored at once."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.figures import count
from playhead.model.limits import Limits
from playhead.model.runs import Summary
from playhead.traces import otlp
from playhead.traces.routing import Destination, named_destination, trace_destination
from playhead.traces.spans import Span
from playhead.traces.stored_span import header_of
from playhead.views.summary import SpansAdded


class SpanFile(NamedTuple):
    path: Path
    runs: list[Summary]
    """Those that are new or have grown."""
    has_step: bool
    """True if one of its traces has a step, in this file or another."""
    problem: str


class SpanFiles:
    def __init__(self) -> None:
        self._batches: dict[Path, otlp.Batch] = {}

    def read(self, path: Path, data: bytes, limits: Limits) -> None:
        self._batches[path] = otlp.read_file(data, limits)

    def spans(self, name: str | None) -> list[Span]:
        spans = [span for batch in self._batches.values() for span in batch.spans]
        # As an exporter sends them: masking goes by who said a credential first.
        spans.sort(key=lambda span: span.end_ns)
        if name is None:
            return spans
        destinations = self._destinations()
        with_step = {span.trace_id for span in spans if span.content}
        if len(runs := {run for trace in with_step for run in destinations[trace]}) > 1:
            raise UsageError(
                f"--name names one run, and these spans make {count(len(runs), 'run')}. Leave it"
                " out."
            )
        return [
            structs.replace(
                span, session=(0, name), fork=span.fork and structs.replace(span.fork, id=name)
            )
            for span in spans
            if not with_step or destinations[span.trace_id] <= runs
        ]

    def results_by_file(self, added: SpansAdded) -> list[SpanFile]:
        """For each file, the runs that its spans went to."""
        destinations, runs = self._destinations(), {summary.run: summary for summary in added.runs}
        with_step = {
            run
            for batch in self._batches.values()
            for span in batch.spans
            if span.content and not span.from_log
            for run in destinations[span.trace_id]
        }
        names = {
            path: {run for span in batch.spans for run in destinations[span.trace_id]}
            for path, batch in self._batches.items()
        }
        # A name may also come of --name, or of spans that the store had before.
        others = runs.keys() - {run for own in names.values() for run in own}
        files = []
        for path, batch in self._batches.items():
            grown = [runs[run] for run in sorted(names[path] & runs.keys() or others)]
            problem = (
                f"{batch.rejected:,} of its spans or lines cannot be read. {batch.why}"
                if batch.rejected
                else ""
            )
            files.append(SpanFile(path, grown, not with_step.isdisjoint(names[path]), problem))
        return files

    def _destinations(self) -> dict[str, set[str]]:
        """The runs that each trace's spans go to."""
        named: defaultdict[str, set[Destination]] = defaultdict(set)
        for batch in self._batches.values():
            for span in batch.spans:
                named[span.trace_id].add(
                    named_destination(header_of(span)) or trace_destination(span.trace_id)
                )
        return {
            trace: {
                destination.name
                for destination in destinations
                if destination.rank == min(destinations).rank
            }
            for trace, destinations in named.items()
        }
