"""Clients that ignore the variables are captured, in a block and in its child processes."""

import json
import multiprocessing
import os
import shutil
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import boto3
import dotenv
import httpx
import openai
import pytest
import requests
import urllib3

import playhead
from tests.support.needs import need
from tests.support.shop import Shop
from tests.support.wire import chat, steps
from tests.world import clients

NODE_CLIENTS = Path(__file__).with_name("clients.mjs")
NODES = sorted(
    {os.path.realpath(it) for p in os.get_exec_path() if (it := shutil.which("node", path=p))}
)


def twice(agent, *servers):
    """What the agent gets in a recording, once its replay has got the same and reached nothing."""
    with playhead.record("run"):
        recorded = agent()
    visits = [list(server.visits) for server in servers]
    with playhead.replay("run"):
        assert agent() == recorded
    assert [server.visits for server in servers] == visits
    return recorded


def output(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


def redirecting(shop):
    headers = [("location", "/receipt"), ("set-cookie", "theme=dark")]
    shop.routes["/refund"] = lambda handler: handler.reply(b"", 303, headers)


@pytest.mark.parametrize("name", clients.NAMES)
def test_a_client_in_a_block_keeps_its_urls_redirects_and_cookies(shop, name):
    redirecting(shop)
    url, text = twice(lambda: clients.refund(name, shop.url, shop.authority), shop)
    assert (url, json.loads(text)["path"]) == (f"{shop.url}/receipt", "/receipt")
    refund, receipt = shop.visits
    assert (refund.body, refund.headers["host"]) == (clients.BODY, shop.host)
    assert receipt.headers.get("cookie") == (None if name == "urllib3" else "theme=dark")


@pytest.mark.parametrize("name", clients.NAMES)
def test_a_host_that_only_the_client_trusts_works_in_a_recording(shop, tmp_path, name):
    with Shop(tmp_path) as private:
        with pytest.warns(UserWarning, match="were not recorded"), playhead.record("run"):  # noqa: PT031
            clients.refund("urllib", shop.url, shop.authority)
            assert "number" in clients.refund(name, private.url, private.authority)[1]
        assert [visit.body for visit in private.writes] == [clients.BODY]


@pytest.mark.whole
def test_every_client_is_captured_in_a_child_process(shop):
    redirecting(shop)
    command = sys.executable, "-P", clients.__file__, shop.url, shop.authority, *clients.NAMES
    got = json.loads(twice(lambda: output(*command, env=dict(os.environ)), shop))
    assert [url for url, _ in got] == [f"{shop.url}/receipt"] * len(clients.NAMES)


def test_a_python_without_playhead_is_captured_and_keeps_its_sitecustomize(shop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("NAME = 'their own'")
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    code = f"""if 1:
        import importlib.util, runpy, sitecustomize
        print(sitecustomize.NAME, importlib.util.find_spec("playhead"))
        refund = runpy.run_path({clients.__file__!r})["refund"]
        print(refund("http_client", {shop.url!r}, {str(shop.authority)!r}))
    """
    python, own = tmp_path / "venv/bin/python", {"PYTHONPATH": str(tmp_path)}
    said = twice(lambda: output(python, "-c", code, env=own, cwd=tmp_path), shop)
    assert said.startswith("their own None\n")


@pytest.mark.parametrize("node", NODES)
def test_node_is_captured_without_a_warning(shop, node):
    shop.routes["/refund"] = lambda handler: handler.reply(b"", 303, [("location", "/receipt")])
    command = node, NODE_CLIENTS, f"{shop.url}/refund", "fetch", "request", "http2"
    assert twice(lambda: output(*command), shop).startswith(f'["{shop.url}/receipt"')
    assert [visit.body for visit in shop.writes] == [b"fetch", b"request", b"http2"]


@pytest.mark.parametrize("name", ["fetch", "request"])
def test_node_calls_a_host_by_itself_that_only_it_trusts(shop, tmp_path, name):
    need(NODES, "Node is not installed")
    with Shop(tmp_path) as private:
        trusting = {"NODE_EXTRA_CA_CERTS": str(private.authority)}
        with pytest.warns(UserWarning, match="were not recorded"), playhead.record("run"):  # noqa: PT031
            requests.get(shop.url)
            assert "number" in output(NODES[0], NODE_CLIENTS, private.url, name, env=trusting)
        assert [visit.body for visit in private.visits] == [name.encode()]


def test_curl_is_captured_however_it_is_started(shop, tmp_path):
    need(shutil.which("curl"), "curl is not installed")

    def agent():
        assert os.system(f"curl -sS -d 1 {shop.url}/refund > {tmp_path}/got") == 0
        return (tmp_path / "got").read_text() + output("curl", "-sS", f"{shop.url}/order")

    assert twice(agent, shop).count("number") == 2


@pytest.mark.parametrize("name", ["primp", "curl_cffi"])
@pytest.mark.whole
def test_a_client_in_native_code_is_captured_and_free_again_afterwards(shop, name):
    code = f"""if 1:
        import playhead, {name}
        def agent(): print({name}.post({shop.url!r}).json()["number"])
        with playhead.record("run"): agent()
        with playhead.replay("run"): agent()
        agent()
    """
    trusting = os.environ | {"REQUESTS_CA_BUNDLE": str(shop.authority)}
    assert output(sys.executable, "-c", code, env=trusting).split() == ["1", "1", "2"]


def test_this_machine_is_reached_directly_but_for_mcp(shop, tmp_path):
    code = """if 1:
        import httpx, requests, sys, urllib.request
        for get in (httpx.get, requests.get, urllib.request.urlopen):
            print(get(sys.argv[1]).headers["keep-alive"])
    """
    with Shop(tmp_path, tls=False, address="127.0.0.1") as own:
        # No proxy passes this header on.
        own.routes["/"] = lambda handler: handler.reply({}, headers=[("keep-alive", "direct")])
        with playhead.record("run"):
            requests.get(shop.url)
            assert output(sys.executable, "-c", code, own.url).split() == ["direct"] * 3
            assert "keep-alive" in requests.get(own.url).headers
            assert (
                "keep-alive" not in requests.get(own.url, headers={"mcp-session-id": "1"}).headers
            )


def test_a_unix_socket_is_left_alone(shop, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nlocal")

    with socketserver.UnixStreamServer(str(tmp_path / "s"), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        transport = httpx.HTTPTransport(uds=server.server_address)
        with playhead.record("run"), httpx.Client(transport=transport) as client:
            requests.get(shop.url)
            assert client.get(f"http://{shop.host}/").text == "local"


@pytest.mark.parametrize("path", ["/refund", "/v1/chat/completions"])
def test_a_clients_own_proxy_is_used_in_a_recording(tmp_path, path):
    with Shop(tmp_path, tls=False) as behind, Shop(tmp_path, tls=False) as proxy:
        url, address = behind.url + path, proxy.url.replace("//", "//user:made-up-word@")

        def agent():
            first = httpx.post(url, json=chat("a"), proxy=address)
            return first.text, requests.post(url, json=chat("b"), proxies={"http": address}).text

        twice(agent, proxy)
    assert ([visit.path for visit in proxy.visits], behind.visits) == ([url] * 2, [])
    for visit in proxy.visits:
        assert "proxy-authorization" in visit.headers
        assert "x-playhead-proxy" not in visit.headers


def test_a_failed_connection_reads_the_same_in_a_replay(tmp_path):
    with Shop(tmp_path) as down:
        pass

    def agent():
        with pytest.raises(urllib3.exceptions.MaxRetryError) as raised:
            urllib3.PoolManager().request("GET", f"{down.url}/order", retries=1)
        return str(raised.value)

    assert f"port={down.server_address[1]}): Max retries exceeded with url: /order" in twice(agent)


def ask(text):
    with openai.OpenAI(max_retries=0) as client:
        return client.chat.completions.create(**chat(text)).id


def test_a_dotenv_file_that_overrides_the_variables_is_captured(upstream, tmp_path):
    (tmp_path / "env").write_text("".join(f"{n}={value}\n" for n, value in upstream.env.items()))

    def agent():
        dotenv.load_dotenv(tmp_path / "env", override=True)
        return ask("a")

    twice(agent)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pool_that_is_older_than_the_block_is_served(shop, method):
    context, asked = multiprocessing.get_context(method), ("urllib", shop.url, shop.authority)
    with ProcessPoolExecutor(1, context) as executor, context.Pool(1) as pool:

        def agent():
            return executor.submit(clients.refund, *asked).result(), pool.apply(
                clients.refund, asked
            )

        before = agent()
        assert twice(agent, shop) != before
        agent()
    assert len(shop.visits) == 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pool_that_a_block_started_serves_later_blocks_and_works_after_them(upstream):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        recorded = twice(lambda: pool.submit(ask, "a").result())
        assert pool.submit(ask, "a").result() != recorded
    assert len(upstream.requests) == 2
    assert all("made-up-" in request.headers["authorization"] for request in upstream.requests)


def test_a_thread_that_outlives_a_replay_is_refused_but_its_pool_lives_on(upstream):
    ended = threading.Event()
    with playhead.record("run"):
        ask("a")
    with ThreadPoolExecutor(1) as pool:
        with playhead.replay("run"):
            ask("a")
            late = pool.submit(lambda: ended.wait() and ask("late"))
        ended.set()
        with pytest.raises(openai.NotFoundError, match="may have ended"):
            late.result()
        assert len(upstream.requests) == 1
        pool.submit(ask, "live").result()
    assert len(upstream.requests) == 2


def test_bedrock_calls_are_steps_and_replay_without_credentials(shop, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    path = "/model/amazon.nova-lite-v1%3A0/converse"
    shop.routes[path] = lambda handler: handler.reply({"stopReason": "end_turn"})

    def agent(text, **keys):
        client = boto3.Session(**keys).client("bedrock-runtime", "us-east-1", endpoint_url=shop.url)
        messages = [{"role": "user", "content": [{"text": text}]}]
        return client.converse(modelId="amazon.nova-lite-v1:0", messages=messages)["stopReason"]

    with playhead.record("run"):
        agent("a", aws_access_key_id="made-up-id", aws_secret_access_key="made-up-secret")
    with playhead.replay("run"):
        assert agent("a") == "end_turn"
    with pytest.raises(playhead.TapeMismatch), playhead.replay("run"):
        agent("b")
    (visit,) = shop.visits
    assert (visit.path, visit.headers["host"], len(steps())) == (path, shop.host, 1)
    assert "Credential=made-up-id/" in visit.headers["authorization"]


@pytest.mark.parametrize(
    ("path", "agent", "is_step"),
    [
        ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", "any", True),
        ("/api/chat", "ollama-python/0.6", True),
        ("/api/chat", "any", False),
    ],
)
def test_which_other_routes_are_model_steps(shop, path, agent, is_step):
    headers = {"user-agent": agent}
    twice(lambda: requests.post(shop.url + path, json=chat("a"), headers=headers).text, shop)
    assert (len(steps()), [visit.path for visit in shop.visits]) == (is_step, [path])
