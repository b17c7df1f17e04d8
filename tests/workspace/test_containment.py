"""The ways by which a re-run could reach the user's folder, and repositories of unusual kinds."""

import json
import os
import shutil
import venv
from pathlib import Path

import pytest

from playhead.tape_files.locations import make_private_folder
from tests.support.needs import need, slow
from tests.workspace.conftest import CODER, answer, contents, sh
from tests.workspace.test_workspace import record

IDENTITY = "git config user.name Tester; git config user.email tester@example.com"


def assert_replays_apart(run, recording, watched, **options):
    before = contents(watched, ["home"])
    replay = run("replay", "fix", "--results", "strict", **options)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert "differ" not in replay.stderr
    assert contents(watched, ["home"]) == before


def test_paths_in_links_hooks_and_scripts_lead_to_the_copy(run, project, system, tmp_path):
    sh(
        f"""
        git init -q --bare ../remote; git remote add origin {tmp_path}/remote
        git init -q ../part; (cd ../part; {IDENTITY}; git commit -q --allow-empty -m Part)
        git -c protocol.file.allow=always submodule -q add {tmp_path}/part part
        (cd part; {IDENTITY}); git clone -q ../part nested; (cd nested; {IDENTITY})
        ln -s $PWD/notes.txt committed; git add committed; git commit -qm Links
        ln -s $PWD/src untracked; ln -s $PWD/a.txt packages/link
        git worktree add -q packages/tree
        echo "echo script >> $PWD/run.log" > packages/script
        mkdir packages/hooks; git config core.hooksPath $PWD/packages/hooks
        printf '#!/bin/sh\necho hook >> %s/run.log' $PWD > packages/hooks/pre-commit
        chmod +x packages/hooks/pre-commit
        """,
        project,
    )
    commit = "commit -q --allow-empty -m More"
    steps = [
        "for each in committed untracked/app.py packages/link; do echo more >> $each; done",
        f"sh packages/script; pwd > where; git {commit}; git push -q origin trunk 2>/dev/null",
        f"git -C nested {commit}; git -C packages/tree {commit} 2>/dev/null",
        "git -C part config user.name Other",
    ]
    recording = record(run, steps)
    sh(
        "git -C part config user.name Later; git -C ../remote update-ref -d refs/heads/trunk",
        project,
    )
    assert_replays_apart(run, recording, tmp_path)


@pytest.mark.parametrize("place", ["project/packages/venv", slow("venv")])
@pytest.mark.parametrize("system", [slow("namespaces"), "plain"], indirect=True)
def test_an_editable_install_imports_the_copy(run, project, system, tmp_path, place):
    venv.create(environment := tmp_path / place, symlinks=True)
    (site,) = environment.glob("lib/*/site-packages")
    sh("echo 'WORD = 1' > src/app.py; mkdir flat; cp src/app.py flat/__init__.py", project)
    # The two forms that installers write: a folder on the path, and a finder.
    (site / "project.pth").write_text(f"{project}/src\nimport finder\n")
    (site / "finder.py").write_text(
        "import sys\nfrom importlib.util import spec_from_file_location as spec\n"
        "def find_spec(name, *_):\n"
        f"    return spec(name, '{project}/flat/__init__.py') if name == 'flat' else None\n"
        "sys.meta_path.append(sys.modules[__name__])"
    )
    python = f"cd /; {environment}/bin/python -B -c"
    recording = record(run, [f"{python} 'import app, flat; print(app.WORD, flat.WORD)'"])
    assert recording.stdout == "1 1\n"
    sh("echo 'WORD = 2' | tee src/app.py > flat/__init__.py", project)
    assert_replays_apart(run, recording, project)


