"""A marked tool is compared by the globals that it reads, and an unchanged agent still replays."""

import asyncio
import importlib
import os
import re
import subprocess
import sys
import textwrap
import uuid

import pytest

import playhead
from playhead.compare.mismatch import Comparer
from tests.support.wire import everything_stored

IMPORTS = """
import contextvars, dataclasses, datetime, functools, json, logging, os, pathlib, random, sys
import tempfile, threading, time, types, uuid
import playhead, pydantic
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
        "class Visit:\n  def __init__(self, user): self.user, self.at = user, time.time()\n"
        "VISIT = Visit(None)",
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
        ("# WHO", "os.environ['WHO']"),
        ("from os import getenv\ndef user(): return getenv('WHO', '')", "user()"),
        ("USER = sys.argv[1]", "USER"),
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
    (mark,) = re.findall(
        r"`(@playhead.tool\(ignore=\['global\.[\w.]*(?:USER|WHO)'\]\))`", str(no.value)
    )
    with playhead.replay("run"):
        assert ask(2, mark=mark) == recorded


def test_the_settings_and_keys_that_a_tool_reads_itself_may_differ(start, monkeypatch):
    def ask(machine):
        for name in ("SHOP_URL", "SHOP_API_KEY"):
            monkeypatch.setenv(name, f"{machine}-83c1f7a09be24d56")
        return start("", "len(os.environ['SHOP_URL'] + os.environ['SHOP_API_KEY'])").look()

    with playhead.record("run"):
        recorded = ask("laptop")
    with playhead.replay("run"):
        assert ask("ci") == recorded


SETTINGS = """
from pydantic_settings import BaseSettings

class Shop(pydantic.BaseModel):
    branch: str = "main"
    host: str = "localhost"

class Settings(BaseSettings):
    model_config = dict(env_prefix="APP_", env_file="app.env", env_nested_delimiter="__")
    customer: str
    stripe: pydantic.SecretStr
    db_url: str
    workers: int = 1
    is_brief: bool = True
    run: str = uuid.uuid4().hex
    region: str = pydantic.Field("eu", validation_alias=pydantic.AliasChoices("ZONE", "AREA"))
    shop: Shop = Shop()
    plan: str = "free"
    label: str = ""

    @pydantic.model_validator(mode="after")
    def make_label(self):
        self.label = self.plan.title()
        return self

def read(s):
    return s.customer, s.stripe, s.db_url, s.is_brief, s.run, s.region, s.shop.branch, s.label

cached, held = functools.lru_cache(lambda: Settings()), None

def lazy():
    global held
    held = held or Settings()
    return held
