"""Appends spans to their runs, at a cost that does not grow with what a run already holds."""

import secrets
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

from msgspec import structs
from sqlalchemy import select

from playhead.model.errors import TooLarge
from playhead.model.limits import MIB, Limits
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store import removal
from playhead.store.database import Database
from playhead.store.keys import Key
from playhead.store.lines import LineRow, compressor, read_segments
from playhead.store.schema import runs, traces
from playhead.store.spans.rows import Ingested, Item, Places, SpanRows, has_step
from playhead.store.spans.tally import Tally
from playhead.store.spans.targets import Run, Targets
from playhead.traces.routing import Destination, SpanRoute, named_destination, trace_destination
from playhead.traces.run_limits import ServiceLimits
from playhead.traces.spans import Longest, Span
from playhead.traces.stored_span import Header, SpanEncoder, StoredSpan, header_of, read_header

# SQLite has one writer, and replays wait for it too.
_SPANS_PER_COMMIT = 256
# What a span's parsed form takes beside its text.
_SPAN_BYTES = 4096
_IDLE_S = 600
_PAUSE_NS = _IDLE_S // 2 * 10**9
# How long a trace with no step so far is remembered, in case its steps come late.
_STEPLESS_NS = 24 * 3600 * 10**9


@dataclass(eq=False)
class _OpenSegment:
    """This process's segment of a run."""

    epoch: int
    keys: set[int]
    encoder: SpanEncoder
    segment: int = field(default_factory=lambda: secrets.randbits(31))
    tally: Tally = field(default_factory=Tally)
    size: int = 0
    used: float = 0


def _header(span: Span, mask: Callable[[str], str], weighed: dict[Longest, Longest]) -> Header:
    header = header_of(span)
    if weighed and span.longest in weighed:
        header = structs.replace(header, longest=weighed[span.longest])
    # These ids name runs. A run's name is respelled, so masking it later would miss.
    if session := header.session:
        header = structs.replace(header, session=(session[0], mask(session[1])))
    if fork := header.fork:
        own, parent = mask(fork.id), mask(fork.parent)
        header = structs.replace(header, fork=structs.replace(fork, id=own, parent=parent))
    return header


def spans_lock(project: str) -> str:
    return f"spans of {project}"


