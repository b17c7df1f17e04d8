"""Adds keys' names and last use, projects' retention and runs' ages. Has runs indexed again."""

import time

from alembic.operations import Operations
from sqlalchemy import BigInteger, Column, Text


def upgrade(op: Operations) -> None:
    op.add_column("keys", Column("name", Text))
    op.add_column("keys", Column("used_ns", BigInteger))
    op.create_table(
        "projects",
        Column("project", Text, primary_key=True),
        Column("retention_ns", BigInteger),
    )
    op.add_column("runs", Column("written_ns", BigInteger))
    # Any of them may have been imported yesterday, so all begin to age now.
    op.execute(f"UPDATE runs SET written_ns = {time.time_ns()}")
    # The index lacks some words. A count below zero says that only a search must wait for them.
    # A list must wait too for a fork, whose summary lacks what it paid, but not for many trials.
    op.execute(
        "UPDATE runs SET settled = false, digested = CASE "
        "WHEN settled AND (parent_trace_id IS NULL OR trial) THEN -1 - digested END WHERE NOT draft"
    )
