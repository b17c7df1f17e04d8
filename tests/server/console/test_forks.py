"""Replays, forks, diffs and keys, where a page could say what is not so."""

import json
import re
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest
from msgspec import structs

from playhead.model.figures import dollars
from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.runs import Runs
from tests.server.caller import ASK, SUNNY, follow_up
from tests.server.console.visitor import Visitor, snippets_of, text_of
from tests.support.wire import assistant, chat, command

GET = OutsideRequest("http", "shop.test", "GET", "https://shop.test/a")


@pytest.fixture
def visitor(local):
    return Visitor.of(local)


@pytest.fixture
def runs(local):
    with closing(Runs(Database(local.server.store, create=False), local.project)) as runs:
        yield runs


def test_a_fork_is_listed_with_what_it_paid_and_saved(local, visitor):
    local.record()
    local.weather(local.replay(edits=SUNNY["edits"], name="free"))
    summary = local.end("free")
    assert (summary["paid"]["cost_usd"], summary["saved"]["cost_usd"]) == (0, summary["cost_usd"])
    both = rf"\$0\.00,? saved {re.escape(dollars(summary['cost_usd']))}"
    for path in ("", "/runs/weather", "/runs/free"):
        assert re.search(both, text_of(visitor.get(path))), path


def test_a_fork_with_an_unpriced_call_costs_at_least_the_rest(local, visitor, monkeypatch):
    local.record()
    fork = local.replay(**SUNNY, live=True, name="mixed")
    local.weather(fork)
    local.ask(fork, chat("More?", model="a-model-with-no-price"))
    local.end("mixed")
    (listed,) = local.get("/v1/forks?run=weather")["forks"]
    assert (listed["cost_usd"], listed["at_least"]["unknown_steps"]) == (None, [3])
    assert "paid ≥$0.0" in text_of(visitor.get("/runs/weather"))
    monkeypatch.setenv("PLAYHEAD_URL", local.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", local.key)
    assert re.search(r"success +≥\$0\.0\d+ +\$0\.0", command("forks", "weather").out)


def test_the_wait_for_the_agent_is_no_part_of_a_fork(team):
    team.record()
    parent = team.get("/v1/runs")["runs"][0]["duration_ns"]
    fork = team.replay(**SUNNY, live=True, name="late")
    time.sleep(0.3)
    began = time.time_ns()
    team.weather(fork)
    took = time.time_ns() - began
    assert team.end("late")["duration_ns"] <= parent + took


def test_a_fork_is_ended_once_even_after_its_replay_is_gone(team):
    team.record()
    visitor, fork = Visitor.of(team), team.replay(**SUNNY, live=True, name="open")
    team.weather(fork)
    (listed,) = team.get("/v1/replays")["replays"]
    assert (listed["id"], listed["kind"], listed["kept_as"]) == (fork, "fork", "open")
    assert all(fork.encode() in visitor.get(path).body for path in ("/replay", "/runs/open"))
    team.call("DELETE", f"/v1/replays/{fork}")
    assert team.get("/v1/replays")["replays"] == []

    assert visitor.submit("/runs/open", "/end", outcome="failure").status == 303
    trace_id = team.get("/v1/tapes/open")["trace_id"]
    again = visitor.post("/runs/open/end", outcome="success", trace_id=trace_id)
    assert (again.status, "keeps the outcome failure" in text_of(again)) == (409, True)
    assert "end the fork" not in text_of(visitor.get("/runs/open"))


def test_a_fork_that_another_process_writes_is_not_ended_here(local, visitor, runs):
    local.record()
    local.fork("weather", "done")
    done = runs.load("done", ParseCache())
    info = structs.replace(new_run("theirs"), fork=done.info.fork)
    runs.add(Tape(info, done.records), ended=False)
    assert "end the fork" not in text_of(visitor.get("/runs/theirs"))
    assert visitor.post("/runs/theirs/end", outcome="success", trace_id=info.trace_id).status == 400


def test_a_run_that_took_the_parents_name_is_not_the_parent(local, visitor):
    local.record()
    local.fork("weather", "child")
    link = b"/dashboard/diff?a=weather&amp;b=child"
    assert [link in visitor.get(path).body for path in ("/runs/child", "/diff")] == [True, True]
    local.call("DELETE", "/v1/runs/weather")
    local.record("weather", chat("Something else."))
    assert [link in visitor.get(path).body for path in ("/runs/child", "/diff")] == [False, False]
    assert b'href="/dashboard/runs/weather"' not in visitor.get("/runs/child").body


def test_a_step_says_that_messages_were_removed(local, visitor):
    talk = [each for n in "abc" for each in (n, assistant(f"You said: {n}"))]
    local.record("talk", chat("x"), chat("a"), chat(*talk[:3]), chat(*talk[2:5]), chat("Summary."))
    found = [
        re.findall(r"Removed.*?\.", text_of(visitor.get(f"/runs/talk/steps/{n}"))) for n in range(5)
    ]
    assert found == [
        *[[]] * 3,
        ["Removed or rewritten since step 2: 2 of its 3 messages."],
        ["Removed or rewritten since step 3: 3 of its 3 messages."],
    ]


def test_a_diff_has_the_outside_calls_that_no_tool_made(local, visitor, runs):
    call = OutsideCall(order=0, start_us=0, duration_us=1, request=GET, response=Response(200, {}))
    for name, records in (("quiet", []), ("calls", [call])):
        runs.add(Tape(structs.replace(new_run(name), captures_outside=True), records))
    assert local.get("/v1/diff?a=quiet&b=calls")["outside"] == {"a": [], "b": [GET.name]}
    assert f"Only in calls {GET.name}" in text_of(visitor.get("/diff?a=quiet&b=calls"))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_playhead_gets_the_users_own_variables_where_lines_were_pasted(
    local, visitor, tmp_path, shell
):
    local.record()
    pasted = [snippets_of(visitor.follow(visitor.post("/replay", run="weather")))[1] for _ in "ab"]
    (tmp_path / "playhead").write_text("#!/bin/sh\nenv\n")
    (tmp_path / "playhead").chmod(0o755)
    own = {"OPENAI_API_KEY": "it's $mine", "OPENAI_PROXY": "p", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    script = ["set -eu", *pasted, "export PLAYHEAD_API_KEY=later", "playhead; echo ---; env"]
    printed = subprocess.check_output([shell, "-c", "\n".join(script)], env=own, text=True)
    for_playhead, for_agent = printed.split("---")
    seen = dict(line.split("=", 1) for line in for_playhead.splitlines())
    ours = {name: value for name, value in seen.items() if name not in ("PWD", "SHLVL", "_")}
    assert ours == own | {"PLAYHEAD_API_KEY": "later"}
    assert ("OPENAI_API_KEY=ph_replay_" in for_agent, "$mine" in for_agent) == (True, False)


def test_only_a_replays_status_has_whole_texts(local):
    old, new = "Rule. " * 60, "New. " + "Rule. " * 60 + "End."
    local.record("run", chat(old))
    refused = local.ask(replay := local.replay("run"), chat(new))
    assert "whole" not in refused.error["difference"]
    assert local.get(f"/v1/replays/{replay}")["diverged"]["difference"]["whole"] == [old, new]


def test_a_key_has_a_name_and_its_use_is_stored_once_a_minute(team, monkeypatch):
    team.record()
    visitor = Visitor.of(team)
    assert visitor.post("/settings/api-keys", scope="read", name="a\x1b").status == 400
    (secret,) = snippets_of(visitor.post("/settings/api-keys", scope="read", name=" nightly "))

    def listed():
        return team.get("/v1/keys")["keys"][-1]

    assert (listed()["name"], listed()["used_ns"]) == ("nightly", None)
    holder, began = replace(team, key=secret), time.time_ns()
    replay = holder.replay()
    used = listed()["used_ns"]
    holder.ask(replay, follow_up(holder.ask(replay, ASK)))
    assert began < used == listed()["used_ns"]
    assert secret not in json.dumps(listed())
    monkeypatch.setenv("PLAYHEAD_STORE", team.server.store)
    assert re.search(
        r"read +nightly +[\d-]+ +[\d-]+ \d\d:\d\d +active", command("keys", "list").out
    )
