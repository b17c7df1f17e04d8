"""What becomes of an agent's processes when Playhead is killed."""

import shlex
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.needs import slow
from tests.support.team_server import PLAYHEAD
from tests.support.wire import chat, command, record

# One child loses the environment, and one loses its parent and its session.
STARTS_OTHERS = """
import os, subprocess, sys, time

quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
bare = subprocess.Popen(["/bin/sleep", "60"], env={}, **quiet)
detach = ["sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!"]
detached = int(subprocess.check_output(detach, start_new_session=True))
with open("pids", "w") as pids:
    print(os.getpid(), bare.pid, detached, file=pids)
time.sleep(int(sys.argv[1]))
"""
ASKS = """
import json, os, urllib.request
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "q"}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(url, json.dumps(body).encode())
"""
AGENT = [sys.executable, "-S", "agent.py", "60"]


@pytest.fixture(autouse=True)
def project(upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text(STARTS_OTHERS)
    subprocess.run(["mkfifo", "pids"], check=True)
    record(chat("q"))


@contextmanager
def started(*arguments):
    """Playhead, and the three processes of its agent."""
    with subprocess.Popen([PLAYHEAD, *arguments]) as playhead:
        processes = []
        with open("pids") as pids:
            for pid in pids.read().split():
                with suppress(psutil.NoSuchProcess):
                    processes.append(psutil.Process(int(pid)))
        try:
            yield playhead, processes
        finally:
            for process in filter(is_alive, processes):
                process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes):
    for _ in range(200):
        if not (processes := [*filter(is_alive, processes)]):
            break
        psutil.wait_procs(processes, 0.05)
    return processes


@pytest.mark.parametrize(
    "arguments",
    [
        ["record", "--", *AGENT],
        slow(["replay", "run", "--", *AGENT]),
        slow(["fork", "run", "--at=0", "--", *AGENT]),
        slow(["doctor", "--", *AGENT]),
        ["test", "tapes", "--", *AGENT],
        slow(["blame", "run", "--max-calls=1", "--", *AGENT]),
        ["blame", "--max-calls=1", "--check", shlex.join(AGENT), "--", sys.executable, "-c", ASKS],
    ],
    ids=["record", "replay", "fork", "doctor", "test", "blame", "check"],
)
def test_kill_9_ends_all_that_was_started(arguments, tmp_path):
    (tmp_path / "tapes").mkdir()
    assert command("export", "run", "-o", "tapes/run.jsonl").status == 0
    with started(*arguments) as (playhead, processes):
        playhead.kill()
        assert (len(processes), survivors(processes)) == (3, [])


def test_a_timeout_ends_a_child_that_left_the_agents_session():
    with started("blame", "run", "--max-calls=1", "--timeout=1", "--", *AGENT) as (_, processes):
        assert (len(processes), survivors(processes)) == (3, [])


def test_what_a_recorded_agent_leaves_running_stays(tmp_path):
    (tmp_path / "agent.py").write_text(ASKS + STARTS_OTHERS)
    with started("record", "--", *AGENT[:-1], "0") as (playhead, processes):
        assert playhead.wait() == 0
        assert [is_alive(process) for process in processes[-2:]] == [True, True]
