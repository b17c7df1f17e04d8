"""The temporary folder of a process that starts agents."""

import os
import subprocess
import sys

import pytest

STARTS_A_PROGRAM = """
import os, subprocess, sys, playhead

def start():
    with playhead.record():
        playhead.tool(lambda: 1)()
        subprocess.run('test -f "$SSL_CERT_FILE"', shell=True, check=True)

start()
"""
pytestmark = pytest.mark.whole


@pytest.fixture
def start(tmp_path):
    return lambda code, **options: subprocess.Popen(
        [sys.executable, "-c", STARTS_A_PROGRAM + code],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        **options,
    )


def test_the_next_process_removes_only_the_folders_of_dead_ones(start, tmp_path):
    (rescued := tmp_path / "playhead-rescued").mkdir()
    (rescued / "run.jsonl").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start("print(flush=True); input(); start()", **pipes) as living:
        living.stdout.readline()
        assert start("os.kill(os.getpid(), 9)").wait() == -9
        assert len(os.listdir(tmp_path)) == 3
        assert start("").wait() == 0
        assert len(os.listdir(tmp_path)) == 2
        living.communicate(b"\n")
    assert (living.returncode, os.listdir(tmp_path)) == (0, [rescued.name])


def test_a_fork_that_exits_leaves_the_folder_to_its_parent(start):
    assert start("os.fork() or sys.exit(); os.wait(); start()").wait() == 0
