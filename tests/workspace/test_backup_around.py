"""A backup has the commit of the repository that a workspace is a folder of."""

import pytest

from tests.workspace.conftest import sh
from tests.workspace.test_keeping import REWRITE, restore
from tests.workspace.test_workspace import record


@pytest.mark.whole
def test_it_replays_after_the_commit_has_gone(run, project, tmp_path, monkeypatch):
    recording = record(run, ["git log --format=%s"], folder=project / "src")
    restore(tmp_path, monkeypatch)
    sh(REWRITE, project)
    replay = run("replay", "fix", folder=project / "src")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