class SpanStore:
    def __init__(self, database: Database, limits: Limits, most_bytes: int = 64 * MIB) -> None:
        self._database = database
        self._most_bytes = most_bytes
        self._limits = limits
        self._lock = threading.Lock()
        self._open: OrderedDict[int, _OpenSegment] = OrderedDict()
        self._size = 0
        self._settings = ParseCache()
        self._service_limits: defaultdict[object, ServiceLimits] = defaultdict(ServiceLimits)
        self._compress = compressor()

    def add(
        self, project: str, spans: Sequence[Span], masker: Masker, key: Key | None = None
    ) -> Ingested:
        """When it returns, the spans are committed. After a failure, send them all again."""
        done = Ingested(set(), Counter(), {})
        with self._lock:
            # One key's spans put none of another's in doubt.
            seen = self._service_limits[project, key and key.id]
            weighed = seen.weigh([span.longest for span in spans])
        for at in range(0, len(spans), _SPANS_PER_COMMIT):
            # A session's id comes with each of its spans.
            mask = cache(masker.mask_text)
            batch = spans[at : at + _SPANS_PER_COMMIT]
            items = [(_header(span, mask, weighed), span.content) for span in batch]
            with self._lock:
                try:
                    with self._database.alone(spans_lock(project)) as connection:
                        removal.hold_off_erasures(connection)
                        self._add(SpanRows(connection, project, masker, done, key), items)
                except BaseException:
                    # The open segments have counted lines that were never stored.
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
            is_full = self._size > self._most_bytes and len(self._open) > 1
            if not (everything or is_full or oldest.used < idle):
                break
            self._size -= self._open.popitem(last=False)[1].size
        if everything or self._settings.is_large:
            self._settings = ParseCache()

    def _add(self, rows: SpanRows, items: Sequence[Item], may_move: bool = True) -> None:
        stored = rows.destinations_of({header.trace_id for header, _ in items})
        items = rows.without_stored(items)
        by_trace: defaultdict[str, list[Item]] = defaultdict(list)
        named: defaultdict[str, set[Destination]] = defaultdict(set)
        for item in items:
            by_trace[item[0].trace_id].append(item)
            if destination := named_destination(item[0]):
                named[item[0].trace_id].add(destination)
        destinations = chain(*named.values(), *stored.values(), map(trace_destination, by_trace))
        targets = rows.targets({destination.name for destination in destinations})
        by_run: defaultdict[str, list[Item]] = defaultdict(list)
        leaving: defaultdict[int, set[str]] = defaultdict(set)
        places = Places({}, [])
        for trace, theirs in by_trace.items():
            held = stored.get(trace, {})
            route = SpanRoute(
                trace, held, rows.free_destinations(named[trace], targets.taken, trace)
            )
            for destination in self._route(rows, route, theirs, held, by_run, places):
                for pk in held[destination]:
                    leaving[pk].add(trace)
        if leaving and may_move:
            moved = [each for pk, gone in leaving.items() for each in rows.take_out(pk, gone)]
            self._add(rows, [*moved, *items], may_move=False)
            return
        rows.add_ids(targets, by_run)
        self._append(rows, rows.without_erased(by_run, targets), targets, stored, places)

    @staticmethod
    def _route(
        rows: SpanRows,
        route: SpanRoute,
        items: list[Item],
        held: dict[Destination, list[int]],
        by_run: defaultdict[str, list[Item]],
        places: Places,
    ) -> Collection[Destination]:
        """Sorts one trace's spans into `by_run`. Returns the runs that earlier ones must leave."""
        headers = [header for header, _ in items]
        destinations = route.place(headers, rows.placed(headers) if route.is_shared else {})
        settled = set()
        for item, destination in zip(items, destinations, strict=True):
            header = item[0]
            by_run[destination.name].append(item)
            places.ranks[header.trace_id, destination.name] = destination.rank
            if route.is_shared and destination != route.own:
                settled.add(header.span_id)
                places.spans.append((header.trace_id, header.span_id, destination.name))
        if route.superseded or not settled or route.own not in held:
            return route.superseded
        must_move = any(rows.has_spans_under(pk, settled) for pk in held[route.own])
        return [route.own] if must_move else []

    def _append(
        self,
        rows: SpanRows,
        by_run: dict[str, list[Item]],
        targets: Targets,
        stored: dict[str, dict[Destination, list[int]]],
        places: Places,
    ) -> None:
        known, created = targets.known, rows.create(by_run, targets)
        lines: list[LineRow] = []
        links: dict[tuple[str, int], tuple[int, bool]] = {}
        grown: dict[int, bool] = {}
        for name, items in by_run.items():
            is_new = name in created
            run = created[name] if is_new else known.get(name)
            if run is None:
                continue
            opened, with_step = self._opened(rows, run, is_new, items), has_step(items)
            added = self._lines(rows, run, opened, items)
            lines += [
                (run.pk, opened.segment, at, line)
                for at, line in enumerate(added, opened.encoder.count - len(added))
            ]
            for header, _ in items:
                held = stored.get(header.trace_id)
                if not held or run.pk not in chain(*held.values()):
                    links[header.trace_id, run.pk] = places.ranks[header.trace_id, name], with_step
            if added:
                rows.done.runs.add(run.pk)
            if added and not is_new:
                grown[run.pk] = with_step
        rows.write(lines, links, grown)
        rows.write_places(places, by_run.keys(), known | created)

    def _opened(self, rows: SpanRows, run: Run, is_new: bool, items: list[Item]) -> _OpenSegment:
        opened = self._open.get(run.pk)
        if opened is None or opened.epoch != run.epoch:
            self._size -= opened.size if opened else 0
            encoder = SpanEncoder(self._settings.sharing_settings(), rows.masker, self._limits)
            opened = self._open[run.pk] = _OpenSegment(run.epoch, set(), encoder)
            if not is_new:
                encoder.finder.is_at_start = False
                self._reopen(rows, run, opened, max(header.start_ns for header, _ in items))
        self._open.move_to_end(run.pk)
        opened.used = time.monotonic()
        opened.encoder.use(rows.masker)
        return opened

    def _reopen(self, rows: SpanRows, run: Run, opened: _OpenSegment, start_ns: int) -> None:
        """After a pause the last segment goes on, since a new one would repeat the history.

        While spans keep coming, another process is likely to be writing that segment.
        """
        segments = dict(read_segments(rows.connection, run.pk))
        headers = [(read_header(line), at) for at, lines in segments.items() for line in lines]
        opened.keys = {header.key for header, _ in headers}
        opened.tally = Tally(len(headers))
        last_ns, last = max(
            ((header.start_ns, at) for header, at in headers), default=(start_ns, 0)
        )
        if start_ns - last_ns > _PAUSE_NS:
            opened.epoch, opened.segment = rows.take_over(run), last
            opened.encoder.resume(segments[last])
            self._grow(opened, segments[last])

    def _grow(self, opened: _OpenSegment, lines: Iterable[bytes]) -> None:
        size = sum(2 * len(line) + _SPAN_BYTES for line in lines)
        opened.size, self._size = opened.size + size, self._size + size

    def _lines(
        self, rows: SpanRows, run: Run, opened: _OpenSegment, items: Iterable[Item]
    ) -> list[bytes]:
        lines, spans, most = [], [], self._limits.max_run_steps
        for header, content in items:
            if header.key in opened.keys:
                continue
            try:
                if len(opened.keys) >= most:
                    raise ValueError(f"a run has at most {most:,} steps (PLAYHEAD_MAX_RUN_STEPS)")
                line = opened.encoder.line(header, content)
            except (ValueError, RecursionError, TooLarge) as error:
                rows.done.rejected[str(error)] += 1
                continue
            opened.keys.add(header.key)
            lines.append(line)
            spans.append(StoredSpan(header, opened.encoder.last_record))
        if opened.encoder.finder.stood_earlier:
            opened.encoder.finder.stood_earlier = False
            lines = [*map(opened.encoder.mask_again, lines)]
            rows.rewrite(run.pk, opened.encoder.mask_again)
        opened.tally.add(rows.connection, run.pk, spans)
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
