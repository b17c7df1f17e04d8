"""A marked tool is compared by the globals that it reads, and an unchanged agent still replays."""

import asyncio
import importlib
import re
import sys
import textwrap
import uuid

import pytest

import playhead
from tests.support.wire import everything_stored

IMPORTS = """
import contextvars, functools, logging, os, random, tempfile, threading, time, types, uuid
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
            source = source.replace("import settings", f"import {prefix}_settings as settings")
            (tmp_path / f"{prefix}_{name}.py").write_text(IMPORTS + textwrap.dedent(source))
            sys.modules.pop(f"{prefix}_{name}", None)
        importlib.invalidate_caches()
        return importlib.import_module(f"{prefix}_agent")

    return start


READS = {
    "global": ("USER = None", "USER", "USER = who"),
    "helper": ("@functools.cache\ndef find(_): return USER", "find(object())", "USER = who"),
    "key": ("STATE = {'since': time.time()}", "STATE['user']", "STATE['user'] = who"),
    "copied-key": (
        "STATE = {}\ndef body():\n  made = {}\n  made['user'] = STATE.get('user')\n  return made",
        "body()",
        "STATE['user'] = who",
    ),
    "context-variable": ("USER = contextvars.ContextVar('u')", "USER.get()", "USER.set(who)"),
    "whole-context": ("AS = contextvars.ContextVar('u')", "AS.get()", "AS.set({'user': who})"),
    "thread-local": ("HERE = threading.local()", "HERE.user", "HERE.user = who"),
    "class-attribute": ("class Bank: user = None", "Bank.user", "Bank.user = who"),
    "another-module": ("import settings", "settings.USER", "settings.USER = who"),
    "object": (
        "class Visit:\n  def __init__(self, user): self.user, self.at = user, time.time()",
        "VISIT.at and VISIT.user",
        "VISIT = Visit(who)",
    ),
    "method": ("class B:\n  def who(self): return USER\nBANK = B()", "BANK.who()", "USER = who"),
}


@pytest.mark.parametrize(("setup", "expression", "choice"), READS.values(), ids=READS)
def test_each_call_gets_its_own_result(start, setup, expression, choice):
    def ask(*users):
        agent = start(setup, expression)
        for who in users:
            exec(choice.replace("who", repr(who)), vars(agent))
            yield agent.look()

    generated = [str(uuid.uuid4()), str(uuid.uuid4()), 41, 42]
    with playhead.record("run"):
        results = [*ask("alice", "bob", *generated)]
    with playhead.replay("run"):
        assert [*ask(*generated[::-1], "bob", "alice")] == results[::-1]
    with playhead.record("one"):
        next(ask("alice"))
    with pytest.raises(playhead.TapeMismatch, match=r"context\.global"), playhead.replay("one"):
        next(ask("bob"))
    assert len(set(results)) == 6


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("USER = os.environ['WHO']", "USER"),
        ("import sys\nUSER = sys.argv[1]", "USER"),
        ("import settings", "settings.USER"),
    ],
)
def test_a_refusal_names_the_global_and_the_way_out(start, monkeypatch, setup, expression):
    def ask(number, **options):
        who = f"ann{'e' * number}"
        if "WHO" in setup:
            monkeypatch.setenv("WHO", who)
        if "argv" in setup:
            monkeypatch.setattr(sys, "argv", ["agent", who])
        return start(setup, expression, f"USER: int = {number}", **options).look()

    with playhead.record("run"):
        recorded = ask(1)
    with pytest.raises(playhead.TapeMismatch) as no, playhead.replay("run"):
        ask(2)
    (mark,) = re.findall(r"`(@playhead.tool\(ignore=\['global\.[\w.]*USER'\]\))`", str(no.value))
    with playhead.replay("run"):
        assert ask(2, mark=mark) == recorded


def test_credentials_tell_calls_apart_and_are_not_stored(start):
    def ask(*keys):
        agent = start("", "len(API_KEY)")
        for agent.API_KEY in keys:
            yield agent.look()

    with playhead.record("run"):
        assert [*ask("zq7-a", "zq7-bb")] == ["5", "6"]
    with playhead.replay("run"):
        assert [*ask("zq7-bb", "zq7-a")] == ["6", "5"]
    assert b"zq7" not in everything_stored()


UNCHANGED = """
import httpx, itertools
START, FOLDER = time.time(), tempfile.mkdtemp(dir=os.environ["SCRATCH"])
NUMBER, RUN = int(os.environ["CHANCE"]), uuid.uuid4().hex
LETTERS = "".join(chr(97 + byte % 26) for byte in os.urandom(8))
BROWSER = random.Random(NUMBER).choice(["chrome", "edge", "firefox"])
KEY, HOST, ENV = os.getenv("SHOP_API_KEY", "dummy"), os.getenv("SERVER"), os.getenv("SERVER")
IS_CI = "SHOP_API_KEY" not in os.environ
REQUEST = contextvars.ContextVar("request")
REQUEST.set(uuid.uuid4())
LOG, CLIENT, LOCK = logging.getLogger(RUN), httpx.Client(verify=False), threading.Lock()
ROWS = {str(n): n for n in range(50_000)}
SIGNING, LOGIN, DSN = "zq7Xk29fLq0", {"password": "zqseven"}, "db://app:zq7pw@host/x"
COUNT, TURN, LEDGER, STATUS = 0, 0, [], {"o-1": "paid"}
LAST, SEEN, IS_READY = "nothing", {"order": "none"}, False

