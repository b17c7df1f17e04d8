"""Stores that are full, read-only or locked, and a database that goes away."""

import fcntl
import os
import re
import resource
import shlex
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from playhead.transport.trust_variables import TRUST_VARIABLES
from tests.faults.support import AGENT, Talker, gateway, run, serving, slow
from tests.importers.files import cassette, interaction, names
from tests.server.caller import verdict
from tests.support.needs import need
from tests.support.wire import chat, command, exported, send, steps, store_file

IMPATIENT = "from playhead.store import database as d; d._WAIT_S = d._MIGRATION_WAIT_S = 0.05"
RESCUES_HERE = "import tempfile; tempfile.tempdir = os.getcwd()"


def assert_refused(done, *words, status=1):
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    for word in words:
        assert word in done.stderr


def test_a_recording_that_fills_the_disk_gets_its_answers_and_says_so(steady):
    command("import", cassette(Path("earlier.yaml")))
    done = run(
        "record",
        "--name",
        "run",
        "--",
        *AGENT,
        TURNS="20",
        PADDING="5000",
        BEFORE="limit_files(200_000)",
        # The limit is for the store. The agent's copy of the system's authorities would pass it.
        **dict.fromkeys(TRUST_VARIABLES, os.devnull),
    )
    assert done.stdout == "20 answers\n", done.stderr
    assert_refused(done, "The recording is incomplete", "free space")
    assert "in a file" not in done.stderr
    assert 0 < len(steps()) < 20
    assert names() == ["earlier", "run"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("import", "large.yaml"),
        ("export", "run", "-o", "kept.jsonl"),
        slow(("export", "run", "-o", "kept.html")),
        ("test", "--update", "kept.jsonl", "--", *AGENT),
    ],
    ids=" ".join,
)
def test_a_command_that_meets_a_full_disk_changes_nothing(steady, arguments):
    command("import", cassette(Path("run.yaml"), interaction(os.urandom(100_000).hex())))
    cassette(Path("large.yaml"), interaction(os.urandom(100_000).hex()))
    for kept in ("kept.jsonl", "kept.html"):
        Path(kept).write_text(exported())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(*arguments, PADDING="50000", BEFORE="limit_files(64_000)")
    assert re.search("Cannot (write|use the store)", done.stdout + done.stderr), done.stderr
    assert_refused(done)
    assert ({path: path.read_bytes() for path in Path().iterdir()}, names()) == (before, ["run"])


@pytest.mark.parametrize(
    "arguments", [("export", "-o", "-"), slow(("show", "--json")), slow(("runs",))]
)
def test_output_that_cannot_be_written_is_an_error(arguments):
    need(os.path.exists("/dev/full"), "needs /dev/full")
    command("import", cassette(Path("run.yaml")))
    done = run(*arguments, BEFORE="os.dup2(os.open('/dev/full', os.O_WRONLY), 1)")
    assert_refused(done, "No space left on device")


def test_a_server_stores_what_it_owes_once_there_is_room(steady):
    need(hasattr(resource, "prlimit"), "needs Linux")
    with serving(steady.env) as caller:
        made, pid = caller.recording("run"), caller.server.process.pid
        talker = Talker(f"{caller.server.url}/v1/replays/{made}/openai/v1", caller.key)
        talker(0)
        # There is room for a call's claim, and none for its step.
        room = Path(f"{store_file()}-wal").stat().st_size + 50_000
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        large = os.urandom(100_000).hex()
        talker.answered.add(caller.ask(made, chat(large)).text)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        for got in (caller.ask(made), caller.call("POST", "/v1/recordings", {})):
            assert (verdict(got), got.headers["retry-after"]) == ((503, "store_unavailable"), "1")
        assert len(steady.requests) == 3
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert caller.call("GET", "/healthz").status == 200
        caller.server.stop()
    talker.check("run")


