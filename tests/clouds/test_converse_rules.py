"""A request that one of Bedrock's models took, sent to another."""

import json

import pytest

import playhead
from tests.clouds import agents
from tests.support.wire import command, steps

NOVA = "eu.amazon.nova-lite-v1:0"
CACHE = {"cachePoint": {"type": "default"}}
SPEC = {"name": "weather", "inputSchema": {"json": agents.SCHEMA}}
CALL = {"toolUse": {"toolUseId": "t1", "name": "weather", "input": {}}}
RESULT = {"toolResult": {"toolUseId": "t1", "content": [{"text": "rain"}], "status": "success"}}
FORMAT = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(agents.SCHEMA)}}}
WITH_EVERYTHING = {
    "system": [{"text": "Help."}, CACHE],
    "messages": [
        {"role": "user", "content": [{"text": "Paris?"}]},
        {"role": "assistant", "content": [CALL]},
        {"role": "user", "content": [RESULT, CACHE]},
    ],
    "inferenceConfig": {"maxTokens": 20_000, "temperature": 0, "stopSequences": ["END"]},
    "toolConfig": {
        "tools": [{"toolSpec": SPEC | {"strict": True}}, CACHE],
        "toolChoice": {"any": {}},
    },
    "outputConfig": {"textFormat": FORMAT},
}
PLAIN = {"messages": WITH_EVERYTHING["messages"][:1]}


def record(model, fields):
    with playhead.record("run"):
        agents.bedrock_client().converse(modelId=model, **fields)


def test_each_maker_gets_what_it_takes(clouds):
    record(agents.CLAUDE, WITH_EVERYTHING)
    assert steps()[-1]["cost_usd"] > 0
    for model, told, kept in (
        (
            NOVA,
            "cache points in `tools`",
            ("cachePoint", '"any"', ":10000", "END", "must fit this JSON"),
        ),
        ("us.meta.llama9-v1:0", "forced tool choice", ("END", "temperature", "status")),
        ("global.openai.gpt-6-sol", "temperature", ('"any"',)),
        ("qwen.qwen3-coder-next", "stopSequences", ("strict", "textFormat")),
        ("arn:aws:bedrock:eu-west-1:1:inference-profile/us.writer.palmyra-x5-v1:0", "status", ()),
    ):
        tried = command("try", "run", f"--model={model}")
        assert (tried.status, told in tried.out) == (0, True), tried
        assert [each for each in kept if each.encode() not in clouds.requests[-1].body] == []
    assert command("try", "run", "--model=xai.grok-4.7", "--temperature=0").status == 2


def test_a_makers_own_fields_go_only_to_its_models(clouds):
    record(NOVA, PLAIN | {"additionalModelRequestFields": {"inferenceConfig": {"topK": 5}}})
    for model, is_kept in ((agents.CLAUDE, False), ("eu.amazon.nova-pro-v1:0", True)):
        assert command("try", "run", f"--model={model}").status == 0
        assert (b"topK" in clouds.requests[-1].body) == is_kept


def test_a_refusal_is_shown_as_its_message(clouds):
    from botocore.exceptions import ClientError

    with pytest.raises(ClientError):
        record("misspelt", PLAIN)
    assert "400: The provided model identifier is invalid." in command("try", "run").err
