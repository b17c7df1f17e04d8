"""A direct call that no tape knows of. The shop answers at once, so no watch could see it."""

import asyncio
import multiprocessing
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil
import pytest
import uvloop

import playhead
from playhead.transport import process_table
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
ONLY_WATCHED = "were only watched for, and not held back: PLAYHEAD_CONNECT_FILTER is 0."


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
def test_the_variable_that_duckdb_reads_has_no_password(agent, shop):
    ran = agent("record", tool="[name in os.environ for name in ('HTTP_PROXY', 'http_proxy')]")
    assert "[False, True]" in ran.stdout
    only_colon = "${HTTP_PROXY#*//}", "*:*:*"
    script = "case {} in {}) ;; *) curl -sx $HTTP_PROXY $SHOP_URL/a;; esac".format(*only_colon)
    env = {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": shop.server_address[0]}
    ran = agent("record", tool=running(f"export NO_PROXY= no_proxy=; {script}"), env=env)
    assert ("1 outside call" in ran.stderr, len(shop.visits)) == (True, 1), ran.stderr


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
        refund(), native.refund(connected=lambda link: select.select([link], [], [], 5))
    assert len(shop.visits) == 1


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
    assert ("snap-confine gained rights in the recording" in ran[1]) == (name != "sudo")


def test_a_summary_says_what_was_only_watched(recorded, monkeypatch, caplog):
    for setting in ("1", "0"):
        monkeypatch.setenv("PLAYHEAD_CONNECT_FILTER", setting)
        with playhead.replay("run"):
            note("first"), subprocess.run(["sleep", "0.05"])
    assert caplog.messages == [f"direct calls by sleep {ONLY_WATCHED}"]


@pytest.mark.whole
def test_every_summary_says_so_once(agent, project):  # noqa: F811
    def said(*words, tool=running("sleep 0.1")):  # noqa: B008
        ran = agent(*words, tool=tool, env={"PLAYHEAD_CONNECT_FILTER": "0"})
        return " ".join((ran.stdout + ran.stderr).split()).count(ONLY_WATCHED)

    assert said("record", "--name", "run") == said("replay", "run", "--seal") == 0
    assert said("replay", "run", tool="0") == said("replay", "run", "--bypass", "sleep") == 0
    assert said("replay", "run") == said("test", "run") == said("fork", "run", "--at", "0") == 1
    assert said("blame", "run", "--check", "false", "--max-calls", "8") == 1


HIDDEN = """
import ctypes, os, socket, sys, urllib.request
ctypes.CDLL(None).prctl(4, 0)
for family, address in (socket.AF_UNIX, f"\\0{os.getpid()}"), (socket.AF_INET, ("127.0.0.1", 0)):
    (server := socket.socket(family)).bind(address), server.listen()
    socket.socket(family).connect(server.getsockname())
socket.socket(type=socket.SOCK_DGRAM).connect((os.environ["SHOP_URL"][7:].partition(":")[0], 80))
print("local ones work", file=sys.stderr, flush=True)
if sys.argv[1:]:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], b"1", 5)
"""


@pytest.mark.whole
def test_a_process_whose_memory_cannot_be_read(agent, shop, tmp_path):
    (hidden := tmp_path / "hidden.py").write_text(HIDDEN)
    agent("record", "--name", "run", tool=running("true"))

    def replay(url, *options):
        # As in a container, where root may not look into every process either.
        lesser = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.geteuid() == 0)
        tool = running(f"{sys.executable} -I {hidden} {url}")
        command = sys.executable, Path(__file__).with_name("shop_agent.py"), tool, ""
        words = *lesser, PLAYHEAD, "replay", "run", *options, "--", *command
        ran = subprocess.run(words, capture_output=True, text=True)
        assert "local ones work" in ran.stderr
        return ran.returncode, "was killed as it connected" in ran.stderr, len(shop.visits)

    assert replay("") == (0, False, 0)
    assert replay(shop.url) == (1, True, 0)
    assert replay(shop.url, "--bypass", shop.host) == (0, False, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_under_yama_orphans_are_adopted_and_only_they_are_reaped(recorded, monkeypatch):
    monkeypatch.setattr(process_table, "shows_only_descendants", lambda: True)

    def orphan():
        script = "setsid sleep 30 >/dev/null & echo $!"
        return psutil.Process(int(subprocess.check_output(script, shell=True)))

    with playhead.replay("run"):
        note("first")
        older = subprocess.Popen("read line; exit 2", shell=True, stdin=subprocess.PIPE)
    with playhead.replay("run"):
        note("first"), subprocess.run("true"), older.stdin.close()
        child, forked = subprocess.Popen("exit 3", shell=True), os.fork() or os._exit(4)
        native_child = native.spawn(b"exit 5")
        daemons = [orphan(), orphan()]
        assert [each.ppid() for each in daemons] == [os.getpid()] * 2
        daemons[0].kill()
        while daemons[0].is_running():
            time.sleep(0.005)
    others = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in (forked, native_child)]
    assert [older.wait(), child.wait(), *others] == [2, 3, 4, 5]
    later = orphan()
    assert later.ppid() != os.getpid()
    later.kill(), daemons[1].kill()
    while daemons[1].is_running():
        time.sleep(0.005)


