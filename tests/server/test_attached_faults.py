"""What an attached agent must not leak, lose or leave behind."""

import os
import shlex
import sys

import pytest

from tests.server.caller import with_header
from tests.server.console.visitor import Visitor, snippets_of
from tests.server.test_attached import REFUND, agent, client, recorded, run  # noqa: F401
from tests.world.conftest import shop  # noqa: F401

# ruff: noqa: F811


def test_the_projects_key_reaches_no_other_host(client, local, cli, shop, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "made-up-google-key-5Tg7Yh2Uj9")
    search = "call('/search?key=' + os.environ['GOOGLE_API_KEY'])"
    trace = "call('/v1/traces/ingest', {}, headers={'authorization': os.environ['OPENAI_API_KEY']})"
    cli("record", "--name", "run", "--", *agent(search))
    shop.visits.clear()
    done = cli("attach", local.replay("run"), "--", *agent(search))
    assert (done.returncode, shop.visits) == (0, []), done.stderr
    cli("attach", local.replay("run", live_after=0, live=True), "--", *agent(f"{search} + {trace}"))
    assert (len(shop.visits), local.key in str(shop.visits)) == (2, False)


def test_a_client_with_its_own_address_does_not_go_live_without_the_edit(
    recorded, client, cli, model
):
    own = f"OPENAI_BASE_URL={model.env['OPENAI_BASE_URL']}"
    fork = {"edits": [{"step": 1, "tool_result": "declined"}], "live_after": 1}
    done = cli("attach", client.create_replay("run", **fork).id, "--", "env", own, *agent())
    assert ("replay_live" in done.stderr, model.requests) == (True, [])
    assert 'create the fork with "live": true' in done.stderr


HARNESS = """
import os, sys, httpx
replay = httpx.Client(base_url=os.environ["PLAYHEAD_REPLAY_URL"])
replay.headers["authorization"] = "Bearer " + os.environ["PLAYHEAD_API_KEY"]
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Paris?"}]}
assert replay.post("/openai/v1/chat/completions", json=body).status_code == 409
body = replay.post("/rewrite", json={"path": "/chat/completions", "body": body}).json()
key = {"authorization": "Bearer " + sys.argv[2]}
httpx.post(sys.argv[1] + "/chat/completions", json=body, headers=key).raise_for_status()
"""


