"""The Langfuse SDK and the Vercel AI SDK export to a real server, and their agents replay."""

import json
import os
import subprocess
from pathlib import Path

import httpx2
import pytest

from tests.clients import traced_agents as agents
from tests.clients.agents import EXAMPLES, SDKS, Agent
from tests.clients.test_fork_clients import run_in_node
from tests.clients.test_traced_agents import Traces
from tests.server.caller import Caller
from tests.support.provider import Provider
from tests.support.team_server import TeamServer
from tests.support.warm import quick_starts

HERE = Path(__file__).parent
VERCEL = {
    "openai": [],
    "openai_stream": ["--stream"],
    "anthropic": ["--model=anthropic"],
    "anthropic_stream": ["--model=anthropic", "--stream"],
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with TeamServer(tmp_path_factory.mktemp("sdks")) as server:
        yield Caller(server, "default", server.key())


def output_of(*command, **env):
    with Provider(sampling=True) as provider:
        env |= {"PATH": os.environ["PATH"]} | quick_starts() | provider.env
        ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def langfuse(team):
    printed = output_of(
        *SDKS.command(HERE / "langfuse_traced.py"),
        LANGFUSE_BASE_URL=team.server.url,
        LANGFUSE_PUBLIC_KEY="pk-lf-made-up",
        LANGFUSE_SECRET_KEY=team.server.key(scope="ingest"),
    )
    with httpx2.Client(trust_env=False) as http:
        yield Traces(team, json.loads(printed), http)


@pytest.fixture(scope="module")
def vercel(team):
    Agent("vercel", [[str(EXAMPLES / "node/vercel.mjs")]]).need_runtime()
    printed = output_of(
        *("node", HERE / "vercel_traced.mjs", json.dumps(VERCEL)),
        OTEL_EXPORTER_OTLP_ENDPOINT=team.server.url,
        OTEL_EXPORTER_OTLP_HEADERS=f"authorization=Bearer%20{team.server.key(scope='ingest')}",
    )
    return dict(zip(VERCEL, printed.splitlines(), strict=True))


@pytest.mark.parametrize("agent", ["chat_loop", "chat_stream", "responses_loop"])
def test_langfuse_replays_the_same_question_and_no_other(langfuse, agent):
    run = f"langfuse-{agent}"
    with langfuse.replaying(run) as (clients, replay):
        assert getattr(agents, agent)(clients) == langfuse.answers[run]
        assert langfuse.team.get(replay)["remaining"] == 0

    kinds = [kind for (kind,) in langfuse.team.steps(run, "kind")]
    assert kinds == ["agent", "llm", "tool", "tool", "llm"]
    for change, step in ({"question": "Is it dry in Rome?"}, 1), ({"forecast": "sun"}, 4):
        error = langfuse.refusal(run, **change)
        assert (error["type"], error["step"]) == ("replay_divergence", step)


def test_langfuse_keeps_the_cost(langfuse):
    assert langfuse.team.get("/v1/tapes/langfuse-chat_loop")["summary"]["cost_usd"] > 0


@pytest.mark.parametrize("agent", ["left_stream", "decorated"])
def test_langfuse_output_that_is_no_whole_answer_is_lost(langfuse, agent):
    assert langfuse.team.steps(f"langfuse-{agent}", "kind", "status")[1:] == [("llm", "lost")]


@pytest.mark.parametrize("spans", ["ai", "genai"])
@pytest.mark.parametrize("variant", VERCEL)
def test_vercel_replays_the_same_question_and_no_other(team, vercel, monkeypatch, spans, variant):
    run = f"{spans}-{variant}"

    def replayed():
        made = team.post("/v1/replays", {"run": run})
        for name, path in ("openai", ""), ("anthropic", "/v1"):
            url = team.server.url + made["base_urls"][name] + path
            monkeypatch.setenv(f"{name.upper()}_BASE_URL", url)
            monkeypatch.setenv(f"{name.upper()}_API_KEY", team.key)
        return run_in_node([str(EXAMPLES / "node/vercel.mjs"), *VERCEL[variant]])

    assert replayed() == vercel[variant]
    steps = [step for step in team.steps(run, "kind", "status") if step[0] != "agent"]
    assert steps == [("llm", "ok"), ("tool", "ok"), ("llm", "ok")]
    assert team.get(f"/v1/tapes/{run}")["summary"]["cost_usd"] > 0
    other = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Rome?"}]}
    assert team.ask(team.replay(run), other).error["type"] == "replay_divergence"
