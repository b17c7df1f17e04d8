"""Snapshots, private copies and checkouts, with namespaces and without."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.needs import slow
from tests.support.shop import Shop
from tests.workspace.conftest import CODER, contents, sh

KEPT_APART = (".git", "packages", "run.log")


def work(project):
    return [
        f"echo fixed > {project}/src/app.py; echo installed > packages/new; echo two >> run.log",
        "git mv src lib && rm notes.txt && git commit -qam Second",
        "printf '\\377\\000' > logo.bin; chmod +x logo.bin; ln -s lib link"
        "; touch \"$(printf 'b\\377')\"",
        "cat lib/app.py packages/7",
    ]


def record(run, steps, **options):
    done = run("record", "--name", "fix", "--workspace", ".", steps=steps, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_a_replay_after_other_commits_leaves_the_folder_alone(run, project, system):
    recording = record(run, work(project))
    sh(
        "git checkout -q --orphan other; git rm -qrf lib; git commit -qm Other; git branch -D trunk"
        "; git reflog expire --expire=now --all; git gc -q --prune=now; rm packages/new",
        project,
    )
    before = contents(project)
    for _ in range(2):
        replay = run("replay", "fix")
        assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
        assert ("only HTTP and MCP" in replay.stderr) == (system == "plain")
        assert "differ" not in replay.stderr
    assert contents(project) == before


@pytest.mark.parametrize("system", ["namespaces", slow("plain")], indirect=True)
def test_a_tape_replays_in_another_clone(run, project, system, tmp_path):
    clone = "git clone -q -c user.name=Tester -c user.email=tester@example.com"
    sh(f"{clone} . {tmp_path}/clone; cp -r packages run.log {tmp_path}/clone", project)
    recording = record(run, work(project))
    assert run("export", "fix", "-o", tmp_path / "fix.jsonl", agent=None).returncode == 0
    shutil.rmtree(tmp_path / "home")
    before = contents(tmp_path / "clone"), contents(project)
    replay = run("replay", tmp_path / "fix.jsonl", "--loose", folder=tmp_path / "clone")
    assert replay.returncode == 0, replay.stderr
    assert (contents(tmp_path / "clone"), contents(project)) == before
    shutil.rmtree(project)
    replay = run("replay", tmp_path / "fix.jsonl", folder=tmp_path / "clone")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert contents(tmp_path / "clone") == before[0]


@pytest.mark.parametrize("system", ["namespaces", slow("plain")], indirect=True)
def test_a_linked_worktree(run, project, system, tmp_path):
    sh(f"git worktree add -q {tmp_path}/linked", project)
    record(run, ["echo new > a.txt; git commit -qam Second"], folder=tmp_path / "linked")
    before = contents(project), contents(tmp_path / "linked")
    replay = run("replay", "fix", folder=tmp_path / "linked")
    assert replay.returncode == 0, replay.stderr
    assert (contents(project), contents(tmp_path / "linked")) == before


@pytest.mark.parametrize("system", ["namespaces", slow("plain")], indirect=True)
def test_a_plain_folder_beside_the_agent(run, project, system, tmp_path):
    shutil.rmtree(project / ".git")
    options = {"folder": tmp_path / "agent", "agent": [*CODER, "../project"]}
    options["folder"].mkdir()
    steps = ["echo more >> notes.txt; cat notes.txt"]
    recording = run("record", "--name", "fix", "--workspace", project, steps=steps, **options)
    before = contents(project)
    replay = run("replay", "fix", **options)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert contents(project) == before


def test_other_files_at_the_end_fail_a_replay(run):
    record(run, ["true", "echo $$ > pid", "echo $$ > kept", "rm pid"])
    replay = run("replay", "fix")
    assert replay.returncode == 3
    assert "differ from those of fix: kept. They first differed after step 3" in replay.stderr


def test_checkout_gives_each_step(run, project, tmp_path):
    states = [contents(project, KEPT_APART)]
    record(run, work(project))
    states.append(contents(project, KEPT_APART))
    for name, at in ("start", ["--at", 1]), ("end", []), ("middle", ["--at", 4]):
        done = run("checkout", "fix", *at, tmp_path / name, agent=None)
        assert done.returncode == 0, done.stderr
    assert [contents(tmp_path / name, KEPT_APART) for name in ("start", "end")] == states
    shutil.rmtree(tmp_path / "home")
    look = "git status --short --branch; git log --format=%H; git fsck"
    assert sh(look, tmp_path / "end").startswith(sh(look, project)[:200])
    assert "MM a.txt" in sh("git status --short", tmp_path / "start")
    assert (tmp_path / "middle/lib/app.py").read_text() == "fixed\n"
    assert not (tmp_path / "middle/logo.bin").exists()
    assert "not empty" in run("checkout", "fix", project, agent=None).stderr


def test_a_fork_has_the_recorded_files_at_its_cut(run, project, system, upstream):
    record(run, ["echo $$ > pid; git add pid; git commit -qm Pid", "echo x > later"])
    recorded = sh("cat pid; git rev-parse HEAD", project)
    before = contents(project)
    steps = [f"cat {project}/pid; git rev-parse HEAD; ls later; echo y > {project}/forked"]
    fork = run("fork", "fix", "--at", 2, "--name", "fork", steps=steps)
    assert fork.returncode == 0, fork.stderr
    assert recorded in fork.stdout
    assert "No such file" in fork.stdout
    assert contents(project) == before
    assert f"You are in {project}." in json.dumps(upstream.requests[-1].json)
    assert run("checkout", "fork", project.parent / "out", agent=None).returncode == 0
    assert (project.parent / "out/forked").read_text() == "y\n"


def test_an_edited_result_stands_for_a_tool_that_did_not_run(run, project):
    record(run, [("echo fixed > src/app.py", "echo new > notes.txt")])
    edit = ("--at", 1, "--tool-result", '"permission denied"')
    fork = run("fork", "fix", *edit, steps=["cat src/app.py notes.txt"])
    assert (fork.returncode, fork.stdout) == (0, "broken\nnew\n"), fork.stderr


def test_the_seal_lets_through_only_the_agents_own_servers(run, project, tmp_path, system):
    with Shop(tmp_path, tls=False) as shop:
        host, port = shop.server_address
        script = tmp_path / "reach.py"
        script.write_text(
            "import http.server, socket, threading, urllib.request\n"
            "own = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)\n"
            "threading.Thread(target=own.serve_forever, daemon=True).start()\n"
            "print(urllib.request.urlopen(f'http://127.0.0.1:{own.server_port}/notes.txt').read())\n"
            f"print('reached', socket.socket().connect_ex({(host, port)}) == 0)"
        )
        # Only its URL tells that the port is not for HTTP.
        command = f"{sys.executable} -S {script} ssh://{host}:{port}"
        assert "reached True" in record(run, [command]).stdout
        replay = run("replay", "fix")
        assert f"b'old\\n'\nreached {system == 'plain'}" in replay.stdout, replay.stderr
        assert "reached True" in run("replay", "fix", "--no-seal").stdout


def test_a_key_in_a_file_is_not_stored(run, project, upstream, tmp_path):
    key = upstream.env["OPENAI_API_KEY"]
    record(run, ["printenv OPENAI_API_KEY > key.txt; git add key.txt; git commit -qm Key"])
    run("export", "fix", "-o", tmp_path / "fix.jsonl", agent=None)
    assert "key.txt" in (tape := (tmp_path / "fix.jsonl").read_text())
    assert key not in tape
    run("checkout", "fix", tmp_path / "out", agent=None)
    assert (tmp_path / "out/key.txt").read_text() == f"{key}\n"


def test_the_store_stays_out_of_the_workspace(run, project, monkeypatch):
    monkeypatch.delenv("PLAYHEAD_STORE")
    record(run, ["true"])
    assert not (project / ".playhead").exists()
    assert "fix" in run("runs", agent=None).stdout


@pytest.mark.whole
def test_a_store_that_is_there_already_is_moved_out(run, project, monkeypatch, upstream):
    monkeypatch.delenv("PLAYHEAD_STORE")
    assert run("record", "--name", "old", steps=[]).returncode == 0
    with closing(sqlite3.connect(next(project.glob(".playhead/*.db")))) as other:
        other.execute("select * from runs")
        assert "it is in use" in run("record", "--workspace", ".", steps=[]).stderr
    assert "the store has moved" in record(run, ["true"]).stderr
    assert ".playhead" not in json.dumps(upstream.requests[-1].json)
    assert {"old", "fix"} < set(run("runs", agent=None).stdout.split())


@pytest.mark.whole
def test_a_fork_that_stays_offline_has_the_files_of_its_edit(run, project, upstream, tmp_path):
    record(run, ["echo fixed > src/app.py", "echo new > notes.txt"])
    before, asked = contents(project), len(upstream.requests)
    edit = "--at", 1, "--tool-result", '"permission denied"', "--name", "fork"
    fork = run("fork", "fix", *edit, "--no-live")
    assert (fork.returncode, len(upstream.requests)) == (0, asked), fork.stderr
    assert contents(project) == before
    run("checkout", "fork", tmp_path / "out", agent=None)
    assert sh("cat src/app.py notes.txt", tmp_path / "out") == "broken\nnew\n"


def test_the_task_is_the_argument_that_the_prompt_wraps(run):
    record(run, [], agent=[*CODER, ".", "--task=Mend the app"])
    assert (
        json.loads(run("runs", "--json", agent=None).stdout)["runs"][0]["input"] == "Mend the app"
    )
    tested = run("test", "fix", "--yes", agent=[*CODER, ".", "--task={input}"])
    assert tested.returncode == 0, tested.stdout


def test_a_large_workspace_is_refused_before_the_agent_starts(run, project, upstream, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_MAX_WORKSPACE_MIB", "1")
    (project / "src/data").write_bytes(bytes(3 << 20))
    refused = run("record", "--workspace", ".")
    assert refused.returncode == 2
    assert "src (3 MiB)" in refused.stderr
    assert upstream.requests == []


@pytest.mark.parametrize("path", ["../outside", "/tmp/outside", ".git/hooks/pre-commit"])
def test_a_tape_cannot_write_outside_the_copy(run, tmp_path, path):
    record(run, ["true"])
    run("export", "fix", "-o", tape := tmp_path / "fix.jsonl", agent=None)
    lines = tape.read_text().replace('"draft.txt"', json.dumps(path)).splitlines()
    tape.write_text("\n".join([*lines[:-1], '{"check":null}']))
    refused = run("checkout", tape, tmp_path / "out", agent=None)
    assert "not inside a workspace" in refused.stderr
    assert not (tmp_path / "out").exists()