def test_a_harness_still_makes_a_forks_live_calls(recorded, client, model):
    own = [model.env[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY")]
    variables = client.environment(client.create_replay("run", live_after=-1))
    done = run([sys.executable, "-c", HARNESS, *own], variables)
    assert (done.returncode, len(model.requests)) == (0, 1), done.stderr


def test_a_kept_fork_replays_its_reads_too(client, local, shop):
    run(agent(), client.environment(client.create_recording("run")))
    edits = [{"step": 2, "response": "Done."}]
    fork = client.create_replay("run", edits=edits, name="fork", results="recorded")
    first = run(agent(), client.environment(fork))
    client.end_run("fork", "success")
    shop.visits.clear()
    done = run(agent(), client.environment(client.create_replay("fork")))
    assert (done.returncode, done.stdout, shop.visits) == (0, first.stdout, []), done.stderr


def test_an_agent_that_only_repeats_itself_is_ended(recorded, local, cli):
    url = "os.environ['OPENAI_BASE_URL'] + '/chat/completions'"
    key = "{'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}"
    ask = f"call({url}, {{'model': 'other', 'messages': []}}, headers={key})"
    loop = f"[({ask}, __import__('time').sleep(0.02)) for _ in range(400)]"
    visitor = Visitor.of(local)
    command = snippets_of(visitor.follow(visitor.post("/replay", run="run")))[0]
    _, ticket, _, *words = shlex.split(command)[:-2]
    done = cli(*words, *agent(REFUND, loop), env=dict([ticket.split("=")]))
    assert (done.returncode, done.stdout, "so it was ended" in done.stderr) == (3, "", True)


IN_PROCESS = """
import asyncio, os, sys, urllib3, playhead
from mcp import ClientSession, StdioServerParameters, stdio_client

async def refund():
    server = StdioServerParameters(command=sys.executable, args=sys.argv[1:], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.call_tool("refund", {"city": "Paris"})

def act():
    asyncio.run(refund())
    print(urllib3.request("POST", os.environ["SHOP_URL"] + "/refund").data)

if "PLAYHEAD_CAPTURE_URL" in os.environ:
    act()
    playhead_key = {"authorization": "Bearer key"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib3.request("POST", url, json={"model": "m", "messages": []}, headers=playhead_key)
    sys.exit()
client, before = playhead.Client(), dict(os.environ)
first, second = client.create_replay("run"), client.create_replay("run", live_after=-1)
os.environ.update(client.environment(first))
act()
os.environ.update(client.environment(second))
client.delete_replay(first.id)
assert urllib3.request("GET", os.environ["SHOP_URL"] + "/live").status == 200
client.delete_replay(second.id)
from urllib.request import urlopen
urlopen(os.environ["SHOP_URL"] + "/afterwards", b"")
"""


def test_a_process_that_takes_the_variables_itself(client, cli, shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LOG", str(log := tmp_path / "log"))
    server = os.path.join(os.path.dirname(agent()[1]), "plain_mcp_server.py")
    command = [sys.executable, "-c", IN_PROCESS, "-S", server]
    first = cli("record", "--name", "run", "--", *command)
    heard = log.read_text()
    done = run(command, {})
    assert (done.returncode, done.stdout, log.read_text()) == (0, first.stdout, heard), done.stderr
    assert [visit.path for visit in shop.visits] == ["/refund", "/live", "/afterwards"]


@pytest.mark.parametrize("variable", ["MY_URL", "AZURE_OPENAI_ENDPOINT", ""])
def test_a_provider_that_lines_cannot_redirect(client, local, cli, model, variable, monkeypatch):
    url = model.url.replace("127.0.0.1", "localhost")
    base = f"os.environ[{variable!r}]" if variable else repr(url)
    path = "/openai/deployments/d" if "AZURE" in variable else "/v1"
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
    key = "{'x-stainless-lang': 'python', 'api-key': os.environ['OPENAI_API_KEY']}"
    ask = f"sys.exit(print(call({base} + '{path}/chat/completions', {body}, headers={key})))"
    if variable:
        monkeypatch.setenv(variable, url)
    flags = ["--upstream", f"MY_URL={url}"] * (variable == "MY_URL")
    first = cli("record", "--name", "run", *flags, "--", *agent("", ask))
    assert len(model.requests) == 1, first.stderr
    done = cli("attach", local.replay("run"), "--", *agent("", ask))
    assert (done.returncode, done.stdout, len(model.requests)) == (0, first.stdout, 1), done.stderr
    visitor = Visitor.of(local)
    offered = snippets_of(visitor.follow(visitor.post("/replay", run="run")))
    assert not any("OPENAI_BASE_URL" in each for each in offered)


def test_a_reported_call_takes_no_steps_place(postgresql_pair, join, cli, shop, model):
    team, other = (join(postgresql_pair[0]), postgresql_pair[1])
    own = model.env | {"PLAYHEAD_URL": team.server.url, "PLAYHEAD_API_KEY": team.key}
    cli("record", "--name", "run", "--", *agent("''", REFUND), env=own)
    header, read, *_ = team.export("run").splitlines()
    tape = with_header(b"%b\n%b" % (header, read)).decode()
    fork = team.replay("run", live_after=-1, live=True, name="fork")
    team.ask(fork)
    before, path = team.steps("fork", "kind", "response"), f"/v1/replays/{fork}/outside"
    given = team.post(path, {"tape": tape, "shell": "cli"})["ticket"]
    tickets = [given | {"order": 1024}, given | {"start_us": 2**53}, given]
    reports = ({"ticket": ticket, "tape": tape} for ticket in tickets)
    got = [team.at(other).call("POST", f"{path}/done", report).status for report in reports]
    assert got == [400, 204, 400]
    assert team.end("fork")["outside_calls"] == 1
    assert team.steps("fork", "kind", "response") == before
