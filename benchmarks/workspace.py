"""Snapshots and private copies of a repository of 50,000 files, beside git and `cp -a`."""

import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from msgspec import structs

from benchmarks.processes import MeasurementFailed
from benchmarks.report import Row
from benchmarks.settings import Settings, medians
from playhead.model.limits import Limits
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.runner.workspace_run import CopiedWorkspace, RecordedWorkspace
from playhead.secrets.masker import Masker
from playhead.tape_files.files import tape_lines
from playhead.workspace.places import remove

FILES = 50_000
_FILES_TO_A_FOLDER = 10
_MEAN_BYTES = 9_000
_EDITED = "p1/m1/f110.py"


def measure(settings: Settings) -> Iterator[Row]:
    with TemporaryDirectory(prefix="playhead-benchmark-") as scratch:
        root = Path(scratch, "project").resolve()
        own = {"HOME": f"{scratch}/home", "PATH": os.environ["PATH"]}
        with patch.dict(os.environ, own, clear=True):
            _make_repository(root)
            with chdir(root):
                yield from rows(root, settings.rounds)


def rows(root: Path, rounds: int) -> Iterator[Row]:
    began = time.perf_counter()
    recorded = RecordedWorkspace(root, os.environ, Limits())
    recorded.tracker.prepare()
    yield Row("Before a recording starts", "s", time.perf_counter() - began)
    info = structs.replace(new_run("run"), workspace=recorded.info)
    steps = medians(_step(root, recorded, Tape(info)) for _ in range(rounds))
    recorded.close(is_kept=True)
    git = "git add -A; git write-tree", steps["git"]
    yield Row("A snapshot: one file edited, one new", "ms", steps["ours"], git, max_ratio=0.1)
    yield Row("Its bytes, for each byte of those files", "", steps["disk"], at_most=2)

    tape = Tape(info, recorded.start)
    yield Row("The first private copy", "s", _copy(tape)["ours"])
    copies = medians(_copy(tape) | _plain_copy(root) for _ in range(rounds))
    cp = "cp -a", copies["cp"]
    yield Row("A later copy, and its release", "ms", copies["ours"], cp, max_ratio=0.1)
    yield Row("Beside the agent's start-up: reading the commit", "ms", copies["behind"])
    yield Row("After the agent: a last look at every file", "ms", copies["last"])


def _step(root: Path, recorded: RecordedWorkspace, empty: Tape) -> dict[str, float]:
    changed = _work(root)
    began = time.perf_counter()
    snapshots = recorded.tracker.take()
    ours = time.perf_counter() - began
    if {root / path for each in snapshots for path in each.changes} != set(changed):
        raise MeasurementFailed("A snapshot did not have the files that were changed.")
    held, bare = (sum(map(len, tape_lines(t))) for t in (Tape(empty.info, snapshots), empty))
    git = _seconds(partial(_shell, "git add -A; git write-tree", root))
    recorded.tracker.take()
    disk = (held - bare) / sum(file.stat().st_size for file in changed)
    return {"ours": ours, "git": git, "disk": disk}


def _copy(tape: Tape) -> dict[str, float]:
    began = time.perf_counter()
    copied = CopiedWorkspace(tape, ["true"], os.environ, Limits(), Masker({}))
    copied.command(["true"], None)
    ours = time.perf_counter() - began
    if b"# edited" in (copied.copy.folder / _EDITED).read_bytes():
        raise MeasurementFailed("A copy had the edit of the run before it.")
    behind = _seconds(copied.tracker.prepare)
    _work(copied.copy.folder)
    last = _seconds(partial(copied.tracker.take, whole=True))
    ours += _seconds(partial(copied.close, is_kept=False))
    return {"ours": ours, "behind": behind, "last": last}


def _plain_copy(root: Path) -> dict[str, float]:
    (target := root.with_name("plain")).mkdir()
    # The pattern leaves the repository out, which a private copy does not copy either.
    seconds = _seconds(partial(_shell, "cp -a * ../plain", root))
    remove(target)
    return {"cp": seconds}


def _work(root: Path) -> list[Path]:
    with (root / _EDITED).open("a") as file:
        file.write("# edited\n")
    (new := root / f"p2/{os.urandom(4).hex()}.py").write_text("pass\n" * 200)
    return [root / _EDITED, new]


def _make_repository(root: Path) -> None:
    chance = random.Random(0)
    for number in range(FILES):
        folder = number // _FILES_TO_A_FOLDER
        file = root / f"p{folder // 10}/m{folder % 10}/f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        line = f"value_{number} = {chance.random()}\n"
        file.write_text(line * (chance.randrange(2 * _MEAN_BYTES) // len(line) + 20))
    git = "git -c user.name=Bench -c user.email=bench@example.com -c gc.auto=0"
    _shell(f"git init -q; git -c core.bigFileThreshold=1 add -A; {git} commit -qm First", root)


def _shell(command: str, folder: Path) -> None:
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def _seconds(act: Callable[[], object]) -> float:
    began = time.perf_counter()
    act()
    return time.perf_counter() - began
