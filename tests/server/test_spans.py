"""Spans that reach the server, in any order, and the runs that they make."""

import gzip
import json
import random
from uuid import UUID

import pytest

from tests.server.caller import verdict
from tests.support.spans import (
    chat_span,
    event,
    logs,
    said,
    span,
    trace_id,
    traces,
    weather_trace,
)
from tests.support.wire import assistant, chat, user

SYSTEM = {"role": "system", "content": "Be brief."}
FUNCTION = {"name": "get_weather", "parameters": {"type": "object"}}
HELD = {"tools": [{"type": "function", "function": FUNCTION}], "temperature": 0.5}
ASK = chat(SYSTEM, "Weather in Paris?", **HELD)
STEPS = [("agent", "ok"), ("llm", "ok"), ("tool", "ok"), ("llm", "ok")]


def export(team, *spans):
    return team.post("/v1/traces", traces(*spans))


def after(first, result="rain"):
    message = first.json["choices"][0]["message"]
    reply = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}
    return ASK | {"messages": [*ASK["messages"], message, reply]}


def one_call(session, question="Hi?", answer="Hello.", **more):
    given = chat_span([said("user", question)], said("assistant", answer), **more)
    return span(trace_id(), 0, given | {"session.id": session})


def test_an_ingest_key_makes_a_run_that_replays(team):
    assert export(team.with_scope("ingest"), *weather_trace("s")) == {}
    (summary,) = team.get("/v1/runs")["runs"]
    assert (summary["run"], summary["outcome"], summary["tokens"]) == ("s", "success", 2200)
    assert UUID(summary["trace_id"]).version == 8
    assert team.steps("s", "kind", "status") == STEPS
    replay = team.replay("s")
    first = team.ask(replay, ASK)
    wrong = team.ask(replay, after(first, "sun"))
    assert (wrong.error["step"], wrong.error["difference"]["message"]) == (3, 3)
    assert team.ask(replay, after(first)).text == "Rain."


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"seed": 7, "tool_choice": "auto", "stream": True}, None),
        ({"model": "gpt-4o-mini"}, "model"),
        ({"temperature": 1}, "temperature"),
        ({"temperature": None}, "temperature"),
        ({"tools": []}, "tools[0]"),
        ({"messages": [SYSTEM | {"content": "Be kind."}, user("Weather in Paris?")]}, "system"),
        ({"messages": [user("Weather in Paris?")]}, "system"),
        ({"messages": [SYSTEM, user("Weather in Rome?")]}, "content"),
        ({"messages": [*ASK["messages"], user("Please.")]}, "message"),
    ],
)
def test_strict_mode_compares_what_the_trace_holds(local, change, field):
    export(local, *weather_trace("s"))
    got = local.ask(local.replay("s"), ASK | change)
    assert (got.error["difference"]["field"] if got.status != 200 else None) == field


def test_an_answer_comes_in_the_shape_that_the_agent_asks_for(local):
    export(local, one_call("s"))
    body = {"model": "gpt-4o", "max_tokens": 9, "messages": [user("Hi?")]}
    path = f"/v1/replays/{local.replay('s')}/anthropic/v1/messages"
    assert local.post(path, body)["content"] == [{"type": "text", "text": "Hello."}]
    streamed = local.ask(local.replay("s"), chat("Hi?", stream=True))
    assert streamed.headers["content-type"].startswith("text/event-stream")
    assert b'"content":"Hello."' in streamed.body


