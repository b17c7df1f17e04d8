"""A process that is older than the block, or that a test with no tape has left running."""

import multiprocessing
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

import playhead
from tests.support.needs import slow
from tests.support.shop import Shop
from tests.tape_tests.conftest import project  # noqa: F401
from tests.world import left_server
from tests.world.test_next_block import note

PYTHON = [sys.executable, left_server.__file__]
SYSTEM_PYTHON = sys._base_executable
NODE = """
require("http").createServer(async (asked, answer) => answer.end(
  await (await fetch(process.env.SHOP_URL + asked.url, {method: "POST", body: "1"})).text()
)).listen(0, "127.0.0.1", function () { process.stdout.write(this.address().port + "\\n"); });
"""
NODE_WITH_CURL = """
const { execFile, execSync } = require("child_process");
require("http").createServer((asked, answer) => {
  const url = process.env.SHOP_URL + asked.url;
  if (asked.url.startsWith("/sync")) answer.end(execSync(`curl -sd1 ${url}`));
  else execFile("curl", ["-sd1", url], (error, out) => answer.end(out));
}).listen(0, "127.0.0.1", function () { process.stdout.write(this.address().port + "\\n"); });
"""
SUITE = """
import contextlib, functools, multiprocessing
from tests.world import left_server
from tests.world.test_left_running import serving

stack = contextlib.ExitStack()

@contextlib.contextmanager
def queued(method):
    context = multiprocessing.get_context(method)
    jobs, results = context.SimpleQueue(), context.SimpleQueue()
    (worker := context.Process(target=left_server.work, args=(jobs, results))).start()
    yield lambda path: jobs.put(path) or results.get()
    jobs.put(None)
    worker.join()

@functools.cache
def helper():
    return stack.enter_context({start})

def test_before(): assert helper()("/{way}/before")

@pytest.mark.tape
def test_marked(): assert b"/marked" in helper()("/{way}/marked")

def test_after():
    with stack: assert helper()("/{way}/after")
"""


@contextmanager
def serving(command):
    def get(path):
        with urllib.request.urlopen(f"http://{get.address}{path}") as response:
            return response.read()

    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            get.address = f"127.0.0.1:{int(server.stdout.readline())}"
            yield get
        finally:
            server.terminate()


