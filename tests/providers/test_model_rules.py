"""Forks and tries that a provider would refuse, were their requests not fitted to the model."""

import json
from typing import get_args

import pytest

import playhead
from playhead.providers.model_rules import TABLE, converse_rules, rules_of
from tests.support import bedrock, wire
from tests.support.exchange import json_reply
from tests.support.talk import SCHEMA, Anthropic, Chat, Gemini, Responses, weather_call
from tests.support.wire import chat, command, send
from tests.transport.test_fork_state import dropped

pytestmark = pytest.mark.filterwarnings("ignore:dropped from")

HAIKU, OPUS = {"model": "claude-haiku-4-5"}, {"model": "claude-opus-5-6"}
CLOSED = SCHEMA | {"required": ["city"], "additionalProperties": False}
BOUNDED = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
TREE = {"type": "object", "properties": {"below": {"type": "array", "items": {"$ref": "#"}}}}
MAP = {"type": "object", "additionalProperties": {"type": "string"}}
WITH_OPTIONAL = {"strict": True, "input_schema": CLOSED | {"required": []}}
SHORT = {"city": {"type": "string", "maxLength": 20}}
EITHER = {"anyOf": [{"type": "string"}, {"type": "null"}]}
UNIONS = CLOSED | {"properties": dict.fromkeys("abcdefghi", EITHER), "required": [*"abcdefghi"]}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}


def answers_in(schema, **others):
    wanted = {"name": "answer", "schema": schema, **others}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}


def strict_tools(*schemas):
    functions = [
        {"name": f"t{at}", "parameters": schema, "strict": True}
        for at, schema in enumerate(schemas)
    ]
    return {"tools": [{"type": "function", "function": each} for each in functions]}


def config(**fields):
    return {"generationConfig": fields}


