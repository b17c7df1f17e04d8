"""Decides which markers and blocks move to tapes, and what is left for the user."""

import ast
import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from playhead.importers.captured import Captured
from playhead.migrating import tapes
from playhead.migrating.observed import CassetteUse, Observed, Place, Scope, SuiteTest, is_own_file
from playhead.migrating.source import Definition, SourceFile
from playhead.migrating.syntax import (
    blocks_by_line,
    blocks_in,
    bypass_argument,
    is_marker,
    is_read,
    is_use_cassette,
    name_of,
    reads_cassette_fixture,
    with_call,
)
from playhead.migrating.tapes import TapeMaker
from playhead.model.errors import PlayheadError
from playhead.model.figures import count
from playhead.model.tape import Tape
from playhead.tape_files.locations import tape_in

_MARKER_LOOKUPS = {"get_closest_marker", "iter_markers", "add_marker"}
_SETTINGS = re.compile(r"vcr_config|vcr_cassette_(dir|name)|pytest_recording_configure")


class Note(NamedTuple):
    place: Place
    text: str


class Plan:
    """Nothing is written before `carry_out`."""

    def __init__(self, observed: Observed, maker: TapeMaker) -> None:
        self._observed, self._maker = observed, maker
        self.tapes: dict[str, Tape] = {}
        self.tests: defaultdict[str, list[str]] = defaultdict(list)
        """Those that move, with their tapes."""
        self.problems: set[Note] = set()
        self.remarks: set[Note] = set()
        self._files = {file: SourceFile(file) for file in sorted(observed.sources)}
        self._uses_by_test: defaultdict[str | None, list[CassetteUse]] = defaultdict(list)
        self._uses_by_block: defaultdict[ast.Call, list[CassetteUse]] = defaultdict(list)
        self._tests_by_scope: defaultdict[Scope, list[SuiteTest]] = defaultdict(list)
        self._made: dict[str, Tape | Note] = {}
        self._moved_uses: set[int] = set()
        for test in observed.tests.values():
            for scope in set(test.scopes):
                self._tests_by_scope[scope].append(test)
        opened = {p: call for file in self._files.values() for p, call in blocks_by_line(file)}
        for use in observed.uses:
            if block := opened.get(use.opened_at):
                self._uses_by_block[block].append(use)
            else:
                self._uses_by_test[use.test].append(use)
        self._marked: set[str | None] = {
            test.name
            for test in observed.tests.values()
            if test.has_vcr_marker or test.has_tape_marker
        }
        for source in self._files.values():
            for node in filter(is_use_cassette, source.parents):
                if isinstance(source.parents[with_call(source, node)], Definition):
                    self._marked |= {test.name for test in self._tests_under(source, node)}
        self._add_markers(self._share_markers())
        for source in self._files.values():
            self._move_markers(source)
        for source in self._files.values():
            self._move_the_rest(source)
        self._note_library_markers()

    def cassettes_still_used(self, after: Observed) -> list[str]:
        """A test that has moved may also have a marker that could not."""
        left = (use for use in self._observed.uses if id(use) not in self._moved_uses)
        return sorted({use.path for use in (*left, *after.uses) if use.played})

    def note_markers_left(self, after: Observed) -> None:
        for name in self.tests.keys() & after.tests.keys():
            if after.tests[name].has_vcr_marker:
                text = "this test has a second `vcr` marker, which could not be rewritten."
                self.problems.add(Note(after.tests[name].place, text))

    def carry_out(self) -> list[str]:
        """Returns the source files that were edited."""
        for path, tape in self.tapes.items():
            tapes.write(tape, path)
        return [source.file for source in self._files.values() if source.save()]

    def _share_markers(self) -> list[SuiteTest]:
        """Cassettes nest and tapes do not. So where a marked test runs a block, its tape takes the
        block's calls, and the block's other tests need a marker too. So does a test that runs
        one block inside another. Returns those."""
        added: list[SuiteTest] = []
        sharers = [{use.test for use in uses} for uses in self._uses_by_block.values()]
        nesting = {use.test for use in self._observed.uses if use.is_nested}
        while wanting := [
            siblings
            for name in nesting.union(*(each for each in sharers if each & self._marked))
            if name not in self._marked and (siblings := self._markable(name, sharers))
        ]:
            added += {test.name: test for tests in wanting for test in tests}.values()
            self._marked |= {test.name for test in added}
        for source in self._files.values():
            for call, item in blocks_in(source):
                for use in self._uses_by_block[call]:
                    if use.test in self._marked and not use.spans_tests:
                        use.is_injected |= is_read(source, item)
                        self._uses_by_test[use.test].append(use)
        return added

    def _markable(self, name: str | None, sharers: list[set[str | None]]) -> list[SuiteTest]:
        """The tests of its function, if each of them has run a block."""
        test = self._observed.tests.get(name or "")
        if test is None or not is_own_file(test.place.file, self._observed.root):
            return []
        if test.place.file not in self._files:
            self._files[test.place.file] = SourceFile(test.place.file)
        tests = [each for each in self._observed.tests.values() if each.place == test.place]
        have_blocks = all(any(each.name in names for names in sharers) for each in tests)
        is_found = self._files[test.place.file].function_at(test.place.line) is not None
        return [each for each in tests if each.name not in self._marked] * (
            have_blocks and is_found
        )

    def _add_markers(self, tests: list[SuiteTest]) -> None:
        for place in dict.fromkeys(test.place for test in tests):
            source, here = self._files[place.file], [t for t in tests if t.place == place]
            if (function := source.function_at(place.line)) and self._move_tests(place, here):
                source.need("pytest", "import pytest")
                source.decorate(function, "pytest.mark.tape")

    def _move_markers(self, source: SourceFile) -> None:
        for node in source.parents:
            if isinstance(node, ast.Attribute) and is_marker(node, "vcr"):
                self._move_marker(source, node)
            elif is_use_cassette(node):
                self._move_use_cassette(source, node)

    def _move_the_rest(self, source: SourceFile) -> None:
        for call, item in blocks_in(source):
            self._move_block(source, call, item)
        for node in source.parents:
            place = Place(source.file, getattr(node, "lineno", 0))
            match node:
                case ast.Attribute() if is_marker(node, "default_cassette"):
                    self._drop_cassette_name(source, node)
                case ast.Call(func, [ast.Constant("vcr")]) if name_of(func) in _MARKER_LOOKUPS:
                    self.problems.add(
                        Note(place, "this names the marker `vcr`, which is now `tape`.")
                    )
                case ast.FunctionDef(name) if _SETTINGS.fullmatch(name):
                    self.remarks.add(Note(place, f"tapes do not use `{name}`."))

    def _move_marker(self, source: SourceFile, marker: ast.Attribute) -> None:
        whole = with_call(source, marker)
        tests = [test for test in self._tests_under(source, marker) if test.has_vcr_marker]
        if self._move_tests(Place(source.file, marker.lineno), tests):
            source.replace(
                whole, f"{source.text_of(marker.value)}.tape{bypass_argument(source, whole)}"
            )

    def _move_use_cassette(self, source: SourceFile, name: ast.expr) -> None:
        whole, place = with_call(source, name), Place(source.file, name.lineno)
        parent = source.parents[whole]
        if isinstance(parent, ast.withitem) and isinstance(whole, ast.Call):
            return
        if not isinstance(parent, Definition) or not self._tests_under(source, name):
            advice = "Put `with playhead.replay(path):` or the marker `tape` in its place."
            self.problems.add(Note(place, f"this is on no test that was run. {advice}"))
        elif self._move_tests(place, self._tests_under(source, name)):
            source.need("pytest", "import pytest")
            source.replace(whole, f"pytest.mark.tape{bypass_argument(source, whole)}")

    def _tests_under(self, source: SourceFile, node: ast.expr) -> list[SuiteTest]:
        if os.path.basename(source.file) == "conftest.py":
            folder = Path(source.file).parent
            tests = self._observed.tests.values()
            return [test for test in tests if Path(test.scopes[0].file).is_relative_to(folder)]
        return self._tests_by_scope[Scope(source.file, source.scope_name(node))]

    def _move_tests(self, place: Place, tests: Sequence[SuiteTest]) -> bool:
        """False if their marker must stay, since it would leave a test with no recording."""
        if not tests or any(test.outcome is None for test in tests):
            text = "not all of this marker's tests were run. Migrate with a command that runs them."
            self.problems.add(Note(place, text))
            return False
        made = {test.name: self._tape_of(test) for test in tests}
        self.problems.update(each for each in made.values() if isinstance(each, Note))
        for test in tests:
            if isinstance(tape := made[test.name], Tape):
                if not (test.has_tape_marker and os.path.exists(test.tape)):
                    self.tapes[test.tape] = tape
                self.tests[test.name].append(test.tape)
                self._moved(self._uses_by_test[test.name], test.place)
        return any(isinstance(each, Tape) for each in made.values())

    def _tape_of(self, test: SuiteTest) -> Tape | Note:
        if test.name not in self._made:
            self._made[test.name] = self._new_tape(test)
        return self._made[test.name]

    def _new_tape(self, test: SuiteTest) -> Tape | Note:
        uses = self._uses_by_test[test.name]
        if not uses:
            how = "was skipped" if test.outcome == "skipped" else "ended"
            advice = "It has no tape. Record one with `pytest --tape=new`."
            return Note(test.place, f"this test {how} before it opened a cassette. {advice}")
        if any(use.is_injected for use in uses) or self._reads_cassette(test):
            return Note(test.place, "this test reads its cassette object. A tape has none.")
        try:
            late = sum(turn > test.teardown_turn for turn in self._made_calls(uses))
            return self._maker.make(self._calls(uses), late, uses)
        except PlayheadError as error:
            return Note(test.place, f"this test's cassette cannot be a tape: {error}")

    def _reads_cassette(self, test: SuiteTest) -> bool:
        source = self._files.get(test.place.file)
        function = source and source.function_at(test.place.line)
        return bool(source and function and reads_cassette_fixture(source, function))

    def _calls(self, uses: Sequence[CassetteUse]) -> list[Captured]:
        """A test that stopped early keeps the answers that it did not get to."""
        made = [call for _, call in sorted(self._made_calls(uses).items())]
        return made + [call for use in uses if self._stopped_early(use) for call in use.unplayed]

    def _made_calls(self, uses: Sequence[CassetteUse]) -> dict[int, Captured]:
        """By their turn. One that got no answer counts only if its test passed that way."""
        calls: dict[int, Captured] = {}
        for use in uses:
            calls |= use.played | ({} if self._stopped_early(use) else use.refused)
        return calls

    def _stopped_early(self, use: CassetteUse) -> bool:
        test = self._observed.tests.get(use.test or "")
        return test is not None and test.outcome != "passed"

    def _moved(self, uses: Sequence[CassetteUse], place: Place) -> None:
        self._moved_uses.update(map(id, uses))
        tests = (self._observed.tests.get(use.test or "") for use in uses if use.unplayed)
        if any(test and test.outcome == "failed" for test in tests):
            text = "this failed with its cassette too, so its tape may lack some of the calls."
            self.remarks.add(Note(place, text))
        if any(use.refused and not self._stopped_early(use) for use in uses):
            text = "the cassette had no answer for a call. The tape has it as a refused connection."
            self.remarks.add(Note(place, text))
        if any(use.was_filtered for use in uses):
            text = (
                "a filter had changed a request's body. The tape holds any short word that it hid."
            )
            self.remarks.add(Note(place, text))

    def _drop_cassette_name(self, source: SourceFile, marker: ast.Attribute) -> None:
        """Each test has a tape of its own, because a tape must be played to its end."""
        whole, tests = with_call(source, marker), self._tests_under(source, marker)
        if not any(test.name in self.tests for test in tests):
            return
        parent = source.parents[whole]
        if isinstance(parent, Definition):
            source.remove_lines(whole)
        elif isinstance(parent, ast.List):
            source.remove_element(whole)
        else:
            self.remarks.add(Note(Place(source.file, whole.lineno), "tapes do not use this name."))

    def _move_block(self, source: SourceFile, call: ast.Call, item: ast.withitem) -> None:
        place, uses = Place(source.file, call.lineno), self._uses_by_block[call]
        try:
            self._check_block(source, item, uses)
            if any(use.test in self._marked for use in uses):
                self._empty_block(source, call, uses)
                return
            calls = [self._calls([use]) for use in uses]
            by_test = {use.test: each for use, each in zip(uses, calls, strict=True)}
            if any(by_test[use.test] != each for use, each in zip(uses, calls, strict=True)):
                raise PlayheadError("one test runs it more than once, with different calls.")
            is_shared = len(by_test) > 1
            if is_shared and None in by_test:
                raise PlayheadError("it runs both inside and outside tests.")
            made = {test: self._maker.make(each, 0, uses) for test, each in by_test.items()}
        except PlayheadError as error:
            self.problems.add(Note(place, f"this block was left as it is: {error}"))
            return
        relative = self._free_name(source, call, "" if is_shared else ".jsonl")
        path = Path(source.file).parent / relative
        for test, tape in made.items():
            file = str(tape_in(path, test or "") if is_shared else path)
            self.tapes[file] = tape
            if test:
                self.tests[test].append(file)
        self._moved(uses, place)
        where = f"Path(__file__).parent / {json.dumps(relative, ensure_ascii=False)}"
        where = f"playhead.per_test({where})" if is_shared else where
        bypass = bypass_argument(source, call).replace("(", ", ", 1).removesuffix(")")
        source.need("Path", "from pathlib import Path")
        source.need("playhead", "import playhead")
        source.replace(call, f"playhead.replay({where}{bypass})")

    def _empty_block(self, source: SourceFile, call: ast.Call, uses: list[CassetteUse]) -> None:
        """It stays as a statement, so that the lines in it keep their layout."""
        for use in uses:
            test = self._observed.tests.get(use.test or "")
            if use.spans_tests or not test:
                raise PlayheadError("it serves more than one test, and tapes cannot overlap.")
            if test.name not in self.tests and (use.played or not test.has_tape_marker):
                raise PlayheadError(
                    f"marked tests run it, and so does {test.name}, which has no tape."
                )
        self._moved_uses.update(map(id, uses))
        text = "this block does nothing now. Its calls are in the tapes of the marked tests."
        self.remarks.add(Note(Place(source.file, call.lineno), text))
        source.need("nullcontext", "from contextlib import nullcontext")
        source.replace(call, "nullcontext()")

    def _check_block(self, source: SourceFile, item: ast.withitem, uses: list[CassetteUse]) -> None:
        tests = self._tests_by_scope[Scope(source.file, source.scope_name(item))]
        if not uses or any(test.outcome is None for test in tests):
            raise PlayheadError("not all of its tests were run.")
        if not tests and any(test.outcome is None for test in self._observed.tests.values()):
            raise PlayheadError("a test that was left out may run it too. Migrate the whole suite.")
        if is_read(source, item):
            raise PlayheadError("the code reads its cassette object, and a tape has none.")

    def _free_name(self, source: SourceFile, call: ast.Call, suffix: str) -> str:
        """Apart from the tapes of marked tests, where one that no marker names is called unused."""
        file, scope = Path(source.file), source.scope_name(call) or "module"
        name, number = f"tapes/{file.stem}/blocks/{scope}{suffix}", 1
        taken = {Path(each) for path in self.tapes for each in (path, os.path.dirname(path))}
        while file.parent / name in taken or (file.parent / name).exists():
            number += 1
            name = f"tapes/{file.stem}/blocks/{scope}-{number}{suffix}"
        return name

    def _note_library_markers(self) -> None:
        explained = {note.place.file for note in self.problems}
        left: defaultdict[Place, list[SuiteTest]] = defaultdict(list)
        for test in self._observed.tests.values():
            is_inherited = not is_own_file(test.place.file, self._observed.root)
            has_stayed = test.name not in self.tests and self._uses_by_test[test.name]
            if has_stayed and (is_inherited or test.place.file not in explained):
                left[test.place].append(test)
        for place, tests in left.items():
            text = "a cassette is opened by code that could not be rewritten"
            note = Note(place, f"{text}, for {count(len(tests), 'test')}.")
            are_skipped = all(test.outcome == "skipped" for test in tests)
            (self.remarks if are_skipped else self.problems).add(note)
