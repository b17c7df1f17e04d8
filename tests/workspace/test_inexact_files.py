"""A file whose secret was masked, and that nothing on this machine can bring back."""

import pytest

from tests.workspace.conftest import answer


@pytest.fixture
def lacking(run, project, monkeypatch):
    with monkeypatch.context() as variables:
        variables.setenv("CRM_TOKEN", token := "zq7Planted0123456789x")
        (project / "settings.txt").write_text(token)
        run("record", "--name", "fix", "--workspace", ".", steps=[])
    (project / "settings.txt").unlink()


def test_a_checkout_fails(lacking, run, tmp_path):
    done = run("checkout", "fix", tmp_path / "out", agent=None)
    assert (done.returncode, "settings.txt" in done.stderr) == (1, True)


def test_blame_does_not_take_it_for_a_failure_from_the_start(lacking, run, upstream):
    upstream.script(*[answer()] * 20)
    done = run("blame", "fix", "--check", "grep -q zq7 settings.txt", "--max-calls", 20, "--yes")
    assert (done.returncode, done.stdout) == (1, "")
    assert "settings.txt. Put those files back" in done.stderr
