"""Scenarios that must give one result from the command line, a block, pytest and a server."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

import playhead
from tests.scenarios.shells import FAILED, MISMATCH, PASSED, Block, CommandLine, Pytest, Server
from tests.server.conftest import join, operator_env, shared_provider  # noqa: F401
from tests.support.team_server import TeamServer
from tests.support.wire import chat, command
from tests.tape_tests.conftest import project  # noqa: F401

MOST_STEPS = {"PLAYHEAD_MAX_RUN_STEPS": "3"}
A, B = "You said: a", "You said: b"
DIVERGED = "replay_divergence"


class Scenario(NamedTuple):
    recorded: list
    replayed: list
    heard: list
    ending: str
    options: dict = {}  # noqa: RUF012


SCENARIOS = {
    "unchanged": Scenario(["a", ["o-1"], "b"], ["a", ["o-1"], "b"], [A, "refunded o-1", B], PASSED),
    "other-order": Scenario(["a", "b"], ["b", "a"], [B, A], PASSED),
    "other-question": Scenario(["a"], ["b"], [DIVERGED], MISMATCH),
    "other-tool-call": Scenario([["o-1"]], [["o-2"]], [DIVERGED], MISMATCH),
    "call-too-many": Scenario(["a"], ["a", "a"], [A, "replay_exhausted"], MISMATCH),
    "call-left-out": Scenario(["a", "b"], ["a"], [A], MISMATCH),
    "tool-left-out": Scenario(["a", ["o-1"]], ["a"], [A], MISMATCH),
    "loose": Scenario(["a"], ["b"], [A], PASSED, {"loose": True}),
    "ignored-field": Scenario(["a"], [chat("a", seed=1)], [A], PASSED, {"ignore": ["seed"]}),
    "volatile-date": Scenario(
        ["2027-01-02"], ["2027-03-10"], ["You said: 2027-03-10"], PASSED, {"volatile": ["date"]}
    ),
}


@pytest.fixture(scope="module")
def strict_server(operator_env, tmp_path_factory):  # noqa: F811
    with TeamServer(tmp_path_factory.mktemp("served"), operator_env | MOST_STEPS) as server:
        yield server


@pytest.fixture(params=[CommandLine, Block, Pytest, Server])
def shell(request, project, monkeypatch):  # noqa: F811
    def client():
        caller = request.getfixturevalue("join")(request.getfixturevalue("strict_server"))
        return playhead.Client(caller.server.url, caller.key)

    for name, value in {"SCENARIO": str(project.folder), **MOST_STEPS}.items():
        monkeypatch.setenv(name, value)
    return request.param(project, client)


def follow(plan, run, **options):
    Path("plan.json").write_text(json.dumps(plan))
    return run(**options), json.loads(Path("heard.json").read_text())


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_replay(scenario, shell, steady, shared_provider):  # noqa: F811
    assert follow(scenario.recorded, shell.record)[0] == PASSED
    Path("refunds").write_text("")
    steady.requests.clear(), shared_provider.requests.clear()

    ending, heard = follow(scenario.replayed, shell.replay, **scenario.options)

    assert (ending, heard) == (scenario.ending, scenario.heard)
    assert (steady.requests, shared_provider.requests, Path("refunds").read_text()) == ([], [], "")


def test_recording_stops_at_the_limit_and_its_tape_can_be_imported(shell):
    ending, heard = follow(["a", ["o-1"], "b", "c", ["o-2"]], shell.record)

    assert (ending, heard) == (FAILED, [A, "refunded o-1", B, "too_large", "too_large"])
    assert Path("refunds").read_text() == "o-1\n"
    # pytest writes no tape for a test that failed.
    Path("copy.jsonl").write_text(tape := shell.tape() or "")
    assert (tape == "") == isinstance(shell, Pytest)
    assert command("import", "copy.jsonl", "--name", "copy").status == (0 if tape else 1)
