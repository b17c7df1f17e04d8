"""What a suite opens once, before its tape tests, is recorded and replayed with each of them."""

import re

import pytest

from tests.support.sockets import SocketProvider
from tests.tape_tests.conftest import project  # noqa: F401
from tests.world.test_mcp import PLAIN, log, server  # noqa: F401

SHARED_CLIENT = """
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.sse import sse_client
from tests.world.test_mcp import stdio, use

@pytest.fixture(scope="session")
def shop():
    address = TARGET[0] if "://" in TARGET[0] else stdio(TARGET)
    address = sse_client(address) if TARGET[0].endswith("/sse") else address
    with start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(Client(address, mode=MODE)) as client:
            yield lambda tool, city: portal.call(use, client, tool, city)

@pytest.mark.tape
@pytest.mark.parametrize("city", ["Paris", "Oslo"])
def test_refund(shop, city):
    assert shop("refund", city).startswith("refund")

@pytest.mark.tape
def test_no_call(shop):
    ask("Hello")

def test_live(shop):
    assert shop("order", "Rome").startswith("order")
"""


def calls(lines):
    return [line for line in lines if line != "start"]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("plain", "legacy"),
        ("http", "legacy"),
        pytest.param("sse", "legacy", marks=pytest.mark.whole),
        pytest.param("http", "auto", marks=pytest.mark.whole),
        pytest.param("python", "auto", marks=pytest.mark.whole),
    ],
)
def test_an_mcp_client_in_a_session_fixture(project, server, log, kind, mode):  # noqa: F811
    target = PLAIN if kind == "plain" else server(kind, **{"path": "/sse"} if kind == "sse" else {})
    project.write("test_a.py", f"TARGET, MODE = {target}, {mode!r}\n{SHARED_CLIENT}")

    def run(*names, tape="replay"):
        ran = project.pytest(f"--tape={tape}", *(f"test_a.py::test_{name}" for name in names))
        assert ran.status == 0, ran.out
        assert not re.search("warning|refused", ran.out), ran.out
        return log()

    paris, oslo = "refund[Paris]", "refund[Oslo]"
    assert calls(run(paris, oslo, "no_call", tape="new")) == ["refund Oslo", "refund Paris"]
    assert run(oslo, paris) == run("no_call", paris) == []
    assert calls(run("live", paris)) == calls(run(paris, "live", oslo)) == ["order Rome"]

    tapes = project.tapes()
    assert (run(paris, oslo, tape="update"), project.tapes()) == ([], tapes)
    next(project.folder.rglob("*Oslo*.jsonl")).unlink()
    assert calls(run(paris, oslo, tape="new")) == ["refund Oslo"]
    assert run(oslo) == []


def test_a_responses_websocket_in_a_module_fixture(project, tmp_path):  # noqa: F811
    with SocketProvider(tmp_path) as model:
        project.write(
            "test_a.py",
            f"""
            import openai

            @pytest.fixture(scope="module")
            def say():
                with openai.OpenAI(base_url="{model.url}").responses.connect() as connection:
                    def say(text):
                        connection.response.create(model="gpt-4o", input=text)
                        assert next(e for e in connection if e.type.endswith(("completed", "error"))
                            ).type == "response.completed"
                    yield say

            def test_live(say): say("live")

            @pytest.mark.tape
            def test_a(say): say("a")

            @pytest.mark.tape
            def test_b(say): say("b")
            """,
        )
        for arguments, sent in (
            (["--tape=new", "-k", "test_a.py and not live and not test_b"], 1),
            (["--tape=new", "-k", "not live"], 2),
            (["test_a.py::test_b", "test_a.py::test_a"], 2),
            ([], 3),
        ):
            ran = project.pytest(*arguments)
            assert (ran.status, len(model.messages)) == (0, sent), ran.out
        assert len({each.headers["authorization"] for each in model.handshakes}) == 1


WORKER = "from tests.world.shop_agent import call\nwhile path := input(): print(call(path, b'1'))"


def test_older_processes_and_native_clients(project, shop):  # noqa: F811
    project.write(
        "conftest.py",
        f"""
        import primp, subprocess, sys

        def start():
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
            child = subprocess.Popen([sys.executable, "-uc", {WORKER!r}], **pipes)
            def post(path):
                print(path, file=child.stdin)
                return child.stdout.readline()
            return child, post

        OLDEST, NATIVE = start(), primp.Client()

        def pytest_unconfigure():
            OLDEST[0].communicate("\\n")

        @pytest.fixture(scope="session")
        def clients():
            child, post = start()
            yield OLDEST[1], post, lambda path: NATIVE.post(os.environ["SHOP_URL"] + path).text
            child.communicate("\\n")
        """,
    )
    project.write(
        "test_a.py",
        """
        @pytest.mark.parametrize(
            "path", [pytest.param(p, marks=[pytest.mark.tape] * (p != "live"))
                     for p in ("first", "live", "second")]
        )
        def test(clients, path):
            assert all(path in post(f"/{path}") for post in clients)
        """,
    )
    for arguments, paths in ((["--tape=new"], ["/first", "/live", "/second"]), ([], ["/live"])):
        shop.visits.clear()
        ran = project.pytest(*arguments)
        assert ran.status == 0, ran.out
        assert [visit.path for visit in shop.visits] == [p for p in paths for _ in range(3)]