def deliveries(chance):
    """Two traces of one session, a doubled call, and a call whose content comes as log records."""
    spans = [*weather_trace("s"), *weather_trace("s", "And tomorrow?", 100, failed=True)]
    agent, asked = spans[-1], spans[-4]
    bare = chat_span(None, None)
    spans.append(span(agent["traceId"], 111, bare, asked, ms=3, scope="sdk"))
    logged = span(agent["traceId"], 140, bare | {"gen_ai.conversation.id": "conv"}, agent)
    records = [
        event(logged, 1, "gen_ai.user.message", content="One."),
        event(logged, 2, "gen_ai.assistant.message", content="Two."),
        event(logged, 3, "gen_ai.user.message", content="One."),
        event(logged, 4, "gen_ai.choice", index=0, finish_reason="stop", message={"content": "4"}),
    ]
    yield [("/v1/traces", traces(*spans, logged)), ("/v1/logs", logs(*records))]
    while True:
        batches = []
        for path, wrap, items in (
            ("/v1/traces", traces, [*spans, logged]),
            ("/v1/logs", logs, records),
        ):
            items = [*items, *chance.sample(items, 2)]
            chance.shuffle(items)
            while items:
                size = chance.randint(1, 3)
                batches.append((path, wrap(*items[:size])))
                items = items[size:]
        chance.shuffle(batches)
        yield batches


def test_the_tape_is_the_same_however_the_spans_arrive(sqlite_server, postgresql_pair, join):
    chance, tapes = random.Random(6), []
    for number, batches in zip(range(9), deliveries(chance), strict=False):
        servers = postgresql_pair if number % 3 == 2 else [sqlite_server]
        team = join(servers[0])
        for path, body in batches:
            assert team.at(chance.choice(servers)).post(path, body) == {}
        assert team.names() == ["s"]
        tapes.append(team.export("s"))
    assert set(tapes) == {tapes[0]}
    assert team.get("/v1/runs?outcome=failure")["runs"][0]["steps"] == 9
    last = team.get("/v1/tapes/s")["steps"][-1]
    assert last["request"]["messages"] == [user("One."), assistant("Two."), user("One.")]
    assert (last["output"], last["tokens"], team.get("/v1/tapes/s")["gaps"]) == ("4", 1100, [])


def test_two_servers_take_turns_at_a_session_with_pauses(postgresql_pair, join):
    team, history = join(postgresql_pair[0]), []
    for turn, minute in enumerate([0, 1, 60, 61, 62, 120, 180, 181]):
        history.append(said("user", f"Q{turn}?"))
        given = chat_span(history, answer := said("assistant", f"A{turn}.")) | {"session.id": "s"}
        server = postgresql_pair[turn in (2, 4, 6)]
        assert export(team.at(server), span(trace_id(), minute * 60_000, given)) == {}
        history.append(answer)
    asked = [[m["content"] for m in sent["messages"]] for (sent,) in team.steps("s", "request")]
    texts = [message["parts"][0]["content"] for message in history]
    assert asked == [texts[: 2 * turn + 1] for turn in range(8)]


def test_equal_calls_in_parallel_stay_two_steps(local):
    trace, given = trace_id(), chat_span([said("user", "Hi?")], said("assistant", "Hello."))
    root = span(trace, 0, {"session.id": "s"}, ms=50)
    outer = [span(trace, at, given, root, ms=30 - at) for at in (1, 2)]
    export(local, root, *outer, *(span(trace, at, given, root, scope="sdk") for at in (3, 4)))
    assert local.steps("s", "kind") == [("llm",), ("llm",)]


def test_a_run_is_named_by_its_trace_until_its_session_is_known(team):
    *inner, agent = weather_trace("a/b")
    export(team, *inner)
    assert team.names() == [f"trace:{agent['traceId']}"]
    assert team.get("/v1/runs")["runs"][0]["outcome"] == "unknown"
    export(team, agent)
    (name,) = team.names()
    assert name.startswith("a_b~")
    assert team.erase("a/b") == [name]


def test_spans_with_no_step_make_no_run(local):
    export(local, span(trace_id(), 0, {"http.route": "/health"}))
    assert local.names() == []


