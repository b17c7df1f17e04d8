"""What all commands share: help, colour, columns and the progress bar."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from playhead.cli import app
from tests.support import warm
from tests.support.team_server import PLAYHEAD
from tests.support.wire import chat, command, exported, record, says

GROUPS = ["golden", "keys"]
COMMANDS = [*app.commands, *(f"{g} {name}" for g in GROUPS for name in app.commands[g].commands)]


def on_a_terminal(*arguments, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "FORCE_COLOR")}
    environment = inherited | {"TERM": "xterm"} | variables
    ours, theirs = pty.openpty()
    shown = b""
    words = warm.COMMANDS.command(PLAYHEAD, *map(str, arguments))
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("words", COMMANDS)
def test_help_describes_every_argument(words):
    printed = command(*words.split(), "-h")

    usage = printed.out.partition("\n")[0].partition("[OPTIONS]")[2]
    assert printed.status == 0
    assert printed.out.startswith(f"Usage: playhead {words} [OPTIONS]")
    for name in set(re.findall(r"[A-Z|]+", usage)) - {"CMD", "COMMAND", "ARGS"}:
        assert re.search(rf"^  {re.escape(name)}  +\w", printed.out, re.MULTILINE)


@pytest.mark.parametrize("words", ["", *GROUPS])
def test_a_missing_command_is_a_usage_error(words):
    printed = command(*words.split())

    assert (printed.status, printed.out) == (2, "")
    assert "Commands:" in printed.err


def test_ctrl_c_is_not_taken_for_a_verdict(tmp_path):
    os.mkfifo(pipe := tmp_path / "prompt")
    arguments = [PLAYHEAD, "try", "--system", f"@{pipe}"]
    with subprocess.Popen(arguments) as process, pipe.open("w"):
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_is_for_terminals_that_want_it(upstream, variables, coloured):
    upstream.script(says("\x1b[35mplum\x9b2J"))
    record(chat("q"))

    shown = on_a_terminal("show", COLUMNS="200", **variables)

    assert ("\x1b" in shown) == coloured
    assert "\\x1b[35mplum\\x9b2J" in shown
    assert re.sub(r"\x1b\[\d+m", "", shown) == command("show").out


def test_wide_and_combining_characters_keep_to_their_columns(upstream):
    upstream.script(*[says("晴" * 200)] * 3)
    record(*(chat("q", model=name) for name in ("abcdef", "日本語", "cafe\u0301")))

    rows = on_a_terminal("show", NO_COLOR="1", COLUMNS="100").splitlines()[-3:]

    drawn = [re.sub("[日本語晴]", "##", row).replace("\u0301", "") for row in rows]
    assert len({row.index(" ok ") for row in drawn}) == 1
    assert all(len(row) in (99, 100) and row.endswith("#…") for row in drawn)


def test_a_progress_bar_leaves_only_the_messages(upstream, tmp_path):
    record(chat("q"))
    (tape := tmp_path / "run.jsonl").write_text(exported())

    shown = on_a_terminal("import", tape, NO_COLOR="1")

    screen = []
    for written in shown.split("\n"):
        line = ""
        for part in written.split("\r"):
            line = part + line[len(part) :]
        screen.append(line.rstrip())
    assert "1/1" in shown
    assert "\n".join(screen) == command("import", tape).err
