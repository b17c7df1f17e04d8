"""The proxy under kills, bad certificates, huge bodies, strangers and broken connections."""

import gzip
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection, IncompleteRead
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import psutil
import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.faults.outside import proxied
from tests.faults.support import WHOLE, Load, eventually
from tests.faults.test_keys import stored
from tests.support.needs import need
from tests.support.shop import Shop
from tests.support.sockets import SocketProvider
from tests.support.wire import command, steps

pytestmark = pytest.mark.usefixtures("steady")

RECORD, REPLAY, FORK = ("record", "--name", "run"), ("replay", "run"), ("fork", "run", "--at", "0")
MIB = 2**20


def files_hold_a_private_key():
    folders = Path(), Path(os.environ["PLAYHEAD_STORE"])
    contents = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(OSError):
            contents.append(path.read_bytes())
    assert any(b"BEGIN CERTIFICATE" in each for each in contents)
    return any(b"PRIVATE KEY" in each for each in contents)


def test_a_kill_loses_no_answer_and_leaves_no_key(shop, store, dice):
    for round_ in range(25 if WHOLE else 1):
        had = set()
        with proxied(shop, "record", "--name", f"run-{round_}") as agent:

            def refund(number, agent=agent, had=had):
                had.add(json.loads(agent.call(f"/refund/{number}.", b"1").content)["path"])

            with Load(refund) as load:
                load.advance(dice.randint(3, 20))
                assert not files_hold_a_private_key()
                family = psutil.Process(agent.victim.process.pid).children(recursive=True)
                agent.victim.process.kill()
                agent.victim.process.wait()
            eventually(lambda family=family: not any(map(is_alive, family)))
        tape = command("export", f"run-{round_}", "-o", "-").out
        assert [path for path in had if path not in tape] == []
        assert not files_hold_a_private_key()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.whole
def test_a_kill_loses_no_answer_of_a_websocket(shop, dice, tmp_path):
    for round_ in range(25 if WHOLE else 1):
        had, name = set(), f"run-{round_}"
        with (
            SocketProvider(tmp_path) as model,
            proxied(shop, "record", "--name", name, OPENAI_BASE_URL=model.url) as agent,
        ):

            def ask(number, url=f"ws{agent.base[4:]}/responses", had=had):
                with suppress(WebSocketException), connect(url) as link:
                    link.send(json.dumps({"type": "response.create", "model": "m", "input": "?"}))
                    while (event := json.loads(link.recv(30)))["type"] != "response.completed":
                        pass
                    had.add(event["response"]["output"][0]["content"][0]["text"])

            with Load(ask) as load:
                load.advance(dice.randint(3, 20))
                agent.victim.kill()
        assert had
        assert had <= {step["output"] for step in steps(name) if step["status"] == "ok"}


def test_a_bad_certificate_is_never_accepted(shop, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    own = ssl.create_default_context(cafile=shop.authority)
    with proxied(shop, *RECORD) as agent:
        with pytest.raises(ssl.SSLCertVerificationError):
            agent.call("/order")
        assert shop.visits == []
        assert agent.call("/order", context=own).status == 200
        assert f"the calls to {shop.host} were not recorded" in agent.finish()
    with proxied(shop, *FORK) as agent:
        assert agent.call("/order").status == 502
        assert "does not trust its certificate" in agent.finish()
    assert len(shop.visits) == 1


@pytest.mark.whole
def test_a_client_that_rejects_the_authority(shop):
    pinned = ssl.create_default_context(cafile=shop.authority)

    def gets_through(agent):
        with suppress(OSError):
            return agent.call("/order", context=pinned).status == 200
        return False

    with proxied(shop, *RECORD) as agent:
        assert [gets_through(agent) for _ in range(3)] == [False, True, True]
        summary = agent.finish()
    assert f"the calls to {shop.host} were not recorded" in summary
    assert "does not trust Playhead's certificate" in summary
    with proxied(shop, *REPLAY) as agent:
        assert not any(gets_through(agent) for _ in range(3))
        assert f"refused CONNECT {shop.host}" in agent.finish()
    assert len(shop.visits) == 2


@pytest.mark.whole
@pytest.mark.parametrize("tries_again", [False, True])
def test_a_client_that_hangs_up_on_the_certificate(shop, tries_again):
    with proxied(shop, *RECORD) as agent:
        with socket.create_connection((agent.proxy.hostname, agent.proxy.port), 30) as link:
            login = b64encode(f"playhead:{agent.proxy.password}".encode()).decode()
            head = f"CONNECT {shop.host} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n"
            link.sendall(head.encode()), link.recv(4096)
            sent = ssl.MemoryBIO()
            with suppress(ssl.SSLWantReadError):
                client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, False, "shop")
                client.do_handshake()
            link.sendall(sent.read()), link.recv(4096)
        assert not tries_again or agent.call("/order").status == 200
        summary = agent.finish()
    assert ("hung up on Playhead's certificate" in summary) != tries_again