def shared_trace():
    """A job that serves three sessions, each named on its agent's span alone."""
    job = span(trace_id(), 0, {"job.name": "nightly"}, ms=900)
    spans = [
        job,
        span(
            job["traceId"],
            800,
            chat_span([said("user", "Sum up.")], said("assistant", "Done.")),
            job,
        ),
    ]
    for at, session in enumerate("bca"):
        *inner, agent = weather_trace(session, f"{session}?", 100 * at + 1)
        spans += [*inner, agent | {"parentSpanId": job["spanId"]}]
    return [each | {"traceId": job["traceId"]} for each in spans]


def test_sessions_that_share_a_trace_each_get_the_spans_below_them(team, join):
    chance, spans, found = random.Random(3), shared_trace(), []
    own = f"trace:{spans[0]['traceId']}"
    for size in (len(spans), 1, 1, 3):
        team = join(team.server)
        for at in range(0, len(spans), size):
            export(team, *spans[at : at + size])
        runs = team.get("/v1/runs")["runs"]
        found.append({run["run"]: (run["input"], run["steps"]) for run in runs})
        chance.shuffle(spans)
    assert found == [{name: (f"{name}?", 4) for name in "abc"} | {own: ("Sum up.", 1)}] * 4
    assert sorted(team.erase("b")) == ["b", own]


def test_a_step_finds_its_session_across_spans_that_are_no_steps(local):
    trace, spans = trace_id(), []
    for name in "ab":
        spans.append(span(trace, 0, {"session.id": name}))
        for _ in range(2):
            spans.append(span(trace, 1, {}, spans[-1]))
        asked = chat_span([said("user", name)], said("assistant", "Yes."))
        spans.append(span(trace, 2, asked, spans[-1]))
    export(local, *reversed(spans))
    assert {run["run"]: run["input"] for run in local.get("/v1/runs")["runs"]} == {
        "a": "a",
        "b": "b",
    }


def test_spans_never_join_a_recording(local):
    local.record("weather")
    before, sent = local.export("weather"), one_call("weather")
    assert "has the name 'weather'" in export(local, sent)["partialSuccess"]["errorMessage"]
    assert local.export("weather") == before
    assert local.names() == [f"trace:{sent['traceId']}", "weather"]


def test_a_forks_spans_are_listed_under_its_parent_and_leave_it_as_it_was(team):
    export(team, *weather_trace("s"))
    before, held = team.export("s"), team.replay("s")
    made = team.post("/v1/replays", {"run": "s", "live_after": 2})
    *inner, agent = weather_trace("s", at_ms=500, root=made["fork"]["attributes"])
    inner[0]["attributes"].append({"key": "session.id", "value": {"stringValue": "s"}})
    export(team, *inner)
    export(team, agent)
    (fork,) = team.get("/v1/forks?run=s")["forks"]
    assert (fork["run"], fork["fork_step"], fork["first_divergence"]) == (made["fork_id"], 3, None)
    assert fork["cost_usd"] == fork["saved_usd"] > 0
    assert (team.export("s"), team.ask(held, ASK).status) == (before, 200)
    assert team.erase("s") == ["s", made["fork_id"]]
    assert export(team, *inner, agent)["partialSuccess"]["rejectedSpans"] == "4"


def test_a_live_fork_of_a_trace_differs_only_after_its_cut(local, model):
    export(local, *weather_trace("s"))
    edits = [{"step": 2, "tool_result": "sun"}]
    replay = local.replay("s", edits=edits, live_after=2, live=True, name="sunny")
    assert (
        local.ask(replay, after(local.ask(replay, ASK | {"seed": 1})) | {"seed": 1}).status == 200
    )
    assert [each.json["messages"][-1]["content"] for each in model.requests] == ["sun"]
    first = local.get("/v1/diff?a=s&b=sunny")["first_divergence"]
    assert (first["a"], first["b"], first["kind"]) == (2, 1, "decision")
    refused = local.call("POST", "/v1/replays", {"run": "s", "edits": [edits[0] | {"step": 0}]})
    assert "span of an agent" in refused.error["message"]


