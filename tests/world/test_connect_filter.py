"""A direct call that no tape knows of. The shop answers at once, so no watch could see it."""

import asyncio
import multiprocessing
import os
import pty
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pytest
import uvloop

import playhead
from tests.support.far_host import listening_socket, outside_address
from tests.support.needs import need, slow
from tests.support.shop import Shop
from tests.support.warm import PLAYHEAD
from tests.tape_tests.conftest import project  # noqa: F401
from tests.world import native
from tests.world.test_direct_calls import CURL, running
from tests.world.test_left_running import answer_slowly
from tests.world.test_next_block import note

NATIVE = "__import__('native').refund() * 0"
# It may read everything, since Python may be in root's home.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
REFUSED = "curl was not let through"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path, tls=False) as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        yield shop


@pytest.fixture
def recorded(shop):
    with playhead.record("run"):
        note("first")


@pytest.mark.parametrize(
    ("tool", "caller"),
    [
        (running(f"{CURL}; env -i {CURL}; (setsid {CURL} &); sleep 0.1; exec {CURL}"), "curl"),
        slow(running("bash -c 'U=${SHOP_URL#*//}; echo GET / >/dev/tcp/${U/://}'"), "bash"),
        slow(NATIVE, "native code"),
    ],
    ids=["curl", "bash", "native"],
)
def test_a_command_refuses_it_before_it_leaves(agent, shop, tool, caller):
    agent("record", tool=running("true"))
    replayed = agent("replay", tool=tool)
    assert (replayed.returncode, shop.visits) == (1, []), replayed.stderr
    assert f"{caller} was not let through to {shop.server_address[0]}" in replayed.stderr
    assert "made a live call" not in replayed.stderr


@pytest.mark.whole
def test_whatever_runs_it_again_refuses_it(agent, shop):
    agent("record", "--name", "run", tool=running("true"))
    for words in (
        ["fork", "run", "--at", "0"],
        ["replay", "run", "--no-seal"],
        ["test", "run"],
        ["doctor", "run"],
        ["blame", "run", "--check", "false", "--max-calls", "8"],
    ):
        ran = agent(*words, tool=running(CURL))
        assert REFUSED in ran.stdout + ran.stderr, ran
        assert (ran.returncode > 0, shop.visits) == (True, [])
    bypassed = agent("replay", "run", "--bypass", shop.host, tool=f"{running(CURL)} + {NATIVE}")
    assert (bypassed.returncode, len(shop.visits)) == (0, 2), bypassed.stderr


async def shell():
    await (await asyncio.create_subprocess_shell(CURL)).wait()


def worker(method):
    (process := multiprocessing.get_context(method).Process(target=os.system, args=[CURL])).start()
    process.join()


def on_terminal():
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp("sh", ["sh", "-c", CURL])
    os.waitpid(pid, 0)
    os.close(terminal)


