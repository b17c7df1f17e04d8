"""What a library keeps around a marked tool tells its calls apart, and refuses no unchanged one."""

import sqlite3
import uuid
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy
from langchain_core.documents import Document
from sqlalchemy import orm

import playhead


class Base(orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    plan: orm.Mapped[str] = orm.mapped_column(default="free")
    joined: orm.Mapped[datetime] = orm.mapped_column(default=datetime.now)

    @playhead.tool
    def bill(self):
        return self.plan


class Shop:
    def __init__(self, held):
        self.held = held

    @playhead.tool
    def look(self):
        return uuid.uuid4().hex if self.held is not None else ""

    @playhead.tool
    def cite(self):
        return first_id(self.held)


def first_id(documents):
    return documents[0].id


HELD = None


@playhead.tool
def look():
    return uuid.uuid4().hex if bool(HELD) else ""


def in_self(held):
    return Shop(held).look()


def in_a_global(held):
    global HELD
    HELD = held
    return look()


@pytest.fixture
def session():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        yield session
    engine.dispose()


def emptied(session, who):
    user = session.merge(User(name=who))
    session.commit()
    return user


def stamped(session, who):
    session.execute(sqlalchemy.delete(User).filter_by(name=who))
    session.refresh(user := emptied(session, who))
    return user


def sqlite_rows(_, who):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select ?", [who]).fetchall()


def documents(who, count):
    return [Document(who, id=str(uuid.uuid4())) for _ in range(count)]


def with_store(_, who):
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.vectorstores import InMemoryVectorStore

    return [who, InMemoryVectorStore.from_texts(["a"], DeterministicFakeEmbedding(size=2))]


def with_mesh(_, who):
    """A library's objects, with 2**40 ways to the last."""
    kind, node = type("Node", (), {"__module__": "json"}), None
    for _ in range(40):
        node, after = kind(), node
        node.child = node.sibling = after
    return [who, node]


HOLDINGS = {
    "emptied-row": emptied,
    "stamped-row": stamped,
    "query-rows": lambda session, who: (
        stamped(session, who) and session.execute(sqlalchemy.select(User.name).filter_by(name=who))
    ).all(),
    "sqlite-rows": sqlite_rows,
    "beside-a-connection": lambda session, who: SimpleNamespace(user=who, database=session),
    "documents": lambda _, who: documents(who, 2),
    "many-documents": lambda _, who: documents(who, 200),
    "mesh": with_mesh,
}
GLOBAL = ("emptied-row", "stamped-row", "sqlite-rows")


@pytest.mark.parametrize(
    ("hold", "ask"),
    [
        *(pytest.param(it, in_self, id=n) for n, it in HOLDINGS.items()),
        *(pytest.param(HOLDINGS[n], in_a_global, id=f"global-{n}") for n in GLOBAL),
        pytest.param(with_store, in_self, id="vector-store", marks=pytest.mark.whole),
    ],
)
def test_each_call_gets_its_own_result(session, hold, ask):
    with playhead.record("run"):
        recorded = [ask(hold(session, who)) for who in ("al", "bob")]
    with playhead.replay("run"):
        assert [ask(hold(session, who)) for who in ("bob", "al")] == recorded[::-1]


def test_a_random_id_counts_if_the_code_names_it():
    with playhead.record("run"):
        Shop(documents("al", 1)).cite()
    with pytest.raises(playhead.TapeMismatch, match=r"held\[0\]\.id"), playhead.replay("run"):
        Shop(documents("al", 1)).cite()


def test_a_row_that_another_tools_commit_emptied_replays(session):
    save = playhead.tool(name="save")(lambda: session.commit())
    for block in (playhead.record("run"), playhead.replay("run")):
        user = stamped(session, "al")
        with block:
            save()
            Shop(user).look()
            assert user.bill() == "free"