@pytest.mark.parametrize("by", ["session", "trace", "session, before any span"])
def test_spans_of_an_erased_run_do_not_bring_it_back(team, by):
    first, late = weather_trace("s"), weather_trace("s", at_ms=100)
    if "before" not in by:
        export(team, *first)
        subject = {"kind": "trace", "trace_id": first[0]["traceId"]}
    if by != "trace":
        subject = {"kind": "session", "session_id": "s"}
    team.post("/v1/erasures", {"subject": subject})
    # Only the last span of each trace names the session.
    for each in (*first, *late, *late[:2]):
        export(team, each)
    assert team.names() == []


def test_the_playground_takes_a_trace_id_and_calls_the_traces_provider(local, model):
    spans = [
        one_call(
            "s",
            f"Q{n}?",
            gen_ai__provider__name="anthropic",
            gen_ai__request__model="claude-haiku-4-5",
        )
        for n in range(2)
    ]
    export(local, *spans)
    tried = local.post("/api/v1/playground/replay", {"traceId": str(UUID(spans[1]["traceId"]))})
    assert [step["step"] for step in tried["data"]["diff"]["steps"]] == [1]
    (sent,) = model.requests
    assert (sent.path, "Q1?" in json.dumps(sent.json)) == ("/v1/messages", True)


def test_what_a_trace_lacks_is_told_first_and_never_served(local, model):
    export(local, span(trace_id(), 0, chat_span(None, None) | {"session.id": "s"}))
    made = local.post("/v1/replays", {"run": "s"})
    assert {(gap["part"], *gap["steps"]) for gap in made["gaps"]} == {("request", 0), ("answer", 0)}
    for replay in (made["id"], local.replay("s", mode="loose")):
        refused = local.ask(replay, chat("Hi?"))
        assert verdict(refused) == (409, "answer_unreadable")
        assert "CAPTURE_MESSAGE_CONTENT" in refused.error["message"]
    edited = local.replay("s", edits=[{"step": 0, "response": "Hello."}])
    assert local.ask(edited, chat("Hi?")).text == "Hello."
    trace = local.get("/v1/tapes/s")["trace_id"]
    tried = local.call("POST", "/api/v1/playground/replay", {"traceId": trace})
    assert (tried.status, "trace lacks" in tried.error["message"], model.requests) == (
        400,
        True,
        [],
    )


def test_keys_are_masked(local):
    export(local, one_call("s", f"Use {local.key}.", "Or the-operators-openai-key."))
    tape = local.export("s")
    assert tape.count(b"[playhead-secret:") == 2
    assert local.key.encode() not in tape


def test_replies_follow_the_specification(local):
    def post(caller, body, **headers):
        return caller.call(
            "POST", "/v1/traces", body, {k.replace("_", "-"): v for k, v in headers.items()}
        )

    bad = one_call("s") | {"traceId": "xyz"}
    zipped = gzip.compress(json.dumps(traces(bad, one_call("s"))).encode())
    assert (
        post(local, zipped, content_encoding="gzip").json["partialSuccess"]["rejectedSpans"] == "1"
    )
    assert local.names() == ["s"]
    empty = post(local, b"", content_type="application/x-protobuf")
    assert (empty.status, empty.headers["content-type"]) == (200, "application/x-protobuf")
    broken = post(local, b"\xff\xff", content_type="application/x-protobuf")
    assert (broken.status, broken.headers["content-type"]) == (400, "application/x-protobuf")
    refused = post(local.with_scope("read"), traces())
    assert (refused.status, "scope" in refused.json["message"]) == (403, True)


def test_a_number_past_64_bits_does_not_sink_its_batch(local):
    given = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": {"n": 10**30}}

    assert export(local, span(trace_id(), 0, given | {"session.id": "big"}), one_call("s")) == {}
    assert sorted(local.names()) == ["big", "s"]
