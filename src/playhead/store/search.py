"""Word search: one document for each run, holding its distinct words and nothing else."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    TextualSelect,
    bindparam,
    column,
    false,
    select,
    table,
    text,
)

from playhead.model.errors import UsageError
from playhead.store.schema import runs

Query = TypeVar("Query", bound="Select[*tuple[Any, ...]]")

# Scripts that put no space between words are indexed character by character.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ASCII_WORDS = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)).lower())
# Anything longer is encoded data, and its start is enough to find it by.
_LONGEST_WORD = 32
_MOST_WORDS = 1_000_000
_PIECE_CHARACTERS = 1_000_000
_PIECE = re.compile(rf".{{1,{_PIECE_CHARACTERS}}}\w{{0,{_LONGEST_WORD}}}", re.DOTALL)
_MOST_TERMS = 64
# A tsvector holds at most 1 MB.
_WORDS_PER_VECTOR = 5_000
_FEW = 1_000


def words_of(texts: Iterable[str]) -> list[str]:
    # Splitting is several times quicker than matching, which only text beyond ASCII needs.
    words: set[str] = set()
    unsplit: set[str] = set()
    for piece in _pieces(texts):
        if len(words) + len(unsplit) >= _MOST_WORDS:
            break
        if piece.isascii():
            words.update(piece.encode().translate(_ASCII_WORDS).decode().split())
        else:
            unsplit.update(folded(piece).split())
    for piece in _pieces([" ".join(unsplit)]):
        if len(words) < 2 * _MOST_WORDS:
            words.update(_WORD.findall(piece))
    long = [word for word in words if len(word) > _LONGEST_WORD]
    words.difference_update(long)
    words.update([word[:_LONGEST_WORD] for word in long])
    return sorted(words)


def folded(text: str) -> str:
    """An accent may be a character of its own, as in the file names of macOS."""
    return unicodedata.normalize("NFC", text.casefold())


def holders_among(texts: Sequence[str], typed: str) -> list[int]:
    """The positions of the `folded` texts that hold what was typed, else all or any of it.

    The index finds a run whose words are spread over its steps, and so must this.
    """

    def holding(term: str) -> set[int]:
        starts_word = "" if re.match(rf"[\W{_UNSPACED}]", term) else rf"(?<![^\W_{_UNSPACED}])"
        pattern = re.compile(starts_word + re.escape(term))
        return {at for at, each in enumerate(texts) if term in each and pattern.search(each)}

    if not (words := _terms(typed)):
        return []
    terms = folded(typed).split()
    whole = holding(" ".join(terms)) or set.intersection(*map(holding, terms))
    return sorted(whole or set.union(*map(holding, words)))


def _terms(typed: str) -> list[str]:
    words = words_of([typed])
    if len(words) > _MOST_TERMS:
        raise UsageError(f"A search takes at most {_MOST_TERMS} words. Leave some out.")
    return words


def _pieces(texts: Iterable[str]) -> Iterator[str]:
    """A list of a long text's words takes twenty times its size."""
    for each in texts:
        yield from _PIECE.findall(each) if len(each) > _PIECE_CHARACTERS else (each,)


def install(connection: Connection) -> None:
    if _is_sqlite(connection):
        connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE run_words USING "
            "fts5(words, content='', detail=none, columnsize=0, tokenize=ascii)"
        )
        return
    connection.exec_driver_sql(
        "CREATE TABLE run_words (run_pk bigint NOT NULL REFERENCES runs ON DELETE CASCADE, "
        "words tsvector NOT NULL); "
        "CREATE INDEX run_words_by_run ON run_words (run_pk); "
        "CREATE INDEX run_words_by_word ON run_words USING gin (words)"
    )


def add(connection: Connection, documents: Mapping[int, str]) -> None:
    """`documents` are the words of runs, by their keys."""
    if _is_sqlite(connection):
        statement = "INSERT INTO run_words (rowid, words) VALUES (:pk, :words)"
        rows = [{"pk": pk, "words": words} for pk, words in documents.items()]
    else:
        statement = (
            "INSERT INTO run_words VALUES (:pk, array_to_tsvector(string_to_array(:words, ' ')))"
        )
        rows = [
            {"pk": pk, "words": " ".join(listed[at : at + _WORDS_PER_VECTOR])}
            for pk, listed in zip(documents, map(str.split, documents.values()), strict=True)
            for at in range(0, len(listed), _WORDS_PER_VECTOR)
        ]
    if rows:
        connection.execute(text(statement), rows)


def remove(connection: Connection, run_pk: int, words: str) -> None:
    """SQLite's index keeps no copy of a document, so it must be told the words that were added."""
    statement = (
        "INSERT INTO run_words (run_words, rowid, words) VALUES ('delete', :pk, :words)"
        if _is_sqlite(connection)
        else "DELETE FROM run_words WHERE run_pk = :pk"
    )
    connection.execute(text(statement), {"pk": run_pk, "words": words})


def purge(connection: Connection) -> None:
    """A removal only marks words as gone in SQLite's index. This rewrites it without them."""
    if _is_sqlite(connection):
        connection.exec_driver_sql("INSERT INTO run_words (run_words) VALUES ('optimize')")


def narrow(
    connection: Connection, query: Query, typed: str, *, filtered: bool
) -> tuple[Query, ColumnElement[int] | None]:
    """Keeps the runs that have, for each word of `typed`, a word that starts with it.

    Also gives the column that has their keys in order, if the index can be read that way.
    `filtered` says that `query` may keep few of the runs.
    """
    if not (words := _terms(typed)):
        return query.where(false()), None
    if _is_sqlite(connection):
        index = table("run_words", column("rowid"), column("run_words"))
        matches = index.c.run_words.match(" ".join(f'"{word}"*' for word in words))
        if filtered:
            # Looking up each run that has a common word takes longer than listing a few runs.
            keys = query.with_only_columns(runs.c.pk).limit(_FEW)
            if len(few := connection.scalars(keys).all()) < _FEW:
                matches &= (index.c.rowid + 0).in_(few)
        # The sum keeps SQLite from looking runs up in the index, which reads it anew for each.
        return query.join(index, runs.c.pk == index.c.rowid + 0).where(matches), index.c.rowid
    holders = {word: _holders(word) for word in sorted(words, key=len, reverse=True)}
    rare = _rare_word(connection, holders)
    kept: dict[str, TextualSelect | list[int]] = {**holders, **rare}
    return query.where(*map(runs.c.pk.in_, kept.values())), None


def _holders(word: str) -> TextualSelect:
    statement = text("SELECT run_pk FROM run_words WHERE words @@ CAST(:term AS tsquery)")
    return statement.bindparams(bindparam("term", f"'{word}':*", unique=True)).columns(
        column("run_pk")
    )


def _rare_word(connection: Connection, holders: dict[str, TextualSelect]) -> dict[str, list[int]]:
    """One word that few runs have, with those runs, if there is such a word.

    PostgreSQL cannot tell how rare a prefix is, and would read every run's words in search of it.
    """
    connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
    rare = {}
    for word, found in holders.items():
        pks = list(connection.scalars(select(found.subquery()).limit(_FEW)))
        if len(pks) < _FEW:
            rare[word] = pks
            break
    connection.exec_driver_sql("SET LOCAL enable_seqscan = DEFAULT")
    return rare


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"
