"""`runs`, `show` and `rm`."""

import re
from uuid import UUID

import pytest

from tests.support.wire import assistant, chat, command, record, says, steps

CALL = {"id": "c", "type": "function", "function": {"name": "forecast", "arguments": '{"d":1}'}}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "drizzle"}
AGENT = ["touch", "started"]


@pytest.fixture
def two_runs(upstream):
    upstream.script(says(None, tool_calls=[CALL]), says("Take an umbrella."), says("晴れです"))
    asked = chat("Weather in Zürich?")
    record(asked, chat(*asked["messages"], assistant(None) | {"tool_calls": [CALL]}, RESULT))
    record(chat("Weather in Tokyo?", model="other"), name="tokyo")


def names(*arguments):
    return [run["run"] for run in command("runs", *arguments, "--json").json["runs"]]


def test_runs_are_found_by_any_of_their_words(two_runs):
    expected = {
        "": ["tokyo", "run"],
        "weather": ["tokyo", "run"],
        "weather ZÜRICH": ["run"],
        "umbr": ["run"],
        "drizzle forecast": ["run"],
        "晴れ": ["tokyo"],
        "tokyo umbrella": [],
        '"* OR (': [],
        "%": [],
    }
    assert {words: names(words) for words in expected} == expected
    assert (names("--limit", 1), names("--outcome", "failure")) == (["tokyo"], [])


def test_a_summary_adds_up_its_steps(two_runs):
    summary = command("runs", "--json").json["runs"][1]
    assert UUID(summary["trace_id"]).version == 4
    assert [summary[name] for name in ("steps", "tokens", "cost_usd", "errors", "outcome")] == [
        3,
        2200,
        0.007,
        0,
        "success",
    ]
    assert [(s["index"], s["kind"], s["tokens"], s["cost_usd"]) for s in steps()] == [
        (0, "llm", 1100, 0.0035),
        (1, "tool", None, None),
        (2, "llm", 1100, 0.0035),
    ]


def test_an_unknown_price_is_null(upstream):
    record(chat("q", model="home-made"))
    (summary,) = command("runs", "--json").json["runs"]
    assert (summary["tokens"] > 0, summary["cost_usd"]) == (True, None)


def test_show_lists_the_steps(two_runs):
    rows = [re.split(r"\s{2,}", line.strip()) for line in command("show", "run").out.splitlines()]
    assert [[*row[:4], row[-1]] for row in rows[2:]] == [
        ["STEP", "KIND", "NAME", "STATUS", "OUTPUT"],
        ["0", "llm", "gpt-4o", "ok", 'forecast({"d":1})'],
        ["1", "tool", "forecast", "ok", "drizzle"],
        ["2", "llm", "gpt-4o", "ok", "Take an umbrella."],
    ]
    assert command("show").out.startswith("tokyo")
    assert "Zürich" not in command("show", "run", "--step", 2).out
    assert "Zürich" in command("show", "run", "--step", 2, "--history").out


def test_rm_frees_the_name_and_the_words(two_runs):
    assert command("rm", "run").status == 0
    assert (names(), names("umbrella")) == (["tokyo"], [])
    record(chat("again"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "tokio"], "Did you mean 'tokyo'?"),
        (["show", "run", "--step", 3], "has steps 0 to 2"),
        (["show", "missing.jsonl"], "Cannot read missing.jsonl"),
        (["rm", "nothing"], "There is no run 'nothing'"),
        (["export", "nothing", "-o", "-"], "There is no run 'nothing'"),
        (["record", "--name", "run", "--", *AGENT], "already exists"),
        (["record", "--name", "a/b", "--", *AGENT], "cannot be a run's name"),
        (["record", "--upstream", "X=ftp://x", "--", *AGENT], "must be a URL"),
        (["record", "--", "no-such-program"], "no such program"),
        (["record", *AGENT], "after `--`"),
        (["replay", "nothing", "--", *AGENT], "There is no run 'nothing'"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_a_wrong_call_exits_2_and_starts_nothing(
    two_runs, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    printed = command(*arguments)
    assert (printed.status, printed.out) == (2, "")
    assert message in printed.err
    assert not (tmp_path / "started").exists()


def test_recorded_text_is_never_control_characters_or_markup(upstream):
    text = "[red]a\x1b]0;title\x07\x9b\r\u202e"
    call = {"id": "c", "function": {"name": text, "arguments": text}}
    upstream.script(says(text, tool_calls=[call]))
    record(chat({"role": text, "content": text}, text, model=text, **{text: text}))
    for arguments in (["runs"], ["show"], ["show", "--step", 0], ["show", "--step", 1]):
        out = command(*arguments).out
        assert "[red]a" in out
        assert out.replace("\n", "").isprintable()


def test_a_terminal_that_lacks_a_character_still_gets_the_listing(two_runs, cli):
    shown = cli("show", "tokyo", env={"PYTHONIOENCODING": "ascii"})
    assert (shown.returncode, shown.stderr) == (0, "")


LATIN = "caf\udce9"


@pytest.mark.usefixtures("two_runs")
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("export run -o .", "is a folder"),
        ("fork run --at 1 --tool-result @~nobody-at-all/x -- true", "Cannot read"),
        (f"fork run --at 2 --model {LATIN} -- true", "not UTF-8"),
        (f"fork run --at 2 --system {LATIN} -- true", "not UTF-8"),
        (f"runs {LATIN}", "not UTF-8"),
        (f"show {LATIN}", "not UTF-8"),
        (f"forks {LATIN}", "not UTF-8"),
        (f"diff run {LATIN}", "not UTF-8"),
        (f"rm {LATIN}", "not UTF-8"),
        (f"import {LATIN}", "not UTF-8"),
        (f"keys create --project {LATIN}", "not UTF-8"),
        (f"keys revoke {LATIN}", "not UTF-8"),
    ],
    ids=ascii,
)
def test_an_unusable_argument_is_a_wrong_call(arguments, said):
    refused = command(*arguments.split())
    assert refused.status == 2
    assert said in refused.err
