"""Providers and clients that misbehave, and commands that are told to stop."""

import json
import os
import signal
import socket
import struct
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager
from itertools import chain, repeat
from pathlib import Path
from urllib.parse import urlsplit

import brotli
import psutil
import pytest

from tests.faults.support import AGENT, WHOLE, Victim, eventually, gateway, run, serving, slow
from tests.server.caller import verdict
from tests.support.needs import need
from tests.support.provider import Reply
from tests.support.wire import DONE, chat, command, delta, says, send, steps, streams

MIB = 2**20
LIMIT_MIB = 64 if WHOLE else 1
STREAMED = chat("q", stream=True)
EVENTS = "text/event-stream"


@pytest.fixture(autouse=True)
def limit(monkeypatch):
    if not WHOLE:
        monkeypatch.setenv("PLAYHEAD_MAX_BODY_MIB", str(LIMIT_MIB))


def peak_mib(pid):
    """Off Linux, only the present size is known."""
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return psutil.Process(pid).memory_info().rss / MIB
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def bomb(encoding):
    """Half a GiB of spaces."""
    mebibytes = repeat(b" " * MIB, 512)
    if encoding == "gzip":
        packer = zlib.compressobj(wbits=31)
        first, later = (packer.compress(b" " * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
        body = first + later * 511
    else:
        packer = brotli.Compressor(quality=2)
        body = b"".join(map(packer.process, mebibytes)) + packer.finish()
    return Reply(body, headers={"content-encoding": encoding})


def endless(*start, piece, content_type=EVENTS):
    return Reply(chain(start, repeat(piece)), content_type=content_type)


LONG = delta("x" * 30_000)
ENDLESS = {
    "body": (chat("q"), lambda: endless(piece=b" " * 30_000, content_type="application/json")),
    "gzip": (chat("q"), lambda: bomb("gzip")),
    "br": (chat("q"), lambda: bomb("br")),
    "stream": (STREAMED, lambda: endless(piece=LONG)),
    "one-event": (STREAMED, lambda: endless(b"data: ", piece=b"x" * 30_000)),
    "after-the-end": (STREAMED, lambda: endless(delta("a"), DONE, piece=b":\n" * 15_000)),
}


@pytest.mark.parametrize(
    "kind", ["body", "gzip", slow("br"), "stream", slow("one-event"), "after-the-end"]
)
def test_an_answer_without_end_is_cut_at_the_limit(steady, kind):
    body, reply = ENDLESS[kind]
    steady.script(reply())
    with gateway("record", "--name", "run") as (victim, url):
        before = peak_mib(victim.process.pid)
        got = send(body, base=url)
        assert peak_mib(victim.process.pid) - before < 60 + 10 * LIMIT_MIB
        assert send(chat("next"), base=url).text == "You said: next"
        assert victim.finish() == 1
        assert f"past {LIMIT_MIB} MiB" in victim.output
    if body is STREAMED:
        assert (got.status, got.whole, len(got.body) <= LIMIT_MIB * MIB) == (200, False, True)
    else:
        assert verdict(got) == (413, "too_large")
        assert "PLAYHEAD_MAX_BODY_MIB" in got.error["message"]
    with gateway("replay", "run") as (victim, url):
        again = send(body, base=url)
    assert (again.status, again.body == got.body) == (got.status, True)


def test_a_try_gives_up_on_an_answer_without_end(steady):
    run("record", "--name", "run", "--", *AGENT, TURNS="1")
    steady.script(ENDLESS["body"][1]())
    done = run("try", "run", "--temperature", "0")
    assert (done.returncode, "PLAYHEAD_MAX_BODY_MIB" in done.stderr) == (1, True)


def reset(link):
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    link.close()


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
BEGUN = HEAD + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(delta("a")), delta("a"))
HALF = delta("b")[:30]
BROKEN = {
    "nothing": b"",
    "half-a-head": HEAD,
    "not-http": b"\x16\x03\x01\r\n\r\n",
    "one-event": BEGUN,
    "half-an-event": BEGUN + b"%x\r\n%b\r\n" % (len(HALF), HALF),
    "half-a-chunk": BEGUN + b"ff\r\n" + HALF,
    "a-bad-chunk": BEGUN + b"zz\r\n",
}


@contextmanager
def asking(url, key, body):
    """A client's socket, with its request sent."""
    parts, data = urlsplit(url), json.dumps(body).encode()
    head = f"POST {parts.path}/chat/completions HTTP/1.1\r\nauthorization: Bearer {key}\r\n"
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.settimeout(20)
        link.connect((parts.hostname, parts.port))
        link.sendall(
            f"{head}connection: close\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data
        )
        yield link


def read_until(link, ending):
    data = b""
    while ending not in data:
        data += (piece := link.recv(65536))
        assert piece, data
    return data


@contextmanager
def leak_checked(env):
    """A server's recording. Afterwards it has no more sockets than before, and stops at once."""
    with serving(env) as caller:
        made, server = caller.recording("run"), psutil.Process(caller.server.process.pid)
        yield caller, f"{caller.server.url}/v1/replays/{made}/openai/v1"
        eventually(lambda: [each.status for each in server.net_connections()] == ["LISTEN"])
        # It would wait ten minutes for a call that it takes to be open.
        caller.server.stop()
        assert not [event for event in caller.server.events if "error" in event]


def test_providers_that_reset_close_or_stall_at_any_point():
    expected = []
    with socket.create_server(("127.0.0.1", 0)) as provider:
        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{provider.getsockname()[1]}/v1"}
        with leak_checked(env) as (caller, url):
            for ending in ("reset", "close", "stall"):
                for name, sent in BROKEN.items():
                    body, begun = chat(f"{ending} {name}", stream=True), sent.startswith(BEGUN)
                    with asking(url, caller.key, body) as agent, provider.accept()[0] as link:
                        link.settimeout(20)
                        read_until(link, b"true}")
                        link.sendall(BEGUN if begun else sent)
                        got = read_until(agent, delta("a")) if begun else b""
                        link.sendall(sent[len(BEGUN) :] if begun else b"")
                        is_garbage = name in ("not-http", "a-bad-chunk")
                        if ending == "stall" and not is_garbage:
                            agent.close()
                            assert link.recv(1) == b""
                            expected.append((name, "agent", "a" if begun else ""))
                            continue
                        {"reset": reset, "close": socket.socket.close, "stall": id}[ending](link)
                        got += b"".join(iter(lambda: agent.recv(65536), b""))
                    # A cut answer must not end as a whole one does.
                    assert not got.endswith(b"0\r\n\r\n")
                    assert begun or (b" 502 " in got and b"provider_unreachable" in got), got
                    expected.append((name, "provider", "a" if begun else ""))
    kept = [
        (s["request"]["messages"][0]["content"].split()[1], s["cut"], s["output"] or "")
        for s in steps()
    ]
    assert kept == expected


def test_clients_that_vanish_at_any_point(steady):
    with leak_checked(steady.env) as (caller, url), ExitStack() as stalled:
        parts = urlsplit(url)
        for path in (
            f"{parts.path}/chat/completions",
            "/v1/traces",
            "/v1/runs",
            "/api/v1/playground/replay",
            "/dashboard/sign-in",
        ):
            request = (
                f"POST {path} HTTP/1.1\r\nauthorization: Bearer {caller.key}\r\n"
                'content-length: 99\r\n\r\n{"model":'
            ).encode()
            for length in (0, 20, len(request)):
                for leave in (reset, socket.socket.close, stalled.enter_context):
                    link = socket.create_connection((parts.hostname, parts.port))
                    link.sendall(request[:length])
                    leave(link)
        for leave in (reset, socket.socket.close):
            steady.script(streams(delta("a"), threading.Event()))
            with asking(url, caller.key, chat(leave.__name__, stream=True)) as link:
                read_until(link, delta("a"))
                leave(link)
        assert caller.names() == ["run"]
    assert [(step["cut"], step["output"]) for step in steps()] == [("agent", "a")] * 2


def test_a_silent_client_is_probed():
    need(os.path.exists("/proc/net/tcp"), "needs Linux")
    with serving({}) as caller:
        port = urlsplit(caller.server.url).port
        with socket.create_connection(("127.0.0.1", port)) as link:
            ends = f":{port:04X} 0100007F:{link.getsockname()[1]:04X} "
            (row,) = [row for row in Path("/proc/net/tcp").read_text().split("\n") if ends in row]
    timer, ticks = row.split()[5].split(":")
    assert (timer, int(ticks, 16) <= 60 * 100) == ("02", True)


def test_a_client_that_does_not_read_holds_back_its_provider_and_nobody_else(steady):
    sent = []

    def pieces():
        while True:
            sent.append(len(LONG))
            yield LONG

    with leak_checked(steady.env) as (caller, url):
        steady.script(Reply(pieces(), content_type=EVENTS))
        with asking(url, caller.key, STREAMED) as link:
            read_until(link, b"data:")
            before = -1
            while before < (before := len(sent)):
                time.sleep(0.1)
                assert caller.call("GET", "/healthz").status == 200
            reset(link)
    # The sockets' buffers take a few MiB. Had the server read on, it would have met its limit.
    assert [step["cut"] for step in steps()] == ["agent"]
    assert sum(sent) < 32 * MIB


def test_slow_readers_of_a_replay_share_one_copy_of_its_answer(steady):
    size = 16 * MIB if WHOLE else 4 * MIB
    steady.script(says("x" * size))
    with serving(steady.env) as caller, ExitStack() as readers:
        caller.record("run", chat("q"))
        pid, replays = caller.server.process.pid, [caller.replay("run") for _ in range(21)]
        assert len(caller.ask(replays.pop(), chat("q")).text) == size
        before = psutil.Process(pid).memory_info().rss
        for replay in replays:
            url = f"{caller.server.url}/v1/replays/{replay}/openai/v1"
            read_until(readers.enter_context(asking(url, caller.key, chat("q"))), b" 200 ")
        assert psutil.Process(pid).memory_info().rss - before < 4 * size


STOPS = [signal.SIGTERM, *map(slow, [signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])]
COMMANDS = {
    "test": ("test", "run", "run.jsonl", "--update", "--jobs", "2"),
    "doctor": ("doctor", "run"),
    "blame": ("blame", "run", "--max-calls", "50"),
    "samples": ("fork", "run", "--at", "1", "--samples", "4", "--system", "Other."),
}


@pytest.mark.parametrize("stop", STOPS, ids=lambda each: each.name)
@pytest.mark.parametrize("name", ["test", "blame", slow("doctor"), slow("samples")])
def test_a_command_that_is_stopped_leaves_no_process(steady, name, stop):
    run("record", "--name", "run", "--", *AGENT)
    command("export", "run", "-o", "run.jsonl")
    tape = Path("run.jsonl").read_bytes()
    stubborn = 'trap "" INT TERM HUP QUIT; "$@"; sleep 100 & echo $$ $! >> pids; wait'
    # A test that runs in the background inherits some of these as ignored.
    hears = (
        f"import signal; signal.signal({stop},"
        f" signal.{'default_int_handler' if stop == signal.SIGINT else 'SIG_DFL'})"
    )
    with Victim(
        *COMMANDS[name], "--", "sh", "-c", stubborn, "sh", *AGENT, PROMPT="Changed.", BEFORE=hears
    ) as victim:
        eventually(
            lambda: (
                victim.process.poll() is not None
                or (os.path.exists("pids") and os.path.getsize("pids"))
            )
        )
        assert victim.process.poll() is None, victim.output
        children = psutil.Process(victim.process.pid).children(recursive=True)
        victim.process.send_signal(stop)
        status = victim.process.wait(20)
        assert "Traceback" not in victim.output
    assert len(children) >= 2
    eventually(lambda: not any(map(is_alive, children)))
    assert (status > 0, Path("run.jsonl").read_bytes()) == (True, tape)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
