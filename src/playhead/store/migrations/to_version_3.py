"""Adds the key that began each run and replay, and runs that hold another's later spans."""

from alembic.operations import Operations
from sqlalchemy import Column, Text


def upgrade(op: Operations) -> None:
    op.add_column("runs", Column("owner", Text))
    op.add_column("runs", Column("continues", Text))
    op.add_column("replays", Column("owner", Text))
