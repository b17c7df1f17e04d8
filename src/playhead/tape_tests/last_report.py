"""The failures of the last suite, kept for `playhead accept`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.values import encode
from playhead.tape_files.locations import make_private_folder, replace_file, store_location
from playhead.tape_tests.results import CaseResult


def save_report(environment: Mapping[str, str], results: Sequence[CaseResult]) -> None:
    """With nothing to accept, no file or folder is left."""
    path = _path(environment)
    # The rest was worded before the last secrets were learnt, and `accept` needs none of it.
    failed = [
        CaseResult(name=r.name, tape=r.tape, status=r.status, changes=r.changes, refused=r.refused)
        for r in results
        if r.changes and r.refused
    ]
    try:
        if failed:
            make_private_folder(path.parent)
            replace_file(path, [encode(failed)], 0o600)
        elif path.is_file():
            path.unlink(missing_ok=True)
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}.") from error


def load_report(environment: Mapping[str, str]) -> list[CaseResult]:
    try:
        return msgspec.json.decode(_path(environment).read_bytes(), type=list[CaseResult])
    except (OSError, ValueError) as error:
        raise UsageError(
            "There is no edit to accept: the last test run here reported none. Run `pytest` or"
            " `playhead test` first."
        ) from error


def _path(environment: Mapping[str, str]) -> Path:
    location = store_location(environment)
    folder = store_location({}) if "://" in location else location
    return Path(folder).expanduser() / "last-test.json"
