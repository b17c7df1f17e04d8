"""Tapes with one line for each record, for tests that look at a record as a whole."""

from playhead.providers.parse_cache import ParseCache
from playhead.tape_files.files import compact_lines, parse_tape
from tests.support.wire import exported


def as_version_1(tape):
    data = tape.encode() if isinstance(tape, str) else tape
    return b"".join(compact_lines(parse_tape(data, "tape", ParseCache()))).decode()


def exported_1(run="run"):
    return as_version_1(exported(run))