JSON_MODE = config(responseMimeType="application/json")
# The agent and its fields, the new model, what the user is told, and what the model must get.
CASES = [
    (Chat, {"temperature": 0, "max_tokens": 50}, "gpt-5-mini", "temperature", 'n_tokens":50'),
    (Chat, {"temperature": 0}, "gpt-5.2", "", '"temperature":0'),
    (Chat, {"top_p": 0.5, "stop": ["x"]}, "gpt-5.5", "top_p", '"messages"'),
    (Chat, {"model": "gpt-5", "reasoning_effort": "minimal"}, "o3", "minimal", '"low"'),
    (Chat, {"model": "gpt-5", "reasoning_effort": "low"}, "gpt-4o", "reasoning_effort", ""),
    (Chat, {"model": "o3", "reasoning_effort": "high"}, "gpt-6-luna", "responses", '"high"'),
    (Chat, {"model": "gpt-5.2", "reasoning_effort": "none"}, "gpt-5.6", "", '"messages"'),
    (Chat, {"model": "gpt-5.2", "reasoning_effort": "none"}, "gpt-6-astra", "none", '"low"'),
    (Chat, {"temperature": 0}, "gpt-7-new", "responses", '"store":false'),
    (Chat, {"model": "gpt-audio", "question": [AUDIO]}, "gpt-4o", "audio", "left out"),
    (Chat, {"model": "gemini-3-pro"}, "gemini-3-flash", "signatures", "skip_thought"),
    (Chat, {}, "mistral-large", "nine characters", ""),
    (Responses, {"temperature": 0}, "gpt-6-sol", "temperature", ""),
    (
        Responses,
        {"model": "o3", "reasoning": {}, "tools": [Responses.TOOL, {"type": "web_search"}]},
        "gpt-5",
        "hosted tool calls",
        "I made this call",
    ),
    (Anthropic, HAIKU | {"temperature": 0}, "claude-opus-5-5", "temperature", ""),
    (Anthropic, HAIKU | {"top_k": 5}, "claude-opus-7", "top_k", ""),
    (Anthropic, HAIKU | {"tool_choice": {"type": "any"}}, OPUS["model"], "forced", '"auto"'),
    (Anthropic, HAIKU | {"thinking": {"type": "disabled"}}, OPUS["model"], "thinking", ""),
    (
        Anthropic,
        HAIKU | {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        OPUS["model"],
        "budget",
        '"adaptive"',
    ),
    (
        Anthropic,
        OPUS | {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
        HAIKU["model"],
        "effort",
        '"budget_tokens":1024',
    ),
    (Anthropic, OPUS | {"max_tokens": 100_000}, HAIKU["model"], "output limit", ":64000"),
    (
        Gemini,
        {"model": "gemini-3-flash"} | config(thinkingConfig={"thinkingLevel": "MINIMAL"}),
        "gemini-4-argon",
        "minimal",
        '"LOW"',
    ),
    (Gemini, {"model": "gemini-3-flash"} | JSON_MODE, "gemini-2.5-pro", "JSON", "as JSON"),
    # To another provider.
    (Anthropic, {"stop_sequences": [*"abcde"]}, "gpt-4o", "first 4", '["a","b","c","d"]'),
    (Anthropic, HAIKU | {"temperature": 0}, "gpt-5.6-sol", "responses", '"input"'),
    (Gemini, {"model": "gemini-3-flash"} | JSON_MODE, "gpt-4o", "JSON mode", "json_object"),
    (Gemini, {"model": "gemini-3-flash"} | JSON_MODE, "gpt-6-sol", "JSON mode", "json_object"),
    (Chat, answers_in(CLOSED, strict=True), "gpt-6-sol", "responses", '"strict":true'),
    (Anthropic, {"tools": [Anthropic.TOOL | WITH_OPTIONAL]}, "gpt-4o", "strictness", ""),
    (
        Anthropic,
        {"output_config": {"format": {"type": "json_schema", "schema": CLOSED}}},
        "gpt-4o",
        "",
        '"strict":true',
    ),
    (Chat, {"temperature": 1.5, "top_p": 0.5}, HAIKU["model"], "top_p", '"temperature":1'),
    (Chat, {"tool_choice": "required"}, OPUS["model"], "forced", '"auto"'),
    (Chat, answers_in(BOUNDED), OPUS["model"], "minimum in", '"properties":{"minimum"'),
    (Chat, answers_in(TREE), OPUS["model"], "an instruction", "must fit this JSON schema"),
    (Chat, answers_in(MAP), OPUS["model"], "an instruction", "must fit this JSON schema"),
    (Chat, strict_tools(CLOSED), OPUS["model"], "", '"strict":true'),
    (Chat, strict_tools(*[CLOSED] * 21), OPUS["model"], "the tool t20", '"strict":true'),
    (Chat, strict_tools(*[UNIONS] * 2), OPUS["model"], "the tool t1", '"strict":true'),
    (Chat, strict_tools(CLOSED | {"properties": SHORT}), OPUS["model"], "strictness", "maxLength"),
    (Chat, strict_tools(CLOSED), "claude-sonnet-4-0", "strictness", ""),
    (Chat, {"presence_penalty": 1}, "gemini-3-flash", "presencePenalty", ""),
    (Chat, answers_in(CLOSED), "gemini-2.5-flash", "beside tools", "must fit this JSON schema"),
]


def talk(agent, fields):
    made = agent(**fields)
    made.fields |= {name: value for name, value in fields.items() if name != "question"}
    return made


@pytest.mark.parametrize(("agent", "fields", "model", "told", "kept"), CASES)
def test_a_fork_and_a_try_fit_the_new_model(steady, agent, fields, model, told, kept):
    with playhead.record("run"):
        talk(agent, fields).run()

    with playhead.fork("run", at=2, model=model) as fork:
        assert "rain" in talk(agent, fields).run()
    options = "--step=2", f"--model={model}", "--max-cost=99", "--allow-hosted-tools", "--json"
    (step,) = command("try", "run", *options).json["diff"]["steps"]

    forked, tried = steady.requests[-2:]
    assert (forked.path, forked.json) == (tried.path, tried.json)
    assert kept.encode() in forked.body
    said = "; ".join(dropped(fork.run))
    assert (told in said, bool(said)) == (True, bool(told)), said
    assert said == "; ".join(sorted(step["dropped"]))


def test_a_move_to_responses_stays_with_the_agents_host_and_key(steady, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    path = "/deployments/old/chat/completions?api-version=1"
    body, headers = chat("Paris?", tools=[Chat.TOOL], stream=True), {"api-key": "made-up-own-key"}
    with playhead.record("run"):
        send(body, path, headers=headers)
    with playhead.fork("run", at=0, model="gpt-6-sol"):
        got = send(body, path, headers=headers)

    sent = steady.requests[-1]
    assert (sent.path, sent.headers["api-key"]) == (
        "/v1/responses?api-version=1",
        "made-up-own-key",
    )
    assert b"chat.completion.chunk" in got.body
    assert b"get_weather" in got.body


def test_a_tool_name_with_dots_is_the_agents_own_again_in_the_answer(steady):
    tools = [{"functionDeclarations": [{"name": name} for name in ("sky.look", "sky_look")]}]
    agent = Gemini()
    agent.fields["tools"] = tools
    with playhead.record("run"):
        agent.ask()
    agent.history.pop()
    with playhead.fork("run", at=0, model="gpt-4o"):
        agent.ask()

    assert agent.history[-1]["parts"][0]["functionCall"]["name"] == "sky.look"
    assert len({tool["function"]["name"] for tool in steady.requests[-1].json["tools"]}) == 2
    (step,) = command("try", "run", "--model=claude-haiku-4-5", "--json").json["diff"]["steps"]
    assert (step["decision_changed"], "sky.look" in step["dropped"][0]) == (False, True)


@pytest.mark.parametrize("model", ["mistral-large", "gemini-3-flash", "deepseek-reasoner"])
@pytest.mark.parametrize("is_named", [True, False])
def test_an_edited_call_carries_what_its_host_demands(steady, model, is_named):
    """Under an alias, only the host's recorded answers tell."""
    asked, direct = model if is_named else "alias", f"{steady.url}/v1"
    if not is_named:
        first = chat("Paris?", model=model, tools=[Chat.TOOL])
        steady.script(json_reply(send(first, base=direct).json))
    with playhead.record("run"):
        Chat(model=asked).run()

    with playhead.fork("run", at=0, response=weather_call("Oslo")):
        assert "Oslo" in Chat(model=asked).run(lambda city: city)

    assert send(steady.requests[-1].json | {"model": model}, base=direct).status == 200


def test_a_temperature_that_was_asked_for_is_refused_and_not_dropped(steady):
    with playhead.record("run"):
        Anthropic(**HAIKU, top_p=0.5).run()
    for model in ("claude-opus-5-6", "gpt-5.5", "gemini-4-neon"):
        printed = command("try", "run", f"--model={model}", "--temperature=0")
        assert (printed.status, len(steady.requests)) == (2, 2)
    assert "the parameter top_p" in command("try", "run", "--temperature=0").out


def test_converse_opens_with_the_user_and_follows_claudes_rules(steady, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", steady.url)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", bedrock.API_KEY)
    monkeypatch.setenv("AWS_REGION", bedrock.REGION)
    fields = {"temperature": 0, "tools": [Chat.TOOL], "tool_choice": "required"}
    wire.record(chat(wire.assistant("Welcome."), "Paris?", **fields))

    for model, kept in (
        ("us.amazon.nova-lite-v1:0", True),
        ("us.anthropic.claude-opus-5-6", False),
    ):
        assert "opening by the assistant" in command("try", "run", f"--model=bedrock:{model}").out
        sent = steady.requests[-1].body
        assert (b"temperature" in sent, b'"any"' in sent) == (kept, kept)


def test_a_deployment_has_the_rules_of_the_model_that_its_answers_name(steady):
    for model in ("gpt-4o-2024-08-06", "gpt-5-2025-08-07", "gpt-6-sol"):
        steady.script(json_reply(json.loads(wire.says("Hi.").body) | {"model": model}))
    asked = [chat("a", model="small", temperature=0, max_tokens=9, tools=[Chat.TOOL])]
    wire.record(*asked, chat("b", model="large"), chat("c", model="newest"))

    refused = command("try", "run", "--step=1", "--temperature=0")
    assert (refused.status, len(steady.requests)) == (2, 3)
    for name, route in (("large", "/chat/completions"), ("newest", "/responses")):
        assert "temperature" in command("try", "run", "--step=0", f"--model={name}").out
        sent = steady.requests[-1]
        assert (sent.route.endswith(route), sent.json["model"]) == (True, name)
        assert not sent.json.keys() & {"temperature", "max_tokens"}


def test_a_computer_call_has_an_id_that_needs_no_reasoning(steady):
    call = {"type": "computer_call", "id": "cu_1", "call_id": "c", "action": {"type": "wait"}}
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, call]
    steady.script(json_reply({"id": "resp_1", "output": output}), json_reply({"output": []}))
    result = {"type": "computer_call_output", "call_id": "c", "output": {}}
    first = {"model": "gpt-5.4", "input": [wire.user("Wait.")]}
    second = first | {"input": [*first["input"], *output, result]}
    wire.record(first, second, path="/responses")

    assert command("try", "run", "--step=2", "--model=gpt-5.5").status == 0
    _, sent, _ = steady.requests[-1].json["input"]
    assert (sent["id"][:3], sent["id"] == "cu_1", sent | {"id": "cu_1"}) == ("cu_", False, call)


def test_a_long_header_is_no_failure(steady):
    reply = wire.says("Hello.")
    reply.headers["x-trace"] = "t" * 9000
    steady.script(reply)
    assert wire.record(chat("q"))[0].text == "Hello."


@pytest.mark.parametrize(
    ("new", "sibling"),
    [
        ("gpt-7-mini", "gpt-6.3-astra"),
        ("gpt-6.4-luna", "gpt-6-luna"),
        ("claude-haiku-6", "claude-haiku-5-5"),
        ("gemini-5-pro", "gemini-4-argon"),
        ("gemini-flash-latest", "gemini-4-argon"),
        ("eu.anthropic.claude-opus-4-20250514-v1:0", "claude-opus-4"),
        ("ft:gpt-4.1-mini:team::id", "gpt-4"),
        ("gpt-oss-20b", "unknown"),
        ("gpt-35-turbo", "unknown"),
        ("openai/gpt-5", "gpt-5"),
    ],
)
def test_an_unknown_model_is_like_its_newest_sibling(new, sibling):
    assert rules_of(new) == rules_of(sibling)
    assert (rules_of(new) is None) == (sibling == "unknown")


def test_the_table_agrees_with_pydantic_ai():
    from openai.types import ChatModel
    from pydantic_ai.models import known_model_names

    from tests.providers.model_table import MODELS, from_profile, table

    known = [name.partition(":") for name in known_model_names()]
    names = {name for host, _, name in known if host in ("openai", "anthropic", "google")}
    names |= {name for name in get_args(ChatModel) if name.startswith(("gpt-", "o"))}

    on_bedrock = [name for host, _, name in known if host == "bedrock" and "claude" not in name]

    assert [it for it in on_bedrock if converse_rules(it) != from_profile(f"bedrock:{it}")] == []
    assert TABLE.read_text() == table(), "run `python -m tests.providers.model_table`"
    assert [
        name for name in {*names, *MODELS.split()} if rules_of(name) != from_profile(name)
    ] == []