"""


@pytest.mark.parametrize(
    "made",
    ["cached()", *(pytest.param(it, marks=pytest.mark.whole) for it in ("Settings()", "lazy()"))],
)
def test_the_variables_behind_a_settings_class_are_compared(start, monkeypatch, tmp_path, made):
    def ask(file="", **variables):
        (tmp_path / "app.env").write_text(file)
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return agent.look(), agent.look()

    monkeypatch.chdir(tmp_path)
    agent = start(SETTINGS, f"read({made})")
    with playhead.record("run"):
        recorded = ask("APP_STRIPE=zq7\nAPP_DB_URL=a\nAPP_IS_BRIEF=yes", APP_CUSTOMER="al")
    agent = start(SETTINGS, f"read({made})")
    # With no customer, the class could not even be built.
    for same in [{}, {"app_customer": "al", "APP_WORKERS": "9", "APP_SHOP__HOST": "ci"}]:
        with playhead.replay("run"):
            assert ask(APP_DB_URL="b", APP_STRIPE="dummy", **same) == recorded
    for field, other in {
        "customer": {"file": "APP_CUSTOMER=bob"},
        "region": {"AREA": "us"},
        "shop.branch": {"APP_SHOP__BRANCH": "west"},
        "plan": {"APP_PLAN": "paid"},
    }.items():
        with (
            pytest.raises(playhead.TapeMismatch, match=f"global.Settings.{field}"),
            playhead.replay("run"),
        ):
            ask(**other)
    assert b"zq7" not in everything_stored()


def test_a_change_to_cached_settings_is_compared(start, monkeypatch):
    for name in ("APP_CUSTOMER", "APP_STRIPE", "APP_DB_URL"):
        monkeypatch.setenv(name, "al")
    agent = start(SETTINGS, "cached().customer")
    with playhead.record("run"):
        recorded = [agent.look() for agent.cached().customer in ("bob", "eve")]
    with playhead.replay("run"):
        assert [agent.look() for agent.cached().customer in ("eve", "bob")] == recorded[::-1]


@pytest.mark.parametrize("read", ["os.getenv('WHO', 'guest')", "'WHO' in os.environ"])
def test_an_unset_variable_is_another_question(start, monkeypatch, read):
    def ask(*values):
        for value in values:
            monkeypatch.setenv("WHO", value) if value else monkeypatch.delenv("WHO", raising=False)
            yield start("", read).look()

    with playhead.record("run"):
        recorded = [*ask(None, "al", None)]
    with playhead.replay("run"):
        assert [*ask("al", None, None)] == [recorded[1], recorded[0], recorded[0]]


def test_a_replay_needs_no_variable_that_a_tool_sets_or_cannot_do_without(start, monkeypatch):
    setup = "def load(): os.environ.setdefault('LOADED_BY_TOOL', 'yes')"
    agent = start(setup, "(load(), os.getenv('LOADED_BY_TOOL'), os.environ['WHO'])")
    monkeypatch.setenv("WHO", "al")
    with playhead.record("run"):
        recorded = agent.look(), agent.look()
    monkeypatch.delenv("WHO")
    os.environ.pop("LOADED_BY_TOOL", None)
    with playhead.replay("run"):
        assert (agent.look(), agent.look()) == recorded


def test_the_client_of_a_marked_method_is_compared(start):
    setup = """
import httpx
class Crm:
    def __init__(self, who): self.http = httpx.Client(verify=False, headers={"X-User": who})
    @playhead.tool
    def login(self): self.http.headers["X-Visit"] = "1"
    @playhead.tool
    def ask(self): return self.http.headers["X-User"]
"""

    def ask(*users):
        crms = map(start(setup, "0").Crm, users)
        return [crm.login() or crm.ask() for crm in crms]

    with playhead.record("run"):
        ask("al", "bob")
    with playhead.replay("run"):
        assert ask("bob", "al") == ["bob", "al"]


LOAD = """
HERE = pathlib.Path(__file__).parent
def load():
    began = time.time()
    return (HERE / "who").read_text()
"""
ROW = (
    "@dataclasses.dataclass\nclass Row:\n  id: str = dataclasses.field(default_factory=uuid.uuid4)"
)
INI = """
import configparser
X = configparser.ConfigParser()
X.read_string(f"[app]\\nuser={load()}\\nat={time.time()}\\nformat=%(asctime)s")
"""
OWN_MAPPING = """
import collections.abc
class Vault(collections.abc.Mapping):
    __iter__ = __len__ = sys.exit
    def __init__(self): self._held = {'user': load()}
    def __getitem__(self, key): return self._held[key]
X = Vault()
"""
CLIENT = "import httpx\nX = httpx.Client(verify=False, {})"
MANY = [f"v{number}" for number in range(250)]
CHAIN = "\n".join(f"def f{number}(): return f{number + 1}()" for number in range(250))
OWN_COLLECTION = """
class Team:
    __iter__ = __len__ = sys.exit
    def __init__(self): self.names = [load()]
    def __contains__(self, name): return name in self.names