SHARED = """
import subprocess

def start(*before):
    words = [*before, "sh", "-c", 'while read -r line; do eval "$line" >&2; echo $?; done']
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    shell = subprocess.Popen(words, text=True, bufsize=1, **pipes)
    return lambda line: shell.stdin.write(line + "\\n") and int(shell.stdout.readline())

at_import, IS_FREE = start(), "grep -q 'Seccomp_filters:.{filters}' /proc/self/status"

@pytest.fixture(scope="module")
def shared(): return start()

def test_unmarked(shared):
    assert at_import(os.environ["CALL"]) == shared(os.environ["CALL"]) == 0
    assert start()(IS_FREE) == os.system(IS_FREE) == 0

@pytest.mark.tape
def test_marked(shared):
    ask("Hello")
    at_import(os.getenv("IN_TEST", "")), shared(os.getenv("IN_TEST", ""))

at_import(os.getenv("AT_IMPORT", ""))
"""


@pytest.mark.parametrize("when", ["IN_TEST", slow("AT_IMPORT")])
def test_what_a_suite_shares_is_filtered(project, shop, monkeypatch, when):  # noqa: F811
    project.write("test_a.py", SHARED.format(filters=process_table.filters_of(os.getpid())))
    monkeypatch.setenv("CALL", CURL)
    assert project.pytest("--tape=new", "-k", "test_marked").status == 0
    monkeypatch.setenv(when, CURL)
    ran = project.pytest()
    said = REFUSED if when == "IN_TEST" else f"the tests share called {shop.server_address[0]}"
    assert (ran.status, said in ran.out, len(shop.visits)) == (1, True, 2), ran.out
    assert ran.outcomes["test_unmarked"] == "passed"


NEEDS_RIGHTS = """
import pytest, subprocess
from tests.support.wire import chat, send

def start(command):
    return subprocess.Popen(command, shell=True, stdout=subprocess.PIPE)

named, hidden = start("A=1 exec ./helper -pc 'id -u'"), start("sh ./script")

def test_named(): assert named.stdout.read() == b"0\\n"
def test_hidden(): assert hidden.stdout.read() == b"0\\n"

@pytest.mark.tape
def test_marked():
    send(chat("Hello")), subprocess.run(__import__("os").getenv("IN_TEST", ""), shell=True)
"""


@pytest.mark.whole
def test_a_shared_program_that_needs_rights(project):  # noqa: F811
    need(os.geteuid() == 0, "needs root, to become another user")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        Path(shutil.copy("/bin/sh", Path(home, "helper"))).chmod(0o4755)
        Path(home, "script").write_text("./helper -pc 'sleep 0.1; id -u'")
        Path(home, "test_a.py").write_text(NEEDS_RIGHTS)

        def suite(*options, **variables):
            words = *AS_NOBODY, sys.executable, "-m", "pytest", "-q", "-p", "playhead", *options
            env = os.environ | {"HOME": home, "PLAYHEAD_STORE": f"{home}/store", **variables}
            return subprocess.run(words, env=env, cwd=home, capture_output=True, text=True).stdout

        assert "3 passed" in suite("--tape=new")
        assert "1 failed, 2 passed" in (said := suite())
        assert "FAILED test_a.py::test_hidden" in said
        assert "set PLAYHEAD_CONNECT_FILTER=0" in said
        assert "3 passed" in suite(PLAYHEAD_CONNECT_FILTER="0")
        assert "3 passed" in suite("--tape=all", IN_TEST="sh ./script")
        assert "3 passed" in suite()


@pytest.mark.whole
def test_a_daemon_still_connects_once_its_block_has_been_killed(recorded, shop, tmp_path):
    go, done = tmp_path / "go", tmp_path / "done"
    late = f"until [ -e {go} ]; do sleep 0.02; done; {CURL}; echo $? >{go}; mv {go} {done}"
    script = f"""import os, playhead, subprocess, time
with playhead.replay("run"):
    subprocess.Popen({late!r}, shell=True), time.sleep(0.05), os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL)
    go.touch()
    while not done.exists():
        time.sleep(0.02)
    assert (done.read_text(), len(shop.visits)) == ("0\n", 1)
