"""A client with sockets of its own is served, or else named in a recording and refused after it."""

import asyncio
import importlib
import socket
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

import playhead
from tests.sdk import bare_clients as bare
from tests.support.wire import CHAT, chat, record, send, steps

Q = chat("q")
ASK = bare.request(f"/v1{CHAT}")
CLIENTS = [bare.by_socket, bare.by_name, bare.by_asyncio, bare.by_uvloop]


def refused():
    return pytest.raises(playhead.RecordingError, match="was not sent: no hook covers")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def received(listener):
    with listener.accept()[0] as link:
        return link.recv(999)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_recording_names_it_and_a_replay_fails_though_it_goes_on(upstream, client):
    at = bare.address(upstream.url)
    warns = pytest.warns(UserWarning, match=f"{at[1]} were not recorded")
    with warns, playhead.record("run"):
        send(Q)
        assert b"You said: bare" in client(at, ASK)
    with refused(), playhead.replay("run"):
        send(Q)
        with suppress(OSError):
            client(at, ASK)
    assert len(upstream.requests) == 2


def test_it_sends_nothing_to_a_provider_that_is_set_later(upstream, listener, monkeypatch):
    record(Q)
    with refused(), playhead.replay("run"):
        send(Q)
        monkeypatch.setenv("OPENAI_BASE_URL", "http://{}:{}".format(*listener.getsockname()))
        with pytest.raises(ConnectionRefusedError):
            bare.by_socket(listener.getsockname(), ASK)
    assert received(listener) == b""


@pytest.mark.parametrize(
    ("opening", "target"),
    [
        (b"", "http://shop.test/refund"),
        (b"CONNECT shop.test:80 HTTP/1.1\r\n\r\n", "/refund"),
        (b"\x05\x01\x00", "/refund"),
    ],
)
def test_it_sends_no_request_through_a_proxy_on_this_machine(upstream, listener, opening, target):
    record(Q)
    with refused(), playhead.replay("run"):
        send(Q)
        link = socket.create_connection(listener.getsockname())
        link.sendall(opening)
        with pytest.raises(ConnectionRefusedError, match=r"A call to shop\.test was"):
            bare.exchange(link, bare.request(target, [("host", "shop.test")]))
    assert received(listener) == opening


def test_a_replay_that_it_leaves_unfinished_says_why(upstream):
    record(Q)
    fails = pytest.raises(playhead.TapeMismatch, match="no hook covers")
    with fails, playhead.replay("run"), suppress(OSError):
        bare.by_socket(bare.address(upstream.url), ASK)


def test_a_fork_refuses_it(upstream):
    record(Q)
    with refused(), playhead.fork("run", at=0, response="edited"):
        send(Q)
        with suppress(OSError):
            bare.by_socket(bare.address(upstream.url), ASK)
    assert len(upstream.requests) == 1


def test_it_is_refused_once_its_replay_has_ended(upstream):
    def late():
        go.wait()
        with suppress(OSError):
            bare.by_socket(bare.address(upstream.url), ASK)

    record(Q)
    go = threading.Event()
    with playhead.replay("run"):
        send(Q)
        (thread := threading.Thread(target=late)).start()
    go.set()
    thread.join()
    assert len(upstream.requests) == 1


def test_it_reaches_the_session_a_local_server_and_what_is_bypassed(upstream, listener):
    record(chat("bare"))
    at = bare.address(upstream.url)
    with playhead.replay("run", bypass=[f"{at[0]}:{at[1]}"]) as block:
        path = f"/{block.url.rpartition('/')[2]}/openai/v1{CHAT}"
        assert b"You said: bare" in bare.by_asyncio(bare.address(block.url), bare.request(path))
        with socket.create_connection(listener.getsockname()) as own:
            own.sendall(bare.request("/refund"))
        bare.by_name(at, ASK)
    assert received(listener) == bare.request("/refund")
    assert len(upstream.requests) == 2


def test_a_hooked_call_to_the_providers_port_opens_no_way_for_it(provider, monkeypatch):
    async def look():
        async with httpx.AsyncClient(verify=False) as client:
            await client.get(f"{provider.url}/health")
        with pytest.raises(ConnectionRefusedError):
            await bare.streams(bare.address(provider.url), ASK)

    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    record(Q)
    with refused(), playhead.replay("run"):
        send(Q)
        asyncio.run(look())


def test_dspys_client_is_recorded_and_served(upstream, listener, tmp_path, monkeypatch):
    name = "dspy._vendor.lm15.transports"
    (folder := tmp_path / "dspy/_vendor/lm15").mkdir(parents=True)
    code = f"from {bare.__name__} import lm15\nglobals().update(vars(lm15(__name__)))"
    (folder / "transports.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    asked = SimpleNamespace(method="POST", url=f"{upstream.url}/v1{CHAT}", headers=[])

    def agent(proxy=None):
        client = importlib.import_module(name).StdlibTransport(proxy)
        return client.stream(asked).body, asyncio.run(client._do_stream(asked)).body

    try:
        with playhead.record("run"):
            recorded = agent()
        for proxy in (None, listener.getsockname()):
            with playhead.replay("run"):
                assert agent(proxy) == recorded
    finally:
        for each in [each for each in sys.modules if each.split(".")[0] == "dspy"]:
            del sys.modules[each]
    assert (len(steps()), len(upstream.requests)) == (2, 2)