@pytest.mark.parametrize("system", ["namespaces", slow("plain")], indirect=True)
def test_a_folder_further_down_in_a_repository(run, project, system):
    (project / "src/secret.log").write_text("ignored further up")
    options = {"agent": [*CODER, "src"]} if system == "plain" else {"folder": project / "src"}
    commit = "git tag -f seen >/dev/null 2>&1; true"
    steps = [f"echo fixed > app.py; cat secret.log; {commit}", "echo broken > app.py"]
    arguments = "record", "--name", "fix", "--workspace", project / "src"
    recording = run(*arguments, steps=steps, **options)
    sh(
        "git tag -d seen; git checkout -qb later; git rm -q notes.txt; echo 1 > src/later.py"
        "; git add src a.txt; git commit -qm Later; echo 1 > 'new [1]'",
        project,
    )
    before = contents(project)
    replay = run("replay", "fix", **options)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert contents(project) == before
    run("checkout", "fix", project.parent / "out", agent=None)
    assert os.listdir(project.parent / "out") == ["app.py"]


def test_what_came_after_the_start_is_not_in_the_copy(run, project, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_STORE", str(project / ".playhead"))
    make_private_folder(project / ".playhead")
    steps = ["ls -A; mkdir build; echo 1 > build/out; echo build/ >> .gitignore; git init -q more"]
    recording = record(run, steps)
    # As `doctor --write` leaves it.
    (project / "pyproject.toml").write_text('[tool.playhead]\nvolatile = ["date"]\n')
    replay = run("replay", "fix", "--results", "strict")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr


FIRST = "echo a > a; git add -A; git commit -qm First"
KINDS = {
    "unborn": f"git init -q; {IDENTITY}; echo a > a; git add a",
    "unborn sha256": f"git init -q --object-format=sha256; {IDENTITY}; echo a > a",
    "detached sha256": f"git init -q --object-format=sha256; {IDENTITY}; {FIRST}"
    "; git checkout -q --detach",
    "shallow and sparse": "git -C ../project commit -qm Second"
    f"; git clone -q --depth 1 --sparse file://$PWD/../project .; {IDENTITY}",
    "line ends and a filter": f"git init -q; {IDENTITY}; printf 'x\\r\\n' > dos; echo y > unix"
    "; printf 'dos text=auto\\nunix eol=crlf\\nbig filter=short\\n' > .gitattributes"
    "; git config filter.short.clean 'sed s/long/s/'"
    "; git config filter.short.smudge 'sed s/s/long/'"
    f"; echo long > big; {FIRST}",
}


@pytest.mark.parametrize(
    "kind", [slow(kind) if kind.startswith("unborn") else kind for kind in KINDS]
)
def test_kinds_of_repository(run, project, tmp_path, kind):
    (folder := tmp_path / "other").mkdir()
    sh(KINDS[kind], folder)
    start = contents(folder, [".git"])
    record(run, ["echo b > b; git add b; git commit -qm More"], folder=folder)
    if "sparse" not in kind:
        replay = run("replay", "fix", folder=folder)
        assert replay.returncode == 0, replay.stderr
        assert "differ" not in replay.stderr
    run("checkout", "fix", "--at", 0, tmp_path / "start", agent=None, folder=folder)
    assert contents(tmp_path / "start", [".git"]) == start
    run("checkout", "fix", tmp_path / "end", agent=None, folder=folder)
    look = "git log --format=%H; git ls-files -s"
    assert sh(look, tmp_path / "end") == sh(look, folder)


def test_a_tape_cannot_lead_out_by_a_link_a_ref_or_its_root(run, project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    sh(f"ln -s {outside} way", project)
    record(run, ["true"])
    sh("rm way; mkdir -p way/in; echo 1 > way/in/a.log", project)
    run("export", "fix", "-o", tape := tmp_path / "fix.jsonl", agent=None)
    text = "\n".join([*tape.read_text().splitlines()[:-1], '{"check":null}'])
    ref = json.dumps(f"refs/{'../' * 20}{outside}/ref")
    tape.write_text(text.replace('"refs/heads/trunk"', ref).replace('"draft.txt"', '"way/file"'))
    assert "replayed" in run("replay", tape, "--loose").stderr
    assert list(outside.iterdir()) == []
    tape.write_text(text.replace(f'"root":"{project}"', f'"root":"{project}/.."'))
    assert "not a folder's full path" in run("replay", tape).stderr


def test_removing_the_last_run_drops_what_was_kept_for_it(run, tmp_path):
    def kept():
        places = ".local/share/playhead/bases/*", ".cache/playhead/copies/*/*/files"
        return [len(list((tmp_path / "home").glob(each))) for each in places]

    record(run, ["echo 1 > one"])
    for parent, name, at in ("fix", "fork", 2), ("fork", "grandchild", 4):
        fork = run("fork", parent, "--at", at, "--name", name, steps=[f"echo 2 > {name}"])
        assert fork.returncode == 0, fork.stderr
    run("rm", "fix", agent=None)
    assert kept() == [1, 1]
    run("checkout", "grandchild", out := tmp_path / "out", agent=None)
    assert {"one", "fork", "grandchild"} < set(os.listdir(out))
    run("rm", "--erase", "grandchild", agent=None)
    assert kept() == [1, 0]
    run("rm", "fork", agent=None)
    assert kept() == [0, 0]


@pytest.mark.whole
def test_a_base_goes_with_the_last_run_however_it_came(run, tmp_path):
    bases = tmp_path / "home/.local/share/playhead/bases"
    record(run, [])
    run("export", "fix", "-o", tape := tmp_path / "fix.jsonl", agent=None)
    run("rm", "fix", agent=None)
    run("import", tape, "--name", "again", agent=None)
    assert run("replay", "again").returncode == 0
    run("record", "--name", "other", steps=[])
    run("rm", "other", agent=None)
    assert len(os.listdir(bases)) == 1
    run("rm", "again", agent=None)
    assert os.listdir(bases) == []


@pytest.mark.whole
def test_large_files_in_git_lfs(run, project, system, tmp_path):
    need(shutil.which("git-lfs"), "git-lfs is not installed")
    (tmp_path / "home").mkdir(exist_ok=True)
    sh(
        "git lfs install; git lfs track '*.bin'; seq 9999 > one.bin; seq 8888 > two.bin"
        "; chmod 644 .gitattributes; git add .gitattributes *.bin; git commit -qm Large",
        project,
    )
    steps = ["wc -l *.bin; echo more >> one.bin; git commit -qam More; git status --short"]
    recording = record(run, steps)
    end = contents(project, [".git", "packages", "run.log"])
    run("export", "fix", "-o", tape := tmp_path / "fix.jsonl", agent=None)
    assert '8887\\n8888\\n"' not in tape.read_text()
    sh("git rm -q two.bin; git commit -qm Later; rm -rf .git/lfs/objects/*", project)
    for _ in range(2):
        assert_replays_apart(run, recording, project)
    run("checkout", "fix", out := tmp_path / "out", agent=None)
    assert contents(out, [".git"]) == end
    assert sh("git status --short", out) == "?? draft.txt\n"


def test_a_killed_command_leaves_its_copy_to_be_cleared(run, project, tmp_path):
    (flag := tmp_path / "flag").touch()
    # The shell's parent is the agent, and the agent's is Playhead.
    playhead = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    kill = f"if [ ! -e {flag} ]; then echo 1 > stray.log; kill -9 {playhead}; sleep 600; fi"
    recording = record(run, [f"ls; {kill}"])
    flag.unlink()
    assert run("replay", "fix").returncode in (-9, 137)
    flag.touch()
    assert str(project) not in Path("/proc/mounts").read_text()
    assert_replays_apart(run, recording, project)


@pytest.mark.parametrize("system", [slow("namespaces"), "plain"], indirect=True)
def test_each_trial_and_its_check_have_a_copy_of_their_own(run, project, system, upstream):
    record(run, ["echo mine >> notes.txt"])
    before = contents(project)
    check = "sh -c 'test $(wc -l < notes.txt) = 2 && test ! -e mark.log && touch mark.log'"
    arguments = "--at", 2, "--response", "Done.", "--samples", 2, "--jobs", 2, "--check", check
    upstream.script(*[answer()] * 2)
    done = run("fork", "fix", *arguments, "--max-calls", 9, "--yes", "--json")
    found = json.loads(done.stdout)
    assert [found[each]["successes"] for each in ("edited", "unedited")] == [2, 2], done.stderr
    for command in ("test", "fix", "--yes"), ("doctor", "fix", "--yes"):
        done = run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert contents(project) == before