@pytest.mark.whole
def test_a_client_that_verifies_after_the_handshake(shop):
    unchecked = ssl.create_default_context()
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE

    def is_the_hosts_own(agent):
        with closing(HTTPSConnection(agent.proxy.netloc.split("@")[1], context=unchecked)) as link:
            login = b64encode(f"playhead:{agent.proxy.password}".encode()).decode()
            link.set_tunnel(shop.host, headers={"Proxy-Authorization": f"Basic {login}"})
            link.connect()
            is_own = b"Playhead" not in link.sock.getpeercert(binary_form=True)
        time.sleep(0.05)
        return is_own

    with proxied(shop, *RECORD) as agent:
        assert [is_the_hosts_own(agent) for _ in range(3)] == [False, False, True]
        assert "does not trust Playhead's certificate" in agent.finish()


@pytest.mark.whole
def test_http2_without_tls_is_tunnelled_in_a_recording_only(shop, tmp_path):
    def greet(agent, host):
        with socket.create_connection((agent.proxy.hostname, agent.proxy.port), 30) as link:
            login = b64encode(f"playhead:{agent.proxy.password}".encode()).decode()
            head = f"CONNECT {host} HTTP/1.1\r\nproxy-authorization: Basic {login}\r\n\r\n"
            link.sendall(head.encode())
            link.recv(4096)
            link.sendall(b"PRI * HTTP/2.0\r\n\r\n")
            with suppress(ConnectionResetError), link.makefile("rb") as answer:
                return answer.read()
        return b""

    with Shop(tmp_path, tls=False) as plain:
        with proxied(shop, *RECORD) as agent:
            assert b"Invalid HTTP version" in greet(agent, plain.host)
            assert "speaks only HTTP/2" in agent.finish()
        with proxied(shop, *REPLAY) as agent:
            assert greet(agent, plain.host) == b""


def peak_memory(agent):
    status = Path(f"/proc/{agent.victim.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@pytest.mark.parametrize("kind", ["plain", "bomb", "bomb that was not asked for"])
@pytest.mark.whole
def test_a_download_past_the_limit_is_passed_on_in_flat_memory(shop, kind):
    need(psutil.LINUX, "peak memory is read from /proc")
    size = (512 if WHOLE else 48) * MIB
    body = bytes(size) if kind == "plain" else gzip.compress(bytes(size), 1 if size < 1e8 else 9)
    packed = [] if kind == "plain" else [("content-encoding", "gzip")]
    shop.routes["/big"] = lambda handler: handler.reply(body, headers=packed)
    accepted = {"accept-encoding": "gzip"} if kind == "bomb" else {}
    with proxied(shop, *RECORD, PLAYHEAD_MAX_DOWNLOAD_MIB="1") as agent:
        agent.call("/order")
        before = peak_memory(agent)
        assert agent.call("/big", headers=accepted).content == body
        assert peak_memory(agent) - before < 24 * MIB
        assert f"{shop.url}/big were not recorded" in agent.finish()
    assert len(stored()) < 2 * MIB
    with proxied(shop, *REPLAY) as agent:
        assert agent.call("/big", headers=accepted).status == 403
        assert "PLAYHEAD_MAX_DOWNLOAD_MIB" in agent.finish()
    assert len(shop.visits) == 2


@pytest.mark.whole
def test_an_oversized_request_is_not_sent(shop):
    with proxied(shop, *RECORD, PLAYHEAD_MAX_BODY_MIB="1") as agent:
        assert agent.call("/upload", bytes(2 * MIB)).status == 413
        assert agent.call("/upload", iter([bytes(MIB)] * 2)).status == 413
        assert "PLAYHEAD_MAX_BODY_MIB" in agent.finish()
    assert (agent.status, shop.visits) == (1, [])


def test_the_proxy_serves_no_other_process(shop):
    with proxied(shop, *RECORD) as agent:
        logins = ["", "Basic", "Basic !", "Basic cGxheWhlYWQ6", "Basic cGxheWhlYWQ6d3Jvbmc="]
        lines = [
            f"CONNECT {shop.host}",
            f"GET {shop.url}/order",
            f"GET /wrong/via/https/{shop.host}/",
        ]
        for line, login in ((line, login) for line in lines for login in logins):
            with socket.create_connection((agent.proxy.hostname, agent.proxy.port), 30) as link:
                given = f"proxy-authorization: {login}\r\n" if login else ""
                link.sendall(f"{line} HTTP/1.1\r\nhost: {shop.host}\r\n{given}\r\n".encode())
                assert link.recv(12)[9:] == (b"404" if "via" in line else b"407")
        assert shop.visits == []
        assert agent.call("/order").status == 200


class UsersProxy(StreamRequestHandler):
    """It leads only to the shop."""

    def handle(self):
        self.server.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        with socket.create_connection(self.server.shop.server_address) as host:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(host, self.connection), daemon=True).start()
            copy(self.connection, host)


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