X = Team()
"""
DOCUMENT = """
from langchain_core.documents import Document
X = Document(page_content=load(), metadata={"at": time.time()}, id=str(uuid.uuid4()))
"""
QUESTIONS = {
    "file": ("X = load()", "X"),
    "long-text": ("X = 'x' * 20_000 + load()", "len(X)"),
    "named-as-a-setting": ("FILE = sys.argv[1]", "FILE"),
    "in-a-folder": ("PATH = HERE / sys.argv[1]", "PATH"),
    "in-a-url": ("URL = f\"{os.getenv('SHOP_URL', 'x')}/{load()}\"", "URL"),
    "spelled-in-a-url": ("U = '<who>'\nURL = os.getenv('SHOP_URL', 'x') + U", "URL"),
    "variable": ("LEVEL = os.environ['LEVEL']", "LEVEL"),
    "words-in-a-key": ("BY = os.environ['SORT_KEY']", "BY"),
    "or-drawn": ("X = load() or uuid.uuid4().hex", "X"),
    "set-or-drawn": ("X = os.getenv('LEVEL') or uuid.uuid4().hex", "X"),
    "drawn-elsewhere": ("X = '<who>'\ndef guest():\n  global X\n  X = uuid.uuid4().hex", "X"),
    "drawn-by-default": (f"{ROW}\nNEW, X = Row(), Row(**{{'id': load()}})", "X.id"),
    "drawn-in-another-class": (f'{ROW}\nX = json.loads(\'{{"id": "<who>"}}\')', "X['id']"),
    "sum": ("X = 0\nX += ord(load()[-1])", "X"),
    "counted-on": ("X = ord(load()[-1])\nX += 1", "X"),
    "counter": ("PAGE = 0\nfor _ in range(int(load()[1:])): PAGE += 1", "PAGE"),
    "history": ("HISTORY = []\nHISTORY.append(load())", "HISTORY[-1]"),
    "added-to": ("X = [load()]", "X.append(1) or X"),
    "missing-key": ("X = json.loads('{\"u41\": 1}'.replace(load(), 'user'))", "X.get('user')"),
    "no-object": ("class A: n = 1\nX = A() if load() == 'u41' else None", "X and X.n"),
    "iterator": ("X = map(str, [load()])", "next(X)"),
    "list": ("X = [load()]", "'a' in X"),
    "set": ("X = set()\nX.add(load())", "len(X)"),
    "emptied": ("CART = []\nCART.append(load())", "CART.pop()"),
    "computed-key": ("X = {'user': load(), 'at': time.time()}\nK = 'user'", "X[K]"),
    "keys": ("X = {load(): 1}", "[*X]"),
    "rows": ("X = [{'user': load(), 'at': time.time()}]", "X[0]"),
    "table": ("X = {'o-1': {'user': load(), 'at': time.time()}}", "X.values()"),
    "private-key": ('X = json.loads(\'{"Zqname": {"Zqcity": "<who>"}}\')', "len(X)"),
    "many-keys": ("X = dict.fromkeys(range(50), load())", "X[1]"),
    "handed-on": (f"{ROW}\nX = Row(load())", "dataclasses.asdict(X)"),
    "token": ("TOKEN = 'zq7Xk29f' + load()", "len(TOKEN)"),
    "header": ("H = {'Authorization': 'Bearer zq7' + load()}", "len(H)"),
    "secret": ("X = pydantic.SecretStr('zq7' + load())", "X"),
    "own-variable": ("X = os.environ['<who>_TOKEN'.upper()]", "len(X)"),
    "words-in-a-key-inside": ("# SORT_KEY", "os.environ['SORT_KEY']"),
    "ini": (INI, "X['app']['User']"),
    "ini-get": (INI, "X.get('app', 'user')"),
    "read-only": (
        "X = types.MappingProxyType({'user': load(), 'at': time.time()})",
        "[*X.values()]",
    ),
    "own-mapping": (OWN_MAPPING, "X['user']"),
    "bound-method": (
        "class A:\n  def __init__(s): s.who = load()\n  def get(s): return s.who\nX = A().get",
        "X()",
    ),
    "partial": ("X = functools.partial(lambda *a, at: a, load(), at=time.time())", "X()"),
    "closure": ("def make(user): return lambda: user\nX = make(load())", "X()"),
    "partial-in-a-table": ("X = {'a': functools.partial(dict, user=load())}\nK = 'a'", "X[K]()"),
    "session": ("import requests\nX = requests.Session()\nX.headers['X-User'] = load()", "X.get"),
    "added-header": (CLIENT.format("headers={'X-As': 'u41'} if load() == 'u42' else {}"), "X.get"),
    "params": (CLIENT.format("params={'user': load()}"), "X.get"),
    "bearer": (CLIENT.format("headers={'Authorization': 'Bearer zq7' + load()}"), "X.get"),
    "login": (CLIENT.format("auth=(load(), 'zq7')"), "X.get"),
    "long-list": ("X = [*range(5000), load()]", "X[-1]"),
    "long-table": ("X = [{'at': time.time(), 'user': load()} for _ in range(2000)]", "X[9]"),
    "large-dict": (
        "X = {f'u{n}': {'at': time.time(), 'is': load()} for n in range(2000)}",
        "len(X)",
    ),
    "key-of-a-large-dict": ("X = dict.fromkeys(map(str, range(2000)), load())", "X['7']"),
    "many-values": (f"{' = '.join(MANY)} = 0\nz = load()", f"[{', '.join(MANY)}, z]"),
    "many-functions": (f"X = load()\n{CHAIN}\ndef f250(): return X", "f0()"),
    "deep": ("X = load()\nfor _ in range(1500): X = [X]", "len(X)"),
    "circle": ("X = [{'user': load()} for _ in range(99)]\nfor x in X: x['all'] = X", "len(X)"),
    "private-field": ("class A:\n  def __init__(s): s._who = load()\nX = [A()]", "len(X)"),
    "own-collection": (OWN_COLLECTION, "'u41' in X"),
    "method-of-a-row": ("U = load()\nclass A:\n  def who(s): return U\nX = [A()]", "X[0].who()"),
    "array": ("import numpy\nX = numpy.arange(5000)\nX[2500] = ord(load()[-1])", "X.sum()"),
    "closure-in-a-list": ("def make(user): return lambda: user\nX = [make(load())]", "X[0]()"),
    "labelled-list": ("class Cart(list): ...\nX = Cart()\nX.user = load()", "X.user"),
    "response": ("import httpx\nX = httpx.Response(200, text=load())", "X.text"),
    "bytearray": ("X = bytearray(load().encode())", "X"),
    "pattern": ("import re\nX = re.compile('a' * 300 + load())", "X.match('a')"),
    "address": ("import ipaddress\nX = ipaddress.ip_network(f'10.{load()[1:]}.0.0/16')", "X"),
    "url": ("import httpx\nX = httpx.URL(f'https://app:zq7{load()}@shop.test')", "X.host"),
    "library-model": (DOCUMENT, "X.page_content"),
    "tenant": (CLIENT.format("base_url=f'https://{load()}.shop.test'"), "X.get"),
}


SURPLUS = ("words-in-a-key", "header", "secret", "own-variable", "keys", "many-keys", "sum", "set")
SURPLUS += ("ini-get", "read-only", "partial-in-a-table", "added-header", "login", "tenant")
SURPLUS += ("key-of-a-large-dict", "deep", "bytearray", "address", "url", "method-of-a-row")
SURPLUS += ("closure-in-a-list", "labelled-list", "response", "large-dict", "own-collection")


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.whole] * (name in SURPLUS))
        for name, case in QUESTIONS.items()
    ],
)
def test_a_computed_global_is_compared(start, monkeypatch, tmp_path, setup, expression):
    def ask(who):
        (tmp_path / "who").write_text(who)
        monkeypatch.setattr(sys, "argv", ["agent", who])
        for name in re.findall("LEVEL|SORT_KEY", setup):
            monkeypatch.setenv(name, who)
        monkeypatch.setenv(f"{who}_TOKEN".upper(), f"zq7{who * 10}")
        return start(LOAD + setup.replace("<who>", who), expression).look()

    with playhead.record("run"):
        recorded = ask("u41")
    with playhead.replay("run"):
        assert ask("u41") == recorded
    with (
        pytest.raises(playhead.TapeMismatch, match=r"context\.global") as no,
        playhead.replay("run"),
    ):
        ask("u42")
    assert not re.search(b"zq7|Zq(name|city)", everything_stored() + str(no.value).encode())


@pytest.mark.filterwarnings("ignore:.*given a marker")
@pytest.mark.parametrize("read", ["os.environ['CRM_KEY']", "dict(os.environ).pop('CRM_KEY')"])
def test_a_key_follows_the_variable_that_it_came_from(start, monkeypatch, read):
    for mode, key in [("record", "zq7Xk29fLq0zq7Xk29fLq0"), ("replay", "dummy")]:
        monkeypatch.setenv("CRM_KEY", key)
        agent = start(
            f"K = {read}\nHEADERS = {{'Authorization': 'Bearer ' + K}}", "(len(K), HEADERS)"
        )
        with getattr(playhead, mode)("run"):
            assert agent.look().startswith("(22,")
    assert b"zq7" not in everything_stored()


@pytest.mark.filterwarnings("ignore:.*given a marker")
@pytest.mark.parametrize(
    ("name", "form"), [("TOKEN", "{}"), ("VISIT", "{}"), ("LINK", "/me/{}/orders")]
)
def test_a_replayed_login_tells_its_users_apart(start, name, form):
    setup = "@playhead.tool\ndef login(who): return {'access_token': 'zq7Xk29f' + who}"

    def ask(*users):
        agent = start(setup, f"len({name})")
        tokens = {who: agent.login(who)["access_token"] for who in ("al", "bob")}
        for who in users:
            setattr(agent, name, form.format(tokens.get(who, who)))
            yield agent.look()

    with playhead.record("run"):
        recorded = [*ask("guest", "al", "bob")]
    with playhead.replay("run"):
        assert [*ask("bob", "al", "guest")] == recorded[::-1]
    assert len(set(recorded)) == 3
    assert b"zq7" not in everything_stored()


@pytest.mark.filterwarnings("ignore:.*given a marker")
def test_a_token_from_an_earlier_replay_stands_for_no_other_value(start):
    setup = "@playhead.tool\ndef login(who): return {'access_token': 'zq7Xk29f' + who}"
    agent = start(setup, "len(LINK)")
    with playhead.record("login"):
        agent.login("bob")
    agent.LINK = "/me/guest/orders"
    with playhead.record("run"):
        agent.look()
    with playhead.replay("login"):
        agent.LINK = f"/me/{agent.login('bob')['access_token']}/orders"
    with pytest.raises(playhead.TapeMismatch, match=r"global\.LINK"), playhead.replay("run"):
        agent.look()


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("ROWS = [{'stock': 5} for _ in range(2000)]\nROW = ROWS[7]", "row.clear()"),
        ("import numpy\nROW = ROWS = numpy.zeros(5000)", "row.fill(1)"),
    ],
    ids=["table", "array"],
)
def test_a_change_in_place_counts_unless_a_tool_made_it(start, setup, change):
    setup += f"\ndef change(row): {change}\n@playhead.tool\ndef sell(): change(ROW)"

    def ask(between):
        agent = start(setup, "len(ROWS)")
        agent.look()
        between(agent)
        agent.look()

    for block in (playhead.record("by-a-tool"), playhead.replay("by-a-tool")):
        with block:
            ask(lambda agent: agent.sell())
    with playhead.record("run"):
        ask(id)
    with pytest.raises(playhead.TapeMismatch, match=r"global\.ROWS"), playhead.replay("run"):
        ask(lambda agent: agent.change(agent.ROW))


@pytest.mark.whole
def test_a_large_global_is_the_same_in_every_process_and_small_on_the_tape(tmp_path):
    (agent := tmp_path / "agent.py").write_text(
        "import playhead, sys\n"
        "WORDS = {f'w{n}' for n in range(20_000)}\n"
        "X = [WORDS, dict.fromkeys(WORDS), {frozenset(w) for w in WORDS}, {(1, 'a'), ('b', 2)}]\n"
        "@playhead.tool\n"
        "def look(): return len(X)\n"
        "with getattr(playhead, sys.argv[1])('run'): look()\n"
    )
    for seed, mode in enumerate(["record", "replay"]):
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        subprocess.run([sys.executable, agent, mode], env=environment, check=True)
    assert b"w19" not in everything_stored()


def test_a_call_from_after_a_tools_change_does_not_stand_in_for_one_from_before(start):
    def agent(price):
        halve = "def half(x): x[0] /= 2\n@playhead.tool\ndef halve(): half(X)"
        return start(f"X = [{price}]\n{halve}", "X[0]")

    with playhead.record("run"):
        shop = agent(8)
        assert [shop.look(), shop.halve(), shop.look()] == ["8", None, "4.0"]
    with pytest.raises(playhead.TapeMismatch, match=r"global\.X"), playhead.replay("run"):
        pytest.fail(f"It was served {agent(10).look()}")


def test_a_global_that_cannot_be_read_refuses_the_call(start):
    setup = "class Price(decimal.Decimal): __str__ = None\nX = [Price()]"
    with playhead.record("run"):
        start(f"import decimal\n{setup}", "len(X)").look()
    expected = r"could not be read.*ignore=\['global.X'\]"
    with pytest.raises(playhead.TapeMismatch, match=expected), playhead.replay("run"):
        start(f"import decimal\n{setup}", "len(X)").look()
    with playhead.replay("run"):
        start(f"import decimal\n{setup}", "len(X)", mark="@playhead.tool(ignore='global.X')").look()


CUSTOM_SOURCE = """
from pydantic_settings import BaseSettings, InitSettingsSource
class Settings(BaseSettings):
    name: str
    @classmethod
    def settings_customise_sources(cls, *_, **__):
        return (InitSettingsSource(cls, {"name": os.getenv("APP_USER")}),)
