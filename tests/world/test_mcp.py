"""MCP over stdio and HTTP, with the official SDKs at both ends."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import trustme
import uvicorn
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.shared.exceptions import MCPError

import playhead
from playhead.session.mcp_servers import program_name
from tests.clients.agents import SDKS
from tests.support.far_host import listening_socket, outside_address
from tests.support.needs import need
from tests.support.talk import Chat
from tests.support.warm import PLAYHEAD
from tests.world.mcp_server import build

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLAIN = [sys.executable, "-S", str(HERE / "plain_mcp_server.py")]


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Gives what the servers have logged since it was last called."""
    path = tmp_path / "shop.log"
    monkeypatch.setenv("SHOP_LOG", str(path))

    def take():
        lines = path.read_text().splitlines() if path.exists() else []
        path.write_text("")
        return sorted(lines)

    return take


@contextmanager
def http_server(folder, monkeypatch, tls, path="/mcp", **options):
    address, secure = outside_address() if tls else "127.0.0.1", {}
    if tls:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "authority.pem")
        certificate = authority.issue_cert(address).private_key_and_cert_chain_pem
        certificate.write_to_path(folder / "server.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "authority.pem"))
        secure = {"ssl_certfile": folder / "server.pem"}
    shop = build(os.environ["SHOP_LOG"])
    app = (shop.sse_app if path == "/sse" else shop.streamable_http_app)(host=address, **options)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0.1, **secure)
    )
    with listening_socket(address) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://{address}:{listener.getsockname()[1]}{path}"
        finally:
            server.should_exit = True
            thread.join(5)


@pytest.fixture
def server(tmp_path, monkeypatch, log):
    """Gives the command or the URL of a server of some kind."""
    with ExitStack() as stack:

        def start(kind, **options):
            if kind == "node":
                sdk = HERE.parents[1] / "examples/node/node_modules/@modelcontextprotocol"
                need(shutil.which("node") and sdk.is_dir(), "needs `npm ci` in examples/node")
                return ["node", str(HERE / "mcp_shop.mjs")]
            if kind == "python":
                return [sys.executable, str(HERE / "mcp_server.py")]
            serving = http_server(tmp_path, monkeypatch, kind == "https", **options)
            return [stack.enter_context(serving)]

        yield start


def stdio(command, **variables):
    variables["SHOP_LOG"] = os.environ["SHOP_LOG"]
    return StdioServerParameters(command=command[0], args=command[1:], env=variables)


def talk(target, work, **options):
    async def connected():
        address = target[0] if "://" in target[0] else stdio(target)
        async with Client(address, read_timeout_seconds=30, **options) as client:
            return await work(client)

    return asyncio.run(connected())


async def use(client, tool, city=None, **options):
    try:
        result = await client.call_tool(tool, {"city": city} if city else {}, **options)
    except MCPError as error:
        return f"failed: {error.code}"
    return ("error: " if result.is_error else "") + result.content[0].text


@pytest.mark.real_agent
@pytest.mark.parametrize(
    ("framework", "kind"),
    [
        ("openai_agents", "python"),
        ("pydantic_ai", "node"),
        pytest.param("pydantic_ai", "https", marks=pytest.mark.whole),
        pytest.param("openai_agents", "https", marks=pytest.mark.whole),
        pytest.param("openai_agents", "node", marks=pytest.mark.whole),
        pytest.param("pydantic_ai", "python", marks=pytest.mark.whole),
    ],
)
def test_an_unchanged_agent_passes_its_first_replay(cli, upstream, server, log, framework, kind):
    script = HERE / "mcp_agents.py", framework, *server(kind)
    # Only the recording starts afresh, to show that the hooks take hold as the framework loads.
    recording = cli("record", "--name", "run", "--", sys.executable, *script)
    agent = "--", *SDKS.command(HERE / "with_hooks.py", *script)
    assert recording.returncode == 0, recording.stderr
    assert log() == ["refund Oslo", "refund Paris", "start"]
    assert ("The shop is open." in recording.stderr) == (kind == "python")

    replay = cli("replay", "run", *agent)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert log() == []

    fork = cli("fork", "run", "--at", 1, "--tool-result", '"declined"', *agent)
    assert (fork.returncode, "declined" in fork.stdout) == (0, True), fork.stderr
    assert set(log()) <= {"start"}


@pytest.mark.whole
def test_a_client_on_node(cli, server, log):
    agent = "--", *server("node"), "client"
    recording = cli("record", "--name", "run", *agent)
    assert log() == ["refund Paris", "start"], recording.stderr
    replay = cli("replay", "run", *agent)
    assert (replay.returncode, replay.stdout, log()) == (0, recording.stdout, []), replay.stderr


