"""A replay that the server holds repeats no write, by any way that Playhead hands out."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import playhead
from tests.clients.test_typescript import PACKAGE, TSC, need_node
from tests.sdk.test_providers import hosts  # noqa: F401
from tests.server.caller import verdict, with_header
from tests.server.console.visitor import Visitor, snippets_of, text_of
from tests.support.needs import need
from tests.support.shop import TOKEN, Shop
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.world.conftest import shop  # noqa: F401
from tests.world.test_left_running import answer_slowly
from tests.world.test_mcp import log, server  # noqa: F401

# ruff: noqa: F811

WORLD = Path(__file__).parents[1] / "world"
REFUND = "call('/order?id=7') + call('/refund', {'order': 7})"


def agent(tool=REFUND, before=""):
    return [sys.executable, str(WORLD / "shop_agent.py"), tool, before]


def run(command, variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def client(local, model, monkeypatch):
    own = {"PLAYHEAD_URL": local.server.url, "PLAYHEAD_API_KEY": local.key}
    for name, value in (model.env | own).items():
        monkeypatch.setenv(name, value)
    with playhead.Client() as client:
        yield client


@pytest.fixture
def recorded(client, cli, shop, model):
    done = cli("record", "--name", "run", "--", *agent())
    assert (done.returncode, len(shop.writes)) == (0, 1), done.stderr
    shop.visits.clear()
    model.requests.clear()
    return done


@pytest.mark.whole
def test_a_server_keeps_a_runs_direct_calls(client, cli, shop):
    command = agent("os.system('curl -s --noproxy \\* -d1 $SHOP_URL/refund') * 0")
    shop.routes["/refund"] = answer_slowly
    cli("record", "--name", "run", "--", *command, env={"CURL_CA_BUNDLE": str(shop.authority)})
    for words, status in ((["replay", "run"], 1), (["attach", client.create_replay("run").id], 2)):
        done = cli(*words, "--", *command)
        assert (done.returncode, "curl called" in done.stderr) == (status, True), done.stderr
    assert len(shop.writes) == 1


@pytest.mark.whole
def test_a_new_direct_call_does_not_leave(client, cli, shop):
    cli("record", "--name", "run", "--", *agent("0"))
    command = agent("os.system('curl -sk --noproxy \\* -d1 $SHOP_URL/refund') * 0")
    done = cli("attach", client.create_replay("run").id, "--", *command)
    assert (done.returncode, "curl was not let through" in done.stderr) == (1, True), done.stderr
    run(command, client.environment(made := client.create_replay("run")))
    assert (client.replay_status(made.id).remaining, shop.visits) == (0, [])


def test_the_consoles_command_serves_outside_calls(recorded, local, shop, model, tmp_path):
    visitor = Visitor.of(local.with_scope("read"))
    made = visitor.post("/replay", run="run")
    _, key, _, *words = shlex.split(snippets_of(visitor.follow(made))[0])[:-2]
    ticket = {"PLAYHEAD_URL": "", "PLAYHEAD_API_KEY": key.partition("=")[2]}
    done = COMMANDS.run([PLAYHEAD, *words, *agent()], os.environ | ticket, tmp_path, "")
    assert (done.returncode, done.stdout) == (0, recorded.stdout), done.stderr
    assert "no model call. Outside calls: 2 from the tape." in done.stderr
    assert (shop.visits, model.requests) == ([], [])
    page = text_of(visitor.follow(made))
    assert ("Replayed in full" in page, "2 from the tape, 0 live" in page) == (True, True)


def test_the_clients_environment_serves_refuses_and_withholds(recorded, client, shop, model):
    def status_after(tool, before="", run_options=None, **options):
        made = client.create_replay("run", **options)
        done = run(agent(tool, before), client.environment(made, **run_options or {}))
        return client.replay_status(made.id), done

    status, done = status_after(REFUND)
    assert (done.stdout, status.owed, status.outside.served) == (recorded.stdout, [], 2)
    assert (status.diverged, status.outside.unasked_writes) == (None, [])

    status, _ = status_after(REFUND.replace("7})", "8})"))
    assert (status.diverged.step, status.diverged.difference.field) == (1, "body.order")
    assert [(each.fate, each.times) for each in status.outside.denied] == [("refused", 1)]
    assert (shop.visits, model.requests) == ([], [])

    twice = f"{REFUND} + call('/refund', {{'order': 7}})"
    status, _ = status_after(twice, live_after=0, live=True, name="fork")
    assert [(visit.method, visit.path) for visit in shop.visits] == [("GET", "/order?id=7")]
    assert f"allow_writes=['{shop.host}']" in status.outside.denied[0].reason
    assert [(call.source, call.status) for call in client.tape("fork").steps[1].outside] == [
        ("live", "ok"),
        ("recorded", "ok"),
        ("live", "withheld"),
    ]

    status, _ = status_after(REFUND, "", {"allow_writes": "all"}, live_after=0, live=True)
    assert (status.outside.live, len(shop.writes)) == (2, 1)


def test_nothing_leaves_once_the_replay_is_gone(recorded, client, local, shop):
    made = client.create_replay("run")
    variables = client.environment(made)
    local.call("DELETE", f"/v1/replays/{made.id}")
    assert "outside_refused" in run(agent("", REFUND), variables).stdout
    assert shop.visits == []


def test_a_client_with_its_own_address_gets_the_tape(recorded, client, model):
    made = client.create_replay("run")
    own = {name: model.env[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY")}
    done = run(agent(), client.environment(made) | own)
    assert (done.stdout, model.requests) == (recorded.stdout, [])


def test_a_bare_base_url_is_told_that_its_writes_were_not_held(recorded, client, local, cli, shop):
    made = client.create_replay("run")
    assert made.must_attach
    done = cli("attach", made.id, "--", *agent(repr(recorded.stdout.splitlines()[0][6:])))
    assert (done.returncode, "never made its recorded write" in done.stderr) == (3, True)
    (unasked,) = local.get(f"/v1/replays/{made.id}")["outside"]["unasked_writes"]
    assert unasked == {"step": 1, "name": f"POST {shop.url}/refund"}


def test_a_login_replays_and_the_server_keeps_no_credential(client, local, cli, shop, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", password := "made-up-password-Zx81")
    login = "json.loads(call('/login', {'password': os.environ['SHOP_PASSWORD']}))['access_token']"
    tool = f"call('/refund', {{'access_token': {login}}})"
    cli("record", "--name", "run", "--", *agent(tool))
    shop.visits.clear()
    monkeypatch.setenv("SHOP_PASSWORD", other := "another-password-Qw27")
    done = cli("attach", local.replay("run"), "--", *agent(tool))
    assert (done.returncode, shop.visits) == (0, []), done.stderr
    fork = local.replay("run", live_after=0, live=True, name="fork")
    cli("attach", fork, "--allow-writes", "all", "--", *agent(tool))
    kept = local.export("fork").decode()
    assert len(shop.writes) == kept.count('"outside":') == 2
    assert [each for each in (password, other, TOKEN) if each in kept] == []


@pytest.mark.whole
def test_a_marked_tool_is_served_whole_and_held_back_past_the_cut(client, local, cli, shop):
    marks = "globals().update(pay=__import__('playhead').tool(lambda: call('/refund', {})))"
    cli("record", "--name", "run", "--", *agent("pay()", marks))
    done = cli("attach", local.replay("run"), "--", *agent("pay()", marks))
    assert done.returncode == 0, done.stderr
    fork = local.replay("run", live_after=0, live=True)
    done = cli("attach", fork, "--", *agent("pay() + pay()", marks))
    assert ("1 from the tape, 1 withheld" in done.stderr, len(shop.writes)) == (True, 1), (
        done.stderr
    )


@pytest.mark.whole
def test_a_server_made_run_sends_no_write(client, local, cli, shop):
    recording = client.create_recording("run")
    assert run(agent(), client.environment(recording)).returncode == 0
    done = cli("attach", local.replay("run", results="recorded"), "--", *agent())
    assert "1 live, 1 refused" in done.stderr
    assert [visit.method for visit in shop.visits] == ["GET", "POST", "GET"]


def test_each_server_knows_what_another_has_served(postgresql_pair, join, cli, shop, model):
    team = join(postgresql_pair[0])
    own = model.env | {"PLAYHEAD_URL": team.server.url, "PLAYHEAD_API_KEY": team.key}
    cli("record", "--name", "run", "--", *agent("''", REFUND), env=own)
    header, _, refund, *_ = team.export("run").splitlines()
    tape = b"%b\n%b" % (header, json.dumps(json.loads(refund) | {"n": 0}).encode())
    asked = {"tape": with_header(tape).decode(), "shell": "cli"}
    path = f"/v1/replays/{team.replay('run')}/outside"
    first, second = (team.at(each).post(path, asked) for each in postgresql_pair)
    assert (first["call"], second["denial"][:16]) == (1, "Playhead refused")
    assert verdict(team.with_scope("read").call("POST", path, asked)) == (403, "forbidden")
    empty = asked | {"tape": with_header(tape, 0).decode()}
    assert verdict(team.call("POST", path, empty)) == (400, "invalid_request")
    assert len(shop.writes) == 1


@pytest.mark.whole
@pytest.mark.parametrize("kind", ["python", "https"])
def test_a_frameworks_mcp_server_hears_nothing(client, cli, log, server, kind):
    command = [sys.executable, str(WORLD / "mcp_agents.py"), "openai_agents", *server(kind)]
    first = cli("record", "--name", "run", "--", *command)
    assert any("refund" in line for line in log()), first.stderr
    done = run(command, client.environment(client.create_replay("run")))
    assert (done.stdout, log()) == (first.stdout, []), done.stderr
    fork = client.create_replay("run", live_after=0, live=True)
    assert cli("attach", fork.id, "--", *command).returncode == 0
    assert not any("refund" in line for line in log())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need_node()
    need((PACKAGE.parents[1] / "examples/node/node_modules").is_dir(), "`npm ci` in examples/node")
    folder = tmp_path_factory.mktemp("client")
    subprocess.run([TSC, "--outDir", folder], cwd=PACKAGE, check=True)
    (folder / "package.json").write_text('{"type": "module"}')
    return str(folder / "index.js")


@pytest.fixture
def node(client, built, tmp_path, monkeypatch):
    with Shop(tmp_path, tls=False) as plain:
        for name, value in (plain.env | {"PYTHON": sys.executable, "CLIENT": built}).items():
            monkeypatch.setenv(name, value)
        yield plain, ["node", str(Path(__file__).with_name("attached_agent.mjs"))]


@pytest.mark.parametrize(
    "way",
    ["queue", *(pytest.param(way, marks=pytest.mark.whole) for way in ("env", "fork", "unclosed"))],
)
def test_the_typescript_client_holds_them_back(node, cli, log, way):
    shop, command = node
    first = cli("record", "--name", "node", "--", *command, "alone")
    assert (len(shop.writes), log()) == (3, ["refund Paris"]), first.stderr
    done = run([*command, way], {"PLAYHEAD_COMMAND": str(PLAYHEAD)})
    assert (done.returncode, done.stdout, log()) == (0, first.stdout, []), done.stderr
    assert [visit.path for visit in shop.visits[3:]] == ["/afterwards"] * (way == "fork")

    done = run([*command, way], {"PLAYHEAD_COMMAND": "no-such-command"})
    assert (done.stdout, "takes the `playhead` command" in done.stderr) == ("", True)


@pytest.mark.parametrize("way", ["test", pytest.param("env", marks=pytest.mark.whole)])
def test_the_typescript_client_alone_refuses_a_write(node, way):
    shop, command = node
    assert run([*command, "record"], {}).returncode == 0
    done = run([*command, way], {"PLAYHEAD_COMMAND": "no-such-command"})
    assert (done.stdout.count("Playhead refused a POST"), len(shop.visits)) == (2, 3), done.stderr
    assert "Playhead refused to start curl" in done.stdout


@pytest.mark.whole
def test_an_attached_agents_hosts_keep_their_own_answers(client, cli, hosts):
    asks = """import json, sys, urllib.request as u
for url in sys.argv[1:]:
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Who?"}]}'
    headers = {"content-type": "application/json", "authorization": "Bearer unused"}
    answer = json.load(u.urlopen(u.Request(url + "/v1/chat/completions", body, headers)))
    print(answer["choices"][0]["message"]["content"])"""
    cli("record", "--name", "run", "--", sys.executable, "-c", asks, *hosts)
    done = cli(
        "attach", client.create_replay("run").id, "--", sys.executable, "-c", asks, *hosts[::-1]
    )
    assert (done.returncode, done.stdout) == (0, "B\nA\n"), done.stderr
