"""What a library keeps around a marked tool tells its calls apart, and refuses no unchanged one."""

import io
import pickle
import queue
import shelve
import sqlite3
import uuid
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace

import httpx
import httpx2
import jinja2
import openai
import pydantic
import pytest
import sqlalchemy
from langchain_core.documents import Document
from sqlalchemy import orm
from starlette.datastructures import UploadFile
from starlette.websockets import WebSocket

import playhead
from tests.support.wire import everything_stored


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


HELD, HTTP = None, httpx2.Client(verify=False)


def plan_held():
    return HELD.plan


@playhead.tool
def look():
    return uuid.uuid4().hex if id(HELD) else ""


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

    return InMemoryVectorStore.from_texts([who], DeterministicFakeEmbedding(size=2))


def with_agent(_, who):
    from pydantic_ai import Agent

    return Agent("test", instructions=f"You serve {who}")


def with_chain(_, who):
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    return ChatPromptTemplate([("system", who)]) | ChatOpenAI(api_key="unused")


def client(**options):
    return openai.OpenAI(http_client=HTTP, **{"api_key": "unused"} | options)


def queued(_, who):
    (waiting := queue.SimpleQueue()).put(who)
    return waiting


def zipped(_, who):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("note"), who)
    return zipfile.ZipFile(data)


def of_a_library(**fields):
    held = type("Node", (), {"__module__": "json"})()
    vars(held).update(fields)
    return held


def with_mesh(_, who):
    """With 2**40 ways to the last object."""
    kind, node = type(of_a_library()), None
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
    "template": lambda _, who: jinja2.Template(f"Dear {who}, {{{{ text }}}}"),
    "select": lambda _, who: sqlalchemy.select(User).filter_by(name=who),
    "query": lambda session, who: session.query(User).filter_by(name=who),
    "queue": queued,
    "upload": lambda _, who: UploadFile(io.BytesIO(who.encode()), filename="note"),
    "archive": zipped,
    "websocket": lambda _, who: WebSocket({"type": "websocket", "path": who}, None, None),
    "names-among-ids": lambda _, who: of_a_library(rows={str(uuid.uuid4()): 1, who: 2}),
    "validator": lambda _, who: [who, pydantic.TypeAdapter(pydantic.create_model("Order"))],
    "request": lambda _, who: httpx.Request("GET", f"http://localhost/{who}"),
    "clients-key": lambda _, who: client(api_key=f"zq7Xk29fLq0{who}"),
    "clients-project": lambda _, who: client(project=who),
    "clients-host": lambda _, who: client(base_url=f"https://{who}.shop.test"),
    "vector-store": with_store,
    "agent": with_agent,
    "chain": with_chain,
}
SLOW = ("vector-store", "agent", "chain")


@pytest.mark.parametrize("ask", [in_self, in_a_global])
@pytest.mark.parametrize(
    "hold",
    [pytest.param(it, id=n, marks=[pytest.mark.whole] * (n in SLOW)) for n, it in HOLDINGS.items()],
)
def test_each_call_gets_its_own_result(session, hold, ask):
    with playhead.record("run"):
        recorded = [ask(hold(session, who)) for who in ("al", "bob")]
    with playhead.replay("run"):
        assert [ask(hold(session, who)) for who in ("bob", "al")] == recorded[::-1]
    assert b"zq7" not in everything_stored()


@pytest.mark.parametrize("ask", [in_self, in_a_global])
def test_a_client_may_be_set_up_otherwise_on_another_machine(monkeypatch, ask):
    laptop = {"OPENAI_API_KEY": "zq7Xk29fLq0zq7Xk29fLq0", "OPENAI_ORG_ID": "org-1"}
    ci = {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": "https://gateway.shop.test/v1"}
    results = []
    for block, variables in [(playhead.record("run"), laptop), (playhead.replay("run"), ci)]:
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            held = client(api_key=None)
            with block:
                results.append(ask(held))
    assert results[0] == results[1]


def test_what_a_library_fills_in_as_it_runs_is_not_compared():
    now = datetime.now(UTC)
    used = of_a_library(_client=client(), created=int(now.timestamp()), events=[int, str])
    fresh = of_a_library(_client=None, created=1_700_000_000, events=[str, int])
    with playhead.record("run"):
        recorded = in_self(used)
    with playhead.replay("run"):
        assert in_self(fresh) == recorded


def test_a_mapping_that_fetches_its_values_is_not_read():
    shelf = shelve.Shelf({b"user": pickle.dumps("al")}, writeback=True)
    with playhead.record("run"):
        in_a_global(shelf)
    assert not shelf.cache


def test_a_spooled_file_stays_in_memory():
    with SpooledTemporaryFile() as file, playhead.record("run"):
        in_self(file)
        assert file.name is None


def test_a_row_that_a_tools_commit_emptied_is_known_by_its_key(session):
    save, plan = playhead.tool(name="save")(lambda: session.commit()), playhead.tool(plan_held)

    def agent(who):
        global HELD
        HELD = stamped(session, who)
        return save(), plan()

    with playhead.record("run"):
        agent("al")
    with playhead.replay("run"):
        agent("al")
    with pytest.raises(playhead.TapeMismatch, match=r"HELD\.name"), playhead.replay("run"):
        agent("bob")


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
