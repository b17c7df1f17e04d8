"""Legal requests that together would take more memory than a worker has."""

import gzip
import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import psutil
import pytest

import playhead
from tests.limits import inputs
from tests.limits.conftest import needs_linux
from tests.limits.inputs import MIB
from tests.server.caller import ASK, Caller, verdict, with_header
from tests.support.provider import Provider
from tests.support.spans import traces, weather_trace
from tests.support.team_server import TeamServer
from tests.support.wire import chat

pytestmark = needs_linux


@contextmanager
def serving(folder, budget_mib):
    env = {"PLAYHEAD_WORKER_MEMORY_MIB": str(budget_mib)}
    with Provider() as provider, TeamServer(folder, provider.env | env) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1024 * MIB,) * 2)
        yield Caller(server, "default", server.key())
        assert [each for each in server.events if each.get("event") == "failure"] == []


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("small"), 64) as caller:
        yield caller


def tape(name, mib, dense=False):
    if dense:
        parts = inputs.repeated(b'{"type":"text","text":"a"},', mib)
        records = inputs.lines(b'{"role":"user","content":[%b{}]}' % parts)
    else:
        texts = (b'{"role":"user","content":"%d%b"}' % (n, b"." * MIB) for n in range(mib))
        records = inputs.lines(*texts)
    return with_header(inputs.tape(records), run=name, outcome="success")


def memory(caller):
    return psutil.Process(caller.server.process.pid).memory_info().rss


@contextmanager
def stalled(caller, request, body=b""):
    with socket.create_connection(("127.0.0.1", caller.server.url.rpartition(":")[2])) as peer:
        peer.sendall(f"{request}\r\nauthorization: Bearer {caller.key}\r\n\r\n".encode() + body)
        yield peer


@pytest.mark.whole
@pytest.mark.parametrize("kind", ["large", "dense", "packed"])
def test_ten_uploads_at_once_fit_in_the_default_budget(kind, tmp_path):
    def upload(number):
        body = tape(f"run-{number}", 7 if kind == "dense" else 60, kind == "dense")
        if kind != "packed":
            client.import_run(body)
            return
        headers = {"authorization": f"Bearer {caller.key}", "content-encoding": "gzip"}
        sent = {"content": gzip.compress(body, 1), "headers": headers, "timeout": 600}
        while httpx2.post(f"{client.url}/v1/runs", **sent).status_code == 429:
            pass

    with (
        serving(tmp_path, 1024) as caller,
        ThreadPoolExecutor(10) as pool,
        playhead.Client(caller.server.url, caller.key) as client,
    ):
        list(pool.map(upload, range(10)))
        names = caller.names()
        assert len(names) == 10
        assert min(pool.map(lambda name: len(client.export_run(name)), names)) > 6 * MIB


def test_uploads_take_turns_under_a_cap(small):
    pid, bodies = small.server.process.pid, [tape(f"turn-{n}", 10) for n in range(10)]
    with ThreadPoolExecutor(10) as pool:
        # A thread's stack counts too, so they are all started first.
        list(pool.map(lambda _: small.names(), range(30)))
        cap = psutil.Process(pid).memory_info().data + 200 * MIB
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, 1024 * MIB))
        got = list(pool.map(lambda body: small.call("POST", "/v1/runs", body).status, bodies))
    resource.prlimit(pid, resource.RLIMIT_DATA, (1024 * MIB,) * 2)
    assert got == [201] * 10


def test_a_full_server_holds_up_only_large_requests_and_loses_none(small):
    small.record()
    small.post("/v1/runs", with_header(inputs.tape([]), run="open", outcome="unknown"))
    step, recording = tape("any", 1).splitlines()[1], small.recording("large")
    spans = gzip.compress(json.dumps(traces(*weather_trace())).encode())
    upload = f"POST /v1/runs HTTP/1.1\r\ncontent-length: {60 * MIB}"
    with ThreadPoolExecutor() as pool, playhead.Client(small.server.url, small.key) as client:
        # It is more than the sockets hold, so the server has made room once it is sent.
        with stalled(small, upload, bytes(30 * MIB)):
            resent = pool.submit(client.add_steps, "open", step, summarise=False)
            asked = pool.submit(small.ask, recording, chat("." * 2 * MIB))
            assert small.ask(small.replay(), ASK).status == 200
            assert (
                small.call("POST", "/v1/traces", spans, {"content-encoding": "gzip"}).status == 200
            )
            refused = small.call("POST", "/v1/runs/open/steps", step)
            assert (verdict(refused), refused.headers["retry-after"]) == ((429, "server_busy"), "1")
            assert (resent.done(), asked.done()) == (False, False)
        assert (resent.result(), asked.result().status) == (None, 200)
    assert small.end("open")["steps"] == 1


@pytest.mark.whole
def test_an_upload_that_stalls_gives_up_its_room(small):
    with stalled(
        small, f"POST /v1/runs HTTP/1.1\r\ncontent-length: {60 * MIB}", bytes(MIB)
    ) as peer:
        assert peer.recv(12) == b"HTTP/1.1 408"
        assert small.call("POST", "/v1/runs", tape("after", 1)).status == 201


def test_stalled_readers_do_not_hold_their_exports(small):
    small.post("/v1/runs", tape("long", 16))
    whole, before = small.export("long"), memory(small)
    with ExitStack() as stack:
        for _ in range(8):
            reader = stack.enter_context(stalled(small, "GET /v1/runs/long/export HTTP/1.1"))
            assert reader.recv(12) == b"HTTP/1.1 200"
        assert memory(small) - before < 32 * MIB
        assert small.export("long") == whole
    assert len(whole.splitlines()) == 17


def test_live_replays_of_many_large_runs_stay_within_the_budget(small):
    replays = []
    for number in range(12):
        small.post("/v1/runs", tape(f"large-{number}", 5))
        replays.append(small.replay(f"large-{number}"))
    before, first = memory(small), {"messages": [{"role": "user", "content": "0" + "." * MIB}]}
    with ThreadPoolExecutor(12) as pool:
        got = list(pool.map(lambda each: small.ask(each, first).status, replays))
    assert got == [200] * 12
    assert memory(small) - before < 64 * MIB
    assert [small.get(f"/v1/replays/{each}")["served"] for each in replays] == [1] * 12
    for each in replays:
        small.call("DELETE", f"/v1/replays/{each}")
