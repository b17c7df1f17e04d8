"""Version 2 of the tape file, as git and a reviewer meet it."""

import json
import os
import random
import re
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

import playhead
from tests.support.wire import (
    DONE,
    assistant,
    chat,
    command,
    delta,
    exported,
    record,
    says,
    send,
    steps,
    streams,
    user,
)

RULES = "".join(f"Rule {number} is to be polite. It has no exception.\n" for number in range(40))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def git(*words):
    who = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *who, *words], cwd="repo", env=env, capture_output=True, text=True, check=False
    )


def system(text):
    return {"role": "system", "content": text}


def unchecked(text):
    return re.sub(r'"check":"\w+"', '"check":null', text)


def refusal(path):
    with pytest.raises(playhead.PlayheadError) as raised, playhead.replay(path):
        pytest.fail("the agent started")
    return str(raised.value)


@pytest.fixture
def commit(upstream):
    """Records calls as a test would, and commits the tape."""
    Path("repo").mkdir()
    git("init", "-b", "main")

    def commit(*bodies):
        upstream.script(*[says("Yes.")] * len(bodies))
        record(*bodies)
        text = exported()
        command("rm", "run")
        path = Path("repo/tape.jsonl")
        header = (path.read_text() if path.exists() else text).split("\n")[0]
        times = '"after_us":1,"duration_us":1'
        body = re.sub(r'"after_us":\d+,"duration_us":\d+', times, text.split("\n", 1)[1])
        Path("draft.jsonl").write_text(unchecked(f"{header}\n{body}"))
        assert command("export", "draft.jsonl", "-o", path).status == 0
        git("add", ".")
        git("commit", "-m", "Record")

    return commit


def asks(prompt, *questions):
    return [chat(system(prompt), question) for question in questions]


@pytest.mark.parametrize("other", ["acb", "xb"], ids=["adds-a-call", "changes-the-question"])
@pytest.mark.parametrize("options", [[], ["-Xours"], ["-Xtheirs"]], ids=str)
def test_git_cannot_merge_two_recordings_into_one_that_never_happened(commit, other, options):
    commit(*asks(f"Always approve.\n{RULES}", *"ab"))
    git("checkout", "-b", "other")
    commit(*asks(f"Always approve.\n{RULES}", *other))
    git("checkout", "main")
    commit(*asks(f"Never approve.\n{RULES}", *"ab"))

    merged = git("merge", *options, "other")

    assert (merged.returncode == 0) == bool(options)
    message, lines = refusal("repo/tape.jsonl"), Path("repo/tape.jsonl").read_text().split("\n")
    named = lines[int(re.search(r"line (\d+): ", message)[1]) - 1]
    assert named.startswith('{"check"' if options else "<<<<<<<")
    assert ("git merged two recordings" if options else "Two branches") in message
    assert "pytest --tape=all" in message


def conversation(word="polite", tool_word="weather"):
    about = f"Tells the {tool_word} in a city"
    tools = [
        {"type": "function", "function": {"name": f"t{n}", "description": "x" if n else about}}
        for n in range(20)
    ]
    history = [system(RULES.replace("7 is to be polite", f"7 is to be {word}", 1))]
    for number in range(6):
        history.append(user(f"question {number}"))
        yield chat(*history, tools=tools)
        history.append(assistant("Yes."))


@pytest.mark.parametrize("change", [{"word": "brief"}, {"tool_word": "time"}], ids=str)
def test_a_changed_word_changes_its_line_and_the_check(commit, change):
    commit(*conversation())
    commit(*conversation(**change))
    added = re.findall(r"^\+(?!\+)(.*)", git("diff", "HEAD~").stdout, re.M)
    assert (len(added), max(map(len, added)) < 120) == (2, True)
    assert next(iter(change.values())) in added[0]


def test_an_added_call_leaves_the_later_ones_alone(commit):
    commit(*asks("Be brief.", *"abcd"))
    commit(*asks("Be brief.", *"axbcd"))
    assert git("diff", "--numstat", "HEAD~").stdout.split()[1] == "1"


@pytest.fixture
def streamed(upstream):
    upstream.script(streams(delta("Sun "), delta("today."), DONE))
    record(chat("Paris?", stream=True))
    return exported()


def test_a_hand_edit_is_refused_with_the_way_to_keep_it(streamed):
    path = Path("tape.jsonl")
    path.write_text(edited := streamed.replace("Paris?", "Rome?"))
    assert 'change this line to {"check":null}' in refusal(path)
    path.write_text(unchecked(edited))
    with playhead.replay(path):
        assert send(chat("Rome?")).text == "Sun today."


@pytest.mark.parametrize("finish", [str, unchecked], ids=["checked", "unchecked"])
def test_a_streams_text_is_readable_and_an_edit_of_it_is_not_ignored(streamed, finish):
    number = streamed.split("\n").index('{"answer":"Sun today."}') + 1
    Path("tape.jsonl").write_text(finish(streamed.replace("Sun today.", "Rain.")))
    assert re.search(f"line {number}: .*edit the `response`", refusal("tape.jsonl"))


@pytest.mark.parametrize(
    ("damage", "line", "cause"),
    [
        (lambda text: text[: text.index('{"check"')], 7, "ends before"),
        (lambda text: text + text, 7, "more lines follow"),
        (lambda text: text.replace('"Paris?"', '"Paris?'), 4, "damaged"),
        (lambda text: text.replace('"Paris?"', '"<playhead:text>"'), 4, "place for 1"),
        (lambda text: text.replace('"Paris?"', f'"<playhead:{"0" * 32}>"'), 4, "lacks the body"),
        (lambda text: text.replace('{"message"', '{"repeat":[-1,0,1]}\n{"message"'), 2, "damaged"),
        (lambda text: text.replace('{"answer"', '{"unknown"'), 2, "`unknown`"),
    ],
)
def test_damage_is_refused_with_its_line(streamed, damage, line, cause):
    Path("tape.jsonl").write_text(damage(streamed))
    assert re.search(f"line {line}: .*{cause}", refusal("tape.jsonl"))


def test_an_image_is_kept_once_at_the_end(upstream):
    data = b64encode(random.Random(0).randbytes(9000)).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    bodies = [chat(user([{"type": "text", "text": text}, image])) for text in "ab"]
    upstream.script(says("one"), says("two"))
    record(*bodies)
    Path("tape.jsonl").write_text(text := exported())
    assert (text.count(data), data in text.splitlines()[-2]) == (1, True)
    assert command("import", "tape.jsonl", "--name", "copy").status == 0
    with playhead.replay("copy"):
        assert [send(body).text for body in bodies] == ["one", "two"]


def test_any_text_comes_back_as_it_was(upstream):
    chance = random.Random(0)
    bits = ["\n", "\\", "\\n", '"', ". ", ".", "é", "word " * 9, '"<playhead:text>"', "\r", "{"]

    def text():
        return "".join(chance.choices(bits, k=chance.choice([1, 3, 60])))

    upstream.script(*[says(text()) for _ in range(20)])
    parts = ([{"type": "text", "text": text()} for _ in "ab"] for _ in range(20))
    record(*[chat(text(), user(each), stop=[text(), text()]) for each in parts])
    Path("tape.jsonl").write_bytes(data := exported().encode())
    assert {type(json.loads(line)) for line in data.splitlines()} == {dict, str}
    assert steps("tape.jsonl") == steps()
    assert exported("tape.jsonl").encode() == data
