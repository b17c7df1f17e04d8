"""The failures of the last suite, kept for `playhead accept`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.values import encode
from playhead.runner.catalog import secrets_in
from playhead.secrets.masker import Masker
from playhead.session.spec import RunSpec
from playhead.tape_files.locations import make_private_folder, replace_file, store_location
from playhead.tape_tests.results import CaseResult


class Rerun(Struct, frozen=True):
    """How to run the suite again."""

    folder: str
    command: list[str]
    spec: RunSpec | None = None
    """None for pytest, whose tests have their own."""
    jobs: int | None = None
    timeout: float | None = None
    variables: dict[str, str] = {}
    """Only those that the refused requests held. Any other could be a secret."""


class LastReport(Struct):
    rerun: Rerun
    results: list[CaseResult]
    """Of each test whose tape could be accepted."""
    chosen: set[str] = set()
    """The keys of the changes that the user has asked to accept."""
    finished: set[str] = set()
    """The tapes that have been rewritten."""


def save_report(
    environment: Mapping[str, str], results: Sequence[CaseResult], rerun: Rerun | None = None
) -> None:
    """With nothing to accept, no file or folder is left."""
    tapes = {r.tape for r in results if r.status != "passed" and (r.changes or r.can_drop_steps)}
    # The rest was worded before the last secrets were learnt, and `accept` needs none of it.
    kept = [
        CaseResult(name=r.name, tape=r.tape, status=r.status, changes=r.changes)
        for r in results
        if r.tape in tapes
    ]
    if rerun and kept:
        variables = {n: v for r in results for n, v in r.variables.items() if n in environment}
        write_report(environment, LastReport(structs.replace(rerun, variables=variables), kept))
    else:
        write_report(environment, None)


def write_report(environment: Mapping[str, str], report: LastReport | None) -> None:
    path = _path(environment)
    try:
        if report:
            make_private_folder(path.parent)
            replace_file(path, [_masker(environment).mask_json(encode(report))], 0o600)
        elif path.is_file():
            path.unlink(missing_ok=True)
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}.") from error


def load_report(environment: Mapping[str, str]) -> LastReport:
    try:
        return msgspec.json.decode(_path(environment).read_bytes(), type=LastReport)
    except (OSError, ValueError) as error:
        raise UsageError(
            "There is no edit to accept: the last test run here reported none. Run `pytest` or"
            " `playhead test` first."
        ) from error


def with_secrets(environment: Mapping[str, str], rerun: Rerun) -> Rerun:
    """Puts back those that this environment has too."""
    return msgspec.json.decode(_masker(environment).restored(encode(rerun)), type=Rerun)


def _masker(environment: Mapping[str, str]) -> Masker:
    return Masker(secrets_in(environment))


def _path(environment: Mapping[str, str]) -> Path:
    location = store_location(environment)
    folder = store_location({}) if "://" in location else location
    return Path(folder).expanduser() / "last-test.json"
