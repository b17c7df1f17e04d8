"""Outside calls in listings, search, tape files, imports, a server and the demo."""

import json
import os
import sys
from pathlib import Path

import httpx2
import pytest
from msgspec import structs

from playhead.api.client import Client
from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.tape_files.files import write_tape
from tests.importers.files import cassette, entry, har, interaction
from tests.support.shop import COOKIE, SIGNATURE, TOKEN
from tests.support.team_server import TeamServer
from tests.support.wire import command, exported

REFUND = "call('/order?id=7') + call('/refund', {'why': 'torn\\numbrella <b>\\x1b[2J'})"
MCP = OutsideRequest("mcp", "files", "tools/call", "read", body={"arguments": {"path": "a"}})
GET = OutsideRequest("http", "shop.test", "GET", "https://shop.test/a")
RESULT = {"content": [{"type": "text", "text": "a poem"}, {"mimeType": "image/png", "data": "AA"}]}
ANSWER = json.dumps({"jsonrpc": "2.0", "id": 1, "result": RESULT}).encode()
ERROR = {"error": {"code": -32602, "message": "no such file"}}


def tape_of(path, *calls):
    records = [
        OutsideCall(order=at, start_us=at, duration_us=1, request=request, response=response)
        for at, (request, response) in enumerate(calls)
    ]
    write_tape(Tape(structs.replace(new_run("run"), captures_outside=True), records), path)
    return path


def found(word):
    return [run["run"] for run in command("runs", word, "--json").json["runs"]]


