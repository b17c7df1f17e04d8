"""Input past a limit is refused, on every route and by every importer."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.limits import inputs
from tests.limits.conftest import cap, needs_linux, only_whole
from tests.limits.inputs import MIB, deep, listing, repeated, zeros
from tests.server.caller import SUNNY
from tests.server.console.visitor import Visitor, text_of
from tests.support.wire import CHAT, GEMINI, MESSAGES, RESPONSES, chat, says, send

pytestmark = needs_linux

MODEL_CALLS = {
    f"/openai/v1{CHAT}": "messages",
    f"/openai/v1{RESPONSES}": "input",
    f"/anthropic{MESSAGES}": "messages",
    f"/gemini{GEMINI}": "contents",
}
UPLOADS = ("/v1/runs", "/v1/runs/{run}", "/v1/runs/{run}/steps")
PLAYGROUND = "/api/v1/playground/replay"
FORMS = (
    *("/sign-in", "/sign-out", "/playground", "/replay", "/runs/weather/fork"),
    *("/runs/weather/golden", "/runs/weather/erase", "/replays/x/close", "/runs/x/end"),
    *("/settings/api-keys", "/settings/api-keys/x/revoke"),
)


def calls(name, mib):
    arguments = b'{"%b":[{"tool_calls":[{"function":{"arguments":"[%b[]]"}}]}]}'
    return {
        "tiny-messages": (lambda: listing(name, b"{}", mib), "values"),
        "many-messages": (lambda: listing(name, b"{}", 1), "200,000 messages"),
        "tiny-numbers": (lambda: listing(name, b"1.5", max(mib, 8)), "values"),
        "inside-a-string": (
            lambda: arguments % (name.encode(), repeated(b"[],", mib)),
            "values",
        ),
        "long-credential": (lambda: b'{"authorization_token":"%b"}' % repeated(b"k-", 1), "KiB"),
    }


@pytest.fixture
def ask(capped, scale):
    def ask(method, path, body, headers=None):
        with scale.within_a_second(capped.server.process.pid, f"{method} {path}"):
            return capped.call(method, path, body, headers)

    return ask


@pytest.fixture(scope="module")
def replay(capped):
    return capped.replay(**SUNNY)


@pytest.fixture(scope="module")
def routes(capped, replay):
    """Method, template and path of each route in the OpenAPI document, and of a model call."""
    listed = capped.get("/openapi.json")["paths"]
    found = [(method.upper(), path) for path, methods in listed.items() for method in methods]
    found += [
        ("POST", f"/v1/replays/{{replay_id}}{path}") for path in (*MODEL_CALLS, "/tools/call")
    ]
    assert {path for _, path in found} >= {*UPLOADS, PLAYGROUND, "/v1/traces", "/v1/logs"}
    return [
        (method, path, path.format(run="open", replay_id=replay))
        for method, path in found
        if path not in ("/healthz", "/openapi.json")
    ]


def of_each_reader(routes, scale):
    """All of them, or else one for each piece of code that reads a body."""
    some = ("/v1/replays", "/v1/runs", "/v1/traces", PLAYGROUND, CHAT)
    return [each for each in routes if scale.full or (each[0] == "POST" and each[1].endswith(some))]


def assert_too_large(got, path, cause):
    assert (path, got.status) == (path, 400 if path == PLAYGROUND else 413), got.body[:500]
    assert cause in got.body.decode(), path


def test_every_route_refuses_an_announced_size(ask, routes):
    for method, _, path in routes:
        got = ask(method, path, b"", {"content-length": str(65 * MIB)})
        assert_too_large(got, path, "64 MiB")


@pytest.mark.parametrize("encoding", only_whole(["gzip", "br", "zstd"], "gzip|br"))
def test_every_route_refuses_a_bomb(ask, scale, routes, encoding):
    bomb = zeros(encoding, 2048)
    for method, _, path in of_each_reader(routes, scale):
        got = ask(method, path, bomb, {"content-encoding": encoding})
        assert_too_large(got, path, "64 MiB")


def test_every_route_refuses_depth_and_numbers_of_values(ask, scale, routes):
    nested, crowded = deep(), listing("messages", b"{}", scale.mib)
    # A tape's route does not look at a body that is sent with another method.
    routes = [each for each in routes if each[0] in ("POST", "PUT") or each[1] not in UPLOADS]
    for method, _, path in routes:
        assert ask(method, path, nested).status in (400, 413), path
    for method, template, path in of_each_reader(routes, scale):
        got = ask(method, path, crowded)
        assert got.status in (400, 413), path
        assert b"values" in got.body or template in UPLOADS, path


@pytest.mark.parametrize("case", calls("", 0))
def test_a_model_call_is_refused_by_the_server(ask, scale, replay, case):
    for path, name in list(MODEL_CALLS.items())[: None if scale.full else 1]:
        make, cause = calls(name, scale.mib)[case]
        assert_too_large(ask("POST", f"/v1/replays/{replay}{path}", make()), path, cause)


@contextmanager
def started(module, **env):
    with subprocess.Popen(
        [sys.executable, "-m", f"tests.limits.{module}"],
        cwd=Path(__file__).parents[2],
        env=os.environ | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        cap(process.pid)
        yield process


def test_the_embedded_gateway_refuses_and_goes_on(scale, upstream):
    with started("agent") as agent:
        base, tools = agent.stdout.readline().split()
        cases = [(make, {}, cause) for make, cause in calls("messages", scale.mib).values()]
        cases += [(lambda: zeros("gzip", 2048), {"content-encoding": "gzip"}, "64 MiB")]
        for make, headers, cause in cases:
            body = make()
            with scale.within_a_second(agent.pid, cause):
                assert_too_large(send(body, base=base, headers=headers), CHAT, cause)
        got = send(listing("arguments", b"{}", scale.mib), "/tools/call", base=tools)
        assert_too_large(got, "tools", "values")
        assert upstream.requests == []
        assert send(chat("Hello"), base=base).status == 200
        # The embedded gateway keeps a body that is too deep as bytes.
        upstream.script(says("Hi"))
        assert send(deep(), base=base).text == "Hi"
        assert upstream.requests[-1].body == deep()
        assert "It was not sent" in agent.communicate()[1]


@pytest.mark.parametrize("case", only_whole(inputs.tape_records(0), "events"))
def test_an_uploaded_tape_is_refused(ask, scale, capped, case):
    make, cause = inputs.tape_records(scale.mib)[case]
    records = make()
    uploads = [("POST", "/v1/runs/open/steps", b"\n".join(records))]
    if scale.full:
        tape = inputs.tape(records)
        uploads += [("POST", "/v1/runs", tape), ("PUT", "/v1/runs/huge", tape)]
    for method, path, body in uploads:
        got = ask(method, path, body)
        assert got.status in (400, 413)
        assert cause in got.error["message"]
    assert capped.steps("open") == []


@pytest.mark.parametrize("signal", only_whole(["traces", "logs"], "logs"))
@pytest.mark.parametrize("case", inputs.json_batches(0))
def test_a_json_batch_is_refused(ask, scale, signal, case):
    make, cause = inputs.json_batches(scale.mib, signal)[case]
    got = ask("POST", f"/v1/{signal}", make())
    assert got.status == (413 if cause == "values" else 400)
    assert cause in got.json["message"]


@pytest.mark.parametrize("signal", only_whole(["traces", "logs"], "logs"))
@pytest.mark.parametrize(
    "case", only_whole(inputs.protobuf_batches(0, 0), "resources|events|spread")
)
def test_a_protobuf_batch_is_refused(ask, scale, signal, case):
    size = scale.mib - 2 if scale.full else 9
    make, status = inputs.protobuf_batches(size, {"traces": 9, "logs": 6}[signal])[case]
    got = ask("POST", f"/v1/{signal}", make(), {"content-type": "application/x-protobuf"})
    assert got.status == status
    assert {200: b"rejected", 400: b"not an OTLP request", 413: b"values"}[status] in got.body


def test_the_consoles_forms_are_refused(ask, capped):
    cookie = Visitor.of(capped).cookie
    headers = {"cookie": cookie, "origin": capped.server.url}
    bodies = [(b"&" * 60_000, {}, 400), (b"", {"content-length": str(5 * MIB)}, 413)]
    bodies += [(zeros("gzip", 32), {"content-encoding": "gzip"}, 413)]
    for path in FORMS:
        for body, more, status in bodies:
            got = ask("POST", f"/dashboard{path}", body, headers | more)
            assert (path, got.status) == (path, status)
            assert re.search("form (cannot be read|takes at most)", text_of(got))


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nx: "], ids=["url", "header"])
def test_an_endless_head_is_refused(capped, start):
    url = urlsplit(capped.server.url)
    with socket.create_connection((url.hostname, url.port), timeout=20) as connection:
        with suppress(ConnectionError):
            connection.sendall(start + b"a" * 100_000)
        assert connection.recv(1000).startswith(b"HTTP/1.1 431 ")


@pytest.fixture(scope="module")
def importer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    with started("importer", PLAYHEAD_STORE=str(folder / "store"), PLAYHEAD_URL="") as process:

        def run(path):
            print(path, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))

        run(folder / "missing")
        yield process.pid, run


@pytest.mark.parametrize(
    "name", only_whole(inputs.files(0), r"(?<!image).jsonl|otlp-(?!tiny-l)|bomb")
)
def test_a_file_is_refused(scale, importer, tmp_path, name):
    (pid, run), path = importer, tmp_path / name
    make, cause = inputs.files(scale.mib)[name]
    path.write_bytes(make())
    with scale.within_a_second(pid, name):
        status, _, message = run(path)
    path.unlink()
    assert status != 0
    assert cause in message


def test_a_file_past_the_size_limit_is_not_read(importer, tmp_path):
    path = tmp_path / "huge.har"
    with path.open("wb") as file:
        file.truncate(2048 * MIB)
    assert "more than 1,024 MiB" in importer[1](path)[2]


def test_other_replays_go_on_meanwhile(scale, capped, replay):
    hostile = [
        ("/v1/runs", inputs.tape(inputs.tape_records(0)["repeated-ranges"][0]())),
        ("/v1/traces", inputs.json_batches(0)["tiny-items"][0]()),
        (f"/v1/replays/{replay}/openai/v1{CHAT}", listing("messages", b"{}", scale.mib)),
    ]
    # Within the limits, and small enough to be read on the event loop.
    dense = b",".join([b'{"a":%d}' % number for number in range(85_000 if scale.full else 100)])
    hostile.append((f"/v1/replays/{replay}/openai/v1{CHAT}", b'{"messages":[%b]}' % dense))
    waits = []
    with ThreadPoolExecutor(len(hostile)) as threads:
        sent = [threads.submit(capped.call, "POST", *each) for each in hostile]
        while not waits or not all(each.done() for each in sent):
            other, began = capped.replay(), time.monotonic()
            assert capped.weather(other).status == 200
            waits.append(time.monotonic() - began)
            capped.call("DELETE", f"/v1/replays/{other}")
    assert [each.result().status for each in sent] == [413, 413, 413, 409]
    if scale.full:
        print(f"{max(waits):5.2f} s  the slowest of {len(waits)} other replays")
        assert max(waits) < 1


def test_refused_input_is_not_kept(capped, importer, tmp_path):
    """A failure's traceback would hold each body until the garbage collector ran."""
    body, processes = listing("log", b"{}", 16), (capped.server.process.pid, importer[0])
    before = [psutil.Process(pid).memory_info().rss for pid in processes]
    for number in range(8):
        assert capped.call("POST", "/v1/traces", body).status == 413
        (tmp_path / f"{number}.har").write_bytes(body)
    assert importer[1](tmp_path)[2].count("values") == 8
    after = [psutil.Process(pid).memory_info().rss for pid in processes]
    assert max(now - then for now, then in zip(after, before, strict=True)) < 5 * len(body)