STARTS = {
    "subprocess": lambda: subprocess.run(CURL, shell=True),
    "preexec": lambda: subprocess.run(CURL, shell=True, preexec_fn=os.setsid),
    "system": lambda: os.system(CURL),
    "posix_spawn": lambda: os.waitpid(os.posix_spawnp("sh", ["sh", "-c", CURL], os.environ), 0),
    "asyncio": lambda: asyncio.run(shell()),
    "uvloop": lambda: uvloop.run(shell()),
    "fork": lambda: worker("fork"),
    "pty": on_terminal,
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("way", STARTS)
def test_a_block_refuses_it_however_the_program_starts(recorded, shop, way):
    with pytest.raises(playhead.RecordingError, match=REFUSED), playhead.replay("run"):
        note("first"), STARTS[way]()
    assert shop.visits == []
    # Neither this process nor a later recording is filtered.
    assert native.refund()
    with warnings.catch_warnings(action="ignore"), playhead.record():
        note("first"), STARTS[way]()
    assert len(shop.visits) == 2


def test_a_child_inherits_from_the_thread_that_starts_it(recorded):
    def blocked():
        return subprocess.check_output(["grep", "SigBlk", "/proc/self/status"])

    with playhead.replay("run"):
        note("first")
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        while_blocked = blocked()
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        afterwards = blocked()
    assert while_blocked != afterwards == blocked()


AMID_SIGNALS = """
import signal, socket
server = socket.create_server(("127.0.0.1", 0))
signal.signal(signal.SIGALRM, lambda *_: None), signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
for timeout in [None, 5] * 150:
    with socket.create_connection(server.getsockname(), timeout) as client:
        client.send(b"."), server.accept()[0].close()
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_signal_does_not_break_a_connection_that_is_held(recorded):
    with playhead.replay("run"):
        note("first"), subprocess.run([sys.executable, "-c", AMID_SIGNALS], check=True)


def test_a_program_that_is_missing_raises_as_usual(recorded):
    with playhead.replay("run"), pytest.raises(FileNotFoundError):
        note("first"), subprocess.run(["no-such-program"])


@pytest.mark.whole
def test_a_tape_test_refuses_it(project, shop):  # noqa: F811
    project.write("test_a.py", "@pytest.mark.tape\ndef test(): ask('Hello')")
    project.pytest("--tape=new")
    project.write(
        "test_a.py",
        f"""import multiprocessing
@pytest.mark.tape
def test():
    ask('Hello')
    with multiprocessing.get_context('spawn').Pool(1) as pool:
        pool.map(os.system, [{CURL!r}])
""",
    )
    ran = project.pytest()
    assert (ran.status, REFUSED in ran.out, shop.visits) == (1, True, []), ran.out


PROBES = """
import asyncio, os, socket, subprocess, uvloop
host, port = os.environ["SHOP_URL"].removeprefix("http://").split(":")
socket.create_connection((host, port)).close()
async def probe():
    (await asyncio.open_connection(host, port))[1].close()
asyncio.run(probe()), uvloop.run(probe())
subprocess.run(["node", "-e", f"net.connect({port}, '{host}', process.exit)"], check=True)
probe = f"require('net').connect({port}, '{host}', process.exit)"
subprocess.run(["node", "-e", f"new worker_threads.Worker({probe!r}, {{eval: true}})"], check=True)
"""


@pytest.mark.whole
def test_other_connections_are_untouched(agent, shop, tmp_path):
    need(shutil.which("node"), "needs Node")
    with Shop(tmp_path, tls=False) as database, Shop(tmp_path, False, "127.0.0.1") as own:
        anywhere = running(f"curl -s http://0.0.0.0:{own.server_address[1]}")
        natives = "; ".join(
            f"assert __import__('native').refund({each.host!r})" for each in (database, own)
        )
        for verb in ("record", "replay"):
            ran = agent(verb, tool=f"exec({PROBES + natives!r}, {{}}) or {anywhere}")
            assert (ran.returncode, "not recorded" in ran.stderr) == (0, False), ran.stderr
        assert (len(database.visits), len(own.visits)) == (2, 4)


@pytest.mark.whole
def test_the_variable_that_breaks_duckdb_is_not_set(agent):
    ran = agent("record", tool="[name in os.environ for name in ('HTTP_PROXY', 'http_proxy')]")
    assert "[False, True]" in ran.stdout


@pytest.mark.whole
@pytest.mark.parametrize(("thread", "said"), [(True, "gevent has patched them"), (False, REFUSED)])
def test_a_block_under_gevent(recorded, shop, thread, said):
    script = f"""import gevent.monkey; gevent.monkey.patch_all(thread={thread})
import playhead, subprocess
with playhead.replay("run"): subprocess.run({CURL!r}, shell=True)"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (said in ran.stderr, "LoopExit" in ran.stderr, shop.visits) == (True, False, []), ran


@pytest.mark.whole
def test_telemetry_is_not_sent_and_fails_nothing(agent, shop):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": shop.url}
    for verb in ("record", "replay"):
        ran = agent(verb, tool=running(CURL), env=env)
        assert (ran.returncode, len(shop.visits)) == (0, 1), ran.stderr


@pytest.mark.whole
def test_what_outlives_the_replay_keeps_all_but_the_web(agent, shop, tmp_path):
    go, done = tmp_path / "go", tmp_path / "done"
    with listening_socket(outside_address(), 8080):
        curl = "curl -sm5 --noproxy '*' -o /dev/null"
        late = (
            f"until [ -e {go} ]; do sleep 0.02; done; {curl} {shop.url};"
            f" {curl} http://{outside_address()}:8080; echo $? >{go}; mv {go} {done}"
        )
        agent("record", tool=running("true"))
        assert agent("replay", tool=running(f"({late}) >/dev/null 2>&1 &")).returncode == 0
        go.touch()
        while not done.exists():
            time.sleep(0.02)
    assert (done.read_text(), len(shop.visits)) == ("7\n", 1)


def test_native_code_in_a_blocks_own_process_is_kept_from_a_replay(shop):
    shop.routes["/refund"] = answer_slowly
    with pytest.warns(UserWarning, match="by native code"), playhead.record("run"):
        note("first"), native.refund()
    with pytest.raises(playhead.UsageError, match="native code called"), playhead.replay("run"):
        pytest.fail("The block ran.")
    assert len(shop.visits) == 1


@pytest.mark.whole
def test_native_code_in_a_marked_tool_or_new_in_a_replay(shop):
    shop.routes["/refund"], refund = answer_slowly, playhead.tool(lambda: native.refund(shop.host))
    with pytest.warns(UserWarning, match="by native code"), playhead.record("run"):
        refund()
    with playhead.replay("run"):
        refund()
    assert len(shop.visits) == 1
    with pytest.raises(playhead.RecordingError, match="native code made"), playhead.replay("run"):
        refund(), native.refund()


@pytest.mark.whole
@pytest.mark.parametrize(("name", "in_replay"), [("sudo", "65534"), ("snap-confine", "0")])
def test_a_program_that_gains_rights(upstream, name, in_replay):
    need(os.geteuid() == 0, "needs root, to become another user")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        Path(shutil.copy("/bin/sh", program := Path(home, name))).chmod(0o4755)
        script = shutil.copy(Path(__file__).with_name("shop_agent.py"), home)
        tool = running(f"{program} -pc 'sleep 0.2; id -u >&2'")
        ran = [
            subprocess.run(
                [*AS_NOBODY, PLAYHEAD, verb, "--", "env", sys.executable, script, tool, ""],
                env=os.environ | {"HOME": home, "PLAYHEAD_STORE": f"{home}/store"},
                cwd=home,
                capture_output=True,
                text=True,
            ).stderr
            for verb in ("record", "replay")
        ]
    assert [each.split()[0] for each in ran] == ["0", in_replay], ran
    assert ("the recording ran sudo" in ran[1]) == (name == "sudo")
