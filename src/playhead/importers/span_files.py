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
from playhead.traces.routing import Home, named_by, own_home
from playhead.traces.spans import Span
from playhead.traces.stored_span import header_of
from playhead.views.summary import SpansAdded


class SpanFile(NamedTuple):
    path: Path
    runs: list[Summary]
    """Those that are new or have grown."""
    has_step: bool
    """Here or in another file, one of its traces has."""
    problem: str


class SpanFiles:
    def __init__(self) -> None:
        self._batches: dict[Path, otlp.Batch] = {}

    def read(self, path: Path, data: bytes, limits: Limits) -> None:
        self._batches[path] = otlp.read_file(data, limits)

    def spans(self, name: str | None) -> list[Span]:
        spans = [span for batch in self._batches.values() for span in batch.spans]
        if name is None:
            return spans
        homes = self._homes()
        stepped = {span.trace_id for span in spans if span.content}
        if len(runs := {run for trace in stepped for run in homes[trace]}) > 1:
            raise UsageError(
                f"--name names one run, and these spans make {count(len(runs), 'run')}. Leave it"
                " out."
            )
        return [
            structs.replace(
                span, session=(0, name), fork=span.fork and structs.replace(span.fork, id=name)
            )
            for span in spans
            if not stepped or homes[span.trace_id] <= runs
        ]

    def share_out(self, added: SpansAdded) -> list[SpanFile]:
        """Which of the store's outcomes each file had a part in."""
        homes, runs = self._homes(), {summary.run: summary for summary in added.runs}
        stepped = {
            run
            for batch in self._batches.values()
            for span in batch.spans
            if span.content and not span.from_log
            for run in homes[span.trace_id]
        }
        names = {
            path: {run for span in batch.spans for run in homes[span.trace_id]}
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
            files.append(SpanFile(path, grown, not stepped.isdisjoint(names[path]), problem))
        return files

    def _homes(self) -> dict[str, set[str]]:
        """The runs that each trace's spans go to."""
        named: defaultdict[str, set[Home]] = defaultdict(set)
        for batch in self._batches.values():
            for span in batch.spans:
                named[span.trace_id].add(named_by(header_of(span)) or own_home(span.trace_id))
        return {
            trace: {home.name for home in homes if home.rank == min(homes).rank}
            for trace, homes in named.items()
        }
