import json
import re
import sys
import time

import pytest

import playhead
from tests.clients.agents import EXAMPLES
from tests.support import talk
from tests.support.exchange import Reply, json_reply
from tests.support.talk import DIALECTS, Anthropic, Chat, Gemini, Responses
from tests.support.wire import (
    MESSAGES,
    RESPONSES,
    chat,
    command,
    everything_stored,
    record,
    says,
    steps,
    user,
)

SYSTEM = {"role": "system", "content": "Old."}
WITH_SYSTEM = {
    Responses: {"instructions": "Old."},
    Anthropic: {"system": "Old."},
    Gemini: {"systemInstruction": {"parts": [{"text": "Old."}]}},
}
MODELS = {
    "openai-chat:gpt-4o": "/chat/completions",
    "openai-responses:gpt-4o": "/responses",
    "claude-haiku-4-5": "/messages",
    "gemini:gemini-2.5-flash": ":generateContent",
}


def weather(provider, dialect=Chat, name="run", **fields):
    """Records the agent under the system prompt "Old.", and returns the bodies that it sent."""
    agent = dialect(**WITH_SYSTEM.get(dialect, {}) | fields)
    if dialect is Chat:
        agent.history.insert(0, SYSTEM)
    with playhead.record(name):
        agent.run()
    bodies = [request.json for request in provider.requests]
    provider.requests.clear()
    return bodies


def tried(*options):
    return command("try", "run", *options, "--json").json


def limited(**headers):
    return json_reply({"error": {"message": "Slow down."}}, 429, headers)


@pytest.mark.parametrize(
    ("dialect", "changes"),
    [
        (Chat, {"temperature": 0, "max_completion_tokens": 50, "model": "other"}),
        (Responses, {"temperature": 0, "max_output_tokens": 50, "model": "other"}),
        (Anthropic, {"temperature": 0, "max_tokens": 50, "model": "other"}),
        (Gemini, {"generationConfig": {"temperature": 0, "maxOutputTokens": 50}}),
    ],
)
def test_each_override_lands_in_its_field(steady, dialect, changes):
    first, _ = weather(steady, dialect)

    tried("--step=0", "--temperature=0", "--max-tokens=50", "--model=other", "--system=New.")

    (sent,) = steady.requests
    assert sent.json == json.loads(json.dumps(first).replace("Old.", "New.")) | changes
    assert ("/other:" in sent.path) == (dialect is Gemini)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_empty_system_prompt_is_an_override(steady, dialect):
    weather(steady, dialect)
    tried("--system=")
    assert [b"Old." in request.body for request in steady.requests] == [False, False]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("given", "options", "system"),
    [
        ([], [], "Old."),
        ([{"role": "system", "content": "Given."}], [], "Given."),
        ([], ["--system=New.", "--step=2"], "New."),
    ],
)
def test_messages_replace_the_conversation_of_one_step(steady, dialect, given, options, system):
    weather(steady, dialect)

    result = tried("--messages", json.dumps([*given, user("And Oslo?")]), *options)

    (sent,), (step,) = steady.requests, result["diff"]["steps"]
    assert re.findall(r"Old\.|Given\.|New\.|Paris", sent.body.decode()) == [system]
    assert step["replay"]["tool_calls"] == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.mark.parametrize(
    ("dialect", "fields", "options", "reason"),
    [
        (Chat, {}, ["--temperature=2.1"], "--temperature: must be a number from 0 to 2."),
        (Chat, {}, ["--temperature=nan"], "--temperature: must be a number from 0 to 2."),
        (Chat, {}, ["--max-tokens=0"], "--max-tokens: must be a whole number from 1 to 128,000."),
        (Chat, {}, ["--messages=[{}]"], "--messages[0]: must be a list"),
        (Chat, {}, ["--messages=hi"], "--messages must be a JSON list"),
        (Chat, {}, ["--step=1"], "Those are 0, 2."),
        (Chat, {}, ["--model=anthropic:"], "names no model"),
        (Chat, {}, ["--model=o3", "--temperature=0"], "takes none while it reasons"),
        (Chat, {}, ["--model=gpt-4o", "--model=claude-haiku-4-5", "--temperature=2"], "at most 1"),
        (Chat, {}, ["--max-cost=0.00001"], "the cap is $0.00001."),
        (Responses, {}, ["--max-tokens=15"], "no fewer than 16"),
        (Anthropic, THINKING, ["--temperature=0"], "while thinking is on"),
        (Anthropic, THINKING, ["--max-tokens=1024"], "thinking budget of 1024"),
        (Gemini, {}, ["--model=gemini-3.5-flash", "--temperature=0"], "ignores it"),
    ],
)
def test_what_cannot_be_taken_is_refused_before_any_call(steady, dialect, fields, options, reason):
    weather(steady, dialect, **fields)
    printed = command("try", "run", *options)
    assert (printed.status, steady.requests) == (2, [])
    assert reason in " ".join(printed.err.split())


