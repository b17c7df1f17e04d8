"""Only the key that began a run or a replay, or a full key, changes it. A golden run is fixed."""

import json

import pytest

import playhead
from tests.server.caller import ASK, SUNNY, verdict, with_header
from tests.server.console.visitor import Visitor, exported_by, snippets_of
from tests.server.test_access import LIVE_CALL, REWRITE, TOOL
from tests.server.test_spans import export, one_call
from tests.support.spans import chat_span, said, span, traces, weather_trace
from tests.support.wire import CHAT, chat, command, says, send, steps

FORBIDDEN = (403, "forbidden")
MARKER = b"[playhead-secret:TOKEN]"


def late_call(trace, **more):
    return span(trace, 40, chat_span([said("user", "Late?")], said("assistant", "Yes.")) | more)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", "", None),
        ("POST", "/tools/next", {}),
        ("POST", "/tools/call", TOOL),
        ("POST", "/rewrite", REWRITE),
        ("POST", "/calls", LIVE_CALL),
        ("POST", f"/openai/v1{CHAT}", ASK),
    ],
)
def test_another_read_key_only_watches_a_replay(local, method, path, body):
    local.record()
    owner, other = local.with_scope("read"), local.with_scope("read")
    for allowed in owner, local:
        url = f"/v1/replays/{owner.replay(**SUNNY)}"
        before = other.get(url)
        assert verdict(other.call(method, url + path, body)) == FORBIDDEN
        assert owner.get(url) == before
        assert allowed.call(method, url + path, body).status < 300


def test_the_console_changes_only_the_replays_of_its_key(local):
    local.record()
    owner = local.with_scope("read")
    mine, other = Visitor.of(owner), Visitor.of(local.with_scope("read"))
    made = mine.post("/replay", run="weather")
    replay = made.headers["location"].rpartition("/")[2]
    assert other.post(f"/replays/{replay}/close").status == 403
    other.post("/replay", run="weather", replaces=replay)
    watched = other.follow(made)
    assert (watched.status, b"ph_replay_" in watched.body) == (200, False)
    ticket = exported_by(snippets_of(mine.follow(made))[1])["OPENAI_API_KEY"]
    assert owner.ask(replay, headers={"authorization": f"Bearer {ticket}"}).status == 200
    assert owner.call("POST", f"/v1/replays/{replay}/tools/next", {}).status == 200
    assert mine.post(f"/replays/{replay}/close").status == 303


def test_another_ingest_key_cannot_touch_an_open_run(team):
    team.record()
    tape = team.export("weather")
    owner, other = team.with_scope("ingest"), team.with_scope("ingest")
    owner.post("/v1/runs", with_header(tape, 1, run="open", outcome="unknown"))
    before, (_, first, second) = team.export("open"), tape.splitlines()
    for path, body in ("steps", first), ("steps", second), ("end", {"outcome": "failure"}):
        assert verdict(other.call("POST", f"/v1/runs/open/{path}", body)) == FORBIDDEN
    assert team.export("open") == before
    assert owner.post("/v1/runs/open/steps", second)["steps"] == 3
    assert owner.end("open")["outcome"] == "success"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"Denied", b"Denied", 200),
        (b"Denied", MARKER, 200),
        (b"Refund", MARKER, 200),
        (b"Denied", b"Allowed", (409, "step_taken")),
        (b"Denied", b"", (409, "step_taken")),
        (b"Denied", MARKER + b" Approved!", (409, "step_taken")),
        (b"Refund", b"Cancel", (409, "step_taken")),
        (b'"status":200', b'"status":500', (409, "step_taken")),
    ],
)
def test_a_stored_step_can_only_be_masked(local, model, stream, old, new, expected):
    model.script(says("Denied"))
    local.record("first", chat("Refund?", stream=stream))
    tape = with_header(local.export("first"), run="open", outcome="unknown")
    local.post("/v1/runs", tape)
    line = tape.splitlines()[1]
    # A stream has the word in pieces.
    old = old if old in line else old[:3]
    assert old in line
    sent = line.replace(old, new if new != b"Denied" else old)
    assert verdict(local.call("POST", "/v1/runs/open/steps", sent)) == expected
    assert local.export("open").splitlines()[1] == (sent if expected == 200 else line)


