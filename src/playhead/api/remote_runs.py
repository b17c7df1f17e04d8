"""A server's runs, behind the same methods as the local store's.

The agent still talks to a gateway in this process, so provider keys and unmasked secrets never
reach the server.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

from playhead.api.client import Client
from playhead.model.errors import (
    ApiError,
    NameTaken,
    PlayheadError,
    RunErased,
    RunNotFound,
    UsageError,
)
from playhead.model.limits import Limits
from playhead.model.names import check_run_name
from playhead.model.runs import RunInfo, Summary
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.tape_files.files import compact_lines, parse_tape
from playhead.traces.spans import Span
from playhead.views.summary import Page, SpansAdded

_LOCAL_ERRORS = {"not_found": RunNotFound, "name_taken": NameTaken, "run_erased": RunErased}
_LARGEST_PAGE = 1000


@contextmanager
def _as_local_errors() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.type in _LOCAL_ERRORS:
            raise _LOCAL_ERRORS[error.type](str(error)) from error
        raise


class RemoteRuns:
    def __init__(self, client: Client) -> None:
        self._client = client

    def close(self) -> None:
        self._client.close()

    @_as_local_errors()
    def begin(self, info: RunInfo) -> "_Upload":
        self._client.import_run(b"".join(compact_lines(Tape(info))))
        return _Upload(self._client, info)

    @_as_local_errors()
    def add(self, tape: Tape, masker: Masker | None = None) -> Summary:
        check_run_name(tape.info.run)
        summary = self._client.import_run(b"".join(compact_lines(tape, masker)))
        if tape.info.outcome == "unknown":
            return self._client.end_run(summary.run, "unknown", keys=tape.info.keys)
        return summary

    def add_all(self, tapes: Sequence[tuple[Tape, Masker]]) -> list[Summary | PlayheadError]:
        return [self._try_to_add(tape, masker) for tape, masker in tapes]

    def _try_to_add(self, tape: Tape, masker: Masker) -> Summary | PlayheadError:
        try:
            return self.add(tape, masker)
        except UsageError as error:
            return error
        except ApiError as error:
            # Any other refusal would meet the next run too.
            if error.status in (400, 413):
                return error
            raise

    def with_traces(self, trace_ids: Sequence[str]) -> list[Summary]:
        return self._client.runs(trace_ids=trace_ids, limit=_LARGEST_PAGE).runs

    @_as_local_errors()
    def add_spans(self, spans: Sequence[Span], masker: Masker, limits: Limits) -> SpansAdded:
        """They are masked and made into runs here, so that no local secret reaches the server."""
        from playhead.store.database import Database
        from playhead.store.runs import Runs

        with (
            TemporaryDirectory() as folder,
            closing(Runs(Database(folder, create=True))) as scratch,
        ):
            made = scratch.add_spans(spans, masker, limits)
            added, taken = [], []
            for summary in made.runs:
                tape = scratch.load(summary.run, ParseCache())
                try:
                    added.append(self.add(tape))
                except NameTaken:
                    if list(compact_lines(self.load(summary.run, ParseCache()))) != list(
                        compact_lines(tape)
                    ):
                        taken.append(summary)
        if not taken:
            return SpansAdded(added, made.rejected, made.why)
        why = (
            f"The server has another run named {taken[0].run!r}. To add spans to a run there, send "
            "them to its /v1/traces."
        )
        rejected = made.rejected + sum(each.steps for each in taken)
        return SpansAdded(added, rejected, f"{made.why} {why}".strip())

    @_as_local_errors()
    def replace(self, tape: Tape) -> Summary:
        return self._client.replace_run(tape.info.run, b"".join(compact_lines(tape)))

    def goldens(self) -> list[Summary]:
        return self._client.goldens()

    @_as_local_errors()
    def set_golden(self, name: str, golden: bool) -> None:
        (self._client.add_golden if golden else self._client.remove_golden)(name)

    @_as_local_errors()
    def load(self, name: str | None, parse_cache: ParseCache) -> Tape:
        if name is None:
            if not (newest := self._client.runs(limit=1).runs):
                raise RunNotFound(
                    "The server has no run yet. Record one with `playhead record -- CMD`."
                )
            name = newest[0].run
        return parse_tape(self._client.export_run(name), name, parse_cache)

    def page(self, words: str = "", outcome: Any = None, limit: int | None = None) -> Page:
        if limit and limit <= _LARGEST_PAGE:
            return self._client.runs(words, outcome=outcome, limit=limit)
        return Page(list(islice(self._client.all_runs(words, outcome=outcome), limit)), None)

    @_as_local_errors()
    def forks_of(self, parent: RunInfo) -> list[str]:
        return [fork.run for fork in self._client.forks(parent.run).forks]

    def trials_of(self, trace_id: str) -> list[RunInfo]:
        return self._client.trials(trace_id).trials

    @_as_local_errors()
    def remove(self, name: str) -> None:
        self._client.delete_run(name)

    def erase_run(self, name: str) -> list[str]:
        return self._client.erase(run=name).runs


class _Upload:
    def __init__(self, client: Client, info: RunInfo) -> None:
        self._client = client
        self._run, self._trace_id = info.run, info.trace_id

    @_as_local_errors()
    def write(self, lines: Mapping[int, bytes], stored: int) -> None:
        self._client.add_steps(
            self._run, b"\n".join(lines.values()), summarise=False, trace_id=self._trace_id
        )

    @_as_local_errors()
    def end(self, tape: Tape, size: int) -> Summary:
        info = tape.info
        verdict = info.trial.verdict if info.trial else None
        return self._client.end_run(
            self._run,
            info.outcome,
            keys=info.keys,
            verdict=verdict,
            direct_calls=info.direct_calls,
            privileged=info.privileged,
            stopped=info.tried.stopped if info.tried else None,
            trace_id=self._trace_id,
        )

    def discard(self) -> None:
        self._client.end_run(self._run, "unknown", discard_if_empty=True, trace_id=self._trace_id)
