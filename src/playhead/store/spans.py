"""Appends spans to their runs, at a cost that does not grow with what a run already holds."""

import secrets
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import zstandard
from msgspec import structs
from sqlalchemy import select

from playhead.core.errors import TooLarge
from playhead.core.limits import MIB, Limits
from playhead.core.secrets import Masker
from playhead.core.spans import Span
from playhead.dialects.pool import Pool
from playhead.store import removal
from playhead.store.database import Database
from playhead.store.lines import read_segments
from playhead.store.routing import Home, home_of, named_by, outgrown, own_home
from playhead.store.schema import runs, traces
from playhead.store.sightings import Header, Transcript, header_of, read_header
from playhead.store.span_rows import Ingested, Item, Run, SpanRows, has_step

# SQLite has one writer, and replays wait for it too.
_SPANS_PER_COMMIT = 256
_BYTES_KEPT = 64 * MIB
# What a span's parsed form takes beside its text.
_SPAN_BYTES = 4096
_IDLE_S = 600
_PAUSE_NS = _IDLE_S // 2 * 10**9
# How long a trace with no step so far is remembered, in case its steps come late.
_STEPLESS_NS = 24 * 3600 * 10**9


@dataclass(eq=False)
class _Open:
    """This process's segment of a run."""

    epoch: int
    keys: set[int]
    transcript: Transcript
    segment: int = field(default_factory=lambda: secrets.randbits(31))
    size: int = 0
    used: float = 0


def _masked(header: Header, masker: Masker) -> Header:
    """Runs are named after these ids, in a spelling in which a secret could not be found."""
    if session := header.session:
        header = structs.replace(header, session=(session[0], masker.mask_text(session[1])))
    if fork := header.fork:
        own, parent = masker.mask_text(fork.id), masker.mask_text(fork.parent)
        header = structs.replace(header, fork=structs.replace(fork, id=own, parent=parent))
    return header


