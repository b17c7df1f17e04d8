"""Libraries that speak HTTP in native code, in a block's own process."""

import ctypes.util
import fcntl
import os
import select
import socket
import sys
import time

import pytest

import playhead
from tests.support.far_host import far_socket, listening_socket, outside_address
from tests.support.needs import need
from tests.support.shop import Shop
from tests.support.wire import steps
from tests.world.test_hooks import output
from tests.world.test_left_running import answer_slowly
from tests.world.test_next_block import note

# Playhead does not know this client by any name. Its handle lasts from block to block.
LIBCURL = """
import ctypes, ctypes.util, sys, playhead
curl = ctypes.CDLL(ctypes.util.find_library("curl"))
curl.curl_easy_init.restype = ctypes.c_void_p
handle = ctypes.c_void_p(curl.curl_easy_init())
URL, POST_FIELDS = 10002, 10015
curl.curl_easy_setopt(handle, URL, sys.argv[1].encode())
curl.curl_easy_setopt(handle, POST_FIELDS, b"order=7")
def refund():
    assert curl.curl_easy_perform(handle) == 0
with playhead.record("run"): refund()
with playhead.replay("run"): refund()
refund()
"""
BAML = """
import os, sys, baml_py, playhead
source = '''
client<llm> Model {
  provider openai
  options {
    model "gpt-4o-mini"
    api_key env.OPENAI_API_KEY
    base_url BASE_URL
  }
}
function Ask(question: string) -> string {
  client Model
  prompt #"{{ _.role("user") }} {{ question }}"#
}
'''.replace("BASE_URL", sys.argv[1])
runtime = baml_py.BamlRuntime.from_files("baml_src", {"baml_src/a.baml": source}, dict(os.environ))
def ask():
    # As its generated client calls it.
    given = runtime.create_context_manager(), None, None, [], os.environ.copy(), {}, None, None
    assert runtime.call_function_sync("Ask", {"question": "Hello?"}, *given).is_ok()
for step in sys.argv[2:]:
    if step == "ask":
        ask()
    elif step == "unset":
        del os.environ["OPENAI_BASE_URL"]
    else:
        with getattr(playhead, step)("run"):
            ask()
"""


def test_a_client_that_reads_the_proxy_variables_needs_no_name(tmp_path):
    need(ctypes.util.find_library("curl"), "libcurl is not installed")
    with Shop(tmp_path, tls=False) as shop:
        said = output(sys.executable, "-c", LIBCURL, f"{shop.url}/refund")
        assert (said.count('"number": 1'), said.count('"number": 2')) == (2, 1)
        assert len(shop.visits) == 2


@pytest.mark.real_agent
@pytest.mark.parametrize(
    ("has_variable", "order"),
    [(False, "record replay ask"), (True, "ask record unset replay")],
)
def test_baml_is_recorded_and_replayed_in_a_block(steady, has_variable, order):
    url = "env.OPENAI_BASE_URL" if has_variable else f'"{os.environ["OPENAI_BASE_URL"]}"'
    quiet = os.environ | {"BAML_LOG": "off"}
    output(sys.executable, "-c", BAML, url, *order.split(), env=quiet)
    assert (len(steady.requests), len(steps("run"))) == (2, 1)


@pytest.fixture
def older_connection():
    """It has no mark, like any that was made before the hooks were in place."""
    with listening_socket(outside_address(), 8080), socket.socket() as link:
        fcntl.fcntl(link, fcntl.F_SETFL, 0)
        link.connect((outside_address(), 8080))
        yield link


def test_an_older_connection_is_named_once_native_code_uses_it(older_connection):
    with pytest.warns(UserWarning, match="by native code"), playhead.record("run"):
        note("first"), os.write(older_connection.fileno(), bytes(200))
    with pytest.raises(playhead.UsageError, match="native code called"), playhead.replay("run"):
        pytest.fail("The block ran.")


def test_an_older_connection_may_ping_or_be_pythons(older_connection):
    for block in (playhead.record, playhead.replay):
        with block("run"):
            note("first"), os.write(older_connection.fileno(), bytes(39))
    with playhead.replay("run"):
        note("first"), older_connection.sendall(bytes(200))
    assert older_connection.send(b"not cut") == 7


def test_a_connection_that_native_code_has_accepted_is_no_call(older_connection):
    near = older_connection.getsockname()[0]
    with socket.create_server((near, 0)) as server, far_socket() as client:
        client.bind(("", 7701))
        with playhead.record("run"):
            note("first")
        with playhead.replay("run"):
            client.connect(server.getsockname())
            note("first"), (accepted := server._accept()[0])
    os.close(accepted)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path, tls=False) as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        shop.routes["/refund"] = lambda handler: (time.sleep(0.2), answer_slowly(handler))
        yield shop


def test_a_request_that_has_left_is_not_cut_since_its_client_would_repeat_it(older_connection):
    def agent():
        note("first"), os.write(older_connection.fileno(), bytes(200)), time.sleep(0.05)
        raise KeyError("its own")

    with playhead.record("run"):
        note("first")
    with pytest.raises(KeyError, match="native code made a live call"), playhead.replay("run"):
        agent()
    assert older_connection.send(b"not cut") == 7


@pytest.mark.whole
@pytest.mark.parametrize(
    ("port", "library", "is_refused"),
    [(7700, "json", True), (7700, "psycopg", False), (9000, "psycopg", True)],
)
def test_an_unusual_port_is_left_only_to_a_databases_driver(agent, port, library, is_refused):
    with listening_socket(outside_address(), port) as host:
        connect = f"__import__('native').connects('{outside_address()}:{port}') * 0"
        agent("record", tool="0")
        ran = agent("replay", tool=f"__import__({library!r}) and {connect}")
        assert ("was not let through" in ran.stderr) == is_refused, ran.stderr
        assert bool(select.select([host], [], [], 0)[0]) != is_refused


@pytest.mark.whole
def test_a_recording_names_the_native_calls_of_its_agent(agent, shop):
    said = agent("record", tool="__import__('native').refund() * 0").stderr
    assert f"{outside_address()} by native code were not recorded" in said
    assert "by native code" not in agent("record", tool="call('/refund', {})").stderr
