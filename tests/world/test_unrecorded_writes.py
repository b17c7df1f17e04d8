"""A write that no tape holds is not sent by default, however the run came about."""

import asyncio
import json
import sys

import pytest
import requests
from mcp import Client

import playhead
from tests.importers.files import cassette, interaction
from tests.support.spans import traces, weather_trace
from tests.support.talk import Chat
from tests.support.wire import command
from tests.tape_tests.conftest import ROOT, project  # noqa: F401
from tests.world.test_mcp import use


def test_update_withholds_a_new_write_unless_it_is_allowed(project, shop):  # noqa: F811
    def asks(*lines):
        body = "; ".join(f"requests.{line.format(shop.url)}" for line in lines)
        project.write("test_a.py", f"import requests\n@pytest.mark.tape\ndef test(): {body}")

    asks("post('{}/refund')")
    project.pytest("--tape=new")
    tapes = project.tapes()
    asks("post('{}/refund')", "get('{}/order')", "post('{}/cancel')")

    ran = project.pytest("--tape=update")
    assert (ran.status, project.tapes()) == (1, tapes)
    assert f'allow-writes = ["{shop.host}"]' in ran.out
    assert [visit.path for visit in shop.writes] == ["/refund"]

    project.write("pyproject.toml", f'[tool.playhead]\nallow-writes = ["{shop.host}"]')
    assert project.pytest("--tape=update").status == project.pytest().status == 0
    assert [visit.path for visit in shop.writes] == ["/refund", "/cancel"]


@pytest.mark.whole
def test_doctor_probes_a_block_and_runs_no_other_test(project, steady):  # noqa: F811
    project.write(
        "test_a.py",
        """
        import playhead, uuid

        def test_block():
            with playhead.replay("tapes/a.jsonl"):
                ask(f"Order {uuid.uuid4()}")

        def test_live(): ask("Hello")
        """,
    )
    project.pytest("--tape=new", "-k", "block")
    command("doctor", "--write", "--", sys.executable, "-m", "pytest")
    assert "uuid" in (project.folder / "pyproject.toml").read_text()
    assert len(steady.requests) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_traces_replay_and_its_forks_send_only_reads(tmp_path, shop, upstream):
    (path := tmp_path / "spans.json").write_text(json.dumps(traces(*weather_trace("run"))))
    assert command("import", path).status == 0
    tape = tmp_path / "run.jsonl"
    assert command("export", "run", "-o", tape).status == 0
    assert command("import", tape, "--name", "copy").status == 0

    def statuses():
        Chat("Weather in Paris?").ask()
        return requests.get(shop.url).status_code, requests.post(shop.url).status_code

    with playhead.fork("run", at=0, name="fork"):
        assert statuses() == (200, 403)
    for run in ("run", "copy", "fork"):
        with playhead.replay(run, loose=True):
            assert statuses() == (200, 403)
    with playhead.fork("run", at=0, allow_writes=[shop.host]):
        assert statuses() == (200, 200)
    assert len(shop.writes) == 1


def test_mcp_in_a_cassette_replays_as_mcp(tmp_path):
    url, sent = "http://localhost:1/mcp", {"accept": "application/json, text/event-stream"}

    def exchange(method, params, result):
        asked = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        answer = f"data: {json.dumps({'jsonrpc': '2.0', 'id': 7, 'result': result})}\n\n"
        got = {"content-type": "text/event-stream", "mcp-session-id": "made-up-session"}
        return interaction(json.dumps(asked).encode(), answer.encode(), url=url, sent=sent, got=got)

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    tool = {"name": "refund", "inputSchema": {"type": "object"}}
    refund = {"name": "refund", "arguments": {"city": "Paris"}}
    path = cassette(
        tmp_path / "run.yaml",
        exchange("initialize", hello, hello | {"serverInfo": {"name": "shop", "version": "1"}}),
        exchange("tools/call", refund, {"content": [{"type": "text", "text": "done"}]}),
        exchange("tools/list", {}, {"tools": [tool]}),
    )
    assert "3 outside calls" in command("import", path).err

    async def agent():
        async with Client(url, mode="legacy") as client:
            return await use(client, "refund", "Paris")

    with playhead.replay("run"):
        assert asyncio.run(agent()) == "done"


@pytest.mark.whole
def test_a_run_with_no_model_call_speaks_of_no_tokens(cli, shop):
    agent = "--", sys.executable, "-c", "from tests.world.shop_agent import call; call('/order')"
    for words in (["record", "--name", "run"], ["replay", "run"]):
        ran = cli(*words, *agent, env={"PYTHONPATH": str(ROOT)})
        assert (ran.returncode, "tokens" in ran.stderr) == (0, False), ran.stderr