@pytest.fixture(params=["closed", "killed"])
def read_only(request, steady, monkeypatch):
    """A store with one run. A writer that was killed leaves a log, which holds that run."""
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="playhead ?#%") as folder:
        monkeypatch.setenv("PLAYHEAD_STORE", folder)
        with gateway("record", "--name", "run") as (victim, url):
            send(chat("q"), base=url)
            assert request.param == "killed" or victim.finish() == 0
        assert Path(f"{store_file()}-wal").exists() == (request.param == "killed")
        for path in Path(folder).iterdir():
            path.chmod(0o444)
        os.chmod(folder, 0o555)
        monkeypatch.setenv("BEFORE", "drop_privileges()")
        yield


def test_a_read_only_store_is_read_and_replayed_but_not_written(read_only, steady):
    for arguments in ("show",), ("export", "run", "-o", "-"), ("diff", "run", "run"), ("runs",):
        done = run(*arguments)
        assert (done.returncode, "run" in done.stdout) == (0, True), (arguments, done.stderr)
    with gateway("replay", "run") as (victim, url):
        assert (send(chat("q"), base=url).text, victim.finish()) == ("You said: q", 0)
    for arguments in ("rm", "run"), ("record", "--", "false"), ("golden", "add", "run"):
        assert_refused(run(*arguments), "readonly", "permissions")
    assert len(steady.requests) == 1


def test_a_report_that_cannot_be_kept_does_not_hide_a_suites_result(steady):
    run("record", "--name", "run", "--", *AGENT)
    store_file().with_name("last-test.json").mkdir()
    done = run("test", "run", "--junit", "junit.xml", "--", *AGENT, PROMPT="Changed.")
    assert_refused(done, "`playhead accept` will not know", status=3)
    assert 'failures="1"' in Path("junit.xml").read_text()


def test_a_locked_store_is_read_and_refuses_a_write(steady):
    command("import", cassette(Path("run.yaml")))
    with closing(sqlite3.connect(store_file())) as other:
        other.execute("BEGIN IMMEDIATE")
        assert run("show", "run").returncode == 0
        assert_refused(run("record", "--", *AGENT, BEFORE=IMPATIENT), "locked", "Another process")
    assert not steady.requests


def test_a_locked_folder_is_not_waited_for_without_end():
    command("import", cassette(Path("run.yaml")))
    folder = os.open(store_file().parent, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert_refused(run("runs", BEFORE=IMPATIENT), "locked", "Another process")
    os.close(folder)


@pytest.mark.parametrize("released", [True, False])
def test_a_lock_during_a_recording_loses_no_step(steady, released):
    with (
        gateway("record", "--name", "run", BEFORE=f"{IMPATIENT}; {RESCUES_HERE}") as (victim, url),
        closing(sqlite3.connect(store_file())) as other,
    ):
        talker = Talker(url)
        talker(0)
        other.execute("BEGIN IMMEDIATE")
        talker(1)
        if released:
            other.rollback()
        assert victim.finish() == (0 if released else 1), victim.output
        rescue = re.search("`playhead (import .*) --name NEW`", victim.output)
    if not released:
        assert command(*shlex.split(rescue[1]), "--name", "rescued").status == 0
    talker.check("run" if released else "rescued")


@pytest.mark.parametrize("whole_project", [False, True])
def test_a_run_that_is_removed_and_then_erased_cannot_come_back(store, steady, whole_project):
    command("import", cassette(Path("run.yaml")))
    Path("run.jsonl").write_text(exported())
    command("rm", "run")
    assert command("import", "run.jsonl").status == 0
    command("rm", "run")
    if whole_project:
        with serving({}) as caller:
            caller.post("/v1/erasures", {"subject": {"kind": "project"}})
    else:
        assert [command("rm", "--erase", "run").status for _ in range(2)] == [0, 2]
    again = command("import", "run.jsonl")
    assert ("was erased" in again.err, names()) == (True, [])
