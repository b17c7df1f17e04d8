"""The store's tables."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

versions = Table("versions", metadata, Column("format", Integer, nullable=False))

runs = Table(
    "runs",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("project", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("parent_trace_id", Text),
    Column("info", LargeBinary, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("ended", Boolean, nullable=False),
    # The rest is derived from the first `digested` records, so that a listing reads none of them.
    Column("digested", Integer),
    Column("steps", Integer),
    Column("tokens", BigInteger),
    Column("cost_usd", Double),
    Column("duration_ns", BigInteger),
    Column("errors", Integer),
    Column("input", Text),
    Column("words", LargeBinary),
    UniqueConstraint("project", "name"),
    Index("runs_by_project", "project", "pk"),
    Index("runs_by_trace", "trace_id"),
    Index("runs_by_parent", "parent_trace_id"),
    Index("runs_by_ended", "ended", "project"),
    # A key that is never reused keeps a removed run's writer away from any later run.
    sqlite_autoincrement=True,
)

records = Table(
    "records",
    metadata,
    Column("run_pk", ForeignKey("runs.pk", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("line", LargeBinary, nullable=False),
)
