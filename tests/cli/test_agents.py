"""`record` and `replay` around a real child process."""

import os
import pty
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.wire import DONE, chat, command, delta, exported, record, says, steps, streams

PLAYHEAD = str(Path(sys.executable).with_name("playhead"))
PRELUDE = """
import http.client, json, os, signal, sys, time

def post(text, variable="OPENAI_BASE_URL", **fields):
    _, _, host, path = os.environ[variable].split("/", 3)
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **fields}
    connection = http.client.HTTPConnection(host)
    connection.request("POST", f"/{path}/chat/completions", json.dumps(body))
    return connection.getresponse()

def ask(text, **fields):
    print(post(text, **fields).read().decode(), flush=True)
"""


def agent(code):
    return ["--", sys.executable, "-S", "-c", PRELUDE + code]


def outcomes():
    return [(run["outcome"], run["steps"]) for run in command("runs", "--json").json["runs"]]


def test_the_agent_keeps_its_streams_and_each_command_ends_in_one_line(upstream, cli):
    upstream.script(says("hi"))
    code = "ask(input()); print(os.environ['OPENAI_API_KEY'], file=sys.stderr)"
    recorded = cli("record", "--name", "run", *agent(code), input="q")
    replayed = cli("replay", *agent(code), input="q")
    assert recorded.stdout == replayed.stdout == says("hi").body.decode() + "\n"
    assert recorded.stderr.splitlines() == [
        upstream.env["OPENAI_API_KEY"],
        "playhead: recorded run: 1 step, 1,100 tokens, $0.0035.",
    ]
    assert replayed.stderr.splitlines() == [
        "playhead-placeholder-for-OPENAI_API_KEY",
        "playhead: replayed run: 1 step, 1,100 tokens, $0.0035 saved, no model call.",
    ]


@pytest.mark.parametrize(
    ("flags", "code", "status", "message"),
    [
        pytest.param([], "ask('a'); ask('b'); sys.exit(7)", 7, "2 steps", id="own-status"),
        pytest.param([], "ask('a'); ask('c')", 3, "step 1 of run differs", id="swallowed"),
        pytest.param([], "ask('a'); ask('b'); ask('c')", 3, "no step left", id="overrun"),
        pytest.param([], "ask('a')", 3, "never asked for step 1", id="unfinished"),
        pytest.param([], "", 3, "made no call through Playhead", id="silent"),
        pytest.param(["--loose"], "ask('c')", 0, "1 request did not match", id="loose"),
        pytest.param(
            ["--ignore", "model", "--pace", "recorded"],
            "ask('a', model='o3'); ask('b')",
            0,
            "2 steps",
            id="ignore",
        ),
    ],
)
def test_the_exit_status_of_a_replay(upstream, cli, flags, code, status, message):
    record(chat("a"), chat("b"))
    replayed = cli("replay", "run", *flags, *agent(code))
    assert replayed.returncode == status, replayed.stderr
    assert message in replayed.stderr
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("code", "status", "message", "stored"),
    [
        pytest.param("", 1, "made no call through Playhead", [], id="silent"),
        pytest.param("ask('a'); 1 / 0", 1, "ZeroDivisionError", [("failure", 1)], id="crash"),
        pytest.param("ask('a'); os.kill(os.getpid(), 9)", 137, "1 step", [("failure", 1)], id="9"),
    ],
)
def test_the_exit_status_of_a_recording(upstream, cli, code, status, message, stored):
    recorded = cli("record", *agent(code))
    assert (recorded.returncode, outcomes()) == (status, stored)
    assert message in recorded.stderr


def test_a_store_that_fails_midway_fails_the_recording_but_not_the_agent(upstream, cli):
    code = """
import sqlite3
sqlite3.connect(os.environ["PLAYHEAD_STORE"] + "/store.db").execute(
    "CREATE TRIGGER fail BEFORE INSERT ON records BEGIN SELECT disk_is_full(); END")
ask("a")
"""
    recorded = cli("record", *agent(code))
    assert (recorded.returncode, "You said: a" in recorded.stdout) == (1, True)
    assert "The recording is incomplete" in recorded.stderr


