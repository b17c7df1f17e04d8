"""Without mounts, a script that spells out the user's folder still cannot write there unnoticed."""

import sys

import pytest

from playhead.workspace.guard import may_guard
from tests.support.needs import need
from tests.workspace.conftest import answer, contents, sh
from tests.workspace.test_workspace import record


@pytest.fixture
def script(project, tmp_path, monkeypatch):
    """It is outside the workspace, so no path in it is renamed."""
    monkeypatch.setenv("PLAYHEAD_NAMESPACES", "0")
    (file := tmp_path / "script").write_text(
        f"exec 2>/dev/null; cd {project}; echo more >> notes.txt; touch src/$$; rm -f packages/1"
        "; git commit -q --allow-empty -m More; true"
    )
    return f"sh {file}"


def test_the_write_is_denied(run, project, script, tmp_path):
    need(may_guard({}), "this system has no Landlock")
    (beside := tmp_path / "beside").mkdir()
    record(run, [script, f"echo 1 > $(mktemp) && mkdir -p a b && mv a b && echo 1 >> {beside}/log"])
    sh("echo 1 > packages/1", project)
    before = contents(project)
    fork = run("fork", "fix", "--at", 4, steps=[script])
    assert fork.returncode == 0, fork.stderr
    assert contents(project) == before
    assert (beside / "log").read_text() == "1\n1\n"


def test_a_changed_mode_is_put_back_and_fails_the_run(run, project, script, tmp_path):
    need(may_guard({}) and sys.platform == "linux", "this system has no Landlock")
    (tmp_path / "script").write_text(f"chmod 700 {project}/notes.txt {project}/src")
    paths = project / "notes.txt", project / "src"
    before = [path.stat().st_mode for path in paths]
    record(run, [script, "git checkout -q ."])
    for path, mode in zip(paths, before, strict=True):
        path.chmod(mode)
    replay = run("replay", "fix")
    assert [path.stat().st_mode for path in paths] == before
    assert (replay.returncode, f"{project}/notes.txt (to 700)" in replay.stderr) == (1, True)


def test_with_no_guard_the_write_fails_the_run(run, project, script, monkeypatch, upstream):
    monkeypatch.setenv("PLAYHEAD_WRITE_GUARD", "0")
    record(run, ["echo more >> notes.txt; git commit -qam More"])
    assert run("replay", "fix").returncode == 0
    fork = run("fork", "fix", "--at", 2, steps=[script])
    assert fork.returncode == 1
    assert f"Your own files changed during the run: {project}/" in fork.stderr
    upstream.script(answer())
    blame = run("blame", "fix", "--check", script, "--max-calls", 1, "--yes")
    assert (blame.returncode, "Your own files changed" in blame.stderr) == (2, True)