@pytest.mark.parametrize(("message", "status"), [("No 'temperature'.", 2), ("No such day.", 1)])
def test_a_providers_refusal_is_the_users_fault_if_it_names_an_override(steady, message, status):
    record(chat("hello"))
    steady.script(json_reply({"error": {"message": message}}, 400))
    printed = command("try", "run", "--temperature=0")
    assert (printed.status, message in " ".join(printed.err.split())) == (status, True)
    assert len(command("runs", "--json").json["runs"]) == 1


@pytest.mark.parametrize("token", [None, "a-made-up-mcp-token-0123456789"])
@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
def test_hosted_tools_and_masked_credentials(steady, path, token):
    if path == MESSAGES:
        server = {"type": "url", "url": steady.url, "name": "crm", "authorization_token": token}
        body = chat("hello", max_tokens=9, mcp_servers=[server])
    else:
        tool = {"type": "mcp", "server_label": "crm", "authorization": token}
        body = {"model": "gpt-4o", "input": "hello", "tools": [tool]}
    steady.standing_reply = json_reply({"content": [], "output": []})
    record(body, path=path)

    refused, allowed = command("try", "run"), command("try", "run", "--allow-hosted-tools")

    assert (refused.status, "MCP server crm" in refused.err) == (2, True)
    assert (allowed.status, "was masked" in allowed.err) == ((2, True) if token else (0, False))
    assert [request.json for request in steady.requests] == [body] * (1 if token else 2)


@pytest.mark.parametrize("state", ["previous", "reference", "conversation"])
def test_state_that_the_provider_held_is_rebuilt(steady, state):
    with playhead.record("run"):
        Responses(tools=False, state=state).ask().say("And tomorrow?").ask()
    steady.forget()
    assert tried()["diff"]["first_changed_step"] is None


def test_a_429_is_tried_again_when_it_asks(steady):
    record(chat("hello"))
    steady.script(limited(**{"retry-after": "0.3"}), limited(**{"retry-after-ms": "1"}))
    began = time.monotonic()

    assert tried()["replay"]["output"] == "You said: hello"
    assert (time.monotonic() - began >= 0.3, len(steady.requests)) == (True, 4)


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        pytest.param(limited(**{"retry-after": "301"}), 1, id="wait-past-the-deadline"),
        pytest.param(limited(**{"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1, id="date"),
        pytest.param(limited(**{"retry-after": "0"}), 5, id="limited-for-good"),
        pytest.param(Reply(b"<html>"), 1, id="not-json"),
        pytest.param(Reply(drop=True), 1, id="dropped"),
    ],
)
def test_a_provider_that_fails(steady, reply, calls):
    record(chat("hello"))
    steady.standing_reply = reply
    printed = command("try", "run")
    assert (printed.status, "Step 0" in printed.err, len(steady.requests)) == (1, True, 1 + calls)


def test_a_queued_answer_is_waited_for(steady):
    record({"model": "gpt-4o", "input": "hello", "background": True}, path=RESPONSES)
    done = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "hi"}],
    }
    steady.script(
        json_reply({"id": "resp_1", "status": "queued", "output": []}),
        json_reply({"id": "resp_1", "status": "completed", "output": [done]}),
    )
    assert (tried()["replay"]["output"], steady.requests[-1].path) == ("hi", "/v1/responses/resp_1")


def spent_in_all(printed):
    calls, usd = re.search(
        r"spent in all: (\d+) live calls? and \D+([\d.]+)\.", printed.err
    ).groups()
    return int(calls), float(usd)


@pytest.mark.parametrize(
    ("model", "limit", "cap", "fit"),
    [
        ("openai-chat:gpt-4o", [], 0.5, 2),
        ("openai-chat:gpt-4o", ["--max-tokens=8000"], 0.25, 2),
        ("openai-responses:gpt-4o", ["--max-tokens=8000"], 0.25, 2),
        ("claude-haiku-4-5", ["--max-tokens=8000"], 0.14, 3),
        ("gemini:gemini-2.5-flash", ["--max-tokens=8000"], 0.07, 3),
    ],
)
def test_long_answers_stay_under_the_cap_and_all_is_reported(steady, model, limit, cap, fit):
    record(*(chat(str(number)) for number in range(10)))
    steady.requests.clear()
    steady.long_answers = True

    printed = command("try", "run", "run", f"--model={model}", *limit, f"--max-cost={cap}")

    runs = [run for run in command("runs", "--json").json["runs"] if run["run"] != "run"]
    cost = sum(run["cost_usd"] for run in runs)
    assert (printed.status, len(steady.requests), cap / 2 < cost <= cap) == (2, fit, True)
    assert spent_in_all(printed) == (fit, pytest.approx(cost, abs=1e-4))


