"""Unchanged smolagents and LangGraph agents whose tools call a web service."""

import json
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pytest
from smolagents import OpenAIServerModel, ToolCallingAgent, tool

import playhead
from tests.clients.agents import SDKS
from tests.support.provider import Provider
from tests.support.wire import command, says, steps
from tests.world.answers import calls

pytestmark = pytest.mark.real_agent


def final(text):
    return calls(("final_answer", {"answer": text}))


class Clerk(Provider):
    """Looks the order up, and refunds it if it was lost."""

    def _dispatch(self, request):
        tools = [each["function"]["name"] for each in request.json["tools"]]
        end = final if "final_answer" in tools else says
        last = json.dumps(request.json["messages"][-1])
        if "Refund order" in last or "lost" in last:
            return calls(("refund" if "lost" in last else "look_up", {"order": "7"}))
        return end("Refunded." if "/refunds" in last else "Declined.")


@pytest.fixture
def clerk(monkeypatch, shop):
    shop.routes["/orders/7"] = lambda h: h.reply({"is": "here" if shop.writes else "lost"})
    with Clerk() as clerk:
        for name, value in (clerk.env | {"REQUESTS_CA_BUNDLE": str(shop.authority)}).items():
            monkeypatch.setenv(name, value)
        yield clerk


@pytest.mark.parametrize("framework", ["smolagents", "langgraph"])
def test_the_refund_happens_once(cli, clerk, shop, framework):
    agent = "--", *SDKS.command(Path(__file__).with_name("framework_agent.py"), framework)
    recorded = cli("record", "--name", "run", *agent)
    assert recorded.stdout == "Refunded.\n", recorded.stderr
    assert [step["status"] for step in steps()[:5]] == ["ok"] * 5

    replayed = cli("replay", "run", *agent)
    assert (replayed.returncode, replayed.stdout) == (0, "Refunded.\n"), replayed.stderr
    assert (len(clerk.requests), len(shop.visits)) == (3, 2)

    forked = cli("fork", "run", "--at", 3, "--tool-result", '"declined"', *agent)
    assert (forked.returncode, forked.stdout) == (0, "Declined.\n"), forked.stderr
    assert len(shop.visits) == 2

    options = "--check", "grep -q Declined", "--max-calls", 80, "--yes", "--json"
    found = cli("blame", "run", *options, *agent)
    assert json.loads(found.stdout)["step"] == 1, found.stderr
    assert len(shop.writes) == 1


@pytest.mark.whole
def test_a_trial_with_a_withheld_write_is_not_counted(agent, upstream, shop):
    tool = "call('/refund', {'city': city})"
    agent("record", "--name", "run", tool=tool)
    for _ in range(3):
        upstream.script(calls(("act", {"city": "Oslo"})), says("Done."))
    edit = "--at", 0, "--model", "gpt-4o-mini", "--samples", 1, "--yes", "--json"
    found = agent("fork", "run", *edit, tool=tool)
    assert len(json.loads(found.stdout)["uncounted"]) == 3
    assert "not counted: withheld POST" in found.stderr
    assert f"wrote to {shop.host}" in " ".join(found.stderr.split())
    assert f"--allow-writes {shop.host}" in found.stderr
    assert len(shop.writes) == 1


@pytest.fixture
def smol(upstream):
    """Runs tasks in a block, with a tool that gives a new number each time, or fails."""
    ticks = count()

    @tool
    def clock(zone: str) -> str:
        """Tell the time.

        Args:
            zone: Where.
        """
        if zone == "Mars":
            raise ValueError(f"no such zone at tick {next(ticks)}")
        return f"tick {next(ticks)}"

    def run(block, *tasks):
        with block:
            agent = ToolCallingAgent([clock], OpenAIServerModel("gpt-4o"), verbosity_level=-1)
            for task in tasks or ["What time is it?"]:
                agent.run(task, reset=False)
        return block

    return run


def clock_in(*zones):
    return calls(*[("clock", {"zone": zone}) for zone in zones])


def sent(upstream):
    return json.dumps(upstream.requests[-1].json["messages"][1:])


@pytest.mark.parametrize("zones", [["Oslo", "Mars", "Rome"], ["Mars", "Mars", "Rome"]])
def test_observations_and_errors_are_results(smol, upstream, zones):
    upstream.script(*map(clock_in, zones), final("Noon."))
    smol(playhead.record("run"))
    recorded = sent(upstream)
    statuses = ["error" if zone == "Mars" else "ok" for zone in zones]
    assert [step["status"] for step in steps()[1:6:2]] == statuses

    with pytest.raises(playhead.TapeMismatch, match='results="recorded"'):
        smol(playhead.replay("run"))
    assert smol(playhead.replay("run", results="recorded")).drifted == [1, 3, 5]

    upstream.standing_reply = final("Late.")
    smol(playhead.fork("run", at=6, name="rewound"))
    assert sent(upstream) == recorded
    assert playhead.diff("run", "rewound").first_divergence.a == 6

    smol(playhead.fork("run", at=3, tool_result="midnight", name="edited"))
    assert "tick 0" in sent(upstream)
    assert "Observation:\\nmidnight" in sent(upstream)
    assert "The cause is the edit" in command("diff", "run", "edited").out
    assert smol(playhead.replay("edited", results="recorded")).drifted == [1]


def test_an_error_after_an_edited_observation_reaches_the_model(smol, upstream):
    upstream.script(clock_in("Oslo"), final("Noon."), clock_in("Mars"), final("Late."))
    smol(playhead.record("run"))
    smol(playhead.fork("run", at=1, tool_result="midnight"))
    assert "Observation:\\nmidnight\\nError:" in sent(upstream)


def test_parallel_calls_share_their_message(smol, upstream):
    upstream.script(clock_in("Oslo", "Rome"), final("Noon."), final("Late."))
    smol(playhead.record("run"))
    assert smol(playhead.replay("run", results="recorded")).drifted == [1, 2]
    with pytest.warns(UserWarning, match="are one message"):
        smol(playhead.fork("run", at=2, tool_result="midnight"))
    assert "tick" not in sent(upstream)


@pytest.mark.parametrize("second", ["And now?", "Something else."])
def test_the_task_after_a_final_answer_is_compared(smol, upstream, second):
    upstream.script(final("Noon."), final("Late."))
    smol(playhead.record("run"), "Now?", "And now?")
    with nullcontext() if second == "And now?" else pytest.raises(playhead.TapeMismatch):
        assert smol(playhead.replay("run", results="recorded"), "Now?", second).served == 2