WRAPPING_AGENT = """
import json, subprocess, sys
from runpy import run_path

server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

def ask(method, **more):
    print(json.dumps({"jsonrpc": "2.0", "method": method, **more}), file=server.stdin, flush=True)
    return "id" in more and next(json.loads(line) for line in server.stdout if line[0] == "{")

def refund(city):
    asked = {"name": "refund", "arguments": {"city": city}}
    return ask("tools/call", id=2, params=asked)["result"]["content"][0]["text"]

ask("initialize", id=1, params={"protocolVersion": "2025-11-25"})
ask("notifications/initialized")
main = run_path(sys.argv[1])["main"]
main.__globals__["refund"] = refund
main("refund(city)", "")
"""


@pytest.mark.whole
def test_wrap_and_a_blame_search(cli, upstream, log, tmp_path):
    (tmp_path / "agent.py").write_text(WRAPPING_AGENT)
    wrap = PLAYHEAD, "mcp", "wrap", "--name", "shop", "--"
    agent = sys.executable, "agent.py", HERE / "shop_agent.py", *wrap
    subprocess.run([*agent, *PLAIN], cwd=tmp_path, check=True, capture_output=True)
    assert log() == ["refund Paris"]
    recording = cli("record", "--name", "run", "--", *agent, *PLAIN)
    assert log() == ["refund Paris"]

    replay = cli("replay", "run", "--", *agent, "no-such-server")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    upstream.requests.clear()
    search = cli("blame", "run", "--check", "false", "--max-calls", 4, "--", *agent, *PLAIN)
    assert upstream.requests, search.stderr
    assert log() == []

    fork = "fork", "run", "--at", 0, "--allow-writes", "shop.refund", "--", *agent, *PLAIN
    assert (cli(*fork).returncode, log()) == (0, ["refund Paris"])
    cli("replay", "run", "--bypass", "shop", "--", *agent, *PLAIN)
    assert log() == ["refund Paris"]


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        pytest.param("python", "legacy", {}, marks=pytest.mark.whole),
        ("http", "auto", {}),
        ("https", "legacy", {}),
        ("http", "legacy", {"json_response": True, "stateless_http": True}),
    ],
)
def test_a_whole_conversation(upstream, server, log, kind, mode, options):
    target, can_ask = server(kind, **options), mode == "legacy" and not options

    def run(action="accept", city="Paris"):
        seen = []

        async def note(*progress):
            seen.append(progress)

        async def reply(context, question):
            return types.ElicitResult(action=action, content={"sure": True})

        async def work(client):
            await client.list_tools()
            seen.append(await use(client, "refund", "Paris", progress_callback=note))
            seen.append(await use(client, "slow", read_timeout_seconds=0.3))
            Chat("Hello.", tools=False).ask()
            seen.extend(await asyncio.gather(*(use(client, t, city) for t in ("order", "refund"))))
            return [*seen, await use(client, "confirm") if can_ask else ""]

        about = types.Implementation(name="clerk", version=os.urandom(4).hex())
        return talk(target, work, mode=mode, elicitation_callback=reply, client_info=about)

    with playhead.record("run"):
        recorded = run()
    assert ((1, 2, None) in recorded) == (not options)
    assert recorded[-1].startswith("confirm accept") == can_ask
    assert log().count("refund Paris") == 2
    with playhead.replay("run"):
        assert run() == recorded
    assert log() == []

    with playhead.fork("run", at=0):
        *_, order, refund, confirm = run("decline", "Rome")
    assert order.startswith("order Rome")
    assert refund.startswith("error: Playhead withheld")
    assert confirm.startswith("error: Playhead refused") == can_ask
    assert set(log()) - {"start"} == {"order Rome"}


def test_pages_sampling_notifications_and_a_crash(log):
    def run(command):
        changed = asyncio.Event()

        async def hear(message):
            if isinstance(message, types.ToolListChangedNotification):
                changed.set()

        async def sample(context, request):
            content = types.TextContent(type="text", text="A poem.")
            sampled.append(request.max_tokens)
            return types.CreateMessageResult(role="assistant", content=content, model="m")

        async def work(client):
            cursor = (await client.list_tools()).next_cursor
            seen = [(await client.list_tools(cursor=cursor)).tools[0].name]
            seen += [await use(client, "sample"), await use(client, "grow")]
            await asyncio.wait_for(changed.wait(), 30)
            return [*seen, await use(client, "crash")]

        return talk(command, work, message_handler=hear, sampling_callback=sample)

    sampled = []
    with playhead.record("run"):
        recorded = run(PLAIN)
    assert (recorded[:2], recorded[3]) == (["order", "A poem."], "failed: -32000")
    assert log() == ["crash", "grow", "sample"]
    with playhead.replay("run"):
        assert run(["/gone/python", "/gone/plain_mcp_server.py"]) == recorded
    assert (log(), sampled) == ([], [9, 9])