class SpanStore:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._lock = threading.Lock()
        self._open: OrderedDict[int, _Open] = OrderedDict()
        self._size = 0
        self._settings = Pool()
        self._compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress

    def add(self, project: str, spans: Sequence[Span], masker: Masker) -> Ingested:
        """When it returns, the spans are committed. After a failure, send them all again."""
        done = Ingested(set(), Counter(), {})
        for at in range(0, len(spans), _SPANS_PER_COMMIT):
            batch = spans[at : at + _SPANS_PER_COMMIT]
            items = [(_masked(header_of(span), masker), span.content) for span in batch]
            with self._lock:
                try:
                    with self._database.alone(f"spans of {project}") as connection:
                        removal.hold_off_erasures(connection)
                        self._add(SpanRows(connection, project, masker, done), items)
                except BaseException:
                    # They have counted lines that were never stored.
                    self._forget(everything=True)
                    raise
                self._forget()
        return done

    def forget(self, everything: bool = False) -> None:
        with self._lock:
            self._forget(everything)

    def _forget(self, everything: bool = False) -> None:
        idle = time.monotonic() - _IDLE_S
        while self._open:
            oldest = next(iter(self._open.values()))
            # The newest stays whatever its size, or each span of a huge run would store it anew.
            is_full = self._size > _BYTES_KEPT and len(self._open) > 1
            if not (everything or is_full or oldest.used < idle):
                break
            self._size -= self._open.popitem(last=False)[1].size
        if everything or self._settings.is_large:
            self._settings = Pool()

    def _add(self, rows: SpanRows, items: Sequence[Item], may_move: bool = True) -> None:
        named = [named_by(header) for header, _ in items]
        ids = {header.trace_id for header, _ in items}
        stored = rows.homes_of(ids)
        first = {trace: min(stored.get(trace) or [own_home(trace)]) for trace in ids}
        known = rows.runs_named({home.name for home in (*filter(None, named), *first.values())})
        taken = {name for name, run in known.items() if run.epoch is None}
        for at, ((header, _), home) in enumerate(zip(items, named, strict=True)):
            if home and home.name in taken:
                rows.done.warnings[home.name] = (
                    f"A run that was not built from spans has the name {home.name!r}, so the spans"
                    f" of that session are in {own_home(header.trace_id).name}."
                )
                named[at] = None
            elif home and home < first[header.trace_id]:
                first[header.trace_id] = home
        leaving: defaultdict[int, set[str]] = defaultdict(set)
        for trace, homes in stored.items():
            for home in outgrown(homes, first[trace]):
                leaving[homes[home]].add(trace)
        if leaving and may_move:
            moved = [each for pk, gone in leaving.items() for each in rows.take_out(pk, gone)]
            self._add(rows, [*moved, *items], may_move=False)
            return
        by_run: defaultdict[str, list[Item]] = defaultdict(list)
        for item, home in zip(items, named, strict=True):
            by_run[home_of(home, first[item[0].trace_id]).name].append(item)
        self._append(rows, rows.admitted(by_run, taken), known, stored, first)

    def _append(
        self,
        rows: SpanRows,
        by_run: dict[str, list[Item]],
        known: dict[str, Run],
        stored: dict[str, dict[Home, int]],
        first: dict[str, Home],
    ) -> None:
        created = rows.create({name: items for name, items in by_run.items() if name not in known})
        lines: list[dict[str, Any]] = []
        links: dict[tuple[str, int], tuple[int, bool]] = {}
        grown: dict[int, bool] = {}
        for name, items in by_run.items():
            is_new = name in created
            run = created[name] if is_new else known.get(name)
            if run is None:
                continue
            opened, stepped = self._opened(rows, run, is_new, items), has_step(items)
            added = self._lines(rows, opened, items)
            lines += [
                {"run_pk": run.pk, "segment": opened.segment, "position": at, "line": line}
                for at, line in enumerate(added, opened.transcript.count - len(added))
            ]
            for header, _ in items:
                if run.pk not in stored.get(header.trace_id, {}).values():
                    links[header.trace_id, run.pk] = first[header.trace_id].rank, stepped
            if added:
                rows.done.runs.add(run.pk)
            if added and not is_new:
                grown[run.pk] = stepped
        rows.write(lines, links, grown)

    def _opened(self, rows: SpanRows, run: Run, is_new: bool, items: list[Item]) -> _Open:
        opened = self._open.get(run.pk)
        if opened is None or opened.epoch != run.epoch:
            self._size -= opened.size if opened else 0
            transcript = Transcript(self._settings.sharing_settings(), rows.masker, self._limits)
            opened = self._open[run.pk] = _Open(run.epoch or 0, set(), transcript)
            if not is_new:
                self._reopen(rows, run, opened, max(header.start_ns for header, _ in items))
        self._open.move_to_end(run.pk)
        opened.used = time.monotonic()
        opened.transcript.use(rows.masker)
        return opened

    def _reopen(self, rows: SpanRows, run: Run, opened: _Open, start_ns: int) -> None:
        """After a pause the last segment goes on, since a new one would repeat the history.

        While spans keep coming, another process is likely to be writing that segment.
        """
        segments = dict(read_segments(rows.connection, run.pk))
        headers = [(read_header(line), at) for at, lines in segments.items() for line in lines]
        opened.keys = {header.key for header, _ in headers}
        last_ns, last = max(
            ((header.start_ns, at) for header, at in headers), default=(start_ns, 0)
        )
        if start_ns - last_ns > _PAUSE_NS:
            opened.epoch, opened.segment = rows.take_over(run), last
            opened.transcript.resume(segments[last])
            self._grow(opened, segments[last])

    def _grow(self, opened: _Open, lines: Iterable[bytes]) -> None:
        size = sum(2 * len(line) + _SPAN_BYTES for line in lines)
        opened.size, self._size = opened.size + size, self._size + size

    def _lines(self, rows: SpanRows, opened: _Open, items: Iterable[Item]) -> list[bytes]:
        lines, most = [], self._limits.max_run_steps
        for header, content in items:
            if header.key in opened.keys:
                continue
            try:
                if len(opened.keys) >= most:
                    raise ValueError(f"a run has at most {most:,} steps (PLAYHEAD_MAX_RUN_STEPS)")
                line = opened.transcript.line(header, content)
            except (ValueError, RecursionError, TooLarge) as error:
                rows.done.rejected[str(error)] += 1
                continue
            opened.keys.add(header.key)
            lines.append(line)
        self._grow(opened, lines)
        return [self._compress(line) for line in lines]

    def sweep(self) -> None:
        """Let go of idle runs, and delete the traces that never had a step."""
        self.forget()
        old = traces.c.stepless_ns < time.time_ns() - _STEPLESS_NS
        with self._database.begin() as connection:
            pks = connection.scalars(select(traces.c.run_pk).where(old).limit(10_000)).all()
        if pks:
            with self._database.begin() as connection:
                connection.execute(runs.delete().where(runs.c.pk.in_(pks), runs.c.draft))
                kept = traces.update().where(traces.c.run_pk.in_(pks))
                connection.execute(kept.values(stepless_ns=None))
