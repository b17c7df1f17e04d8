"""A run that was recorded up to the limit on steps can be imported under the same limit."""

from contextlib import suppress

import pytest

import playhead
from tests.support.provider import Reply
from tests.support.wire import assistant, chat, command, says, send, steps

CALLS = [
    {"id": f"c{n}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    for n in range(5)
]


def imported(folder):
    assert command("export", "run", "-o", folder / "run.jsonl").status == 0
    return command("import", folder / "run.jsonl", "--name", "copy")


@pytest.mark.parametrize(
    ("replies", "statuses", "count"),
    [
        ([says("a"), says(None, tool_calls=CALLS)], [200, 200, 413], 7),
        ([Reply(b"{}", 500)] * 4, [500, 500, 500, 413], 1),
    ],
    ids=["pending-tools", "failed-attempts"],
)
def test_a_full_run_imports(replies, statuses, count, upstream, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAYHEAD_MAX_RUN_STEPS", "3")
    upstream.script(*replies)
    with suppress(playhead.RecordingError), playhead.record("run"):
        got = [send(chat("q")).status for _ in statuses]

    assert got == statuses
    assert imported(tmp_path).status == 0
    assert len(steps("copy")) == count


def test_tool_calls_with_a_result_count(upstream, monkeypatch, tmp_path):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "r"} for call in CALLS]
    upstream.script(says(None, tool_calls=CALLS), says("done"))
    with playhead.record("run"):
        send(chat("q")), send(chat("q", assistant(None) | {"tool_calls": CALLS}, *results))
    monkeypatch.setenv("PLAYHEAD_MAX_RUN_STEPS", "6")

    refused = imported(tmp_path)

    assert (refused.status, "PLAYHEAD_MAX_RUN_STEPS" in refused.err) == (2, True)
