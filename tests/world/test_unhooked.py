"""A client with no hook repeats no request to another machine, whichever process it is in."""

import multiprocessing
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest
from msgspec import structs

import playhead
from playhead.providers.parse_cache import ParseCache
from playhead.tape_files.files import parse_tape, write_tape
from tests.support.far_host import listening_socket, outside_address
from tests.support.needs import slow
from tests.support.shop import Shop
from tests.support.wire import CHAT, chat, exported, record, send
from tests.world import unhooked_clients as clients
from tests.world.test_next_block import note

NODE = """
const [kind, url] = process.argv.slice(1);
const { hostname: host, port, protocol } = new URL(url);
const open = () => require(protocol === "https:" ? "tls" : "net").connect({ host, port });
if (kind === "http2") {
  const client = require("http2").connect(url, { createConnection: open });
  client.request({ ":method": "POST", ":path": "/refund" }).end(process.exit);
} else {
  open().on("error", () => {}).on("data", () => process.exit()).write(kind);
}
"""


def by_child(url):
    subprocess.run([sys.executable, "-P", clients.__file__, url], check=True)


def by_worker(url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(clients.by_socket, url).result()


def by_node(url):
    subprocess.run(["node", "-e", NODE, clients.REFUND, url], check=True)


@contextmanager
def recording():
    with pytest.warns(UserWarning, match="no hook covers"), playhead.record("run"):
        yield note("own")


@contextmanager
def refusing():
    fails = pytest.raises(playhead.RecordingError, match=r"was not sent: no hook covers.*bypass")
    with fails, playhead.replay("run"):
        yield note("own")


@pytest.fixture
def far_listener():
    with listening_socket(outside_address()) as listener:
        yield listener


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("tls", [True, slow(False)])
@pytest.mark.parametrize(
    "refund",
    [
        clients.by_httpcore,
        clients.by_asyncio,
        clients.by_uvloop,
        by_worker,
        slow(by_child),
        slow(by_node),
    ],
)
def test_a_replay_fails_and_sends_nothing_unless_it_is_bypassed(tmp_path, monkeypatch, refund, tls):
    with Shop(tmp_path, tls) as shop:
        for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS") * tls:
            monkeypatch.setenv(name, str(shop.authority))
        with recording():
            refund(shop.url)
        with refusing():
            refund(shop.url)
        assert len(shop.writes) == 1
        with playhead.replay("run", bypass=[shop.host]):
            note("own"), refund(shop.url)
        assert len(shop.writes) == 2


@pytest.mark.whole
def test_the_command_line_names_it_and_then_fails(agent, shop):
    tool = f"__import__('runpy').run_path({clients.__file__!r})['by_socket']({shop.url!r})"
    recorded = agent("record", "--name", "run", tool=tool)
    assert (recorded.returncode, f"{shop.host} were not recorded" in recorded.stderr) == (0, True)
    replayed = agent("replay", "run", tool=tool)
    assert (replayed.returncode, f"--bypass {shop.host}" in replayed.stderr) == (1, True)
    assert len(shop.writes) == 1


def test_a_connection_that_a_recording_left_open_takes_no_request(shop):
    with clients.connect(shop.url) as link:
        with recording():
            clients.ask(link)
        with refusing(), pytest.raises(ConnectionRefusedError):
            clients.ask(link)
    assert len(shop.writes) == 1


@pytest.mark.whole
def test_node_opens_no_http2_stream_on_a_connection_of_its_own(far_listener):
    url = "http://{}:{}".format(*far_listener.getsockname())
    with playhead.record("run"):
        note("own")
    with refusing():
        ran = subprocess.run(["node", "-e", NODE, "http2", url], capture_output=True, check=False)
    assert b"no hook covers" in ran.stderr


def test_other_protocols_port_checks_and_telemetry_do_not_fail_a_replay(
    upstream, shop, far_listener
):
    record(chat("q"))
    with playhead.replay("run"):
        send(chat("q"))
        with socket.create_connection(far_listener.getsockname()) as link:
            link.sendall(b"SSH-2.0-client\r\n")
        with clients.connect(shop.url) as link:
            link.sendall(b"EHLO me\r\n")
            assert link.recv(999)
        for url in (shop.url, upstream.url):
            clients.connect(url).close()
        clients.by_socket(shop.url, clients.REFUND.replace(b"/refund", b"/v1/traces"))
    with far_listener.accept()[0] as link:
        assert (link.recv(99), shop.visits) == (b"SSH-2.0-client\r\n", [])


def test_a_run_from_before_outside_calls_lets_all_but_a_model_call_pass(upstream, shop, tmp_path):
    record(chat("q"))
    tape = parse_tape(exported().encode(), "old", ParseCache())
    tape.info = structs.replace(tape.info, captures_outside=False)
    write_tape(tape, path := tmp_path / "old.jsonl")
    with pytest.raises(playhead.RecordingError, match="no hook"), playhead.replay(path):  # noqa: PT012
        send(chat("q"))
        clients.by_socket(shop.url)
        clients.by_socket(shop.url, clients.REFUND.replace(b"/refund", f"/v1{CHAT}".encode()))
    assert [visit.path for visit in shop.visits] == ["/refund"]