def answer_slowly(handler):
    """A real host is farther away than a look at the connections takes."""
    time.sleep(0.2)
    handler.reply({"path": handler.path})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("start", "way"),
    [
        pytest.param(f"serving({PYTHON})", "own", id="python"),
        slow(f"serving({['node', '-e', NODE]})", "own", id="node"),
        *(
            slow(f"serving({['node', '-e', NODE_WITH_CURL]})", way, id=f"node's {way} curl")
            for way in ("sync", "async")
        ),
        slow(f"serving({['sh', '-c', 'exec ' + ' '.join(PYTHON)]})", "own", id="shell"),
        *(slow(f"serving({PYTHON})", way, id=f"its {way}") for way in ("curl", "python", "tool")),
        pytest.param("queued('fork')", "own", id="fork"),
        slow(f"serving({[SYSTEM_PYTHON, *PYTHON[1:]]})", "python", id="without playhead"),
        slow("queued('spawn')", "own", id="spawn"),
    ],
)
def test_a_marked_test_gets_its_calls(project, shop, monkeypatch, start, way):  # noqa: F811
    for name in ("NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, str(shop.authority))
    project.write("test_a.py", SUITE.format(start=start, way=way))
    for option, sent in (("new", "before marked after"), ("replay", "before after")):
        shop.visits.clear()
        ran = project.pytest(f"--tape={option}")
        paths = [visit.path.rpartition("/")[2] for visit in shop.visits]
        assert (ran.status, paths) == (0, sent.split()), ran.out


def test_a_python_of_an_unmarked_test_has_its_usual_environment(project):  # noqa: F811
    project.write(
        "test_a.py",
        """
        import subprocess, sys
        CODE = "import os, sys; print(sorted(os.environ.items()), sys.path); os.system('env')"

        @pytest.mark.parametrize("env", [dict(os.environ), {"LC_ALL": "C.UTF-8"}])
        def test(env):
            command = [sys.executable, "-uc", CODE]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as child:
                got, usual = child.stdout.read(), subprocess.check_output(command, env=env)
            assert sorted(got.splitlines()) == sorted(usual.splitlines())

        @pytest.mark.tape
        def test_marked(): ask("Hello")
        """,
    )
    ran = project.pytest("--tape=new")
    assert ran.status == 0, ran.out


def test_an_unmarked_test_starts_processes_as_without_playhead(project):  # noqa: F811
    project.write(
        "test_a.py",
        f"""
        import pickle, subprocess, sys
        from unittest import mock

        def printed(*command):
            pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            return subprocess.Popen(command, **pipes).communicate()[0]

        def test_among_mocks():
            with (
                mock.patch("builtins.open", mock.mock_open(read_data="x")) as opened,
                mock.patch("shutil.which") as which,
                mock.patch("os.environ", {{}}),
            ):
                assert printed("echo") == b"\\n"
                assert printed(sys.executable, "-c", "import os; os.environ['PATH']") == b""
            assert not (opened.called or which.called)

        @pytest.mark.parametrize("command", [
            [{SYSTEM_PYTHON!r}, "-c", "import os; print(sorted(os.environ))"],
            [sys.executable, "-Ic", "import os; print(sorted(os.environ))"],
            [sys.executable, "-c", "import os, pickle; pickle.dumps(os.system)"],
            ["node", "--permission", "--no-warnings", "-p", "1"],
        ])
        def test_same(command):
            assert printed(*command) == subprocess.check_output(command)

        def test_a_variable_that_native_code_has_set():
            os.putenv("ONLY_NATIVE", "1")
            assert printed(sys.executable, "-c", "import os; os.environ['ONLY_NATIVE']") == b""

        def test_a_pool_can_be_given_os_system(): pickle.dumps(os.system)

        def test_a_script_gets_one_line_for_each_variable():
            lines = printed("sh", "-c", "env # node").splitlines()
            assert all(line.startswith(b"PLAYHEAD_") for line in lines if b"/v1/traces" in line)

        @pytest.mark.tape
        def test_marked(): ask("Hello")
        """,
    )
    ran = project.pytest("--tape=new")
    assert ran.status == 0, ran.out


def test_a_replay_writes_nothing_to_a_program_that_has_no_hooks(project):  # noqa: F811
    project.write(
        "test_a.py",
        """
        import asyncio, contextlib, subprocess

        loop, children = asyncio.new_event_loop(), []

        def test_before():
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            children.append(subprocess.Popen("cat", bufsize=0, **pipes))
            children.append(loop.run_until_complete(asyncio.create_subprocess_exec("cat", **pipes)))

        @pytest.mark.tape
        @pytest.mark.parametrize("number", [0, 1])
        def test_marked(number):
            ask("Hello")
            with contextlib.suppress(Exception):
                children[number].stdin.write(b"work")

        def test_after():
            with contextlib.closing(loop):
                got, _ = loop.run_until_complete(children[1].communicate(b"."))
            print("cat got", children[0].communicate()[0] + got)
        """,
    )
    assert "cat got b'workwork.'" in project.pytest("--tape=new", "-s").out
    ran = project.pytest("-s")
    assert (ran.status, "cat got b'.'" in ran.out) == (1, True), ran.out
    assert ran.outcomes["test_marked[0]"] == ran.outcomes["test_marked[1]"] == "failed"


def test_a_replay_may_write_to_git(project):  # noqa: F811
    project.write(
        "test_a.py",
        """
        from subprocess import PIPE, Popen

        def test_before():
            globals()["git"] = Popen(["git", "stripspace"], stdin=PIPE, stdout=PIPE)

        @pytest.mark.tape
        def test_marked(): ask(git.communicate(b"Hello")[0].decode())
        """,
    )
    for option in ("new", "replay"):
        ran = project.pytest(f"--tape={option}")
        assert ran.status == 0, ran.out


@pytest.mark.parametrize("kind", ["script", slow("isolated")])
def test_a_process_on_standby_may_have_no_hooks(project, tmp_path, kind):  # noqa: F811
    script, log = tmp_path / "worker", tmp_path / "work"
    if kind == "script":
        script.write_text(f"#!/bin/sh\nexec cat >{log}")
    else:
        script.write_text(f"#!{sys.executable} -I\nopen({str(log)!r}, 'w').write(open(0).read())")
    script.chmod(0o755)
    suite = f"""
        import subprocess

        def test_before():
            globals()["child"] = subprocess.Popen({str(script)!r}, stdin=subprocess.PIPE)

        @pytest.mark.tape(bypass=[])
        def test_marked():
            ask("Hello")
            child.stdin.write(b"work")

        def test_after(): child.communicate()
        """
    project.write("test_a.py", suite)
    ran = project.pytest("--tape=new")
    assert (ran.status, "the process worker" in ran.out, log.read_text()) == (0, True, "work")
    assert (project.pytest().status, log.read_text()) == (1, "")
    project.write("test_a.py", suite.replace("[]", "['worker']"))
    assert (project.pytest().status, log.read_text()) == (0, "work")


@pytest.mark.whole
def test_an_mcp_server_of_an_unmarked_test_keeps_its_own_model_calls(project):  # noqa: F811
    server = """if True:
        import openai
        from mcp.server import MCPServer
        server = MCPServer("adviser")
        @server.tool()
        def advise() -> str:
            messages = [{"role": "user", "content": "Advise"}]
            return openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages).object
        server.run()
    """
    project.write(
        "test_a.py",
        f"""
        import contextlib, sys
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters, stdio_client

        stack = contextlib.ExitStack()

        def test_before():
            global portal, client
            portal = stack.enter_context(start_blocking_portal())
            words, env = ["-c", {server!r}], dict(os.environ)
            settings = StdioServerParameters(command=sys.executable, args=words, env=env)
            connecting = Client(stdio_client(settings, sys.__stderr__), mode="legacy")
            client = stack.enter_context(portal.wrap_async_context_manager(connecting))

        @pytest.mark.tape
        def test_marked():
            assert "chat.completion" in str(portal.call(client.call_tool, "advise"))
            ask("Hello")

        def test_after(): stack.close()
        """,
    )
    for option in ("new", "replay"):
        ran = project.pytest(f"--tape={option}")
        assert ran.status == 0, ran.out


@pytest.mark.whole
@pytest.mark.parametrize(
    "setting",
    ["OPENAI_BASE_URL=http://[no", "HTTPS_PROXY=http://[no", "PLAYHEAD_MAX_BODY_MIB=many"],
)
def test_an_unmarked_test_may_set_any_variable(project, setting):  # noqa: F811
    project.write(
        "test_a.py",
        f"""
        import subprocess, sys

        @pytest.fixture(scope="module")
        def setting():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv(*{setting.split("=")}), patch.setenv("NO_PROXY", "other")
                yield

        def test_plain(setting):
            assert subprocess.Popen([sys.executable, "-c", ""]).wait() == 0

        def test_next(setting): pass
        """,
    )
    project.write("test_b.py", "@pytest.mark.tape\ndef test_marked(): ask('Hello')")
    for option in ("new", "replay"):
        ran = project.pytest(f"--tape={option}")
        assert ran.status == 0, ran.out


def test_an_older_server_is_left_alone_until_it_calls_out(shop):
    shop.routes["/own"] = answer_slowly
    with serving(PYTHON) as get:
        with playhead.record("run"):
            note(get("/idle").decode())
        with playhead.replay("run"):
            note(get("/idle").decode())

        def replay(**options):
            with playhead.replay("run", **options):
                note("nothing")
                get("/own")

        with pytest.raises(playhead.RecordingError, match="left_server made a live call"):
            replay()
        with pytest.raises(playhead.RecordingError, match="was not sent"):
            replay()
        assert len(shop.visits) == 1
        replay(bypass=[get.address])


def test_a_tape_remembers_an_older_server_that_calls_out(shop):
    shop.routes["/own"] = answer_slowly
    named = f"{shop.server_address[0]} by left_server.*Start it inside the block"
    with serving(PYTHON) as get, pytest.warns(UserWarning, match=named), playhead.record("run"):
        note("own"), get("/own")
    with serving(PYTHON) as get:
        for block in (playhead.replay("run"), playhead.fork("run", at=0, tool_result=1)):
            with pytest.raises(playhead.RecordingError, match=r"left_server.*was not sent"), block:
                note("own"), get("/own")
        assert len(shop.visits) == 1
        with playhead.replay("run", bypass=[shop.host]):
            note("own"), get("/own")


@pytest.mark.whole
@pytest.mark.parametrize("queue", ["SimpleQueue", "Queue"])
def test_a_tape_remembers_an_older_worker_that_calls_out(shop, pytestconfig, queue):
    shop.routes["/own"] = answer_slowly
    code = f"""if True:
        import multiprocessing as m, playhead, sys
        from tests.world.left_server import work
        jobs, results, note = m.{queue}(), m.{queue}(), playhead.tool(lambda: 1)
        m.Process(target=work, args=(jobs, results), daemon=True).start()
        with getattr(playhead, sys.argv[1])("run"): note(), jobs.put("/own"), results.get()
    """
    for verb, said in (("record", "by Process were not recorded"), ("replay", "was not sent")):
        command = [sys.executable, "-c", code, verb]
        ran = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, timeout=30)
        assert (said in ran.stderr.decode(), len(shop.visits)) == (True, 1), ran.stderr


