"""Submodules and other repositories inside a workspace are recorded as its own files are."""

import os
import random
import shutil
from pathlib import Path

import pytest

from playhead.model.limits import Limits
from playhead.runner.checkout import check_out
from playhead.runner.workspace_run import CopiedWorkspace, RecordedWorkspace
from playhead.secrets.masker import Masker
from tests.support.needs import slow
from tests.workspace.conftest import contents, sh
from tests.workspace.test_random_changes import SEEDS, change, tape_of
from tests.workspace.test_workspace import record

LOOK = "git log --format=%H; git status --short --branch; git ls-files -s"


@pytest.fixture(autouse=True)
def parts(project, tmp_path):
    """A submodule `part`, with `part/deep` in it, and a plain clone `nested`."""
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/.gitconfig").write_text(
        "[user]\nname = Tester\nemail = tester@example.com\n[protocol.file]\nallow = always\n"
    )
    sh(
        """
        for name in deep part; do
            git init -q $name; cd $name; echo $name > code; echo '*.tmp' > .gitignore
            git add -A; git commit -qm First; cd ..
        done
        git -C part submodule -q add ../deep; git -C part commit -qm Deep; cd project
        git submodule -q add $(dirname $PWD)/part
        git submodule -q update --init --recursive; git commit -qm Part; git clone -q ../deep nested
        echo dirty >> part/code; echo built > part/deep/out.tmp
        """,
        tmp_path,
    )


STEPS = [
    "echo fixed > part/deep/code; echo kept > part/new.log; cat part/code part/deep/out.tmp",
    "git -C part/deep commit -qam Fix; git -C part add -A; echo more >> nested/code",
]


@pytest.mark.parametrize("system", ["namespaces", slow("plain")], indirect=True)
def test_their_edits_are_shown_checked_out_replayed_and_forked(run, project, system, tmp_path):
    recording = record(run, STEPS)
    assert "part/deep/code" in run("show", "fix", agent=None).stdout
    assert run("checkout", "fix", out := tmp_path / "out", agent=None).returncode == 0
    skipped = ".git", "packages", "run.log", "out.tmp"
    assert contents(out, skipped) == contents(project, skipped)
    recorded = {each: sh(LOOK, project / each) for each in (".", "part", "part/deep", "nested")}
    assert {each: sh(LOOK, out / each) for each in recorded} == recorded

    sh("git -C part commit -qam Later; echo later > part/code; rm -rf nested", project)
    before = contents(project)
    replay = run("replay", "fix")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert "differ" not in replay.stderr
    fork = run("fork", "fix", "--at", 4, steps=[f"cd part/deep; {LOOK}"])
    assert fork.stdout.endswith(recorded["part/deep"]), fork.stderr
    assert contents(project) == before


@pytest.mark.whole
def test_a_tape_needs_the_submodules_of_its_clone(run, project, tmp_path):
    shutil.rmtree(project / "nested")
    record(run, STEPS[:1])
    run("export", "fix", "-o", tape := tmp_path / "fix.jsonl", agent=None)
    sh("git clone -q project clone; rm -rf project home/.local", tmp_path)
    options = {"agent": None, "folder": tmp_path / "clone"}
    refused = run("checkout", tape, tmp_path / "out", **options)
    assert "git submodule update --init" in refused.stderr
    sh("git submodule -q update --init --recursive", tmp_path / "clone")
    assert run("checkout", tape, tmp_path / "out", **options).returncode == 0
    assert sh("cat part/code part/deep/code", tmp_path / "out") == "part\ndirty\nfixed\n"


@pytest.mark.whole
def test_a_plain_folder_of_repositories_and_a_shallow_clone(run, project, tmp_path):
    sh("mkdir plain; git clone -q deep plain/one", tmp_path)
    folder = tmp_path / "plain"
    steps = [f"echo new > one/code; git clone -q --depth 1 file://{tmp_path}/part two"]
    record(run, steps, folder=folder)
    assert run("replay", "fix", folder=folder).returncode == 0
    run("checkout", "fix", out := tmp_path / "out", agent=None, folder=folder)
    assert sorted(os.listdir(out)) == ["one", "two"]
    look = "git log --format=%H; git status --short"
    assert [sh(look, out / n) for n in ("one", "two")] == [
        sh(look, folder / n) for n in ("one", "two")
    ]


CHANGES = [
    *(
        each.replace("@", place)
        for place in ("part", "part/deep", "nested", "made", "moved")
        for each in (
            "mkdir -p @/sub; echo {n} > @/sub/{n}.log; echo {n} > @/{n}.tmp",
            "echo {n} >> @/code",
            "test -e @/.git && git -C @ add -A && git -C @ commit -qm {n}",
            "rm @/code",
        )
    ),
    "git init -q made",
    "rm -rf made; git clone -q nested made",
    "mv -T nested moved || mv -T moved nested",
    "git rm -qf part",
    "git add -A; git commit -qm {n}",
]


def kept_files(folder):
    """Those that no repository ignores."""
    listed = sh("git ls-files -co --exclude-standard", folder).splitlines()
    paths = {folder / each for each in listed}
    inner = {each for each in paths if (each / ".git").exists()}
    return {each for each in paths if each.is_file()}.union(*map(kept_files, inner))


@pytest.mark.whole
@pytest.mark.parametrize("seed", SEEDS)
def test_checkouts_and_used_copies_follow_any_change(
    project, tmp_path, monkeypatch, noticing, seed
):
    monkeypatch.setenv("PLAYHEAD_NAMESPACES", "0")
    monkeypatch.chdir(project)
    chance, done, copies = random.Random(seed), [], []
    workspace = RecordedWorkspace(project, os.environ, Limits())
    snapshots = list(workspace.start)
    for _ in range(2):
        copied = CopiedWorkspace(
            tape_of(workspace, workspace.start), ["true"], os.environ, Limits(), Masker({})
        )
        copies.append((contents(copied.root, [".git"]), sh(LOOK, copied.root / "part")))
        change(copied.root, chance, CHANGES, 8)
        copied.close(is_kept=False)
    assert copies[0] == copies[1]
    for step in range(4):
        done.append(change(project, chance, CHANGES, 6))
        snapshots += workspace.tracker.take()
        out = tmp_path / str(step)
        assert check_out(tape_of(workspace, snapshots), None, out, {}) == []
        files, found = contents(project, [".git"]), contents(out, [".git"])
        wanted = {Path(each).relative_to(project) for each in kept_files(project)}
        assert wanted <= found.keys(), done
        assert found.items() <= files.items(), done
        for git in project.rglob(".git"):
            look, place = "git rev-parse HEAD; git ls-files -s", git.parent.relative_to(project)
            assert sh(look, out / place) == sh(look, git.parent), done
    workspace.close(is_kept=False)
