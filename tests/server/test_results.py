"""`results` on the HTTP API."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.server.caller import follow_up
from tests.support.wire import assistant, chat, says, user


def test_a_result_that_drifted_at_one_server_is_restored_by_the_other(postgresql_pair, join, model):
    a = join(postgresql_pair[0])
    b = a.at(postgresql_pair[1])
    a.record()
    recorded = model.requests[-1].json["messages"][-1]["content"]

    def drifted(replay):
        return follow_up(a.ask(replay), "hail")

    strict = a.replay(live_after=1, live=True)
    assert b.ask(strict, drifted(strict)).text == "The weather: hail"
    replay = a.replay()
    assert '"results": "recorded"' in a.ask(replay, drifted(replay)).error["message"]

    fork = a.replay(live_after=2, live=True, results="recorded")
    body = drifted(fork)
    said = a.ask(fork, body).text
    body["messages"] += {"role": "assistant", "content": said}, {"role": "user", "content": "Sure?"}
    b.ask(fork, body)
    assert recorded in json.dumps(model.requests[-1].json["messages"][-3]["content"])
    assert "hail" not in json.dumps(model.requests[-1].json)
    assert b.get(f"/v1/replays/{fork}")["drifted"] == [1]

    cut = a.replay(live_after=1, live=True, results="recorded")
    assert b.ask(cut, drifted(cut)).text == "The weather: rain"
    assert a.get(f"/v1/replays/{cut}")["drifted"] == [1]


def test_a_diff_takes_volatile_and_ignore(sqlite_server, join):
    caller = join(sqlite_server)
    caller.record("a", chat("Hello.", stop="1s", seed=1))
    caller.record("b", chat("Hello.", stop="2s", seed=2))
    assert caller.get("/v1/diff?a=a&b=b&ignore=seed")["first_divergence"]["kind"] == "config"
    assert caller.get("/v1/diff?a=a&b=b&ignore=seed&volatile=duration")["first_divergence"] is None
    assert caller.call("GET", "/v1/diff?a=a&b=b&volatile=.*").status == 400


OLD, NEW = "zq7Hk29dLw0Pe5RtY8vB3nM6cX1aS4fG", "zq7Hk29dLw0Pe5RtY8vB3nM6cX1aS4fH"


def log_in(callers, replay, token, second):
    """The login's result goes to the second caller. Returns what the third is told."""
    result = json.dumps({"access_token": token, "at": second})
    body = follow_up(callers[0].ask(replay), result)
    said = callers[1].ask(replay, body).text
    body["messages"] += assistant(said), user("Which token?")
    return callers[2].ask(replay, body).text


@pytest.mark.parametrize(
    ("token", "second"), [(OLD, 0), (OLD, 1), (NEW, 1)], ids=["equal", "same", "new"]
)
def test_a_token_that_one_server_saw_is_given_back_by_the_other(
    postgresql_pair, join, model, token, second
):
    a = join(postgresql_pair[0])
    callers = a, a, a.at(postgresql_pair[1])
    call = {"id": "c", "type": "function", "function": {"name": "log_in", "arguments": "{}"}}
    model.script(says(None, tool_calls=[call]), says("In."), says(f"It is {OLD}."))
    log_in(callers, a.recording("weather"), OLD, 0)
    a.end("weather")
    assert b"zq7" not in a.export("weather")

    assert log_in(callers, a.replay(results="recorded"), token, second) == f"It is {token}."

    log_in(callers, a.replay(live_after=2, live=True, results="recorded", name="f"), token, second)
    seen = model.requests[-1].json["messages"][2]["content"]
    assert json.loads(seen) == {"access_token": token, "at": 0}
    assert b"zq7" not in a.export("f")


def test_a_branch_that_runs_ahead_waits_for_a_step_at_the_other_server(postgresql_pair, join):
    a = join(postgresql_pair[0])
    b = a.at(postgresql_pair[1])
    a.record("weather", chat("research"), chat("draft"))
    fork = a.replay(edits=[{"step": 1, "response": "Edited."}], live_after=1, live=True)
    assert a.ask(fork, chat("draft")).text == "Edited."
    with ThreadPoolExecutor() as pool:
        polished = pool.submit(a.ask, fork, chat("polish"))
        assert not wait([polished], 0.1).done
        assert b.ask(fork, chat("research")).status == 200
        assert polished.result().text == "You said: polish"
