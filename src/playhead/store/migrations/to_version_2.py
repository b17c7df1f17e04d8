"""Adds runs made of spans, golden runs, trials, the model filter and the console's passes."""

from alembic.operations import Operations
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, LargeBinary, Text, text


def upgrade(op: Operations) -> None:
    op.add_column("runs", Column("span_epoch", Integer))
    op.add_column("runs", Column("trial", Boolean))
    op.create_index("runs_by_outcome", "runs", ["project", "outcome", "pk"])
    op.create_table(
        "traces",
        Column("trace_id", Text, primary_key=True),
        _run_pk(),
        Column("project", Text, nullable=False),
        Column("rank", Integer),
        Column("stepless_ns", BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("traces_by_run", "traces", ["run_pk"])
    op.create_index(
        "traces_by_waiting", "traces", ["stepless_ns"], sqlite_where=text("stepless_ns IS NOT NULL")
    )
    op.create_table(
        "span_homes",
        Column("trace_id", Text, primary_key=True),
        Column("span_id", Text, primary_key=True),
        _run_pk(),
        sqlite_with_rowid=False,
    )
    op.create_index("span_homes_by_run", "span_homes", ["run_pk"])
    op.create_table(
        "removed",
        Column("project", Text, primary_key=True),
        Column("digest", LargeBinary, primary_key=True),
        Column("trace_id", Text, primary_key=True),
    )
    op.create_table("goldens", _run_pk())
    op.create_table(
        "run_models",
        _run_pk(),
        Column("model", Text, primary_key=True),
        Column("project", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("run_models_by_model", "run_models", ["project", "model", "run_pk"])
    op.create_table(
        "passes",
        Column("digest", LargeBinary, primary_key=True),
        Column("key_id", Text, ForeignKey("keys.id", ondelete="CASCADE"), nullable=False),
        Column("expires_ns", BigInteger, nullable=False),
    )
    op.create_index("passes_by_expiry", "passes", ["expires_ns"])
    # The next listing digests every run again, and so learns its models.
    op.execute("UPDATE runs SET settled = false, digested = NULL")


def _run_pk() -> Column[int]:
    kind = BigInteger().with_variant(Integer, "sqlite")
    return Column("run_pk", kind, ForeignKey("runs.pk", ondelete="CASCADE"), primary_key=True)
