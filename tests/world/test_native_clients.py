"""Libraries that speak HTTP in native code, in a block's own process."""

import ctypes.util
import fcntl
import os
import socket
import sys

import pytest

import playhead
from tests.support.far_host import listening_socket, outside_address
from tests.support.needs import need
from tests.support.shop import Shop
from tests.support.wire import steps
from tests.world.test_hooks import output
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
