"""What the console says of things that happen, or happen again, for real."""

import re
import shutil
import subprocess

import pytest
from msgspec import structs

import playhead
from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from tests.sdk.test_edited_media_lines import LINE, RECORDED, gemini
from tests.server.console.test_forks import runs, visitor  # noqa: F401
from tests.server.console.test_reading import on_server, serve  # noqa: F401
from tests.server.console.visitor import elements_of, snippets_of, text_of
from tests.support.exchange import json_reply
from tests.support.talk import calls
from tests.workspace.conftest import project, run  # noqa: F401

# ruff: noqa: F811

REFUND = OutsideRequest("http", "shop.test", "POST", "https://shop.test/refund", writes=True)


def with_writes(runs, run, name, *writes):
    """A copy of the run, whose tool makes these writes."""
    tape = runs.load(run, ParseCache())
    first, second = (step.call for step in tape.model_steps)
    when = {"start_us": first.end_us, "duration_us": 0}
    made = [
        OutsideCall(order=n, request=REFUND, response=Response(status), source=source, **when)
        for n, (status, source) in enumerate(writes, first.order + 1)
    ]
    info = structs.replace(new_run(name), fork=tape.info.fork, captures_outside=True)
    runs.add(Tape(info, [first, *made, structs.replace(second, order=first.order + 9)]))


def chosen(page):
    fields = (each for _, each in elements_of(page.body) if "checked" in each)
    return {each["name"]: each["value"] for each in fields}


def test_a_write_that_failed_or_came_from_the_tape_says_so(local, visitor, runs):
    local.record()
    local.fork("weather", "child")
    with_writes(runs, "child", "wrote", (200, "recorded"), (503, "live"), (200, "live"))
    said = text_of(visitor.get("/runs/wrote"))
    assert "1 write replayed, 1 write failed, 1 write " in said
    assert "1 write replayed 1 write failed 1 write sun" in said


def test_no_lines_are_offered_that_would_repeat_a_write(local, visitor, runs):
    local.record()
    with_writes(runs, "weather", "wrote", (200, "live"))
    for name, writes in (("weather", False), ("wrote", True)):
        first, *others = snippets_of(visitor.follow(visitor.post("/replay", run=name)))
        assert " playhead attach " in first
        assert any("OPENAI_BASE_URL" in each for each in others) != writes


def test_a_forks_command_and_lines_treat_a_drifted_result_alike(local, visitor):
    local.record()
    path = "/runs/weather/fork?step=2"
    form = chosen(visitor.get(f"{path}&live=at"))
    for results, flag, status in ((form["results"], "", 200), ("strict", "--results=strict ", 409)):
        given = form | {"results": results, "live": "never", "edit": "Dry."}
        (line,) = snippets_of(visitor.post(path, want="command", **given))
        assert line.endswith(f"""'"Dry."' {flag}--no-live -- python agent.py""")
        fork = visitor.post(path, want="hosted", **given).headers["location"].rpartition("/")[2]
        assert local.weather(fork, "snow").status == status


def test_a_replay_may_let_results_drift(local, visitor):
    local.record()
    assert chosen(visitor.get("/replay"))["results"] == "strict"
    made = visitor.post("/replay", run="weather", results="recorded")
    assert "playhead replay weather --results=recorded --" in snippets_of(visitor.follow(made))[-1]
    assert local.weather(made.headers["location"].rpartition("/")[2], "snow").status == 200


def test_results_may_drift_where_the_named_run_has_a_workspace(local, visitor, run):
    assert run("record", "--name", "fix", "--workspace", ".", steps=["true"]).returncode == 0
    serve(local, "fix")
    pages = [visitor.get(path) for path in ("/replay?run=fix", "/replay")]
    assert [chosen(page)["results"] for page in pages] == ["recorded", "strict"]
    (only,) = snippets_of(visitor.follow(visitor.post("/replay", run="fix")))
    assert only.startswith("playhead replay fix")
    client = playhead.Client(local.server.url, local.key)
    with client, pytest.raises(playhead.UsageError, match="private copy"):
        client.environment(client.create_replay("fix"))


def test_a_try_does_not_seem_to_have_run_tools(local, visitor, model, on_server):
    local.record()
    model.script(calls("Oslo"), json_reply({"error": {"message": "No credit."}}, 402))
    name = visitor.post("/playground?run=weather").headers["location"].rpartition("=")[2]
    page = visitor.get(f"/runs/{name}")
    assert "1 get_weather not run" in text_of(page)
    assert b'data-selected="0"' in page.body
    assert re.search(r"get_weather +not run", on_server("show", name))
    assert "try of weather" in text_of(visitor.get())
    assert "(try of weather)" in on_server("runs")


def test_a_diff_shows_escapes_only_where_they_are_the_difference(local, visitor):
    results = {
        "a": r'{"at": "caf\u00e9 1"}',
        "b": r'{"at": "caf\u00e9 2"}',
        "c": '{"at": "café 1"}',
    }
    for name, result in results.items():
        local.record(name, result=result)
    shown = [visitor.get(f"/diff?a=a&b={other}").body.decode() for other in "bc"]
    assert "café <del>1</del>" in shown[0]
    assert re.search("<del>[^<]*u00e9", shown[1])


def test_a_form_that_is_sent_twice_makes_one_key(local, visitor):
    path, before = "/settings/api-keys", len(local.get("/v1/keys")["keys"])
    (form,) = (
        e["value"] for _, e in elements_of(visitor.get(path).body) if e.get("name") == "form"
    )
    first, second = (visitor.post(path, scope="read", form=form) for _ in range(2))
    assert (len(snippets_of(first)), second.status) == (1, 409)
    assert "sent before" in text_of(second)
    assert len(local.get("/v1/keys")["keys"]) == before + 1


@pytest.mark.parametrize("shell", [*filter(None, map(shutil.which, ["sh", "bash", "zsh"]))])
def test_the_lines_leave_an_alias_alone(local, visitor, shell):
    local.record()
    lines = snippets_of(visitor.follow(visitor.post("/replay", run="weather")))[1]
    typed = ["shopt -s expand_aliases", "alias playhead='echo my own'", lines, "playhead command"]
    script = "\n".join([*typed, "echo $OPENAI_API_KEY"])
    done = subprocess.run([shell], input=script, text=True, capture_output=True, env={})
    assert done.stdout.startswith("my own command\nph_replay_")
    assert done.stderr.count("\n") == done.stderr.count("shopt")


def test_media_beside_a_result_is_shown_and_is_in_the_editor(local, visitor, upstream):
    with playhead.record("shot"):
        gemini(RECORDED)
    serve(local, "shot")
    assert f"data:image/png;base64,{RECORDED}".encode() in visitor.get("/runs/shot/steps/1").body
    assert f'"rain" }} {LINE}' in text_of(visitor.get("/runs/shot/fork?step=1"))
