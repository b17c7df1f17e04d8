"""Real instrumentations export to a real server, and the agents replay with no provider."""

import json
import os
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import anthropic
import httpx2
import openai
import pytest

from tests.clients import traced_agents as agents
from tests.clients.agents import SDKS
from tests.server.caller import Caller
from tests.support.provider import Provider
from tests.support.team_server import TeamServer
from tests.support.warm import quick_starts
from tests.support.wire import command

pytestmark = pytest.mark.real_agent

OPENINFERENCE, OPENLLMETRY = "openinference.instrumentation", "opentelemetry.instrumentation"
NO_SDK_SPANS = {"ANTHROPIC_OPEN_TELEMETRY": "false"}
SDK_CONTENT = {"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}
ANTHROPIC = ["messages_loop", "messages_stream", "long_messages"]
ALL = ["chat_loop", "chat_stream", "responses_loop", "long_chat", *ANTHROPIC]

WHOLE = {
    "openinference": ([OPENINFERENCE], NO_SDK_SPANS, ALL[:-1]),
    # Its Anthropic span has the answer after the flattened messages, which fill the span.
    "unflattened": (
        [OPENINFERENCE],
        NO_SDK_SPANS | {"OPENINFERENCE_HIDE_INPUT_MESSAGES": "true"},
        ["long_messages"],
    ),
    "openllmetry": ([OPENLLMETRY], NO_SDK_SPANS, ALL),
    "sdk": ([], SDK_CONTENT, ANTHROPIC),
    # The SDK's spans are on unless turned off, so each Anthropic call is traced twice or thrice.
    "doubled": ([OPENLLMETRY], {}, ANTHROPIC),
    "tripled": (
        [OPENINFERENCE, OPENLLMETRY],
        SDK_CONTENT,
        ["chat_loop", "chat_stream", *ANTHROPIC],
    ),
}
LACKING = {
    "off": ([OPENLLMETRY], {"TRACELOOP_TRACE_CONTENT": "false"}, ["chat_loop"]),
    "crowded": ([OPENINFERENCE], NO_SDK_SPANS, ["long_messages"]),
    "silent": ([], {}, ["messages_loop"]),
    "small": (
        [],
        SDK_CONTENT | {"ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES": "4000"},
        ["long_messages"],
    ),
    "hidden": ([OPENINFERENCE], {"OPENINFERENCE_HIDE_OUTPUTS": "true"}, ["chat_loop"]),
    "redacted": ([OPENINFERENCE], {}, ["photo"]),
    "cut": (
        [OPENINFERENCE],
        {"OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT": "500"},
        ["essay", "long_chat"],
    ),
    "short": ([OPENLLMETRY], {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "500"}, ["essay"]),
}
RUNS = [(name, agent) for name, (_, _, names) in WHOLE.items() for agent in names]
REFUSALS = (openai.APIStatusError, anthropic.APIStatusError)


class Traces(NamedTuple):
    team: Caller
    answers: dict[str, str]
    http: httpx2.Client

    @contextmanager
    def replaying(self, run):
        made = self.team.post("/v1/replays", {"run": run})
        urls = [self.team.server.url + made["base_urls"][name] for name in ("openai", "anthropic")]
        yield agents.Clients(*urls, self.team.key, self.http), f"/v1/replays/{made['id']}"
        self.team.call("DELETE", f"/v1/replays/{made['id']}")

    def refusal(self, run, **changes):
        with self.replaying(run) as (clients, _), pytest.raises(REFUSALS) as refused:
            getattr(agents, run.partition("-")[2])(clients, **changes)
        return refused.value.response.json()["error"]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    with TeamServer(tmp_path_factory.mktemp("traces")) as server:
        jobs = [
            {"name": name, "packages": packages, "env": env, "agents": names}
            for name, (packages, env, names) in (WHOLE | LACKING).items()
        ]
        exporter = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{server.key(scope='ingest')}",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        }
        with Provider(sampling=True) as provider:
            ran = subprocess.run(
                SDKS.command(agents.__file__, json.dumps(jobs)),
                env={"PATH": os.environ["PATH"]} | quick_starts() | provider.env | exporter,
                capture_output=True,
                text=True,
            )
        assert ran.returncode == 0, ran.stderr
        with httpx2.Client(trust_env=False) as http:
            yield Traces(Caller(server, "default", server.key()), json.loads(ran.stdout), http)


@pytest.fixture
def show(traces, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_URL", traces.team.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", traces.team.key)

    def show(run):
        shown = command("show", run)
        return " ".join((shown.out + shown.err).split())

    return show


def test_each_session_is_one_run(traces):
    assert sorted(traces.team.names("limit=100")) == sorted(traces.answers)


@pytest.mark.parametrize(("name", "agent"), RUNS)
def test_unchanged_agent_replays_strictly(traces, name, agent):
    run = f"{name}-{agent}"
    with traces.replaying(run) as (clients, replay):
        assert getattr(agents, agent)(clients) == traces.answers[run]
        status = traces.team.get(replay)

    assert (status["remaining"], status["diverged"]) == (0, None)
    kinds = ["llm"] if agent.startswith("long") else ["llm", "tool", "tool", "llm"]
    assert [kind for (kind,) in traces.team.steps(run, "kind")] == kinds


@pytest.mark.parametrize(("name", "agent"), RUNS)
def test_changed_prompt_is_refused_at_its_step(traces, name, agent):
    if agent.startswith("long"):
        changes = [({"changed": 2}, 0, "Turn 2"), ({"changed": 80}, 0, "Turn 80")]
    else:
        changes = [({"question": "Is it dry in Rome?"}, 0, "Rome"), ({"forecast": "sun"}, 3, "sun")]

    for change, step, got in changes:
        error = traces.refusal(f"{name}-{agent}", **change)
        assert (error["type"], error["step"]) == ("replay_divergence", step)
        assert got in error["difference"]["got"]


@pytest.mark.parametrize(
    "run", ["openinference-long_chat", "doubled-messages_loop", "tripled-messages_stream"]
)
def test_whole_trace_is_not_said_to_lack_anything(show, run):
    shown = show(run)
    assert "llm" in shown
    assert "lacks" not in shown


@pytest.mark.parametrize(
    ("run", "place", "setting"),
    [
        ("sdk-messages_loop", "the trace lacks the tools", "OpenInference"),
        ("off-chat_loop", "lacks the answer", "TRACELOOP_TRACE_CONTENT=true"),
        ("silent-messages_loop", "lacks messages", "TRACES_CONTENT_MODE=content"),
        ("small-long_messages", "step 0, the trace lacks messages", "TRACES_MAX_CONTENT_BYTES"),
        ("hidden-chat_loop", "lacks the answer, which was redacted", "OPENINFERENCE_HIDE_OUTPUTS"),
        ("redacted-photo", "step 0, the trace lacks an image", "BASE64_IMAGE_MAX_LENGTH"),
        ("cut-essay", "step 3, the trace lacks the end", "ATTRIBUTE_VALUE_LENGTH_LIMIT"),
        ("cut-long_chat", "step 0, the trace lacks messages", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    ],
)
def test_show_names_what_is_lacking_and_the_setting(show, run, place, setting):
    shown = show(run)
    assert place in shown
    assert setting in shown


@pytest.mark.parametrize(
    ("run", "setting"),
    [
        ("off-chat_loop", "TRACELOOP_TRACE_CONTENT"),
        ("silent-messages_loop", "TRACES_CONTENT_MODE"),
        ("hidden-chat_loop", "OPENINFERENCE_HIDE_OUTPUTS"),
        ("cut-essay", "VALUE_LENGTH_LIMIT"),
        ("short-essay", "VALUE_LENGTH_LIMIT"),
        ("crowded-long_messages", "OPENINFERENCE_HIDE_INPUT_MESSAGES"),
    ],
)
def test_lost_answer_is_not_served(traces, run, setting):
    assert setting in traces.refusal(run)["message"]


@pytest.mark.parametrize(
    ("run", "change"),
    [
        ("redacted-photo", {"question": "Who is this?"}),
        ("small-long_messages", {"changed": 80}),
        ("cut-long_chat", {"changed": 2}),
    ],
)
def test_what_is_left_of_a_request_is_still_compared(traces, run, change):
    with traces.replaying(run) as (clients, _):
        assert getattr(agents, run.partition("-")[2])(clients) == traces.answers[run]

    assert traces.refusal(run, **change)["type"] == "replay_divergence"
