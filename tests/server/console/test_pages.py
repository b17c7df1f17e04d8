import json
import re
import subprocess
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

import playhead
from playhead.console.differences import sides
from playhead.model.runs import Origin, Spent, Trial, TrialVerdict, new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.runs import Runs
from tests.server.caller import ASK, follow_up, with_header
from tests.server.console.visitor import (
    CLOSERS,
    HOSTILE,
    Visitor,
    elements_of,
    exported_by,
    snippets_of,
    text_of,
)
from tests.support import spans, traffic
from tests.support.exchange import Reply
from tests.support.needs import slow
from tests.support.wire import (
    GEMINI,
    MESSAGES,
    assistant,
    chat,
    command,
    record,
    says,
    send,
    user,
    variable_for,
)

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


@pytest.fixture
def visitor(local):
    return Visitor.of(local)


def listed(got):
    return re.findall(r'href="/dashboard/runs/([^"/?]+)[^"]*" id="run-', got.body.decode())


def conversation(turns, window=None):
    messages = []
    for number in range(turns):
        messages.append(user(f"question-{number} " + "padding " * 30))
        system = {"role": "system", "content": "the-rules " * 50}
        yield chat(system, *messages[-(window or len(messages)) :])
        messages.append(assistant(f"You said: {messages[-1]['content']}"))


def test_the_page_and_the_api_filter_alike(team):
    team.record("old", chat("alpha"), chat("beta", model="o3"), outcome="failure")
    team.record("mid", chat("alpha"))
    team.record("new", chat("beta", model="o3"))
    visitor = Visitor.of(team)
    visitor.post("/runs/mid/golden", golden="true")
    expected = {
        "": ["new", "mid", "old"],
        "model=o3": ["new", "old"],
        "model=o": [],
        "model=%00": [],
        "golden=true": ["mid"],
        "q=alp&model=o3": ["old"],
        "q=alpha&golden=true": ["mid"],
        "q=beta&outcome=failure&model=gpt-4o": ["old"],
    }
    assert {query: team.names(query) for query in expected} == expected
    assert {query: listed(visitor.get(f"?{query}")) for query in expected} == expected
    assert team.names("golden=false") == ["new", "old"]
    for query in ("model=o3", "q=beta"):
        cursor = team.get(f"/v1/runs?{query}&limit=1")["next_cursor"]
        assert team.names(f"{query}&cursor={cursor}") == ["old"]
    assert "Any model gpt-4o o3" in text_of(visitor.get())


@pytest.mark.parametrize("window", [None, 3])
def test_a_step_shows_what_is_new_and_the_rest_on_demand(local, visitor, window):
    local.record("talk", *conversation(4, window))

    def questions(path):
        shown = text_of(visitor.get(f"/runs/talk/steps/{path}"))
        return sorted(set(re.findall(r"question-(\d)", shown))), "the-rules" in shown

    assert questions("0") == (["0"], True)
    assert questions("3") == (["3"], False)
    assert questions("3?view=history") == (list("23" if window else "0123"), True)
    sent = visitor.get("/runs/talk/steps/3/request")
    assert sent.json == list(conversation(4, window))[3]
    assert sent.headers["content-disposition"].startswith("attachment")


def test_a_step_tells_of_tries_errors_and_stale_answers(local, visitor, model):
    model.script(Reply(b"{}", 429), Reply(b'{"error":{"message":"no such model"}}', 404))
    recording = local.recording("failing")
    assert [local.ask(recording).status for _ in range(2)] == [429, 404]
    shown = text_of(visitor.get("/runs/failing"))
    assert re.search("Try 1 got HTTP 429 .* HTTP 404 no such model", shown)

    local.record()
    local.weather(local.replay(edits=[{"step": 1, "tool_result": "sun"}], name="stale"))
    assert "before its question changed" in text_of(visitor.get("/runs/stale?step=2"))
    assert "before its question changed" not in text_of(visitor.get("/runs/stale?step=0"))