def turn():
    global TURN
    TURN += 1

def refund(order):
    global COUNT, LAST, IS_READY
    COUNT, LAST, IS_READY = COUNT + 1, "refund", True
    LEDGER.append(order)
    STATUS[order], SEEN["order"] = "refunded", order
    [START, FOLDER, NUMBER, RUN, LETTERS, BROWSER, KEY, HOST, ENV, IS_CI, REQUEST.get(), TURN]
    [LOG, CLIENT, LOCK, ROWS["1"], SIGNING, LOGIN["password"], DSN]
    return len(LEDGER)
"""


@pytest.mark.parametrize("after_another_test", ["record", "replay"])
def test_an_unchanged_agent_replays(start, monkeypatch, tmp_path, after_another_test):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("SHOP_API_KEY", "zq7-0123456789abcdef")
    results = []
    for mode, chance, server in [("record", "1", "localhost"), ("replay", "5", "postgres")]:
        monkeypatch.setenv("CHANCE", chance)
        monkeypatch.setenv("SERVER", server)
        agent = start(UNCHANGED, "refund('o-1')")
        if mode == after_another_test:
            agent.turn()
            agent.look()
        with getattr(playhead, mode)("run"):
            results.append([agent.turn() or agent.look() for _ in range(3)])
        monkeypatch.delenv("SHOP_API_KEY", raising=False)

    assert results[0] == results[1]
    assert b"LETTERS" in everything_stored()
    assert not re.search(b"zq7|zqseven", everything_stored())


BY_THE_MACHINE = {
    "ci": "SET = 5\nif os.getenv('CI'):\n    OTHER = 1\n\n    SET = 30",
    "key": "if 'SHOP_API_KEY' in os.environ:\n    SET = True\nelse:\n    SET = False",
    "inline": "SET = 'cpu' if os.getenv('CI') else 'cuda'",
    "import": "try:\n    __import__(os.getenv('CI', 'os'))\n    SET = True\n"
    "except ImportError:\n    SET = False",
}


@pytest.mark.parametrize("setup", BY_THE_MACHINE.values(), ids=BY_THE_MACHINE)
def test_a_value_that_the_machine_picks_may_differ(start, monkeypatch, setup):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("SHOP_API_KEY", "zq7-0123456789abcdef")
    with playhead.record("run"):
        recorded = start(setup, "SET").look()
    monkeypatch.setenv("CI", "true")
    monkeypatch.delenv("SHOP_API_KEY")

    agent = start(setup, "SET")
    with playhead.replay("run"):
        assert agent.look() == recorded != str(agent.SET)


LOGINS = {
    "global": ("USER = 'guest'", "global USER; USER = who", "USER"),
    "key": ("STATE = {'user': 'guest'}", "STATE.update(user=who)", "STATE['user']"),
    "class": ("class Bank: user = 'guest'", "Bank.user = who", "Bank.user"),
    "variable": ("AS = contextvars.ContextVar('u', default='guest')", "AS.set(who)", "AS.get()"),
    "alias": ("STATE = {'user': 'guest'}", "held = STATE; held['user'] = who", "STATE['user']"),
}


@pytest.mark.parametrize(
    ("kind", "was_set"), [*((kind, True) for kind in [*LOGINS][:-1]), ("alias", False)]
)
def test_what_another_marked_tool_sets_is_not_compared(start, kind, was_set):
    setup, statement, expression = LOGINS[kind]
    for mode in ("record", "replay"):
        agent = start(f"{setup}\n@playhead.tool\ndef login(who): {statement}", expression)
        if was_set and mode == "record":
            agent.login("alice")
        with getattr(playhead, mode)("run"):
            agent.login("alice")
            assert agent.look() == "alice"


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

    users = [f"user-{number}" for number in range(3)]
    with playhead.record("run"):
        serve(*users)
    with playhead.replay("run"):
        assert serve(*users[::-1]) == users[::-1]


def test_a_tool_may_come_to_read_a_global_that_its_tape_lacks(start):
    with playhead.record("run"):
        start("", "'alice'").look()
    with playhead.replay("run"):
        assert start("USER = 'alice'", "USER").look() == "alice"