@pytest.mark.parametrize("kind", ["http", pytest.param("python", marks=pytest.mark.whole)])
def test_a_subscription(server, log, kind):
    target = server(kind)

    async def work(client):
        async with client.listen(tools_list_changed=True) as changes:
            return await use(client, "grow"), await asyncio.wait_for(anext(aiter(changes)), 20)

    with playhead.record("run"):
        recorded = talk(target, work)
    assert log() == ["grow", "start"]
    with playhead.replay("run"):
        assert talk(target, work) == recorded
    assert log() == []


def test_servers_on_random_ports_of_this_machine(server, log):
    def run():
        return [talk(server("http"), lambda client: use(client, "refund", "Oslo")) for _ in "ab"]

    with playhead.record("run"):
        recorded = run()
    log()
    with playhead.replay("run"):
        assert run() == recorded
    assert log() == ["start", "start"]


def test_one_program_as_two_servers_in_any_order(log):
    async def refund(shop, session):
        # Claude Code gives each server its session's id.
        async with Client(stdio([*PLAIN, shop], SESSION=session)) as client:
            return await use(client, "refund")

    def run(*shops):
        return {shop: asyncio.run(refund(shop, shops[0])) for shop in shops}

    with playhead.record("run"):
        recorded = run("north", "south")
    with playhead.replay("run"):
        assert run("south", "north") == recorded
    assert log() == ["refund", "refund"]


def test_a_server_has_its_own_settings_and_no_credential_is_stored(upstream, log, cli, tmp_path):
    secrets = [f"made-up-{letter}7Hq2LmX9{letter}Zr8TkW1" for letter in "abcd"]
    arguments = ["--api-key", secrets[0], "--header", f"Authorization: Bearer {secrets[1]}"]
    arguments.append(f"postgresql://shop:{secrets[2]}@db/orders")
    before = dict(os.environ)

    async def settings():
        async with Client(stdio(PLAIN + arguments, **os.environ, SHOP_TOKEN=secrets[3])) as client:
            return await use(client, "settings")

    with playhead.record("run"):
        given, variables = json.loads(asyncio.run(settings()))
    changed = {name for name, _ in variables.items() ^ before.items()}
    # Python sets LC_CTYPE where there is no locale.
    assert (given, changed - {"LC_CTYPE"}) == (arguments, {"SHOP_TOKEN"})
    assert cli("export", "run", "-o", "run.tape").returncode == 0
    tape = (tmp_path / "run.tape").read_text()
    assert "SHOP_TOKEN" in tape
    assert [secret for secret in secrets if secret in tape] == []


@pytest.mark.parametrize("kind", ["http", pytest.param("https", marks=pytest.mark.whole)])
def test_the_older_http_transport(upstream, server, log, kind):
    (url,) = server(kind, path="/sse")

    def run(*calls):
        async def connected():
            async with Client(sse_client(url), mode="legacy") as client:
                await client.list_tools()
                Chat("Hello.", tools=False).ask()
                return [await use(client, *call) for call in calls]

        return asyncio.run(connected())

    with playhead.record("run"):
        recorded = run(("refund", "Paris"))
    assert log() == ["refund Paris", "start"]
    with playhead.replay("run"):
        assert run(("refund", "Paris")) == recorded
    with playhead.fork("run", at=0):
        *same, other, read = run(("refund", "Paris"), ("refund", "Oslo"), ("order", "Rome"))
    assert (same, "withheld" in other, read[:10]) == (recorded, True, "order Rome")
    assert log() == ["order Rome"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/venv/bin/python3.12 -u /home/ann/shop_server.py --port 1", "shop_server"),
        ("python -m mcp_server_git", "mcp_server_git"),
        ("python server.py", "server"),
        ("python servers/billing/server.py", "billing"),
        ("node /opt/github/dist/index.js", "github"),
        ("npx -y @modelcontextprotocol/server-filesystem@1.2 /tmp", "server-filesystem"),
        ("npx @playwright/mcp@latest", "playwright"),
        ("uvx --from git+https://example.com/a mcp-server-time==2", "mcp-server-time"),
        ("uv run --with mcp --directory /a fastmcp run shop.py", "shop"),
        ("docker run -i --rm -e TOKEN ghcr.io/github/github-mcp-server:1", "github-mcp-server"),
        ("npx mcp-remote --token abc https://mcp.example.com/key123/sse", "mcp.example.com"),
        ("env TOKEN=abc shop-mcp", "shop-mcp"),
    ],
)
def test_a_server_is_named_after_what_it_runs(command, name):
    assert program_name(command.split(), os.getcwd()) == name