def test_recorded_text_is_never_markup(local, visitor, model):
    text = HOSTILE + CLOSERS
    call = {"id": text, "function": {"name": text, "arguments": json.dumps({text: text})}}
    urls = [PIXEL, f'{PIXEL}" onerror="hit()', "data:image/svg+xml;base64,AAAA", model.url]
    images = [{"type": "image_url", "image_url": {"url": each}} for each in urls]
    tools = [{"type": "function", "function": {"name": text}}]
    first = chat({"role": "system", "content": text}, text, user(images), model=text, tools=tools)
    result = {"role": "tool", "tool_call_id": text, "content": text}
    second = chat(*first["messages"], assistant(text) | {"tool_calls": [call]}, result, **{text: 1})
    model.script(says(text, tool_calls=[call], reasoning=text), says(text))
    local.record("plain", first, second)
    local.record()
    local.post("/v1/runs", with_header(local.export("plain"), run=HOSTILE))
    replay = local.replay(HOSTILE)
    local.ask(replay, chat(CLOSERS + HOSTILE))

    run = f"/runs/{quote(HOSTILE, safe='')}"
    paths = [
        f"?{urlencode({'q': 'hit ' + HOSTILE[:30], 'model': text})}",
        *("", "/replay", "/playground", f"/replays/{replay}", f"{run}/erase", f"{run}/export"),
        *(f"{run}?step={step}&view={view}" for step in (0, 1, 2) for view in ("step", "history")),
        *(f"{run}?step=2&view=raw", f"{run}/fork?step=0", f"{run}/fork?step=1"),
        f"/diff?{urlencode({'a': 'weather', 'b': HOSTILE})}",
        f"/playground?{urlencode({'run': HOSTILE})}",
    ]
    sources = set()
    for path in paths:
        got = visitor.get(path)
        assert (got.status, "onerror=hit()" in text_of(got) or "?q=" in path) == (200, True), path
        assert b"<script>hit" not in got.body, path
        for tag, attributes in elements_of(got.body):
            assert tag != "marquee", path
            assert not [name for name in attributes if name.startswith(("on", "style"))], path
            assert attributes.get("href", "/").startswith(("/", "?", "#")), path
            sources |= {attributes["src"]} if tag == "img" else set()
    assert sources == {PIXEL}


@pytest.mark.parametrize(("step", "flag"), [(0, "--response"), (1, "--tool-result")])
def test_a_shell_reads_a_fork_command_as_it_was_meant(local, visitor, tmp_path, step, flag):
    local.record()
    local.post("/v1/runs", with_header(local.export("weather"), run=HOSTILE))
    edit = f"@{HOSTILE}\n{CLOSERS}\U000e0001"
    form = {"edit": edit.replace("\n", "\r\n"), "kind": "text", "live": "never"}
    (line,) = snippets_of(visitor.post(f"/runs/{quote(HOSTILE, safe='')}/fork?step={step}", **form))
    assert line.isprintable()
    script = f"playhead() {{ printf '%s\\n' \"$@\"; }}; {line}"
    words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert json.loads(words.pop(5)) == edit
    assert words == [
        "fork",
        HOSTILE,
        "--at",
        str(step),
        flag,
        "--no-live",
        "--",
        "python",
        "agent.py",
    ]
    assert list(tmp_path.iterdir()) == []


def test_a_forks_lines_go_live_with_the_edit_and_its_run_is_ended(local, visitor):
    local.record()
    form = {"edit": '"sun"', "kind": "json", "live": "after", "live_after": 1, "want": "hosted"}
    made = visitor.post("/runs/weather/fork?step=1", **form)
    ticket = exported_by(snippets_of(visitor.follow(made))[1])["OPENAI_API_KEY"]
    replay = made.headers["location"].rpartition("/")[2]
    assert replace(local, key=ticket).weather(replay).text == "The weather: sun"
    ended = visitor.submit(f"/replays/{replay}", "/end", outcome="failure")
    fork = text_of(visitor.follow(ended))
    assert re.search("failure .* fork of weather at step 1 .* Edited result", fork)


