"""The same few conversations with the stand-in and, under `make test-live`, with real providers."""

import json
import os
from typing import NamedTuple

import pytest

import playhead
from playhead.model.messages import Usage
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import estimate_usd
from playhead.runner.catalog import RunCatalog
from tests.support import bedrock, talk, vertex
from tests.support.addresses import base_url
from tests.support.talk import Anthropic, Chat, Gemini, Refused, Responses, weather_call
from tests.support.wire import send, steps

pytestmark = pytest.mark.filterwarnings("ignore:dropped from", "ignore:the live call at")

CAP_USD = 1
MOST_TOKENS = 1024
# What a provider adds to a prompt for its tools, and a fork for a translation.
ADDED_TOKENS = 2000
QUESTION = "Use your tool once for the weather in Paris, then repeat its result word for word."
# Each test starts with these variables removed.
ENVIRONMENT = dict(os.environ)


class Api(NamedTuple):
    model: str
    needs: tuple[str, ...]
    agent: type | None = None
    """None for one that is only translated to."""
    limit: dict | None = None


OPENAI, GEMINI_LIMIT = ("OPENAI_API_KEY",), {"generationConfig": {"maxOutputTokens": MOST_TOKENS}}
APIS = {
    "openai-chat": Api("gpt-4.1-mini", OPENAI, Chat, {"max_tokens": MOST_TOKENS}),
    "openai-responses": Api("gpt-6-luna", OPENAI, Responses, {"max_output_tokens": MOST_TOKENS}),
    "anthropic": Api(
        "claude-haiku-4-5", ("ANTHROPIC_API_KEY",), Anthropic, {"max_tokens": MOST_TOKENS}
    ),
    "gemini": Api("gemini-3.1-flash-lite", ("GEMINI_API_KEY",), Gemini, GEMINI_LIMIT),
    "bedrock": Api("us.amazon.nova-lite-v1:0", ("AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION")),
    "vertex": Api(
        "gemini-3.1-flash-lite",
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    ),
}
SOURCES = [name for name, api in APIS.items() if api.agent]


class Purse:
    """Counts each call at the most that it can cost, before it is sent."""

    def __init__(self):
        self.left = CAP_USD

    def pay(self, model, body):
        most = estimate_usd(model, Usage(len(json.dumps(body)) + ADDED_TOKENS, MOST_TOKENS))
        assert most <= self.left, f"this call could pass the cap of ${CAP_USD}"
        self.left -= most


class Hosts:
    def __init__(self, purse, monkeypatch, settings):
        self._purse, self._monkeypatch, self._settings = purse, monkeypatch, settings
        self.billed_as, self.replies = "", []
        monkeypatch.setattr(talk, "post", self._post)

    def use(self, name):
        api = APIS[name]
        for variable in api.needs:
            if not self._settings.get(variable):
                pytest.skip(f"{variable} is not set")
            self._monkeypatch.setenv(variable, self._settings[variable])
        return api

    def agent(self, name, **fields):
        api = self.use(name)
        self.billed_as = api.model
        return api.agent(QUESTION, **{"model": api.model} | api.limit | fields)

    def _post(self, variable, path, body):
        self._purse.pay(self.billed_as, body)
        key = os.environ.get
        headers = {
            "OPENAI_BASE_URL": {"authorization": f"Bearer {key('OPENAI_API_KEY')}"},
            "GOOGLE_GEMINI_BASE_URL": {"x-goog-api-key": key("GEMINI_API_KEY")},
            "ANTHROPIC_BASE_URL": {
                "x-api-key": key("ANTHROPIC_API_KEY"),
                "anthropic-version": "2023-06-01",
            },
        }
        got = send(body, path, base=base_url(variable), headers=headers[variable])
        if got.status != 200:
            raise Refused(got.status, got.error)
        self.replies.append(got.json)
        return got.json


@pytest.fixture(scope="module")
def purse():
    return Purse()


