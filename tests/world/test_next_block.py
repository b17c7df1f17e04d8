"""What goes on after its block leaves no mark on the next, and repeats nothing."""

import contextlib
import gc
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import playhead
from playhead.model.errors import PlayheadError
from playhead.tape_files.writer import RunWriter
from playhead.transport.app import SessionApp
from tests.support.wire import CHAT, chat, send, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WORKER = f"""
import json, os, urllib.request

def post(url, body):
    request = urllib.request.Request(url, body.encode(), {{"content-type": "application/json"}})
    with urllib.request.urlopen(request) as response:
        return response.read().decode()

while words := input().split():
    if words[0] == "ask":
        body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": words[1]}}]}}
        print(json.loads(post(os.environ["OPENAI_BASE_URL"] + "{CHAT}", json.dumps(body)))["id"])
    else:
        print(post(os.environ["SHOP_URL"] + "/" + words[1], "1"))
"""


@contextlib.contextmanager
def worker():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def tell(line):
        print(line, file=child.stdin)
        return child.stdout.readline()

    with subprocess.Popen([sys.executable, "-uc", WORKER], **pipes) as child:
        try:
            yield tell
        finally:
            child.communicate("\n")


@playhead.tool
def note(text):
    return text


@pytest.mark.parametrize("kind", ["record", "replay"])
def test_a_tool_that_ends_in_the_next_block_is_no_step_of_it(kind):
    started, may_end = threading.Event(), threading.Event()

    @playhead.tool
    def linger():
        started.set()
        may_end.wait(5)
        return "late"

    with playhead.record("earlier"):
        note("own")
    with ThreadPoolExecutor() as pool:
        with playhead.record("first"):
            subprocess.run(["true"], check=True)
            lingering = pool.submit(linger)
            started.wait(5)
        with playhead.record("run") if kind == "record" else playhead.replay("earlier") as block:
            note("own")
            may_end.set()
            assert lingering.result() == "late"
    with playhead.replay(block.run):
        assert note("own") == "own"
    assert len(steps(block.run)) == 1


def test_a_process_that_a_tool_started_is_inside_no_tool_of_the_next_block(upstream):
    with contextlib.ExitStack() as stack:
        workers = []

        @playhead.tool
        def start():
            workers.append(stack.enter_context(worker()))
            workers[0]("ask inside")

        with playhead.record("first"):
            start()
        with playhead.record("run"):
            note("own")
            workers[0]("ask outside")
    with playhead.replay("first"):
        start()
    with pytest.raises(playhead.TapeMismatch), playhead.replay("run"):
        note("own")


@pytest.mark.parametrize("then", [contextlib.nullcontext, playhead.record], ids=["after", "next"])
@pytest.mark.parametrize("way", ["tool", "program"])
def test_a_thread_that_outlives_a_replay_repeats_nothing(shop, then, way):
    refunds, may_go = [], threading.Event()

    @playhead.tool
    def refund():
        refunds.append(1)

    def late():
        may_go.wait(5)
        if way == "tool":
            with contextlib.suppress(PlayheadError):
                refund()
        else:
            subprocess.run(["curl", "-sd1", "--cacert", shop.authority, shop.url], check=False)

    with playhead.record("run"):
        note("own")
    with playhead.replay("run"):
        note("own")
        thread = threading.Thread(target=late)
        thread.start()
    with then():
        may_go.set()
        thread.join()
        note("own")
    assert (refunds, shop.visits) == ([], [])


def test_a_lasting_process_has_no_limit_of_steps_between_blocks(upstream, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_MAX_RUN_STEPS", "2")
    with contextlib.ExitStack() as stack:
        with playhead.record("run"):
            tell = stack.enter_context(worker())
            tell("ask first")
        assert all(tell(f"ask {number}") for number in range(4))


def test_blocks_that_start_processes_leave_no_sessions_behind(monkeypatch):
    def sessions_after(numbers):
        for number in numbers:
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:1/{number}")
            with playhead.record():
                subprocess.run(["true"], check=True)
                note(number)
        gc.collect()
        return sum(type(each) is SessionApp for each in gc.get_objects())

    assert sessions_after(range(3)) >= sessions_after(range(3, 9))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.whole) for n in range(1, 6))]
)
def test_a_random_sequence_of_blocks_agrees_with_the_servers_logs(upstream, shop, seed):
    chance, runs, workers, ran = random.Random(seed), {}, [], []

    @playhead.tool
    def refund(word):
        ran.append(word)
        return tell(f"post {word}")

    def act(way, word):
        if way == "here":
            return send(chat(word)).body
        if way == "pool":
            return pool.submit(act, "here", word).result()
        return refund(word) if way == "tool" else chance.choice(workers)(f"{way} {word}")

    def sent():
        return len(upstream.requests), len(shop.visits), len(ran)

    def tell(line):
        with worker() as own:
            return own(line)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        for number in range(10):
            kind = chance.choice(["record", "replay", "fork", "none"]) if runs else "record"
            before = sent()
            if kind in ("replay", "fork"):
                name = chance.choice([*runs])
                plan, answers = runs[name]
                with playhead.replay(name) if kind == "replay" else playhead.fork(name, at=0):
                    again = [act(*each) for each in plan]
                if kind == "replay":
                    assert (again, sent()) == (answers, before)
                assert sent()[1] == before[1]
                continue
            ways = ["here", *chance.choices(["pool", "ask", "post", "tool"], k=3)]
            plan = [(way, f"w{number}-{index}") for index, way in enumerate(ways)]
            with playhead.record(f"run-{number}") if kind == "record" else contextlib.nullcontext():
                if kind == "record" and len(workers) < 2:
                    workers.append(stack.enter_context(worker()))
                answers = [act(*each) for each in plan]
            writes = ways.count("post") + ways.count("tool")
            assert sent()[:2] == (before[0] + len(ways) - writes, before[1] + writes)
            if kind == "record":
                runs[f"run-{number}"] = plan, answers
                assert len(steps(f"run-{number}")) == len(ways) - ways.count("post")


def test_a_thread_goes_on_while_its_recording_is_stored(upstream, monkeypatch):
    finish, answers = RunWriter.finish, []

    def slow_store(*arguments):
        answers.extend(pool.map(note, ["late"]))
        return finish(*arguments)

    monkeypatch.setattr(RunWriter, "finish", slow_store)
    with ThreadPoolExecutor() as pool, playhead.record("run"):
        note("own")
    assert (answers, len(steps())) == (["late"], 1)


def test_shell_commands_that_overlap_leave_no_variable_behind(upstream, tmp_path):
    before, gates = dict(os.environ), [tmp_path / "first", tmp_path / "second"]
    with ThreadPoolExecutor() as pool, playhead.record("run"), contextlib.ExitStack() as stack:
        note("own")
        running = []
        for gate in gates:
            os.mkfifo(gate)
            command = pool.submit(os.system, f"cat {gate}")
            running.append((command, stack.enter_context(gate.open("w"))))
        for command, opened in running:
            opened.close()
            assert command.result() == 0
    assert dict(os.environ) == before
