"""The store's tables, the same on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()
_WAITING = text("stepless_ns IS NOT NULL")


def _key() -> Column[Any]:
    # SQLite counts up only a column that is declared INTEGER.
    return Column("pk", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _owner(name: str, table: str) -> Column[Any]:
    return Column(name, ForeignKey(f"{table}.pk", ondelete="CASCADE"), primary_key=True)


versions = Table("versions", metadata, Column("format", Integer, nullable=False))

runs = Table(
    "runs",
    metadata,
    _key(),
    Column("project", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("parent_trace_id", Text),
    Column("info", LargeBinary, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("ended", Boolean, nullable=False),
    # The working copy of a fork that is not to be kept. It is not listed, and goes with its replay.
    Column("draft", Boolean, nullable=False),
    # One of the many forks of an experiment, which would crowd a list.
    Column("trial", Boolean),
    # The rest is derived from the first `digested` records, so that a listing reads none of them.
    Column("settled", Boolean, nullable=False),
    Column("digested", Integer),
    Column("summary", LargeBinary),
    Column("shape", LargeBinary),
    Column("words", LargeBinary),
    # Set for a run built from spans. When it changes, each writer leaves its segment.
    Column("span_epoch", Integer),
    # The id of the key that uploaded it. Where there is none, only a full key may change it.
    Column("owner", Text),
    # The name of the run whose later spans this one holds.
    Column("continues", Text),
    # When this store last took a part of it, by which it ages. Its own dates may be far older.
    Column("written_ns", BigInteger),
    UniqueConstraint("project", "name"),
    Index("runs_by_project", "project", "pk"),
    Index("runs_by_outcome", "project", "outcome", "pk"),
    Index("runs_by_trace", "trace_id"),
    Index("runs_by_parent", "parent_trace_id"),
    Index("runs_by_settled", "settled", "project"),
    # A key that is never reused keeps a removed run's writer away from any later run.
    sqlite_autoincrement=True,
)

# A line refers only to earlier lines of its segment, so each writer of a run has one of its own.
records = Table(
    "records",
    metadata,
    _owner("run_pk", "runs"),
    Column("segment", Integer, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("line", LargeBinary, nullable=False),
)

ancestry = Table(
    "ancestry",
    metadata,
    _owner("run_pk", "runs"),
    Column("trace_id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Index("ancestry_by_trace", "trace_id"),
    Index("ancestry_by_name", "name"),
)

# The OpenTelemetry traces that each run holds.
traces = Table(
    "traces",
    metadata,
    Column("trace_id", Text, primary_key=True),
    _owner("run_pk", "runs"),
    Column("project", Text, nullable=False),
    # Of the attribute that named the run; null where the run came as a tape file.
    Column("rank", Integer),
    # Since when the trace has waited for its first step.
    Column("stepless_ns", BigInteger),
    Index("traces_by_run", "run_pk"),
    Index("traces_by_waiting", "stepless_ns", sqlite_where=_WAITING),
    sqlite_with_rowid=False,
)

# The run of each span, only for traces that have several sessions.
span_homes = Table(
    "span_homes",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("span_id", Text, primary_key=True),
    _owner("run_pk", "runs"),
    Index("span_homes_by_run", "run_pk"),
    sqlite_with_rowid=False,
)

# Digests of the names and trace ids that were erased: a name may itself be personal.
erased = Table(
    "erased",
    metadata,
    Column("project", Text, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
)

# The runs that were removed, by a digest of the name, so that a later erasure can mark them.
removed = Table(
    "removed",
    metadata,
    Column("project", Text, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("trace_id", Text, primary_key=True),
)

goldens = Table("goldens", metadata, _owner("run_pk", "runs"))

# The models that each run called, derived like its summary.
run_models = Table(
    "run_models",
    metadata,
    _owner("run_pk", "runs"),
    Column("model", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Index("run_models_by_model", "project", "model", "run_pk"),
    sqlite_with_rowid=False,
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("project", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("created_ns", BigInteger, nullable=False),
    Column("revoked_ns", BigInteger),
    Column("name", Text),
    Column("used_ns", BigInteger),
)

# Only for a project that has a setting.
projects = Table(
    "projects",
    metadata,
    Column("project", Text, primary_key=True),
    # How long its runs are kept. Null is for ever.
    Column("retention_ns", BigInteger),
)

# Secrets that stand in for a key for a while: sign-in links, sessions and a replay's tickets.
passes = Table(
    "passes",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("key_id", ForeignKey("keys.id", ondelete="CASCADE"), nullable=False),
    Column("expires_ns", BigInteger, nullable=False),
    Index("passes_by_expiry", "expires_ns"),
)

rates = Table(
    "rates",
    metadata,
    Column("bucket", Text, primary_key=True),
    Column("full_at_ns", BigInteger, nullable=False),
)

replays = Table(
    "replays",
    metadata,
    _key(),
    Column("id", Text, nullable=False, unique=True),
    Column("project", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("expires_ns", BigInteger, nullable=False),
    Column("reads_pk", BigInteger),
    Column("writes_pk", BigInteger),
    Column("tape_bytes", BigInteger, nullable=False),
    Column("own_bytes", BigInteger, nullable=False),
    Column("definition", LargeBinary, nullable=False),
    # The id of the key that made it.
    Column("owner", Text),
    Index("replays_by_read", "reads_pk"),
    Index("replays_by_write", "writes_pk"),
    Index("replays_by_expiry", "expires_ns"),
    sqlite_autoincrement=True,
)

# The primary key is what makes a claim atomic: of two servers, one gets each number.
replay_events = Table(
    "replay_events",
    metadata,
    _owner("replay_pk", "replays"),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("event", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)
