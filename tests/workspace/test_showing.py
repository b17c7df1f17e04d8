"""Where a step's change to the files is shown."""

import json

from tests.server.caller import Caller
from tests.support.team_server import TeamServer
from tests.workspace.conftest import answer
from tests.workspace.test_workspace import record, work


def test_show_diff_and_a_page_say_how_the_files_changed(run, tmp_path):
    record(run, ["echo '<b>fixed' > src/app.py; rm notes.txt"])
    fork = run("fork", "fix", "--at", 0, "--name", "other", steps=["echo worse > src/app.py"])
    assert fork.returncode == 0, fork.stderr

    listing = [line.split() for line in run("show", "fix", agent=None).stdout.splitlines()]
    assert ["file", "changed", "src/app.py", "+1", "-1"] in listing
    assert ["file", "deleted", "notes.txt", "+0", "-1"] in listing
    assert "  -broken\n  +<b>fixed\n" in run("show", "fix", "--step", 1, agent=None).stdout
    steps = json.loads(run("show", "fix", "--json", agent=None).stdout)["steps"]
    paths = [[each["path"] for each in step["files"]] for step in steps]
    assert paths == [[], ["notes.txt", "src/app.py"], []]

    diff = run("diff", "fix", "other", agent=None).stdout
    assert "notes.txt  deleted only in fix\n" in diff
    assert "changed in fix (-), changed in other (+)\n  @@ -1 +1 @@\n  -<b>fixed\n  +worse" in diff

    run("export", "fix", "-o", page := tmp_path / "fix.html", agent=None)
    assert "+&lt;b&gt;fixed" in page.read_text()
    assert "<b>fixed" not in page.read_text()


def test_runs_with_the_same_steps_differ_by_their_files(run):
    record(run, steps := ["echo $$ > pid"])
    run("fork", "fix", "--at", 0, "--name", "again", steps=steps)
    diff = run("diff", "fix", "again", "--json", agent=None)
    found = json.loads(diff.stdout)
    assert (diff.returncode, found["first_divergence"]) == (1, None)
    assert [(each["path"], each["a"], each["b"]) for each in found["files"]] == [
        ("pid", "added", "added")
    ]


def test_a_run_on_a_server(run, project, tmp_path, monkeypatch):
    (store := tmp_path / "served").mkdir()
    with TeamServer(store, {}) as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", key := server.key("team"))
        recording = record(run, work(project))
        replay = run("replay", "fix")
        assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
        fork = run("fork", "fix", "--at", 2, "--name", "other", steps=["echo worse > src/app.py"])
        assert fork.returncode == 0, fork.stderr
        caller = Caller(server, "team", key)
        steps = caller.get("/v1/tapes/fix")["steps"]
        assert [each["path"] for each in steps[1]["files"]] == ["src/app.py"]
        differing = caller.get("/v1/diff?a=fix&b=other")["files"]
        assert "b\\xff" in [each["path"] for each in differing]
        assert run("rm", "--erase", "fix", agent=None).returncode == 0
    assert list((tmp_path / "home").glob(".local/share/playhead/bases/*")) == []


def test_a_loose_fork_calls_no_other_result_recorded(run):
    record(run, ["echo same", "echo $$", "true"])
    options = "--at", 6, "--loose", "--results", "strict", "--name", "other"
    assert run("fork", "fix", *options, steps=[]).returncode == 0
    old, new = (
        json.loads(run("show", name, "--json", agent=None).stdout)["steps"]
        for name in ("fix", "other")
    )
    assert new[3]["response"] != old[3]["response"]
    assert [new[1]["source"], new[3]["source"]] == ["recorded", "live"]


def test_blame_shows_the_guilty_change(run, upstream, monkeypatch):
    record(run, ["echo wrong > notes.txt"])
    upstream.script(*[answer()] * 40)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("NO_COLOR", "1")
    check = "--check", "grep -q old notes.txt"
    done = run("blame", "fix", *check, "--max-calls", 40, "--jobs", 2, "--yes")
    assert "changed notes.txt +1 -1\n  @@ -1 +1 @@\n  -old\n  +wrong\n" in done.stdout, done.stdout
    assert "percent of the cap spent 0/100" in done.stderr
