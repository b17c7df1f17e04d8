"""A marked tool is compared by the globals that it reads, and an unchanged agent still replays."""

import asyncio
import importlib
import re
import sys
import textwrap

import pytest

import playhead
from tests.support.wire import everything_stored

IMPORTS = """
import contextvars, functools, logging, os, random, tempfile, threading, time, types, uuid
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
import playhead
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports an agent anew, as another process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    prefix = re.sub(r"\W", "_", tmp_path.name)

    def start(setup, expression, settings="", mark="@playhead.tool"):
        tool = f"{mark}\ndef look() -> str:\n    return str({expression})\n"
        for name, source in {"settings": settings, "agent": f"{setup}\n{tool}"}.items():
            source = re.sub(r"(?<=import )settings$", r"settings as settings", source, flags=re.M)
            source = re.sub(r"^(from|import) settings", rf"\1 {prefix}_settings", source, flags=re.M)
            (tmp_path / f"{prefix}_{name}.py").write_text(IMPORTS + textwrap.dedent(source))
            sys.modules.pop(f"{prefix}_{name}", None)
        importlib.invalidate_caches()
        return importlib.import_module(f"{prefix}_agent")

    return start


READS = {
    "global": ("USER = None", "USER", "USER = who"),
    "helper": ("USER = None\n@functools.cache\ndef find(_): return USER", "find(object())", "USER = who"),
    "key": ("STATE = {'user': None, 'since': time.time()}", "STATE", "STATE['user'] = who"),
    "context-variable": ("USER = contextvars.ContextVar('u')", "USER.get()", "USER.set(who)"),
    "thread-local": ("HERE = threading.local()", "HERE.user", "HERE.user = who"),
    "class-attribute": ("class Bank: user = None", "Bank.user", "Bank.user = who"),
    "another-module": ("import settings", "settings.USER", "settings.USER = who"),
    "credential": ("API_KEY = None", "API_KEY[:5]", "API_KEY = who + '-zq7-0123456789abcdef0123456789'"),
    "object": (
        "@dataclass\nclass Visit:\n  user: str = ''\n  at: float = field(default_factory=time.time)\n"
        "VISIT = Visit()",
        "VISIT.user",
        "VISIT.user = who",
    ),
    "method": ("class Bank:\n  def who(self): return USER\nBANK = Bank()", "BANK.who()", "USER = who"),
}


@pytest.mark.parametrize(("setup", "expression", "choice"), READS.values(), ids=READS)
def test_each_call_gets_its_own_result(start, setup, expression, choice):
    def ask(*users):
        agent = start(setup, expression)
        for who in users:
            exec(choice.replace("who", repr(who)), vars(agent))
            yield agent.look()

    with playhead.record("run"):
        alice, bob = ask("alice", "bob")
    with playhead.replay("run"):
        assert [*ask("bob", "alice")] == [bob, alice]
    with pytest.raises(playhead.TapeMismatch, match=r"context\.global"), playhead.replay("run"):
        next(ask("carol"))
    assert alice != bob
    assert b"zq7" not in everything_stored()


@pytest.mark.parametrize(
    ("setup", "expression"),
    [("USER = os.environ['WHO']", "USER"), ("import settings", "settings.USER")],
)
def test_a_refusal_names_the_global_and_the_way_out(start, monkeypatch, setup, expression):
    def ask(who, **options):
        monkeypatch.setenv("WHO", who)
        return start(setup, expression, f"USER = {who!r}", **options).look()

    with playhead.record("run"):
        ask("alice")
    with pytest.raises(playhead.TapeMismatch, match="(?s)alice.*bob") as no, playhead.replay("run"):
        ask("bob")
    (mark,) = re.findall(r"`(@playhead.tool\(ignore=\['global\.[\w.]*USER'\]\))`", str(no.value))
    with playhead.replay("run"):
        assert ask("bob", mark=mark) == "alice"


UNCHANGED = """
import settings
from settings import RUN, new_id
from random import getrandbits
BITS, LOGINS = getrandbits(40), {"password": "zqseven", "passwords": ["zqseven"]}
START, FOLDER = time.time(), tempfile.mkdtemp(prefix="agent-", dir=os.environ["SCRATCH"])
DEADLINE = START + 60
HERE = Path(__file__).parent / "data"
PORT = int(os.environ["CHANCE"])
KEY = os.environ.get("SHOP_API_KEY", "dummy")
DATABASE = os.environ["DATABASE_URL"]
ORDER = f"order-{new_id()}"
SINCE = f"{datetime.now():%H%M%S%f}"
REQUEST = contextvars.ContextVar("request")
REQUEST.set(uuid.uuid4())
LOG = logging.getLogger(os.environ["CHANCE"])
EVENTS = [os.environ["CHANCE"]]
ROWS = [{"n": n} for n in range(50_000)]
ORDERS = {"o-1": {"state": "paid", "notes": ["a word"] * 210}, "o-2": {"note": "a b " * 10}}
ORDERS |= {f"p-{n}": n for n in range(12)}
SIGNING, SALT, DSN = "zq7Xk29fLq0", "zqseven", "db://app:zq7pw@host/x"
COUNT, BEGAN = 0, None

def begin():
    global BEGAN
    at = time.monotonic()
    BEGAN = at

def refund():
    global COUNT
    COUNT += 1
    EVENTS.append("refund")
    ORDERS["o-1"]["notes"].clear()
    ORDERS[f"r-{COUNT}"] = {"state": "refunded"}
    names = START, FOLDER, DEADLINE, HERE, PORT, KEY, DATABASE, ORDER, SINCE, REQUEST.get(), LOG
    return COUNT * bool([names, ROWS, RUN, settings.SEED, BEGAN, SIGNING, SALT, DSN, BITS, LOGINS])
"""
SETTINGS = "RUN, SEED = uuid.uuid4().hex, random.random()\ndef new_id(): return uuid.uuid4()"


def test_an_unchanged_agent_replays_and_its_settings_are_not_stored(start, monkeypatch, tmp_path):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("SHOP_API_KEY", "zq7-0123456789abcdef")
    for number, block in enumerate((playhead.record("run"), playhead.replay("run"))):
        monkeypatch.setenv("CHANCE", str(4000 + number))
        monkeypatch.setenv("DATABASE_URL", f"db://machine-{number}/shop")
        agent = start(UNCHANGED, "refund()", SETTINGS)
        agent.begin()
        with block:
            assert [agent.look(), agent.look()] == ["1", "2"]
        monkeypatch.delenv("SHOP_API_KEY", raising=False)

    assert agent.COUNT == 0
    assert not re.search(b"zq7|zqseven", everything_stored())


def test_tasks_that_overlap_are_told_apart_by_a_context_variable(start):
    agent = start("USER = contextvars.ContextVar('user')", "0")

    def serve(*users):
        user = agent.USER

        @playhead.tool
        async def balance() -> str:
            await asyncio.sleep(0)
            return user.get()

        async def visit(who):
            user.set(who)
            return await balance()

        async def together():
            return await asyncio.gather(*map(visit, users))

        return asyncio.run(together())

    with playhead.record("run"):
        serve("alice", "bob", "carol")
    with playhead.replay("run"):
        assert serve("carol", "bob", "alice") == ["carol", "bob", "alice"]


def test_a_tool_may_come_to_read_a_global_that_its_tape_lacks(start):
    with playhead.record("run"):
        start("", "'alice'").look()
    with playhead.replay("run"):
        assert start("USER = 'alice'", "USER").look() == "alice"