@pytest.mark.parametrize(
    ("path", "fields", "status", "cause"),
    [
        ("/runs/wether", None, 404, "mean 'weather'. playhead runs lists"),
        ("/runs/weather?step=3", None, 404, "steps 0 to 2"),
        ("/runs/weather?step=x", None, 400, "step"),
        ("/runs/weather/steps/1/request", None, 404, "no model call"),
        ("/replays/rp_gone", None, 404, "expired"),
        ("/playground?run=weather&result=weather", None, 400, "not a try"),
        ("/replay", {"run": "weather", "mode": "x"}, 400, "mode"),
        ("/runs/weather/fork?step=1", {"edit": "{kept", "kind": "json"}, 400, "{kept.*not JSON"),
        ("/runs/weather/fork?step=1", {"live": "after", "live_after": 2}, 400, "on the server"),
        ("/playground?run=weather", {"temperature": "3", "system": "kept"}, 400, "kept.*0 to 2"),
        ("/playground?run=weather", {"temperature": "nan"}, 400, "0 to 2"),
        ("/playground?run=weather", {"max_tokens": "²"}, 400, "whole number"),
        ("/runs/weather/erase", {"trace_id": "another"}, 410, "Nothing was erased"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(local, visitor, path, fields, status, cause):
    local.record()
    got = visitor.get(path) if fields is None else visitor.post(path, **fields)
    assert (got.status, local.names()) == (status, ["weather"])
    assert re.search(cause, text_of(got))


def test_the_playground_changes_only_what_was_changed(local, visitor, model):
    rules = {"role": "system", "content": "Be\r\nbrief."}
    local.record("run", chat(rules, "hello", temperature=1))
    visitor.post("/playground?run=run", system=rules["content"], role="user", content="unused")
    changes = {"model": "gpt-4o-mini", "temperature": "0", "max_tokens": "9", "system": "Be kind."}
    got = visitor.post("/playground?run=run", **changes, replace="on", role="user", content="bye")
    recorded, same, changed = (json.loads(each.body) for each in model.requests)
    assert same == recorded
    assert [each["content"] for each in changed["messages"]] == ["Be kind.", "bye"]
    assert (changed["model"], changed["temperature"]) == ("gpt-4o-mini", 0)
    assert 9 in changed.values()
    assert re.search(rb"<del>hello</del>.*<ins>bye</ins>", visitor.follow(got).body, re.S)


def test_a_diff_folds_what_only_carries_a_change(local, visitor):
    for name in ("a", "b"):
        bodies = list(conversation(4))
        for body in bodies:
            body["messages"][0] = {"role": "system", "content": f"{'Be brief. ' * 99}Say {name}."}
        local.record(name, *bodies)
    got = visitor.get("/diff?a=a&b=b")
    assert re.findall(r"<(?:del|ins)>(.*?)<", got.body.decode()) == ["a", "b"]
    assert re.search(r"\d+ unchanged characters .* 3 steps with nothing new", text_of(got))


def test_a_long_diff_is_paged_and_drops_no_step(local, visitor):
    for name in ("a", "b"):
        trace, named = spans.trace_id(), {"session__id": name}
        asked = [[spans.said("user", f"question-{number}")] for number in range(105)]
        calls = [spans.chat_span(each, spans.said("assistant", name), **named) for each in asked]
        local.post("/v1/traces", spans.traces(*(spans.span(trace, *c) for c in enumerate(calls))))
    parts = [visitor.get(f"/diff?a=a&b=b&part={part}").body for part in (1, 2, 3)]
    steps = [list(map(int, re.findall(rb"/runs/b\?step=(\d+)", each))) for each in parts]
    assert steps == [list(range(100)), *[list(range(100, 105))] * 2]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(["a", " ", "é\n", "same " * 90]), max_size=12).map("".join)] * 2)
def test_both_sides_of_a_word_diff_are_whole(old, new):
    both = sides(old, new)
    assert ["".join(piece.text for piece in side) for side in both] == [old, new]
    shared = ["".join(p.text for p in side if p.kind != "changed") for side in both]
    assert shared[0] == shared[1]
    assert all(a.kind != b.kind for side in both for a, b in pairwise(side))


def test_forks_are_a_tree_and_trials_a_curve(local, visitor):
    local.record()
    local.fork("weather", "child")
    local.fork("child", "grandchild")
    with closing(Runs(Database(local.server.store, create=False), local.project)) as runs:
        tape = runs.load("weather", ParseCache())
        for number, step in enumerate([0] * 8 + [1] * 8):
            trial = Trial("ab12", "blame", TrialVerdict(step == 0, Spent(1, 0.01)))
            origin = Origin("f", "weather", step, step - 1, 0, tape.info.lineage, trial=trial)
            runs.add(Tape(structs.replace(new_run(f"trial-{number}"), fork=origin), tape.records))
    got = visitor.get("/runs/weather")
    shown = text_of(got)
    assert "Step 0 is to blame" in shown
    assert re.search(r"Step 0 8/8( passed){8} Step 1 0/8( failed){8} Forks", shown)
    assert re.search(r"child edit at step 1 success paid .* diff grandchild .* 16 trials", shown)
    assert b"/dashboard/diff?a=child&amp;b=grandchild" in got.body
    assert listed(visitor.get()) == ["grandchild", "child", "weather"]
    assert listed(visitor.get("?q=trial+15")) == ["trial-15"]

    visitor.submit("/runs/child/erase", "/erase", reach="alone")
    assert b"/dashboard/diff?a=weather&amp;b=grandchild" in visitor.get("/runs/weather").body


