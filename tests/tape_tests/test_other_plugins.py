"""Tape tests beside the tools that mock HTTP or block the network."""

import pytest

from tests.support.shop import Shop

PLUGINS = [f"-p{name}" for name in ("pytest_recording.plugin", "pytest_socket", "pytest_httpx")]
CLIENTS = """
import asyncio, json, socket, urllib.request
import aiohttp, httpx, playhead, pytest_socket, requests, respx, vcr

MODEL, SHOP = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["SHOP_URL"]

async def by_aiohttp(url, body):
    async with aiohttp.request("POST", url, json=body) as response:
        return await response.json()

async def by_async_httpx(url, body):
    async with httpx.AsyncClient(transport=ASYNC) as client:
        return (await client.post(url, json=body)).json()

def by_urllib(url, body):
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)

SYNC, ASYNC = httpx.Client(), httpx.AsyncHTTPTransport()
WAYS = {
    "httpx": lambda url, body: SYNC.post(url, json=body).json(),
    "async httpx": lambda *call: asyncio.run(by_async_httpx(*call)),
    "aiohttp": lambda *call: asyncio.run(by_aiohttp(*call)),
    "requests": lambda url, body: requests.post(url, json=body).json(),
    "urllib": by_urllib,
}

@playhead.tool
def look_up():
    return 1

def ask_every_way():
    for name, way in WAYS.items():
        assert name in way(MODEL, chat(name))["choices"][0]["message"]["content"]
    assert look_up() == 1

def other_port_is_blocked():
    address = "127.0.0.1", httpx.URL(MODEL).port
    with pytest.raises(RuntimeError):
        socket.socket(socket.AF_INET, socket.SOCK_STREAM).connect(address)
"""
SUITE = """
def test_first_block_inside_mocks(httpx_mock):
    httpx_mock.add_response(url=SHOP + "/mocked", text="mock")
    with vcr.use_cassette("unused.yaml", record_mode="none"):
        playhead.record().__enter__().__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
    assert SYNC.get(SHOP + "/mocked").text == "mock"

@pytest.mark.tape
@pytest.mark.vcr
def test_vcr():
    ask_every_way()
    assert requests.get(SHOP + "/cassette").status_code == SYNC.get(SHOP + "/cassette").status_code

@pytest.mark.tape
@pytest.mark.block_network
def test_block_network():
    ask_every_way()
    requests.get(SHOP + "/tape")
    other_port_is_blocked()

@pytest.mark.tape
@pytest.mark.disable_socket
def test_disable_socket():
    ask_every_way()
    other_port_is_blocked()

@pytest.mark.tape
@pytest.mark.allow_hosts(["127.0.0.2"])
def test_allow_hosts():
    ask_every_way()
    other_port_is_blocked()

@pytest.mark.tape
def test_respx():
    with respx.mock() as mock:
        mock.post(SHOP + "/mocked").respond(json="mock")
        mock.post(MODEL, json=chat("mocked")).respond(json="mock")
        mock.post(MODEL).pass_through()
        for way in (WAYS["httpx"], WAYS["async httpx"]):
            assert way(SHOP + "/mocked", {}) == way(MODEL, chat("mocked")) == "mock"
        ask_every_way()

@pytest.mark.tape
@pytest.mark.httpx_mock(should_mock=lambda request: request.url != MODEL)
def test_pytest_httpx(httpx_mock):
    httpx_mock.add_response(url=SHOP + "/mocked", text="mock")
    assert SYNC.get(SHOP + "/mocked").text == "mock"
    ask_every_way()

def test_no_guard_stays():
    assert socket.getaddrinfo("127.0.0.1", 1)
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path) as shop:
        for name, value in shop.env.items():
            monkeypatch.setenv(name, value)
        yield shop


def test_mocks_answer_what_they_mock_and_the_tape_the_rest(project, steady, shop):
    project.write("test_a.py", CLIENTS + SUITE)
    options = *PLUGINS, "--allow-unix-socket", "--tb=short"

    # In a process of its own, since the mocks must be there before the hooks.
    recorded = project.pytest_apart(*options, "--tape=new", "--record-mode=once")
    assert (recorded.status, len(steady.requests), len(shop.visits)) == (0, 30, 3), recorded.out
    cassette, tapes = next(project.folder.rglob("test_vcr.yaml")).read_text(), project.tapes()
    assert ("/cassette" in cassette, "completions" in cassette) == (True, False)
    assert "/tape" in tapes["test_a/test_block_network.jsonl"]

    replayed = project.pytest(*options)
    assert (replayed.status, len(steady.requests), len(shop.visits)) == (0, 30, 3), replayed.out


@pytest.mark.whole
@pytest.mark.parametrize("guard", ["disable_socket", "block_network"])
def test_a_child_reaches_this_machine_past_a_guard(project, tmp_path, guard):
    with Shop(tmp_path, tls=False, address="127.0.0.1") as own:
        call = f"subprocess.run(['curl', '-sf', {own.url!r}], check=True)"
        marks = f"@pytest.mark.tape\n@pytest.mark.{guard}"
        project.write("test_a.py", f"import subprocess\n{marks}\ndef test(): {call}, ask('Hi')")
        for mode in ("new", "replay"):
            ran = project.pytest(*PLUGINS, f"--tape={mode}")
            assert ran.status == 0, ran.out
        assert len(own.visits) == 2
