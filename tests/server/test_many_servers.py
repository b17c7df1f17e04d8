import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import psycopg
import pytest

from tests.server.caller import SUNNY, Caller, follow_up, verdict, with_header
from tests.support.team_server import TeamServer
from tests.support.wire import assistant, chat, says, user


@pytest.fixture
def pair(postgresql_pair, join):
    first = join(postgresql_pair[0])
    return first, first.at(postgresql_pair[1])


def converse(callers, replay, messages, questions):
    """An SDK agent whose calls go to `callers` in turn. Returns the answers."""
    for turn, question in enumerate(questions):
        caller = callers[turn % len(callers)]
        url = f"{caller.server.url}/v1/replays/{replay}/openai/v1"
        with openai.OpenAI(base_url=url, api_key=caller.key, max_retries=0) as client:
            messages.append(user(question))
            reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        messages.append(assistant(reply.choices[0].message.content))
    return [each["content"] for each in messages[1::2]]


def test_calls_alternate_and_one_server_is_killed(pair, operator_env, model):
    survivor = pair[0]
    converse([survivor], survivor.recording("talk"), [], "abcdef")
    survivor.end("talk")
    edit = {"edits": [{"step": 1, "response": "Edited."}], "live_after": 1}
    histories = {
        survivor.replay("talk"): [],
        survivor.recording("again"): [],
        survivor.replay("talk", **edit, live=True, name="fork"): [],
    }
    with TeamServer(survivor.server.store, operator_env) as doomed:
        for replay, messages in histories.items():
            converse([survivor, survivor.at(doomed)], replay, messages, "abcd")
    replayed, recorded, forked = (
        converse(pair, replay, messages, "ef") for replay, messages in histories.items()
    )
    said = [f"You said: {question}" for question in "abcdef"]
    assert (replayed, recorded, forked) == (said, said, [said[0], "Edited.", *said[2:]])
    assert len(model.requests) == 6 + 6 + 4
    assert survivor.get("/v1/diff?a=talk&b=again")["first_divergence"] is None
    assert survivor.steps("fork", "source", "continues") == [
        ("recorded", None),
        ("edited", 0),
        *[("live", before) for before in (1, 2, 3, 4)],
    ]
    assert converse(pair, survivor.replay("fork"), [], "abcdef") == forked


def test_an_edit_served_by_one_server_is_applied_by_the_other(pair):
    a, b = pair
    a.record()
    fork = a.replay(**SUNNY, live=True)
    assert b.ask(fork, follow_up(a.ask(fork))).text == "The weather: sun"


DELETE_COPIES = "DELETE FROM records WHERE run_pk = (SELECT writes_pk FROM replays WHERE id = %s)"


def test_a_fork_never_goes_live_without_its_edit(pair):
    a, b = pair
    a.record()
    fork = a.replay(**SUNNY, live=True, name="sunny")
    second = follow_up(a.ask(fork))
    # As if the first server had died between claiming the step and storing its copy.
    with psycopg.connect(a.server.store) as connection:
        connection.execute(DELETE_COPIES, [fork])
    assert b.ask(fork, second).text == "The weather: sun"
    assert b.steps("sunny", "source") == [("recorded",), ("edited",), ("live",)]


def test_a_retry_stores_the_copy_that_a_dead_server_did_not(pair):
    a, b = pair
    a.record()
    fork = a.replay(live_after=1, live=True, name="again")
    first = a.ask(fork)
    with psycopg.connect(a.server.store) as connection:
        lost = connection.execute(f"{DELETE_COPIES} RETURNING *", [fork]).fetchone()
    assert b.ask(fork, headers={"x-stainless-retry-count": "1"}).body == first.body
    assert b.steps("again", "kind") == [("llm",), ("tool",)]
    # The first server was only slow after all.
    with psycopg.connect(a.server.store) as connection:
        connection.execute("INSERT INTO records VALUES (%s, %s, %s, %s)", lost)
    assert b.ask(fork, follow_up(first)).status == 200
    assert b.steps("again", "kind") == [("llm",), ("tool",), ("llm",)]


def race(callers, times, action):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda turn: action(callers[turn % 2], turn), range(times)))


@pytest.mark.parametrize("options", [{}, {"mode": "loose"}, {"live_after": 23, "name": "fork"}])
def test_no_step_goes_to_two_calls(pair, model, options):
    answers = [f"answer {number:02}" for number in range(24)]
    model.script(*map(says, answers))
    pair[0].record("same", *[chat("q")] * 24)
    replay = pair[0].replay("same", **options)
    got = race(pair, 32, lambda caller, _: caller.ask(replay, chat("q")))
    assert sorted(each.text for each in got if each.status == 200) == answers
    refusal = (409, "replay_live") if "name" in options else (410, "replay_exhausted")
    assert [verdict(each) for each in got if each.status != 200] == [refusal] * 8
    assert [caller.get(f"/v1/replays/{replay}")["served"] for caller in pair] == [24, 24]
    if "name" in options:
        assert pair[1].steps("fork", "output") == [(answer,) for answer in answers]


def test_no_recorded_call_is_lost_in_a_race(pair):
    recording = pair[0].recording("run")
    race(pair, 32, lambda caller, turn: caller.ask(recording, chat(f"{turn:02}")))
    pair[1].end("run")
    assert sorted(pair[0].steps("run", "output")) == [(f"You said: {n:02}",) for n in range(32)]


def test_a_limit_holds_over_all_servers(pair):
    pair[0].record()
    got = race(pair, 70, lambda caller, _: caller.call("POST", "/v1/replays", {"run": "weather"}))
    assert sorted(each.status for each in got) == [201] * 64 + [429] * 6


def test_uploads_alternate(pair):
    a, _ = pair
    converse([a], a.recording("talk"), [], "abcd")
    tape = a.export("talk")
    a.post("/v1/runs", with_header(tape, 0, run="up"))
    for turn, line in enumerate(tape.splitlines()[1:]):
        pair[turn % 2].post("/v1/runs/up/steps", line)
    assert a.export("up").splitlines()[1:] == tape.splitlines()[1:]


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        ("DELETE /v1/runs/weather", None, (410, "replay_erased")),
        ("POST /v1/erasures", {"subject": {"kind": "project"}}, (410, "replay_erased")),
        ("DELETE /v1/replays/{}", None, (404, "not_found")),
    ],
)
def test_a_replay_is_withdrawn_on_every_server(pair, route, body, expected):
    a, b = pair
    a.record()
    replay = a.replay()
    second = follow_up(b.ask(replay))
    assert a.call(*route.format(replay).split(), body).status < 300
    refused = b.ask(replay, chat("something else"))
    assert (verdict(refused), "Paris" in json.dumps(refused.json)) == (expected, False)
    assert verdict(b.ask(replay, second)) == expected
    assert verdict(b.call("POST", f"/v1/replays/{replay}/tools/next")) == expected


def test_two_servers_start_at_once_and_a_replay_survives_them(store, model):
    with ExitStack() as stack:
        servers = [stack.push(TeamServer(store, model.env)) for _ in range(2)]
        (key,) = filter(None, [server.ready().first_key for server in servers])
        caller = Caller(servers[0], "default", key)
        caller.record()
        replay = caller.replay()
        second = follow_up(caller.at(servers[1]).ask(replay))
    with TeamServer(store) as restarted:
        caller = caller.at(restarted)
        assert restarted.first_key is None
        assert caller.ask(replay, second).text == "The weather: rain"
        assert verdict(caller.ask(replay)) == (410, "replay_exhausted")