PDF = {"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}
PHOTO = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:a.png"}}]}


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        (chat("q"), "0.29"),
        (chat("q", max_tokens=1000, n=8), "0.15"),
        (chat("q" * 40_000, max_tokens=1), "0.18"),
        (chat(PHOTO, max_tokens=1), "0.22"),
        (chat(PDF, max_tokens=1), "0.55"),
        (chat("q", model="home-made"), "3.29"),
    ],
)
def test_a_refusal_names_the_cap_that_would_do(steady, body, needed):
    steady.standing_reply = json_reply(json.loads(says("hi").body) | {"model": body["model"]})
    record(body)
    refused = command("try", "run", "--max-cost=0.05")
    assert (refused.status, len(steady.requests)) == (2, 1)
    assert f"needs a cap of ${needed}," in refused.err
    assert command("try", "run", f"--max-cost={needed}").status == 0


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4.1", "gpt-5", "o3", "gemini-2.5-pro", "mine"])
def test_the_default_cap_allows_a_run_with_no_output_limit(steady, model):
    record(*(chat(str(number)) for number in range(12)))
    printed = command("try", "run", f"--model={model}")
    assert (printed.status, spent_in_all(printed)[0]) == (0, 12)


def test_a_step_that_failed_is_paid_for(steady):
    record(chat("q"))
    steady.script(Reply([b"{"], drop=True))
    printed = command("try", "run")
    assert (printed.status, spent_in_all(printed)) == (1, (1, pytest.approx(0.283, abs=1e-3)))


def test_a_provider_that_bills_past_the_limits_is_sent_no_more(steady):
    record(*(chat(str(number)) for number in range(20)))
    usage = {"prompt_tokens": 10**6, "completion_tokens": 1}
    steady.standing_reply = json_reply(json.loads(says("dear").body) | {"usage": usage})

    printed = command("try", "run", "--max-cost=1")

    assert "3 of the 20 steps are saved" in " ".join(printed.err.split())
    assert (printed.status, len(steady.requests), spent_in_all(printed)) == (2, 23, (3, 7.5))


@pytest.mark.parametrize(
    ("cities", "changes"),
    [
        (["Oslo", "Paris"], []),
        (["Paris"], ["dropped"]),
        (["Paris", "Rome"], ["changed"]),
        (["Paris", "Oslo", "Rome"], ["added"]),
    ],
)
def test_changes_to_tool_calls(steady, cities, changes):
    weather(steady, question="Paris or Oslo?")
    steady.script(talk.calls(*cities))
    diff = tried("--step=0")["diff"]
    assert [change["op"] for change in diff["steps"][0]["tool_changes"]] == changes
    assert diff["first_changed_step"] == (0 if changes else None)


def test_a_try_is_printed_and_can_be_shown_and_diffed_later(steady, tmp_path):
    weather(steady)
    steady.script(talk.says("The weather: snow"))

    printed = command("try", "run", "--step=2")

    run = re.match(r"run: the decision first changes at step 2\. Saved as (\S+)\.", printed.out)[1]
    assert all(word in printed.out for word in ("rain", "snow", "tokens", "cost", "latency"))
    assert steps(run)[-1]["output"] == "The weather: snow"
    assert playhead.diff("run", run).first_divergence.a == 2
    command("export", run, "-o", tmp_path / "try.jsonl")
    assert playhead.diff("run", tmp_path / "try.jsonl").first_divergence.a == 2
    assert steady.env["OPENAI_API_KEY"].encode() not in everything_stored()


def test_several_runs_and_models_end_in_a_table(steady):
    weather(steady, name="one")
    weather(steady, Anthropic, name="two")

    printed = command("try", "one", "two", "--model=gpt-4o", "--model=claude-haiku-4-5")

    results, table = printed.out.split("\n\n")
    assert (printed.status, "sending 8 steps" in printed.err) == (0, True)
    assert results.count("no decision changes") == 4
    assert [row.split()[:3] for row in table.splitlines()[-2:]] == [
        ["gpt-4o", "4/4", "4/4"],
        ["claude-haiku-4-5", "4/4", "4/4"],
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_is_tried_on_every_other(steady, dialect):
    weather(steady, dialect)

    results = tried(*(f"--model={model}" for model in MODELS))["results"]

    for request, route in zip(steady.requests[::2], MODELS.values(), strict=True):
        assert (request.route.endswith(route), b"Old." in request.body) == (True, True)
    for result in results:
        first, second = result["diff"]["steps"]
        assert (first["decision_changed"], "rain" in second["replay"]["output"]) == (False, True)


def test_what_translation_loses_is_listed(steady):
    weather(steady, logit_bias={"1": 1})
    printed = command("try", "run", "--model=claude-haiku-4-5")
    assert "not carried over: the parameter logit_bias" in printed.out


def test_a_fork_with_another_provider_answers_in_the_agents_dialect(steady, cli):
    agent = ["--", sys.executable, EXAMPLES / "openai_chat.py", "--stream"]
    record(chat("hello"))

    forked = cli("fork", "run", "--at=0", "--model=claude-haiku-4-5", "--name=other", *agent)

    assert (forked.returncode, "rain" in forked.stdout) == (0, True), forked.stderr
    assert [request.route for request in steady.requests[1:]] == [MESSAGES] * 2
    assert steady.env["OPENAI_API_KEY"] not in str(steady.requests[-1].headers)
    assert command("try", "other", "--json").json["diff"]["first_changed_step"] is None
    assert steady.requests[-1].route == MESSAGES