def test_killing_playhead_loses_no_answer_that_the_agent_had(upstream, cli):
    upstream.script(says("one"), streams(delta("two"), DONE, threading.Event()))
    code = """
ask("a")
for line in post("b", stream=True):
    if b"[DONE]" in line:
        os.kill(os.getppid(), signal.SIGKILL)
        break
"""
    assert cli("record", "--name", "run", *agent(code)).returncode == -signal.SIGKILL
    assert [(step["output"], step["status"]) for step in steps()] == [("one", "ok"), ("two", "ok")]
    assert outcomes() == [("unknown", 2)]


COUNTS_SIGNALS = """
heard = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: heard.append(1))
post("a").read()
print("ready", flush=True)
while not heard:
    time.sleep(0.01)
time.sleep(0.5)
print("heard", len(heard), "tty", sys.stdout.isatty())
sys.exit(130)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_a_signal_to_playhead_reaches_the_agent(upstream, number):
    arguments = [PLAYHEAD, "record", *agent(COUNTS_SIGNALS)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.stdout.read() == b"heard 1 tty False\n"
    assert (process.returncode, outcomes()) == (130, [("unknown", 1)])


def test_ctrl_c_on_a_terminal_reaches_the_agent_once(upstream):
    keyboard, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    arguments = [sys.executable, "-c", login, PLAYHEAD, "record", *agent(COUNTS_SIGNALS)]
    screen = b""
    with subprocess.Popen(arguments, stdin=terminal) as process:
        os.close(terminal)
        while b"ready" not in screen:
            screen += os.read(keyboard, 1024)
        os.write(keyboard, b"\x03")
        # Linux reports a closed terminal as an error, macOS as its end.
        with suppress(OSError):
            while data := os.read(keyboard, 1024):
                screen += data
    os.close(keyboard)
    assert b"heard 1 tty True" in screen
    assert b"Interrupted." in screen
    assert (process.returncode, outcomes()) == (130, [("unknown", 1)])


def test_several_recordings_share_a_new_store(upstream, cli):
    def run(name):
        return cli("record", "--name", name, *agent(f"for n in range(10): ask('{name}' * n)"))

    with ThreadPoolExecutor(4) as threads:
        statuses = [each.returncode for each in threads.map(run, "abca")]
    assert (sorted(statuses), outcomes()) == ([0, 0, 0, 2], [("success", 10)] * 3)


def test_a_tape_keeps_an_upstreams_name_and_not_its_url(upstream, cli, tmp_path):
    asks = agent("ask('a', variable='GROQ_URL')")
    recorded = cli("record", "--name", "run", "--upstream", f"GROQ_URL={upstream.url}/groq", *asks)
    (tmp_path / "tape.jsonl").write_text(tape := exported())
    replayed = cli("replay", "tape.jsonl", *asks, env={"PLAYHEAD_STORE": str(tmp_path / "none")})
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout)
    assert [request.path for request in upstream.requests] == ["/groq/chat/completions"]
    assert "127.0.0.1" not in tape


def test_a_refusal_shows_both_sides_in_colour(upstream, cli, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    record(chat("Weather in Paris?"))
    colour = {"FORCE_COLOR": "1", "TERM": "xterm"}
    replayed = cli("replay", *agent("ask('Weather in Oslo?')"), env=colour)
    assert re.search(r"31m\S*Paris.*32m\S*Oslo", replayed.stderr, re.DOTALL)
    assert "playhead fork run --at 0 -- CMD" in replayed.stderr


def test_parallel_calls_outgrow_the_soft_limit_on_open_files(upstream):
    upstream.standing_reply = streams(0.5, delta("x"), DONE)
    code = """
import resource
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(40) as threads:
    statuses = set(threads.map(lambda n: post(str(n)).status, range(40)))
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], statuses)
"""
    limited = ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "sh", PLAYHEAD, "record", *agent(code)]
    assert subprocess.run(limited, capture_output=True, text=True).stdout == "64 {200}\n"