@pytest.mark.whole
def test_a_fixtures_server_may_ignore_the_proxy(project, shop):  # noqa: F811
    shop.routes["/own"] = answer_slowly
    project.write(
        "test_a.py",
        f"""
        from tests.world.test_left_running import serving

        @pytest.fixture(scope="session")
        def get():
            command = {["env", "-i", *(f"{n}={v}" for n, v in shop.env.items())]}
            with serving(command + {[PYTHON[0], "-I", PYTHON[1]]}) as get: yield get

        @pytest.mark.tape
        def test_first(get): ask("Hello")

        @pytest.mark.tape
        def test_second(get): ask("Hello"), get("/own")
        """,
    )
    assert "were not recorded" in project.pytest("--tape=new").out
    ran = project.pytest()
    assert ran.outcomes == {"test_first": "passed", "test_second": "failed"}, ran.out
    assert ("was not sent" in ran.out, len(shop.visits)) == (True, 1)


@pytest.mark.whole
def test_a_replay_fails_if_an_older_worker_calls_out(shop, pytestconfig):
    shop.routes["/own"] = answer_slowly
    code = """if True:
        import multiprocessing as m, playhead
        from tests.world.left_server import work
        jobs, results, note = m.SimpleQueue(), m.SimpleQueue(), playhead.tool(lambda: 1)
        m.Process(target=work, args=(jobs, results), name="worker", daemon=True).start()
        with playhead.record("run"): note()
        with playhead.replay("run"): note(), jobs.put("/own"), results.get()
    """
    command = [sys.executable, "-c", code]
    ran = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "RecordingError: worker made a live call" in ran.stderr


@pytest.mark.whole
def test_a_worker_that_gets_no_work_from_a_replay_may_call_out(shop, pytestconfig):
    shop.routes["/own"] = answer_slowly
    code = """if True:
        import multiprocessing as m, playhead
        from tests.world.left_server import post
        is_time, note = m.Event(), playhead.tool(lambda: 1)
        (uploader := m.Process(target=lambda: is_time.wait() and post("/own"))).start()
        with playhead.record("run"): note()
        with playhead.replay("run"): note(), is_time.set(), uploader.join()
    """
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
    assert len(shop.visits) == 1


@pytest.mark.whole
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_that_shares_the_sockets_of_this_process_is_no_server(shop):
    with (
        Shop(shop.authority.parent, tls=False, address="127.0.0.1") as own,
        socket.create_connection(shop.server_address),
        multiprocessing.get_context("fork").Pool(1),
    ):
        for block in (playhead.record("run"), playhead.replay("run")):
            with block, urllib.request.urlopen(own.url):
                note("own")
        assert len(own.visits) == 2