def test_what_a_trace_lacks_is_told_on_the_run_and_its_replay(local, visitor):
    whole = spans.weather_trace("traced")
    blank = spans.span(whole[0]["traceId"], 40, spans.chat_span(None, None), whole[-1])
    local.post("/v1/traces", spans.traces(*whole, blank))
    gaps = local.get("/v1/tapes/traced")["gaps"]
    assert gaps
    for got in (visitor.get("/runs/traced"), visitor.follow(visitor.post("/replay", run="traced"))):
        assert all(gap["remedy"].split()[0] in text_of(got) for gap in gaps)
        assert all(gap["effect"] in text_of(got) for gap in gaps)
        assert ("forecaster" in text_of(got), "playhead-lost" in text_of(got)) == (True, False)
    assert "playhead-lost" not in text_of(visitor.get("/runs/traced?step=4"))
    editable = [b"<textarea" in visitor.get(f"/runs/traced/fork?step={n}").body for n in (0, 1)]
    assert editable == [False, True]


@pytest.mark.parametrize(
    ("path", "body", "header", "variable"),
    [
        (MESSAGES, chat("q", max_tokens=9), "x-api-key", "ANTHROPIC_API_KEY"),
        (GEMINI, {"contents": []}, "x-goog-api-key", "GEMINI_API_KEY"),
    ],
)
def test_the_lines_of_the_other_sdks(local, visitor, path, body, header, variable):
    provider = "anthropic" if path == MESSAGES else "gemini"
    recorded = local.call("POST", f"/v1/replays/{local.recording('run')}/{provider}{path}", body)
    lines = exported_by(snippets_of(visitor.follow(visitor.post("/replay", run="run")))[1])
    got = send(body, path, base=lines[variable_for(path)], headers={header: lines[variable]})
    assert (got.status, got.body) == (200, recorded.body)


def test_a_replay_can_let_dates_differ(local, visitor):
    local.record("dated", chat("Today is 2026-01-01."))
    made = visitor.post("/replay", run="dated", volatile=["date"])
    assert "--volatile=date" in snippets_of(visitor.follow(made))[-1]
    replay = made.headers["location"].rpartition("/")[2]
    assert local.ask(replay, chat("Today is 2027-02-02.")).status == 200


def test_a_loose_replay_marks_an_answer_to_another_question(local, visitor):
    local.record()
    replay = visitor.post("/replay", run="weather", mode="loose").headers["location"].split("/")[-1]
    local.ask(replay, follow_up(local.ask(replay, ASK), "hail"))
    (_, progress), *_ = elements_of(visitor.get(f"/replays/{replay}/progress").body)
    assert json.loads(progress["data-marks"]) == {"0": "served", "1": "served", "2": "unmatched"}


@pytest.mark.parametrize("window", [slow(None), 9])
def test_an_export_grows_only_with_what_is_new(steady, tmp_path, window):
    sizes = []
    for turns in (1, 21, 41):
        record(*conversation(turns, window), name=f"run-{turns}")
        assert command("export", f"run-{turns}", "-o", tmp_path / "run.HTML").status == 0
        sizes.append((tmp_path / "run.HTML").stat().st_size)
    assert sizes[2] - sizes[1] < 1.05 * (sizes[1] - sizes[0])
    assert (tmp_path / "run.HTML").read_text().count("the-rules " * 50) == 2


def test_real_traffic_of_every_api_can_be_shown(upstream, tmp_path):
    calls = [c for api in traffic.APIS for run in traffic.runs(api)[::12] for c in run["calls"]]
    upstream.script(*map(traffic.reply_to, calls))
    with playhead.record("real") as block:
        for call in calls:
            traffic.ask(block, call)
    assert command("export", "real", "-o", tmp_path / "real.html").status == 0
    page = (tmp_path / "real.html").read_text()
    assert page.count('<template id="raw-of-') == len(calls)
    assert "Reasoning" in page