@pytest.fixture
def hosts(purse, request, monkeypatch):
    if ENVIRONMENT.get("PLAYHEAD_TEST_LIVE"):
        for variable in [each for each in ENVIRONMENT if each.upper().endswith("_PROXY")]:
            monkeypatch.setenv(variable, ENVIRONMENT[variable])
        return Hosts(purse, monkeypatch, ENVIRONMENT)
    stand_in = request.getfixturevalue("steady")
    for variable in ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "GOOGLE_VERTEX_BASE_URL"):
        monkeypatch.setenv(variable, stand_in.url)
    logins = (bedrock.API_KEY, bedrock.REGION, vertex.TOKEN, vertex.PROJECT, vertex.LOCATION)
    clouds = zip(APIS["bedrock"].needs + APIS["vertex"].needs, logins, strict=True)
    return Hosts(purse, monkeypatch, stand_in.env | dict(clouds))


def billed(reply):
    """All the tokens that a provider's own answer states."""
    usage = reply.get("usage") or reply["usageMetadata"]
    stated = [usage.get(name) for name in ("total_tokens", "totalTokens", "totalTokenCount")]
    return next(filter(None, stated), None) or sum(
        count or 0 for name, count in usage.items() if name.endswith("_tokens")
    )


def counted(run):
    calls = [step for step in steps(run) if step["kind"] == "llm"]
    return [step["input_tokens"] + step["output_tokens"] for step in calls]


def record(hosts, source):
    agent = hosts.agent(source)
    with playhead.record("run"):
        return agent.run(lambda city: "drizzle")


@pytest.mark.parametrize("source", SOURCES)
def test_a_tool_loop_and_its_edits(hosts, source):
    said = record(hosts, source)
    assert "drizzle" in said.lower()
    assert counted("run") == [billed(reply) for reply in hosts.replies]

    with playhead.replay("run"):
        assert hosts.agent(source).run(lambda city: "drizzle") == said
    with playhead.fork("run", at=1, tool_result="hailstones", name="result"):
        assert "hailstones" in hosts.agent(source).run(lambda city: "drizzle").lower()
    assert counted("result")[-1] == billed(hosts.replies[-1])

    # A real model may go on to ask for Paris after all. That the edit is accepted is the point.
    with playhead.fork("run", at=0, response=weather_call("Oslo"), name="answer"):
        agent = hosts.agent(source).ask()
        assert [arguments for _, arguments in agent.calls] == [{"city": "Oslo"}]
        agent.answer("snow").ask()
    assert (bool(agent.text or agent.calls), counted("answer")[-1] > 0) == (True, True)


@pytest.mark.parametrize("source", SOURCES)
def test_each_translation(hosts, source, subtests):
    record(hosts, source)
    for name in [each for each in APIS if each != source]:
        with subtests.test(name):
            model = hosts.use(name).model
            with playhead.fork("run", at=2, model=f"{name}:{model}", name=name):
                agent = hosts.agent(source).ask().answer("drizzle")
                hosts.billed_as = model
                assert "drizzle" in agent.ask().text.lower()
            last = RunCatalog(os.environ).load(name, ParseCache()).model_steps[-1]
            assert counted(name)[-1] == billed(json.loads(last.call.provider_response.body))


@pytest.mark.parametrize("source", SOURCES)
def test_a_refusal_is_recorded_and_replayed(hosts, source):
    def refusal():
        agent = hosts.agent(source).ask()
        agent.history.pop()
        with pytest.raises(Refused) as refused:
            agent.answer("a result of no call").ask()
        return refused.value.status, refused.value.error

    with playhead.record("run"):
        first = refusal()
    with playhead.replay("run"):
        assert (first[0], refusal()) == (400, first)


@pytest.mark.skipif("PLAYHEAD_TEST_LIVE" in ENVIRONMENT, reason="only for the stand-in")
def test_no_call_is_sent_past_the_cap(steady, monkeypatch):
    purse = Purse()
    purse.left = 0.001
    with pytest.raises(AssertionError, match="could pass the cap"):
        Hosts(purse, monkeypatch, steady.env).agent("anthropic").ask()
    assert steady.requests == []
