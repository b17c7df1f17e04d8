"""A backup of runs whose repository borrows its objects from others."""

import shutil

from tests.support.wire import command, store_file
from tests.workspace.conftest import project, run, sh  # noqa: F401


def test_a_backup_holds_what_a_clone_borrows(run, project, tmp_path, monkeypatch):  # noqa: F811
    sh("git clone -q --shared project lender; git clone -q --shared lender clone", tmp_path)
    options = "--name", "fix", "--workspace", "."
    done = run("record", *options, steps=["echo fixed > src/app.py"], folder=tmp_path / "clone")
    assert done.returncode == 0, done.stderr
    assert "does not keep" not in command("backup", str(tmp_path / "monday")).err
    shutil.rmtree(project)
    assert "starting commit of fix" in command("backup", str(tmp_path / "tuesday")).err

    for lost in (tmp_path / "lender", tmp_path / "clone", tmp_path / "home", store_file().parent):
        shutil.rmtree(lost)
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path / "monday"))
    done = command("checkout", "fix", str(tmp_path / "files"))
    assert done.status == 0, done.err
    assert (tmp_path / "files/notes.txt").read_text() == "old\n"