def user(): return Settings().name
"""
IN_SETTINGS = """
from pydantic_settings import BaseSettings
class Settings(BaseSettings, env_prefix="APP_"):
    user: str
USER = Settings().user
"""
IMPORTS_LATE = "def user():\n    import settings\n    return settings.USER"


@pytest.mark.parametrize(
    ("setup", "settings"),
    [
        (IMPORTS_LATE, "USER = '<who>'"),
        (IMPORTS_LATE, "def read(): return os.getenv('APP_USER')\nUSER = read().title()"),
        (IMPORTS_LATE, IN_SETTINGS),
        (CUSTOM_SOURCE, ""),
    ],
    ids=["constant", "variable", "settings", "custom-source"],
)
def test_what_only_the_tool_would_load_is_compared(start, monkeypatch, setup, settings):
    def ask(who):
        monkeypatch.setenv("APP_USER", who)
        agent = start(setup, "user()", settings.replace("<who>", who))
        return agent.look(), agent.look()

    with playhead.record("run"):
        recorded = ask("al")
    with playhead.replay("run"):
        assert ask("al") == recorded
    with pytest.raises(playhead.TapeMismatch, match=r"context\.global"), playhead.replay("run"):
        ask("bob")


def test_calls_out_of_order_are_found_by_their_globals(start, monkeypatch):
    def ask(users):
        agent = start("", "USER")
        return [agent.look() for agent.USER in users]

    with playhead.record("run"):
        recorded = ask(range(30))
    compared, values = [], Comparer.values
    monkeypatch.setattr(Comparer, "values", lambda *given: compared.append(1) or values(*given))
    with playhead.replay("run"):
        assert ask(range(30)[::-1]) == recorded[::-1]
    assert len(compared) <= 30 * 6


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
import httpx, itertools, requests
START, FOLDER = time.time(), tempfile.mkdtemp(dir=os.environ["SCRATCH"])
NUMBER, RUN = random.randrange(10**9), uuid.uuid4().hex
LETTERS = "".join(chr(97 + byte % 26) for byte in os.urandom(8))
BROWSER = random.Random(NUMBER).choice(["chrome", "edge", "firefox"])
KEY, HOST, ENV = os.getenv("SHOP_API_KEY", "dummy"), os.getenv("SERVER"), os.getenv("SERVER")
IS_CI = "SHOP_API_KEY" not in os.environ
REQUEST = contextvars.ContextVar("request")
REQUEST.set(uuid.uuid4())
LOG, CLIENT, LOCK = logging.getLogger(RUN), httpx.Client(verify=False), threading.Lock()
ROWS = {str(n): n for n in range(50_000)}
WORKERS = [LOG, CLIENT, LOCK, random.Random()]
ADDRESS = httpx.URL(f"http://{HOST}")
SIGNING, LOGIN, DSN = "zq7Xk29fLq0", {"password": "zqseven"}, "db://app:zq7pw@host/x"
COUNT, LEDGER, STATUS = 0, [], {"o-1": "paid"}
LAST, SEEN, IS_READY = "nothing", {"order": "none"}, False
HISTORY, CACHE, DATA = [], {}, pathlib.Path(FOLDER, "data").resolve()
ORDERS = {"o-1": {"due": datetime.date.today() + datetime.timedelta(seconds=NUMBER)}}

class Crm:
    def __init__(me, settings, key, run=None):
        me.address, me.login = settings.db_host.rstrip("/"), ("api", key)
        me.run = run or new_id()

    def ask(self):
        return self.address, self.login, self.run

class BaseSettings(pydantic.BaseModel): ...

class Settings(BaseSettings):
    db_host: str = HOST
    started: float = pydantic.Field(default_factory=lambda: time.time())

def new_id():
    made = uuid.uuid4()
    return f"run-{made.hex[:8]}"

SETTINGS = Settings()
CRM = Crm(SETTINGS, key=KEY)
SENT = {"Authorization": f"Bearer {KEY}", "X-Run": RUN}
SHOP = httpx.Client(verify=False, base_url=f"http://{HOST}", headers=SENT, params={"at": START})
BILLING, FETCH = requests.Session(), functools.partial(dict, HOST, key=KEY)
BILLING.auth, BILLING.headers["User-Agent"] = ("api", KEY), os.environ["SERVER"]

def in_another_test(address):
    return Crm(address, "key"), Settings(started=address)

def turn():
    HISTORY.append(time.time())
    price(len(HISTORY))

def price(item):
    if item not in CACHE:
        CACHE[item] = 5
    return CACHE[item]

def refund(order):
    global COUNT, LAST, IS_READY
    COUNT, LAST, IS_READY = COUNT + 1, "refund", True
    LEDGER.append(order)
    STATUS[order], SEEN["order"] = "refunded", order
    [START, FOLDER, NUMBER, RUN, LETTERS, BROWSER, KEY, HOST, ENV, IS_CI, REQUEST.get()]
    [LOG, CLIENT, LOCK, ROWS["1"], SIGNING, LOGIN["password"], DSN, SHOP, BILLING, FETCH]
    [HISTORY.append(order), price(order), DATA, ORDERS[order], CRM.ask(), SETTINGS.model_dump()]
    [WORKERS, ADDRESS]
    return len(LEDGER)
"""


