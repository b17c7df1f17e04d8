import json
import random

import pytest

import playhead
from playhead.cli.word_diff import word_diff
from tests.support.talk import Chat
from tests.support.wire import chat, command, record, says

PROSE = " ".join(random.Random(0).choices(["a", "fox", "runs", "far", "away", "home"], k=100_000))


def marked(line):
    return [text for text, style in line.spans if text and "underline" in style]


@pytest.mark.parametrize(
    ("old", "new", "removed", "added"),
    [
        pytest.param("it rains today", "it snows today", ["rains"], ["snows"], id="whole-word"),
        pytest.param("", "new", [], ["new"], id="from-nothing"),
        pytest.param("a\x1b[2J", "a\x07[2J", ["\\x1b"], ["\\x07"], id="control-characters"),
        pytest.param(
            f"{PROSE} one {PROSE} two {PROSE}",
            f"{PROSE} three {PROSE} four {PROSE}",
            ["one", "two"],
            ["three", "four"],
            id="far-apart",
        ),
        pytest.param(PROSE, PROSE + "!" * 20_000, [], ["!" * 400 + "…"], id="long-insertion"),
    ],
)
def test_changed_words_are_marked_and_the_rest_is_folded(old, new, removed, added):
    lines = word_diff(old, new)

    assert list(map(marked, lines)) == [removed, added]
    assert max(len(str(line)) for line in lines) < 500


def test_texts_that_share_nothing_are_one_short_change():
    old, new = word_diff(PROSE, PROSE.upper())

    assert (marked(old)[0], marked(new)[0]) == (PROSE[:400] + "…", PROSE[:400].upper() + "…")
    assert max(len(str(old)), len(str(new))) < 500


@pytest.fixture
def runs(steady):
    with playhead.record("rainy"):
        Chat().run()
    with playhead.fork("rainy", at=1, tool_result="sun", name="sunny"):
        Chat().run()


@pytest.mark.usefixtures("runs")
def test_listing():
    printed = command("diff", "rainy", "sunny")

    steps, _, totals = printed.out.rpartition("\n\n")
    assert printed.status == 1
    assert steps.splitlines() == [
        "First divergence: step 1, decision",
        "The tool get_weather gave another result, first at result, character 0."
        " The cause is the edit of this step.",
        "  - rainy: rain",
        "  + sunny: sun",
        "",
        "  step 0  same",
        "~ step 1  get_weather  decision, the edit",
        "    result",
        "    - rain",
        "    + sun",
        "~ step 2  gpt-4o-mini  input, a consequence",
        "    answer",
        "    - The weather: rain",
        "    + The weather: sun",
    ]
    assert [line.split()[0] for line in totals.splitlines()] == ["steps", "tokens", "cost", "time"]


@pytest.mark.usefixtures("runs")
def test_json_and_exit_status():
    differing, equal = (
        command("diff", "rainy", "sunny", "--json"),
        command("diff", "rainy", "rainy"),
    )

    shown = json.loads(differing.out)
    assert (differing.status, equal.status) == (1, 0)
    assert list(shown) == ["a", "b", "aligned", "first_divergence", "delta", "files", "outside"]
    assert [each["op"] for each in shown["aligned"]] == ["same", "changed", "changed"]
    assert equal.out.startswith("rainy and rainy do not differ: 3 steps.")


def test_terminal_gets_colour_but_no_recorded_control_character(steady, cli):
    for name in "ab":
        steady.script(says(f"\x1b]0;title\x07 [bold]{name}"), *[says(name)] * 30)
        record(chat("q", model=f"\x1b[2J{name}"), *map(chat, map(str, range(30))), name=name)

    printed = cli(
        "diff", "a", "b", env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": ""}
    ).stdout

    assert "\x1b[31m\x1b[1m\x1b[4ma\x1b[0m" in printed
    assert "[bold]" in printed
    assert not any(each in printed for each in ("\x1b]", "\x07", "\x1b[2J"))
    assert printed.count("answer: as above") == 18
    assert "11 more steps that differ" in printed
