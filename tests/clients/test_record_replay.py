import json

import pytest

from tests.clients.agents import AGENTS, OFFLINE_ENV


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_unchanged_agent_replays_with_no_provider_and_no_key(agent, provider, cli):
    agent.need_runtime()
    command = agent.command()

    recorded = cli("record", "--name", "weather", "--", *command, env=provider.env | OFFLINE_ENV)
    assert recorded.returncode == 0, recorded.stderr
    answers = recorded.stdout.splitlines()
    assert len(answers) == len(agent.variants)
    assert all(answer.startswith("The weather: ") and "rain" in answer for answer in answers)

    provider.stop()
    replayed = cli("replay", "weather", "--", *command, env=OFFLINE_ENV)
    assert replayed.returncode == 0, replayed.stderr
    assert replayed.stdout == recorded.stdout

    shown = cli("show", "weather", "--json")
    assert shown.returncode == 0, shown.stderr
    steps = json.loads(shown.stdout)["steps"]
    assert [step["kind"] for step in steps] == ["llm", "tool", "llm"] * len(agent.variants)
    model_steps = [step for step in steps if step["kind"] == "llm"]
    assert [step["index"] for step in model_steps if step["tokens"] is None] == []
    assert [step["index"] for step in model_steps if step["cost_usd"] is None] == []
