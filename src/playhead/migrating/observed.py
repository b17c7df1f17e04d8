"""What a pytest run tells `playhead migrate`. It passes between them in a private folder."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from playhead.importers.captured import Captured

FOLDER_VARIABLE = "PLAYHEAD_MIGRATE"
SELECTION_FILE = "selection"
"""If it is there, it lists the tests to run, and no cassette is watched."""


class Place(NamedTuple):
    file: str
    line: int


class Scope(NamedTuple):
    """A function, class or module that can carry a marker."""

    file: str
    name: str
    """Qualified. Empty for the module."""


class CassetteUse(Struct):
    """From one opening of a cassette."""

    path: str
    test: str | None
    opened_at: Place
    """The innermost line that is not the recorder's own."""
    is_injected: bool = False
    played: dict[int, Captured] = {}
    """By their place among the calls to all cassettes."""
    refused: dict[int, Captured] = {}
    """Those that it had no answer for, likewise."""
    spans_tests: bool = False
    """It serves more than the test that opened it, as in a wider fixture."""
    is_nested: bool = False
    """Another cassette was open."""
    unplayed: list[Captured] = []
    was_filtered: bool = False
    """The suite's own filter had changed the body of a request in the cassette."""
    hidden: set[str] = set()
    """The values that its filters took out of the requests."""


class SuiteTest(Struct, kw_only=True):
    name: str
    place: Place
    tape: str
    scopes: list[Scope]
    has_vcr_marker: bool
    has_tape_marker: bool
    outcome: Literal["passed", "failed", "skipped"] | None = None
    """None if it was not run."""
    teardown_turn: int = 0
    """Where its tear-down began, among the calls to all cassettes."""


class Observed(Struct):
    root: str = ""
    tests: dict[str, SuiteTest] = {}
    uses: list[CassetteUse] = []
    sources: set[str] = set()
    """The suite's loaded files that mention a recorder."""

    def save(self, folder: Path) -> None:
        (folder / f"{os.getpid()}.observed").write_bytes(msgpack.encode(self))

    @classmethod
    def take(cls, folder: Path) -> "Observed":
        """Under xdist each worker leaves a part."""
        whole = cls()
        for file in sorted(folder.glob("*.observed")):
            part = msgpack.decode(file.read_bytes(), type=cls)
            file.unlink()
            whole.root = part.root
            whole.uses += part.uses
            whole.sources |= part.sources
            for name, test in part.tests.items():
                if test.outcome or name not in whole.tests:
                    whole.tests[name] = test
        return whole


def is_own_file(file: str, root: str) -> bool:
    return Path(file).is_relative_to(root) and "site-packages" not in Path(file).parts
