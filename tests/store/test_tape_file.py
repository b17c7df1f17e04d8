import json
import random

import pytest

import playhead
from tests.support.needs import slow
from tests.support.tapes import exported_1
from tests.support.wire import (
    MESSAGES,
    assistant,
    chat,
    command,
    exported,
    record,
    says,
    send,
    steps,
    user,
)

FIRST, SECOND = chat("a"), chat("a", assistant("one"), "b")


@pytest.fixture
def tape(upstream):
    upstream.script(says("one"), says("two"))
    record(FIRST, SECOND)
    return exported_1().encode()


def without_line(data, index):
    lines = data.splitlines(keepends=True)
    del lines[index]
    return b"".join(lines)


DAMAGE = {
    "empty": (lambda data: b"", 1, "the file is empty"),
    "not-a-tape": (lambda data: b"<html>\n", 1, "not a Playhead tape"),
    "utf-16": (lambda data: data.decode().encode("utf-16"), 1, "UTF-8"),
    "no-header": (lambda data: without_line(data, 0), 1, "not a Playhead tape"),
    "newer": (lambda data: data.replace(b'"playhead":1', b'"playhead":3'), 1, "Upgrade"),
    "version-zero": (lambda data: data.replace(b'"playhead":1', b'"playhead":0'), 1, "tape"),
    "last-line-lost": (lambda data: without_line(data, 2), 3, "after 1 of its 2"),
    "first-line-lost": (lambda data: without_line(data, 1), 2, "damaged"),
    "cut-in-a-line": (lambda data: data[:-20], 3, "damaged"),
    "two-tapes": (lambda data: data + data, 4, "one more"),
    "merge-conflict": (lambda data: data.replace(b"\n", b"\n<<<<<<< HEAD\n", 1), 2, "conflict"),
    "bad-range": (lambda data: data.replace(b"[0,0,1]", b"[0,0,9]"), 3, "no messages 0 to 9"),
    "bad-bytes": (lambda data: data.replace(b'"two"', b'"\xff"'), 3, "damaged"),
    "unknown-field": (lambda data: data.replace(b'"status"', b'"state"'), 2, "`state`"),
}


@pytest.mark.parametrize(("damage", "line", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_tape_is_refused_with_its_line(tape, tmp_path, damage, line, cause):
    path = tmp_path / "tape.jsonl"
    path.write_bytes(damage(tape))
    imported = command("import", path, "--name", "copy")
    assert imported.status == 1
    assert f"{path}, line {line}: " in imported.err
    assert cause in imported.err
    assert len(command("runs", "--json").json["runs"]) == 1
    with pytest.raises(playhead.PlayheadError, match=f"line {line}: "), playhead.replay(path):
        pytest.fail("the agent started")


@pytest.mark.parametrize(
    "rewrite",
    [
        pytest.param(lambda data: b"\xef\xbb\xbf" + data, id="bom"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda data: b"\n" + data.replace(b"\n", b"\n \n"), id="blank-lines"),
        pytest.param(bytes.rstrip, id="no-final-newline"),
    ],
)
@pytest.mark.parametrize("written", [exported_1, exported], ids=["version-1", "version-2"])
def test_what_editors_do_to_a_tape_is_harmless(tape, tmp_path, rewrite, written):
    (tmp_path / "tape.jsonl").write_bytes(rewrite(written().encode()))
    with playhead.replay(tmp_path / "tape.jsonl"):
        assert [send(FIRST).text, send(SECOND).text] == ["one", "two"]


def test_export_and_import_lose_nothing(tape, tmp_path):
    before, path = steps(), tmp_path / "new" / "tape.jsonl"
    assert command("export", "run", "-o", path).status == 0
    assert "in the store already" in command("import", path).err
    command("rm", "run")
    assert command("import", path).status == 0
    assert (steps(), exported_1().encode(), path.read_text()) == (before, tape, exported())


def test_import_leaves_another_run_of_that_name_alone(tape, tmp_path):
    (tmp_path / "tape.jsonl").write_bytes(tape.replace(b'"two"', b'"2"'))
    imported = command("import", tmp_path / "tape.jsonl")
    assert (imported.status, "already exists" in imported.err) == (2, True)
    assert steps()[1]["output"] == "two"


def test_a_line_holds_only_what_is_new(tape):
    header, _, second = map(json.loads, tape.splitlines())
    assert (header["playhead"], header["run"], header["records"]) == (1, "run", 2)
    assert second["request"]["messages"] == [[0, 0, 1], assistant("one"), user("b")]


def marked(message):
    return user([{"type": "text", "text": message["content"], "cache_control": {"type": "x"}}])


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda history: history, id="growing"),
        pytest.param(lambda history: history[-41:], id="sliding-window"),
        pytest.param(lambda history: history[:1] + history[1:][-40:], id="pinned-window"),
        pytest.param(lambda history: [*history[:-1], marked(history[-1])], id="cache-marker"),
        pytest.param(lambda history: [user(str(len(history))), *history], id="changing-start"),
    ],
)
@pytest.mark.parametrize("repeats", [slow(False), True], ids=["distinct", "repeated"])
def test_ten_times_the_steps_take_at_most_eleven_times_the_room(upstream, view, repeats):
    chance, history, bodies = random.Random(0), [], []
    for _ in range(150):
        history.append(user("go on" if repeats else chance.randbytes(100).hex()))
        bodies.append(chat(*view(history), system="s" * 100))
        history.append(assistant(chance.randbytes(100).hex()))
    upstream.script(*[says("ok")] * 165)
    record(*bodies[:15], name="short", path=MESSAGES)
    record(*bodies, name="long", path=MESSAGES)
    assert len(exported("long")) <= 11 * len(exported("short"))