@pytest.mark.whole
def test_a_run_shows_finds_moves_and_erases_its_outside_calls(agent, shop, tmp_path):
    recording = agent("record", "--name", "run", tool=REFUND, before="call('/updates')")
    assert "3 steps, 3 outside calls" in recording.stderr

    listed = [line.split()[:3] for line in command("show", "run").out.splitlines()]
    assert listed[5:7] == [
        ["read", "GET", f"{shop.host}/order"],
        ["write", "POST", f"{shop.host}/refund"],
    ]
    assert listed[-1] == ["read", "GET", f"{shop.host}/updates"]
    step = command("show", "run", "--step", 1).out
    assert ('query: {"id":"7"}' in step, "umbrella" in step, "\x1b" in step) == (True, True, False)
    shown = command("show", "run", "--json").json
    assert [len(step["outside"]) for step in shown["steps"]] == [0, 2, 0]
    assert shown["outside"][0]["response"] == {"path": "/updates", "number": 1}
    command("export", "run", "-o", tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert ("umbrella &lt;b&gt;" in page, f"{shop.host}/updates" in page) == (True, True)

    assert found("umbrella") == found("updates") == ["run"]
    (tmp_path / "run.jsonl").write_text(exported())
    command("import", tmp_path / "run.jsonl", "--name", "copy")
    assert exported("copy").splitlines()[1:] == exported().splitlines()[1:]
    command("rm", "--erase", "run")
    kept = b"".join(map(Path.read_bytes, Path(os.environ["PLAYHEAD_STORE"]).glob("*.*")))
    assert (found("umbrella"), b"umbrella" in kept) == ([], False)


@pytest.mark.parametrize(
    ("asked", "kind", "body", "listed", "response"),
    [
        (MCP, "application/json", ANSWER, "a poem (image/png)", RESULT),
        (
            MCP,
            "text/event-stream",
            b'data: {"method":"x"}\n\ndata: %b\n\n' % ANSWER,
            "a poem",
            RESULT,
        ),
        (MCP, "application/json", json.dumps({"id": 1} | ERROR).encode(), "error", ERROR),
        (GET, "image/png", b"\x89PNG\xff", "(image/png, 5 bytes)", None),
        (GET, "text/html", b"caf\xe9", "caf\ufffd", "caf\ufffd"),
        (GET, "text/plain", "é".encode() * 600_000, "éé…", "é" * 65_536),
        (GET, "application/json", b"[" * 5000, "[[[", "[" * 5000),
    ],
    ids=["mcp", "mcp stream", "mcp error", "binary", "latin-1", "large", "broken"],
)
def test_answers_read_well(tmp_path, asked, kind, body, listed, response):
    path = tape_of(tmp_path / "run.jsonl", (asked, Response(200, {"content-type": kind}, body)))
    assert listed in command("show", path).out
    (call,) = command("show", path, "--json").json["outside"]
    assert (call["response"], call["response_bytes"]) == (response, len(body))
    assert call["clipped"] == ["response"] * (len(body) > 65_536)


def test_a_tape_file_holds_a_repeated_answer_once(tmp_path):
    body = json.dumps({"items": ["some words"] * 3000}).encode()
    path = tape_of(tmp_path / "run.jsonl", *[(GET, Response(200, {}, body))] * 20)
    assert path.stat().st_size < 2 * len(body)
    assert "0 steps, 20 outside calls" in command("import", path).err
    assert command("show", "run", "--json").json["outside"][19]["response"] == json.loads(body)


def test_an_import_refuses_a_request_that_is_too_deep_to_compare(tmp_path):
    deep = structs.replace(GET, body=json.loads("[" * 300 + "]" * 300))
    refused = command("import", tape_of(tmp_path / "run.jsonl", (deep, Response(200))))
    assert (refused.status, "nested" in refused.err) == (1, True)


@pytest.mark.whole
def test_a_servers_run_records_replays_and_forks(agent, shop, tmp_path, monkeypatch):
    with TeamServer(tmp_path / "served") as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", server.first_key)
        agent("record", "--name", "run", tool=REFUND, before="call('/updates')")
        replay = agent("replay", "run", tool=REFUND)
        assert replay.returncode == 0, replay.stderr
        assert (
            "Tools whose own code ran: act. Outside calls: 2 from the tape, 0 live."
            in replay.stderr
        )
        fork = agent(
            "fork", "run", "--at", 0, "--name", "fork", tool=f"{REFUND} + call('/b', b'1')"
        )
        assert f"past the cut, run wrote to {shop.host}." in fork.stderr.splitlines()[0]
        assert "Outside calls: 1 from the tape, 1 live, 1 withheld." in fork.stderr
        assert len(shop.writes) == 1

        client = Client(server.url, server.first_key)
        run, forked = client.tape("run"), client.tape("fork")
        assert [call.address for call in run.outside] == [f"{shop.url}/updates"]
        assert [(call.source, call.status) for call in forked.steps[1].outside] == [
            ("live", "ok"),
            ("recorded", "ok"),
            ("live", "withheld"),
        ]
        assert (run.captures_outside, forked.captures_outside) == (True, True)
        assert found("umbrella") == ["fork", "run"]

        command("import", tape_of(tmp_path / "a.jsonl", (GET, Response(200))), "--name", "alone")
        assert client.tape("alone").summary.outside_calls == 1
        schema = httpx2.get(f"{server.url}/openapi.json", trust_env=False).json()
        assert "writes" in schema["components"]["schemas"]["OutsideView"]["properties"]
        client.close()


def test_a_cassettes_other_calls_replay_and_are_masked(cli, shop, tmp_path):
    link = f"{shop.url}/file?X-Amz-Signature={SIGNATURE}"
    login = json.dumps({"access_token": TOKEN, "link": link}).encode()
    headers = {"set-cookie": f"session={COOKIE}", "content-length": "1", "x-odd": "é\n"}
    path = cassette(
        tmp_path / "run.yaml",
        interaction(
            b'{"password": "made-up-password"}', login, url=f"{shop.url}/login", got=headers
        ),
        interaction(b"{}", b"{}", url="http://localhost:1/own"),
        interaction(b"{}", b"{}", url="https://collector.test/v1/traces"),
        interaction(b'{"order": 7}', b"refunded", url=f"{shop.url}/refund?b=1"),
    )
    imported = command("import", path)
    assert "0 steps, 2 outside calls" in imported.err
    assert "none to a model provider" in imported.err
    assert not [each for each in (TOKEN, COOKIE, SIGNATURE, "made-up-pass") if each in exported()]
    assert "in the store already" in command("import", path).err

    code = (
        "from tests.world.shop_agent import call;"
        "print('link' in call('/login', {'password': 'made-up-password'}),"
        " call('/refund?b=1', {'order': 7}))"
    )
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    replay = cli("replay", "run", "--", sys.executable, "-c", code, env=root)
    assert (replay.returncode, replay.stdout, shop.visits) == (0, "True refunded\n", [])


def test_a_har_file_keeps_its_order_and_leaves_out_what_it_lacks(tmp_path):
    path = har(
        tmp_path / "run.har",
        entry(url="https://shop.test/last", at=3),
        entry(at=2),
        entry(url="https://shop.test/bare", at=1, content={"text": ""}),
        entry(url="https://Shop.test:443/first#top", method="GET"),
    )
    assert "1 outside call had no whole body, the first in entry 3" in command("import", path).err
    shown = command("show", "run", "--json").json
    first, last = shown["outside"]
    assert (first["name"], last["writes"]) == ("GET https://shop.test/first", True)
    assert first["start_ns"] < shown["steps"][0]["start_ns"] < last["start_ns"]
    assert shown["captures_outside"]


def test_an_agent_that_asks_no_model_is_not_told_to_record_again(agent):
    agent("record", "--name", "run", tool="1", before="call('/updates')")
    replay = agent("replay", "run", tool="1", before="call('/updates') and sys.exit()")
    assert (replay.returncode, "answered from a cache" in replay.stderr) == (3, True)
    assert "record it again" not in replay.stderr
