"""Adds each key's name and last use, and each project's retention."""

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
