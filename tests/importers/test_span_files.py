"""`playhead import` of OTLP JSON files."""

import json
import warnings

import pytest

import playhead
from tests.importers.files import imported, names
from tests.support import spans
from tests.support.wire import command, everything_stored, steps

KEY = "made-up-key-0123456789abcdef"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traces").mkdir()


def write(name, *batches):
    with open(f"traces/{name}", "w") as file:
        file.writelines(json.dumps(spans.traces(*batch)) + "\n" for batch in batches)


def test_a_run_may_be_spread_over_several_files(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    trace = spans.weather_trace("chat-1", f"Weather? {KEY}")
    write("1.json", trace[:1], trace[1:2])
    write("2.jsonl", trace[2:])
    write("web.json", [spans.span(spans.trace_id(), 0, {"http.route": "/"})])
    assert imported("traces").replace("playhead: ", "").splitlines() == [
        "imported chat-1 from traces/1.json: 4 steps.",
        "traces/2.jsonl is part of chat-1.",
        "3 files: 2 imported, 1 skipped.",
    ]
    assert [step["kind"] for step in steps("chat-1")] == ["agent", "llm", "tool", "llm"]
    assert KEY.encode() not in everything_stored()
    write("3.json", spans.weather_trace("chat-2"))
    assert imported("traces").endswith("4 files: 1 imported, 2 in the store already, 1 skipped.\n")
    assert (names(), len(steps("chat-1"))) == (["chat-1", "chat-2"], 4)


def test_name_is_for_spans_that_make_one_run():
    trace = spans.weather_trace()
    write("1.json", trace[:2])
    write("2.json", trace[2:])
    assert "imported mine from" in imported("traces", "--name", "mine")
    assert (names(), len(steps("mine"))) == (["mine"], 4)
    write("3.json", spans.weather_trace("other"))
    refused = command("import", "traces", "--name", "both")
    assert (refused.status, "these spans make 2 runs" in refused.err) == (2, True)


def test_a_damaged_line_and_an_erased_run_are_reported():
    write("1.json", spans.weather_trace("a"))
    with open("traces/1.json", "a") as file:
        file.write('{"resourceSpans": [')
    cut = command("import", "traces/1.json")
    assert (cut.status, names()) == (1, ["a"])
    assert "traces/1.json: 1 of its spans or lines cannot be read. Line 2 is not JSON" in cut.err
    write("2.json", spans.weather_trace("b"))
    imported("traces/2.json")
    command("rm", "b", "--erase")
    refused = command("import", "traces/2.json")
    assert (refused.status, "erased" in refused.err, names()) == (1, True, ["a"])


def test_a_block_warns_of_what_the_trace_lacks_before_its_code_runs():
    write("1.json", [spans.span(spans.trace_id(), 0, spans.chat_span(None, None))])
    imported("traces")
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning), playhead.replay():
        pytest.fail("the block ran")
    with (
        pytest.warns(UserWarning, match="CAPTURE"),
        pytest.raises(playhead.TapeMismatch),
        playhead.replay(),
    ):
        pass


@pytest.mark.parametrize("root", [False, True])
def test_a_session_that_goes_on_after_each_pause_is_stored_once(root):
    history = []
    for turn in range(8):
        history.append(spans.said("user", f"Question {turn}?"))
        answer = spans.said("assistant", f"Answer {turn}.")
        given, trace = spans.chat_span(history, answer), spans.trace_id()
        session = {"session.id": "slow"}
        for each in (given, session) if root else (given | session,):
            write("1.json", [spans.span(trace, turn * 3_600_000, each)])
            imported("traces")
        history.append(answer)
    assert everything_stored().count(b"Question 1?") <= 2
    assert len(steps("slow")[-1]["request"]["messages"]) == 15
