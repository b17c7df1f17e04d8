"""Whatever is done to a folder, a checkout equals it and a used copy keeps none of it."""

import os
import random
import stat
import subprocess
from pathlib import Path

import pytest
from msgspec import structs

from playhead.model.limits import Limits
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.runner.checkout import check_out
from playhead.runner.workspace_run import CopiedWorkspace, RecordedWorkspace
from playhead.secrets.masker import Masker
from tests.support.needs import UNSAMPLED, slow
from tests.workspace.conftest import contents, sh

SEEDS = range(int(os.environ.get("SEEDS", "2" if UNSAMPLED else "1")))
PATHS = ["src", "lib", "src/app.py", "src/in", "src/in/deep", "lib/app.py", "a.txt", "x.log", "out"]
CHANGES = [
    "mkdir -p $(dirname {a}); echo {n} >> {a}",
    "mkdir -p {a}/new; echo {n} > {a}/new/file; echo {n} > {a}/app.py",
    "mv -T {a} {b}",
    "mv {a} swap && mv -T {b} {a} && touch {a}/{n}; mv -T swap {b}",
    "rm -rf {a}",
    "chmod +x {a}",
    "rm -rf {a}; ln -s {b} {a}",
    "echo {a} >> .gitignore",
    "echo '*.log' > .gitignore; echo packages/ >> .gitignore",
    "git add -A; git commit -qm {n}",
    "git add -f {a}",
    "git add -f {a}; git commit -q --amend -m {n}",
    "git reset -q --hard HEAD~",
    "git reset -q --soft HEAD~",
    "git checkout -qb topic/{n}",
    "git checkout -q --detach",
]
MESS = [
    *CHANGES,
    "chmod 700 {a}",
    "chmod 500 {a}",
    "git init -q {a}",
    "mkfifo {a}/pipe",
    "mkdir -p {a}/hollow",
    "echo {n} > {a}/deep.log",
    "cp -p run.log old; echo two > run.log; touch -r old run.log",
    "echo {n} > packages/{n}; rm packages/3",
    "echo {n} > ../beside; git config user.name {n}; git tag v{n}",
]
GIT = "git rev-parse HEAD; git symbolic-ref -q HEAD; git ls-files -s; true"


def change(folder, chance, choices, most):
    commands = [
        chance.choice(choices).format(
            a=chance.choice(PATHS), b=chance.choice(PATHS), n=chance.randrange(10**6)
        )
        for _ in range(chance.randint(1, most))
    ]
    subprocess.run("\n".join(commands), shell=True, cwd=folder, capture_output=True, check=False)
    return commands


def tape_of(workspace, snapshots):
    records = [structs.replace(each, order=n) for n, each in enumerate(snapshots)]
    return Tape(structs.replace(new_run("fix"), workspace=workspace.info), records)


def not_ignored(folder, of):
    listed = set(map(Path, sh("git ls-files -co --exclude-standard", of).splitlines()))
    return {path: held for path, held in contents(folder, [".git"]).items() if path in listed}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_checkout_equals_the_folder(project, tmp_path, noticing, seed):
    chance, done = random.Random(seed), []
    workspace = RecordedWorkspace(project, os.environ, Limits())
    snapshots = list(workspace.start)
    for step in range(12):
        done.append(change(project, chance, CHANGES, 4))
        snapshots += workspace.tracker.take()
        out = tmp_path / str(step)
        assert check_out(tape_of(workspace, snapshots), None, out, {}) == []
        assert not_ignored(out, project) == not_ignored(project, project), done
        assert contents(out, [".git"]).items() <= contents(project, [".git"]).items(), done
        assert sh(GIT, out) == sh(GIT, project), done
    workspace.close(is_kept=False)


def everything(folder):
    modes = {
        path: stat.filemode(os.lstat(path).st_mode)
        for here, folders, files in os.walk(folder.parent)
        for path in (os.path.join(here, name) for name in folders + files)
        if f"{folder}/.git/" not in path
    }
    git = sh(f"{GIT}; git status --short; git config -l; git for-each-ref", folder)
    return modes, contents(folder, [".git"]), git


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("noticing", ["events", slow("scan")], indirect=True)
def test_a_used_copy_carries_nothing_over(project, monkeypatch, noticing, seed):
    monkeypatch.setenv("PLAYHEAD_NAMESPACES", "0")
    monkeypatch.chdir(project)
    chance, tapes, firsts, done = random.Random(seed), [], {}, []
    for later in ("true", "mkdir src/in; echo 1 > src/in/deep; git rm -q notes.txt; git add src"):
        sh(f"{later}; git commit -qm Later", project)
        recorded = RecordedWorkspace(project, os.environ, Limits())
        recorded.close(is_kept=True)
        tapes.append(tape_of(recorded, recorded.start))
    for number in (0, 1, 1, 1, 1, 0, 0, 1):
        copied = CopiedWorkspace(tapes[number], ["true"], os.environ, Limits(), Masker({}))
        now = everything(copied.root)
        assert now == firsts.setdefault(number, now), done
        if len(firsts) == 2:
            done.append(change(copied.root, chance, MESS, 10))
        copied.close(is_kept=False)
