"""Word search: one document for each run, holding its distinct words and nothing else."""

import re
from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, column, text

from playhead.store.schema import runs

# Scripts that put no space between words are indexed character by character.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
# Anything longer is encoded data, and its start is enough to find it by.
_LONGEST_WORD = 32


def words_of(texts: Iterable[str]) -> list[str]:
    # Splitting first is several times quicker than matching all of the text.
    distinct = " ".join(set("\n".join(texts).casefold().split()))
    return sorted({word[:_LONGEST_WORD] for word in _WORD.findall(distinct)})


def install(connection: Connection) -> None:
    connection.exec_driver_sql(
        "CREATE VIRTUAL TABLE run_words USING "
        "fts5(words, content='', detail=none, columnsize=0, tokenize=ascii)"
    )


def add(connection: Connection, run_pk: int, words: str) -> None:
    statement = text("INSERT INTO run_words (rowid, words) VALUES (:pk, :words)")
    connection.execute(statement, {"pk": run_pk, "words": words})


def remove(connection: Connection, run_pk: int, words: str) -> None:
    """The index keeps no copy of a document, so it must be told the words that were added."""
    statement = text(
        "INSERT INTO run_words (run_words, rowid, words) VALUES ('delete', :pk, :words)"
    )
    connection.execute(statement, {"pk": run_pk, "words": words})


def holds(query: str) -> ColumnElement[bool]:
    """True of the runs that have, for each word of `query`, a word that starts with it."""
    terms = " ".join(f'"{word}"*' for word in words_of([query])) or '""'
    found = text("SELECT rowid FROM run_words WHERE run_words MATCH :terms").bindparams(terms=terms)
    return runs.c.pk.in_(found.columns(column("rowid")))
