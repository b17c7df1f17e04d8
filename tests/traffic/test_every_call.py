import pytest

import playhead
from tests.support import traffic
from tests.support.wire import command, replaying


def _wrong_answers(block, calls):
    return [
        call["source"]
        for call in calls
        if (got := traffic.ask(block, call)).body != call["response"].encode()
        or (got.status, got.headers.get("content-type", ""))
        != (call["status"], call["content_type"])
    ]


@pytest.mark.parametrize("api", traffic.APIS)
def test_real_calls_replay_byte_for_byte_and_changed_ones_are_refused(api, upstream, tmp_path):
    # As one long run: similar conversations then have every chance to be mistaken for each other.
    calls = [call | {"source": run["source"]} for run in traffic.runs(api) for call in run["calls"]]
    upstream.script(*map(traffic.reply_to, calls))
    with playhead.record("real") as block:
        assert _wrong_answers(block, calls) == []
    assert [sent.body for sent in upstream.requests] == [c["request"].encode() for c in calls]
    upstream.stop()

    # What a copy of the run gives back, the run itself has held.
    assert command("export", "real", "-o", tmp_path / "real.jsonl").status == 0
    assert command("import", tmp_path / "real.jsonl", "--name", "copy").status == 0
    changed = set(traffic.sample(range(len(calls))))
    with replaying("copy") as block:
        for number, call in enumerate(calls):
            if number in changed:
                got = traffic.ask(block, call, traffic.with_one_character_changed(call["request"]))
                assert (got.status, got.error["type"]) == (409, "replay_divergence"), call["source"]
            assert _wrong_answers(block, [call]) == []
        assert block.remaining == 0

    assert command("show", "copy").status == 0