@pytest.mark.parametrize("is_excepted", [False, True])
@pytest.mark.whole
def test_the_users_own_proxy_is_honoured(shop, is_excepted):
    with ThreadingTCPServer(("127.0.0.1", 0), UsersProxy) as own:
        own.heads, own.shop, own.daemon_threads = [], shop, True
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HTTPS_PROXY": f"http://me:pw@127.0.0.1:{own.server_address[1]}"}
        env["NO_PROXY"] = shop.server_address[0] if is_excepted else "example.invalid"
        with proxied(shop, *RECORD, **env) as agent:
            assert agent.call("/order").status == 200
            agent.finish()
        own.shutdown()
    assert ["Basic bWU6cHc=" in head for head in own.heads] == ([] if is_excepted else [True])
    assert "proxy-authorization" not in map(str.lower, shop.visits[0].headers)
    assert "/order" in command("export", "run", "-o", "-").out


@pytest.mark.whole
def test_streams_and_hang_ups(shop):
    read, left = threading.Event(), threading.Event()

    def events(handler):
        handler.close_connection = True
        head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked"
        handler.wfile.write(f"{head}\r\n\r\n9\r\ndata: 1\n\n\r\n".encode())
        if handler.path == "/whole":
            read.wait(30)
            handler.wfile.write(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n")
        elif handler.path == "/endless":
            with suppress(OSError):
                handler.rfile.read(1)
            left.set()

    shop.routes |= dict.fromkeys(["/whole", "/cut", "/endless"], events)
    shop.routes["/silent"] = lambda handler: setattr(handler, "close_connection", True)
    for verb in (RECORD, REPLAY):
        with proxied(shop, *verb) as agent:
            for path in ("/whole", "/endless"):
                with agent.connect() as link:
                    link.request("GET", path)
                    with link.getresponse() as answer:
                        assert answer.read(9) == b"data: 1\n\n"
                        read.set()
                        assert path == "/endless" or answer.read() == b"data: 2\n\n"
            assert left.wait(30)
            with pytest.raises(IncompleteRead):
                agent.call("/cut")
            with pytest.raises((OSError, HTTPException)):
                agent.call("/silent", b"1")
            summary = agent.finish()
        assert agent.status == 0, summary
    assert len(shop.visits) == 4


@pytest.mark.whole
def test_an_upload_that_outlasts_the_start_of_its_answer(shop, tmp_path):
    def count(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n<")
        handler.wfile.write(b"%d>" % b"".join(iter(handler.rfile.readline, b"0\r\n")).count(b"x"))

    with Shop(tmp_path, tls=False, address="127.0.0.1") as own, proxied(shop, *RECORD) as agent:
        own.routes["/count"] = count
        with socket.create_connection((agent.proxy.hostname, agent.proxy.port), 30) as link:
            target = f"/{agent.proxy.password}/via/http/{own.host}/count"
            link.sendall(f"POST {target} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".encode())
            while not link.recv(4096).endswith(b"<"):
                pass
            for piece in [b"1\r\nx\r\n"] * 5 + [b"0\r\n\r\n"]:
                link.sendall(piece)
                time.sleep(0.005)
            assert link.recv(4096) == b"5>"


@pytest.mark.whole
def test_curl_and_git(shop, cli, tmp_path):
    need(shutil.which("curl") and shutil.which("git"), "curl or git is not installed")
    env = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    make = (
        "git init -q origin && cd origin && echo contents >file && git add file &&"
        " git -c user.name=A -c user.email=a@example.invalid commit -qm First"
    )
    subprocess.run(make, shell=True, check=True, env=os.environ | env)

    def git(handler):
        body = shop.visits[-1].body
        options = [] if body else ["--advertise-refs"]
        pack = ["git", "upload-pack", "--stateless-rpc", *options, tmp_path / "origin"]
        version = {"GIT_PROTOCOL": handler.headers["git-protocol"]}
        output = subprocess.check_output(pack, input=body, env=os.environ | env | version)
        kind = "result" if body else "advertisement"
        handler.reply(output, headers=[("content-type", f"application/x-git-upload-pack-{kind}")])

    shop.routes |= dict.fromkeys(["/repo/info/refs", "/repo/git-upload-pack"], git)
    script = (
        'set -e; curl -fsS --compressed "$SHOP_URL/order"; curl -fsS -F a=1 "$SHOP_URL/refund";'
        ' rm -rf clone; git clone -q "$SHOP_URL/repo" clone; cat clone/file'
    )
    recording = cli(*RECORD, "--", "sh", "-c", script, env=env)
    assert (recording.returncode, recording.stdout[-9:]) == (0, "contents\n"), recording.stderr
    shop.visits.clear()
    replay = cli(*REPLAY, "--", "sh", "-c", script, env=env)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert shop.visits == []
