"""The rows behind one commit of spans: their runs, their traces and their lines."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import structs
from sqlalchemy import Connection, case, false, select, text

from playhead.model.errors import RunErased
from playhead.model.names import trace_run_name, traced_run_id
from playhead.model.records import Record
from playhead.model.runs import Ancestor, Origin, RunInfo
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store import removal
from playhead.store.keys import Key
from playhead.store.lines import LineRow, Segment, insert_lines, read_segments
from playhead.store.run_rows import NEW_RUNS, decode_info, insert_run, run_row, written_to
from playhead.store.schema import records, runs, span_homes, traces
from playhead.store.spans.targets import (
    IS_GOLDEN,
    SESSION_NAME,
    Run,
    Targets,
    add_ids,
    find_targets,
    free_later_name,
    is_foreign,
)
from playhead.traces.routing import Destination
from playhead.traces.spans import Content, ForkMark
from playhead.traces.stored_span import Header, SpanEncoder, read_header, read_stored_spans

Item: TypeAlias = tuple[Header, Content | Record | None]

_ERASED = "their run was erased"
_IDS_PER_QUERY = 1000
_PLACE = text("INSERT INTO span_homes VALUES (:trace, :span, :pk) ON CONFLICT DO NOTHING")


class Ingested(NamedTuple):
    runs: set[int]
    """The keys of the runs that gained spans."""
    rejected: Counter[str]
    """The spans that were not kept, by the reason."""
    warnings: dict[str, str]
    """By the session that each is about."""

    @property
    def why(self) -> str:
        causes = [f"{count:,} not kept: {why}." for why, count in self.rejected.most_common(3)]
        return " ".join([*causes, *list(self.warnings.values())[:3]])


class Places(NamedTuple):
    ranks: dict[tuple[str, str], int]
    """For each trace and run, the rank of the attribute that named the run."""
    spans: list[tuple[str, str, str]]
    """Trace, span and run, where the trace has several sessions."""


def has_step(items: Iterable[Item]) -> bool:
    return any(content is not None and not header.from_log for header, content in items)


class SpanRows:
    def __init__(
        self, connection: Connection, project: str, masker: Masker, done: Ingested, key: Key | None
    ) -> None:
        self.connection = connection
        self.masker = masker
        self.done = done
        self._project = project
        self._key = key
        self._owner = key.id if key else None
        self._read_only_runs: set[int] = set()
        self._foreign_traces: set[str] = set()

    def destinations_of(
        self, trace_ids: Collection[str]
    ) -> dict[str, dict[Destination, list[int]]]:
        """For each trace and destination, the runs there that this key may change."""
        query = select(
            traces.c.trace_id,
            traces.c.rank,
            SESSION_NAME.label("name"),
            runs.c.pk,
            runs.c.draft,
            runs.c.owner,
            IS_GOLDEN,
        ).join_from(traces, runs)
        query = query.where(traces.c.project == self._project, traces.c.trace_id.in_(trace_ids))
        destinations: defaultdict[str, dict[Destination, list[int]]] = defaultdict(dict)
        for row in self.connection.execute(query):
            if foreign := is_foreign(self._key, row):
                self._foreign_traces.add(row.trace_id)
            if row.rank is not None:
                changeable = destinations[row.trace_id].setdefault(
                    Destination(row.rank, row.name), []
                )
                if foreign or row.is_golden:
                    self._read_only_runs.add(row.pk)
                else:
                    changeable.append(row.pk)
        return dict(destinations)

    def without_stored(self, items: Sequence[Item]) -> list[Item]:
        """Leaves out spans that a read-only run already has. Call `destinations_of` first."""
        held = {each.key for pk in self._read_only_runs for each in self._headers(pk)}
        return [item for item in items if item[0].key not in held]

    def targets(self, names: Collection[str]) -> Targets:
        return find_targets(self.connection, self._project, self._key, names)

    def add_ids(self, targets: Targets, names: Collection[str]) -> None:
        add_ids(self.connection, self._project, targets, names)

    def _headers(self, pk: int) -> Iterator[Header]:
        return (
            read_header(line) for _, lines in read_segments(self.connection, pk) for line in lines
        )

    def free_destinations(
        self, named: set[Destination], taken: Collection[str], trace_id: str
    ) -> set[Destination]:
        clashing = {destination for destination in named if destination.name in taken}
        for _, name in clashing:
            self.done.warnings[name] = (
                f"A run that was not built from spans has the name {name!r}, so the spans of that"
                f" session are in {trace_run_name(trace_id)}."
            )
        return named - clashing

    def placed(self, headers: Sequence[Header]) -> dict[str, str]:
        """The runs of these spans of one trace, and of their parents, where they have one."""
        ids = {each for header in headers for each in (header.span_id, header.parent_id)}
        query = select(span_homes.c.span_id, SESSION_NAME).join_from(span_homes, runs)
        query = query.where(
            span_homes.c.trace_id == headers[0].trace_id, runs.c.project == self._project
        )
        # A move brings any number of spans, and a statement takes only so many values.
        if len(ids) <= _IDS_PER_QUERY:
            query = query.where(span_homes.c.span_id.in_(ids))
        return dict(self.connection.execute(query).all())

    def has_spans_under(self, pk: int, span_ids: set[str]) -> bool:
        return any(
            not span_ids.isdisjoint((header.span_id, header.parent_id))
            for header in self._headers(pk)
        )

    def write_places(self, places: Places, kept: Collection[str], known: Mapping[str, Run]) -> None:
        rows = [
            {"trace": trace_id, "span": span_id, "pk": known[name].pk}
            for trace_id, span_id, name in places.spans
            if name in kept and name in known
        ]
        if rows:
            self.connection.execute(_PLACE, rows)

    def without_erased(
        self, by_run: dict[str, list[Item]], targets: Targets
    ) -> dict[str, list[Item]]:
        """Leaves out the spans of what was erased."""
        if not removal.has_erasures(self.connection, self._project):
            return by_run
        ids = {name: {traced_run_id(name), targets.ids[name]} for name in by_run}
        seen = {header.trace_id for items in by_run.values() for header, _ in items}
        erased = removal.erased_among(self.connection, self._project, seen.union(*ids.values()))
        kept = {}
        for name, items in by_run.items():
            if ids[name] & erased:
                self._refuse(items)
                continue
            if left := [item for item in items if item[0].trace_id not in erased]:
                kept[name] = left
            self.done.rejected.update([_ERASED] * (len(items) - len(left)))
        return kept

    def _refuse(self, items: list[Item]) -> None:
        # The later spans of these traces may name no session, and must not make a run either.
        ours = {each.trace_id for each, _ in items} - self._foreign_traces
        removal.erase_traces(self.connection, self._project, ours)
        self.done.rejected[_ERASED] += len(items)

    def create(self, by_run: Mapping[str, list[Item]], targets: Targets) -> dict[str, Run]:
        """The runs that these sessions lack, by the session's name."""
        rows, created = {}, {}
        for session, items in by_run.items():
            if session in targets.known:
                continue
            name, is_later = session, session in targets.closed
            if is_later:
                reserved = {*by_run, *targets.later_names.values()}
                name = free_later_name(self.connection, self._project, session, reserved)
                targets.later_names[session] = name
            # The start and the outcome are derived on reading, as the steps are. A later run has
            # its session's id, so that an erasure finds it.
            info = RunInfo(name, targets.ids[session], 0, misses_outside=True)
            is_draft = not (is_later or has_step(items))
            flags = {
                "ended": True,
                "draft": is_draft,
                "settled": is_draft,
                "span_epoch": 0,
                "owner": None if is_draft else self._owner,
                "continues": session if is_later else None,
            }
            mark = next((each.fork for each, _ in items if each.fork), None)
            if mark is None:
                rows[session] = run_row(self._project, info, info.trace_id) | flags
                continue
            try:
                info = structs.replace(info, fork=self._origin(mark))
                created[session] = Run(insert_run(self.connection, self._project, info, flags), 0)
            except RunErased:
                self._refuse(items)
        if rows:
            inserted = self.connection.execute(NEW_RUNS, list(rows.values()))
            pks = {name: int(pk) for name, pk in inserted}
            created |= {session: Run(pks[row["name"]], 0) for session, row in rows.items()}
        for session in by_run.keys() & targets.later_names.keys():
            self.done.warnings[session] = (
                f"The run {session!r} is golden or has another source, so its later spans are in"
                f" {targets.later_names[session]!r}."
            )
        return created

    def _origin(self, mark: ForkMark) -> Origin:
        ours = runs.c.project == self._project
        if mark.parent_trace_id:
            same = runs.c.trace_id == removal.trace_key(mark.parent_trace_id)
        else:
            same = runs.c.name == removal.storable(mark.parent)
        stored = self.connection.scalar(select(runs.c.info).where(ours, same).order_by(runs.c.pk))
        gone = Ancestor(mark.parent, mark.parent_trace_id or traced_run_id(mark.parent))
        lineage = decode_info(stored).lineage if stored else (gone,)
        return Origin(mark.id, lineage[-1].run, mark.step, None, ancestors=lineage)

    def take_out(self, pk: int, trace_ids: Collection[str]) -> list[Item]:
        """Remove these traces' spans from a run, and the run if nothing else is in it."""
        connection, parse_cache = self.connection, ParseCache()
        leaving: list[Item] = []
        staying: list[Item] = []
        for number, lines in list(read_segments(connection, pk)):
            seen = read_stored_spans(lines, parse_cache)
            kept = [each for each in seen if each.header.trace_id not in trace_ids]
            leaving += [each for each in seen if each.header.trace_id in trace_ids]
            staying += kept
            if len(kept) < len(seen):
                theirs = (records.c.run_pk == pk) & (records.c.segment == number)
                connection.execute(records.delete().where(theirs))
                encoder = SpanEncoder(parse_cache, self.masker)
                again = {at: encoder.line(*each) for at, each in enumerate(kept)}
                Segment(pk, number).write(connection, again, 0)
        self.done.runs.add(pk)
        if not staying:
            removal.delete_run(connection, pk)
            return leaving
        for table in (traces, span_homes):
            connection.execute(
                table.delete().where(table.c.run_pk == pk, table.c.trace_id.in_(trace_ids))
            )
        is_draft = false() if has_step(staying) else runs.c.continues.is_(None)
        connection.execute(
            runs.update()
            .where(runs.c.pk == pk)
            .values(
                span_epoch=runs.c.span_epoch + 1, digested=None, draft=is_draft, settled=is_draft
            )
        )
        return leaving

    def rewrite(self, pk: int, change: Callable[[bytes], bytes]) -> None:
        """Change a run's stored lines. Its summary and its words are then derived anew."""
        for number, lines in list(read_segments(self.connection, pk)):
            if changed := {at: new for at, old in enumerate(lines) if (new := change(old)) != old}:
                Segment(pk, number).write(self.connection, changed, len(lines))
                self.connection.execute(runs.update().where(runs.c.pk == pk).values(digested=None))

    def take_over(self, run: Run) -> int:
        """Make other processes stop writing to their open segments. Returns the new epoch."""
        epoch = run.epoch + 1
        self.connection.execute(runs.update().where(runs.c.pk == run.pk).values(span_epoch=epoch))
        return epoch

    def write(
        self,
        lines: list[LineRow],
        links: Mapping[tuple[str, int], tuple[int, bool]],
        grown: Mapping[int, bool],
    ) -> None:
        """`links` have a rank, and like `grown` say whether the run now has a step."""
        execute, now = self.connection.execute, time.time_ns()
        insert_lines(self.connection, lines)
        rows = [
            {
                "project": self._project,
                "trace_id": trace_id,
                "run_pk": pk,
                "rank": rank,
                "stepless_ns": None if with_step else now,
            }
            for (trace_id, pk), (rank, with_step) in links.items()
        ]
        if rows:
            execute(traces.insert(), rows)
        if runs_with_step := [pk for pk, with_step in grown.items() if with_step]:
            owner = case((runs.c.draft, self._owner), else_=runs.c.owner)
            with_step = written_to(runs.c.pk.in_(runs_with_step))
            execute(with_step.values(draft=False, owner=owner))
        if others := [pk for pk, with_step in grown.items() if not with_step]:
            execute(written_to(runs.c.pk.in_(others)).values(settled=runs.c.draft))