@pytest.mark.parametrize("after_another_test", ["record", "replay"])
def test_an_unchanged_agent_replays(start, monkeypatch, tmp_path, after_another_test):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("SHOP_API_KEY", "zq7-0123456789abcdef")
    results = []
    for mode, server in [("record", "localhost"), ("replay", "postgres")]:
        monkeypatch.setenv("SERVER", server)
        agent = start(f"import settings\n{UNCHANGED}", "refund('o-1')", "CACHE = {'a': 1}")
        if mode == after_another_test:
            agent.turn()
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
    "client": "import openai\nKEY = os.getenv('SHOP_API_KEY')\n"
    "SET = openai.OpenAI(api_key=KEY) if KEY else None",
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
    "method": (
        "class Bank:\n  user = 'guest'\n  def enter(me, who): me.user = who\nBANK = Bank()",
        "BANK.enter(who)",
        "BANK.user",
    ),
    "variable": ("AS = contextvars.ContextVar('u', default='guest')", "AS.set(who)", "AS.get()"),
    "alias": ("STATE = {'user': 'guest'}", "held = STATE; held['user'] = who", "STATE['user']"),
}


@pytest.mark.parametrize(("setup", "statement", "expression"), LOGINS.values(), ids=LOGINS)
def test_what_another_marked_tool_sets_counts_only_if_it_ran_outside(
    start, setup, statement, expression
):
    setup += f"\n@playhead.tool\ndef login(who): {statement}"
    for mode in ("record", "replay"):
        agent = start(setup, expression)
        with getattr(playhead, mode)("inside"):
            agent.login("alice")
            assert agent.look() == "alice"

    (agent := start(setup, expression)).login("alice")
    with playhead.record("outside"):
        agent.look()
    (agent := start(setup, expression)).login("bob")
    with pytest.raises(playhead.TapeMismatch, match=r"context\.global"), playhead.replay("outside"):
        agent.look()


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
