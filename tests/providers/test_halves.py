"""Half a surrogate pair, as in a text that was cut inside an emoji."""

import json
import random
from dataclasses import dataclass

import pytest

import playhead
from playhead.model.surrogates import restore_json
from playhead.model.values import encode, parse
from tests.importers.files import cassette, imported, interaction
from tests.server.caller import Caller
from tests.support.exchange import Reply
from tests.support.tapes import exported_1
from tests.support.team_server import TeamServer
from tests.support.wire import (
    DONE,
    assistant,
    chat,
    command,
    record,
    replaying,
    says,
    send,
    steps,
    streams,
)

CUT, OTHER = "rain \ud83d", "rain \ud83c"
CALLS = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]


def answered(result):
    reply = {"role": "tool", "tool_call_id": "a", "content": result}
    return chat("q", {"role": "assistant", "tool_calls": CALLS}, reply)


def saying(text):
    choice = {"index": 0, "message": assistant(text), "finish_reason": "stop"}
    return Reply(json.dumps({"choices": [choice]}).encode())


@pytest.fixture
def loop(upstream):
    upstream.script(says(None, tool_calls=CALLS), saying("Wet \ud83c"), says("live"))
    return record(chat("q"), answered(CUT))


def test_any_string_is_written_as_it_was_read():
    pieces = ["\ud83d", "\ude00", "\\", "\\ud83d", "u", "é", "😀", '"', "\ufdd0"]
    pick = random.Random(1)
    for _ in range(2000):
        data = json.dumps({"".join(pick.choices(pieces, k=5)): 1})
        for given in (data, data.encode()):
            assert json.loads(restore_json(encode(parse(given)))) == json.loads(data)


def test_the_run_can_be_read(loop):
    shown = command("show", "run").out
    assert "rain \\ud83d" in shown
    assert "Wet \\ud83c" in shown
    assert [each["kind"] for each in steps()] == ["llm", "tool", "llm"]
    assert "run" in command("runs", "wet").out


def test_it_replays_exactly_and_another_half_is_another_question(loop):
    with replaying():
        send(chat("q"))
        for other in (OTHER, "rain \ufffd", "rain \\ud83d"):
            assert send(answered(other)).status == 409
        assert send(answered(CUT)).body == loop[1].body


def test_a_rendered_stream_has_the_escape(loop):
    with replaying():
        send(chat("q"))
        assert b'"Wet \\ud83c"' in send(answered(CUT) | {"stream": True}).body


@pytest.mark.parametrize(
    ("change", "sent"),
    [({"at": 2, "model": "gpt-4o-mini"}, CUT), ({"at": 1, "tool_result": OTHER}, OTHER)],
    ids=["model", "result"],
)
def test_a_fork_sends_the_escape(loop, upstream, change, sent):
    with playhead.fork("run", **change):
        send(chat("q"))
        assert send(answered(CUT)).text == "live"
    assert json.dumps(sent).encode() in upstream.requests[-1].body


def test_an_edited_answer_has_the_escape(loop):
    with pytest.warns(match="no live call"), playhead.fork("run", at=0, response=OTHER):
        assert send(chat("q")).text == OTHER


def test_halves_in_two_deltas_join(upstream):
    events = [{"choices": [{"delta": {"content": text}}]} for text in ("Hi \ud83d", "\ude00!")]
    upstream.script(streams(*[f"data: {json.dumps(e)}\n\n".encode() for e in events], DONE))
    record(chat("q", stream=True))
    assert "Hi 😀!" in command("show", "run").out


def test_a_tape_that_holds_the_body_as_bytes_replays(loop, tmp_path):
    lines = [json.loads(line) for line in exported_1().splitlines()]
    request = [line for line in lines if "request" in line][-1]["request"]
    del request["fields"], request["messages"]
    request["body"] = {"content_type": "application/json", "text": json.dumps(answered(CUT))}
    (tmp_path / "old.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with playhead.replay(tmp_path / "old.jsonl"):
        send(chat("q"))
        assert send(answered(CUT)).body == loop[1].body


def test_an_import_is_read(tmp_path):
    imported(cassette(tmp_path / "run.yaml", interaction(CUT, saying(OTHER).body)))
    assert "rain \\ud83c" in command("show", "run").out
    with playhead.replay("run"):
        assert send(chat(CUT)).text == OTHER


def test_a_server_reads_replays_and_forks_it(loop, tmp_path, monkeypatch):
    command("export", "run", "-o", tmp_path / "run.jsonl")
    (tmp_path / "server").mkdir()
    with TeamServer(tmp_path / "server") as server:
        team = Caller(server, "default", server.key())
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", team.key)
        imported(tmp_path / "run.jsonl")
        assert "rain \\ud83d" in command("show", "run").out
        replay = team.replay("run")
        team.ask(replay, chat("q"))
        assert team.ask(replay, answered(CUT)).body == loop[1].body
        fork = team.replay("run", edits=[{"step": 0, "response": OTHER}])
        assert team.ask(fork, chat("q")).text == OTHER


@dataclass
class Page:
    text: str


def test_a_marked_tool_keeps_its_values(upstream):
    @playhead.tool
    def read(text: str) -> tuple[Page, dict[str, str]]:
        return Page(text), {text: text}

    with playhead.record("run"):
        recorded = [read(CUT), read(OTHER)]
    with playhead.replay("run"):
        assert [read(OTHER), read(CUT)] == recorded[::-1]