def test_a_stored_stream_may_go_on(local):
    local.record("first", chat("q", stream=True))
    tape = with_header(local.export("first"), run="open", outcome="unknown")
    local.post("/v1/runs", tape)
    line = json.loads(tape.splitlines()[1])
    line["response"]["text"] += ": bye\n\n"
    line["response"]["chunks"].append([9000, 7])
    local.post("/v1/runs/open/steps", json.dumps(line).encode())
    assert local.ask(local.replay("open"), chat("q", stream=True)).body.endswith(b": bye\n\n")


@pytest.mark.parametrize("closed_by", ["golden", "another key"])
@pytest.mark.parametrize("session", ["s", None])
def test_later_spans_are_kept_beside_a_run_that_cannot_change(team, session, closed_by):
    first = weather_trace(session)
    trace, sender = first[0]["traceId"], team.with_scope("ingest")
    name = session or f"trace:{trace}"
    export(sender, *first)
    if closed_by == "golden":
        team.call("PUT", f"/v1/goldens/{name}")
    else:
        sender = team.with_scope("ingest")
    before = team.export(name)
    assert (export(sender, *first), team.names()) == ({}, [name])
    for count in 1, 2:
        told = export(sender, late_call(trace))["partialSuccess"]
        assert f"{name}.later" in told["errorMessage"]
        assert not int(told.get("rejectedSpans", 0))
        assert len(team.steps(f"{name}.later")) == count
    assert team.export(name) == before
    assert team.erase(name) == [name, f"{name}.later"]


def test_a_late_session_id_takes_nothing_from_a_golden_run(team):
    first = weather_trace()
    name = f"trace:{first[0]['traceId']}"
    export(team, *first)
    team.call("PUT", f"/v1/goldens/{name}")
    before = team.export(name)
    export(team, late_call(first[0]["traceId"], **{"session.id": "s"}))
    assert (team.export(name), len(team.steps("s"))) == (before, 1)


def test_an_erased_session_id_does_not_delete_another_keys_trace(team):
    export(team, one_call("gone"))
    team.erase("gone")
    first = weather_trace()
    export(team.with_scope("ingest"), *first)
    export(team.with_scope("ingest"), late_call(first[0]["traceId"], **{"session.id": "gone"}))
    assert team.names() == [f"trace:{first[0]['traceId']}"]


def test_an_import_leaves_a_golden_run_alone_until_it_is_ordinary_again(tmp_path):
    def load(*spans):
        (tmp_path / "spans.json").write_text(json.dumps(traces(*spans)))
        assert command("import", str(tmp_path / "spans.json")).status == 0

    first = weather_trace("s")
    load(*first)
    command("golden", "add", "s")
    load(*first, one_call("s"))
    assert (len(steps("s")), len(steps("s.later"))) == (4, 1)
    command("golden", "add", "s.later")
    load(late_call(first[0]["traceId"]))
    command("golden", "remove", "s")
    load(late_call(first[0]["traceId"]))
    assert [len(steps(name)) for name in ("s", "s.later", "s.later-2")] == [5, 1, 1]


def test_a_removed_run_with_no_descendants_can_still_be_erased(team):
    team.record()
    tape = team.export("weather")
    team.call("DELETE", "/v1/runs/weather")
    assert team.erase("weather") == ["weather"]
    assert verdict(team.call("POST", "/v1/runs", tape)) == (410, "run_erased")


@pytest.mark.parametrize("stream", [False, True])
def test_a_recorder_masks_its_own_steps_when_it_learns_a_key(local, steady, monkeypatch, stream):
    monkeypatch.setenv("PLAYHEAD_URL", local.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", local.with_scope("ingest").key)
    secret = "q7Zk2Lw9Xv4Bn8Rt5Yh3Jm6Pd1Fs0Gc"
    with playhead.record("run"):
        for history in ([secret], [secret, "and?"]):
            send(chat(*history, stream=stream))
        assert secret.encode() in local.export("run")
        send(chat("last"), headers={"authorization": f"Bearer {secret}"})
    assert len(local.steps("run")) == 3
    assert secret not in repr(local.steps("run", "request", "response"))
