"""Vertex AI's calls as VCR.py records them, token exchange and all."""

import pytest
import vcr

import playhead
from tests.clouds import agents
from tests.support import vertex
from tests.support.wire import command, everything_stored, steps


@pytest.mark.parametrize("agent", [agents.claude_on_vertex, agents.gemini_on_vertex])
def test_a_cassette_replays_with_no_login_and_forks(clouds, issuer, log_out, tmp_path, agent):
    with vcr.use_cassette(str(tmp_path / "run.yaml")):
        said = agent(stream=True)
    imported = command("import", tmp_path / "run.yaml")
    assert imported.status == 0, imported.err
    assert [step["kind"] for step in steps()] == ["llm", "tool", "llm"]
    assert vertex.TOKEN.encode() not in everything_stored()

    with playhead.fork("run", at=1, tool_result="snow"):
        assert "snow" in agent()
    assert "rain in Paris" in command("try", "run", "--json").json["replay"]["output"]

    log_out()
    before = len(clouds.requests), len(issuer.asked)
    with playhead.replay("run"):
        assert agent(stream=True) == said
    assert (len(clouds.requests), len(issuer.asked)) == before
