"""Moving a store, removing a run and restoring a backup lose nothing that a run needs."""

import os
import shutil

import pytest

from playhead.model.files import Workspace
from playhead.runner.catalog import RunCatalog
from playhead.workspace import places
from tests.support.wire import command
from tests.workspace.conftest import CODER, sh
from tests.workspace.test_workspace import record

REWRITE = (
    "git commit -q --amend -m Other; git reflog expire --expire=now --all; git gc -q --prune=now"
)


@pytest.fixture
def moved(run, project, monkeypatch):
    """The store has had to leave the project, with `old` in it."""
    monkeypatch.delenv("PLAYHEAD_STORE")
    monkeypatch.chdir(project)
    run("record", "--name", "old", "--workspace", "src", steps=[])
    assert "the store has moved" in record(run, []).stderr


def listed():
    return sorted(each["run"] for each in command("runs", "--json").json["runs"])


def bases(tmp_path):
    return os.listdir(tmp_path / "home/.local/share/playhead/bases")


def test_a_moved_store_is_still_found(moved, project, tmp_path, monkeypatch):
    with monkeypatch.context() as script:
        script.setenv("PLAYHEAD_STORE", "project/.playhead")
        script.chdir(tmp_path)
        assert listed() == ["fix", "old"]
    (project / ".playhead").mkdir()
    assert listed() == ["fix", "old"]
    monkeypatch.chdir(project.rename(tmp_path / "renamed"))
    assert listed() == ["fix", "old"]
    command("rm", "old", "fix")
    assert bases(tmp_path) == []


@pytest.mark.whole
def test_a_copy_of_the_repository_does_not_share_the_store(moved, project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    assert listed() == []


@pytest.mark.whole
@pytest.mark.parametrize("placing", ["git add -f .playhead", "mv .playhead ..; ln -s ../.playhead"])
def test_a_store_that_the_user_has_placed_stays(run, project, monkeypatch, placing):
    monkeypatch.delenv("PLAYHEAD_STORE")
    monkeypatch.chdir(project)
    run("record", "--name", "old", steps=[])
    sh(placing, project)
    assert "moved" not in record(run, []).stderr
    assert (listed(), (project / ".playhead/store.db").exists()) == (["fix", "old"], True)


@pytest.mark.parametrize("other", ["imports it", "takes its place"])
def test_a_base_stays_while_another_store_needs_it(run, tmp_path, monkeypatch, other):
    monkeypatch.setenv("PLAYHEAD_STORE", store := str(tmp_path / "store"))
    record(run, [])
    if other == "imports it":
        command("export", "fix", "-o", tape := tmp_path / "fix.jsonl")
        with monkeypatch.context() as second:
            second.setenv("PLAYHEAD_STORE", str(tmp_path / "second"))
            assert command("import", tape).status == 0
    else:
        os.rename(store, tmp_path / "aside")
        shutil.copytree(tmp_path / "aside", store)
    assert command("rm", "fix").status == 0
    assert len(bases(tmp_path)) == 1


@pytest.mark.whole
def test_a_removal_while_a_recording_starts_leaves_its_base(run, tmp_path):
    run("record", "--name", "one", steps=[])
    run("record", "--name", "two", steps=[])
    claims = tmp_path / "home/.local/share/playhead/claims"
    first = f'until [ -n "$(ls {claims})" ]; do sleep 0.02; done; playhead rm one; exec "$@"'
    record(run, [], agent=["sh", "-c", first, "agent", *CODER])
    command("rm", "two")
    assert (listed(), len(bases(tmp_path))) == (["fix"], 1)


@pytest.mark.whole
def test_an_update_that_fails_leaves_the_base(run, tmp_path):
    run("record", "--name", "other", steps=[])
    record(run, [])
    assert run("test", "fix", "--update", "--yes", agent=["false"]).returncode == 1
    command("rm", "other")
    assert len(bases(tmp_path)) == 1


def test_a_base_that_is_half_removed_is_not_taken_for_whole(project, tmp_path, monkeypatch):
    base = places.base_folder(Workspace(str(project), "0" * 16, "", None, ""))
    (base / "objects").mkdir(parents=True)
    with RunCatalog(os.environ).runs() as runs:
        with monkeypatch.context() as killed:
            killed.setattr(places, "remove", lambda _: None)
            places.drop_unneeded(runs.with_traces, os.environ, erase=False)
        assert not base.exists()
        places.drop_unneeded(runs.with_traces, os.environ, erase=False)
    assert bases(tmp_path) == []


def restore(tmp_path, monkeypatch):
    """As on another machine."""
    assert command("backup", tmp_path / "backup").status == 0
    shutil.rmtree(tmp_path / "home/.local")
    shutil.rmtree(tmp_path / "home/.cache", ignore_errors=True)
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path / "backup"))


@pytest.mark.whole
def test_a_backup_has_the_commits_of_submodules(run, project, tmp_path, monkeypatch):
    commit = "git -c user.name=T -c user.email=t@example.com commit -qm Own --allow-empty"
    sh(f"git clone -q project part; cd part; {commit}", tmp_path)
    sh("git -c protocol.file.allow=always submodule -q add ../part; git commit -qm Part", project)
    recording = record(run, ["cat part/notes.txt; git -C part log --format=%s"])
    restore(tmp_path, monkeypatch)
    sh(f"rm -rf part .git/modules ../part; {REWRITE}", project)
    replay = run("replay", "fix")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
