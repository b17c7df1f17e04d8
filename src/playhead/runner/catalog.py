"""The runs that a command can name: those in the store, and tape files."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from msgspec import structs

from playhead.model.errors import PlayheadError, RunNotFound
from playhead.model.limits import Limits
from playhead.model.runs import RunInfo, Summary
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker, may_hold_secret
from playhead.secrets.rules import SHADOWED
from playhead.tape_files.files import read_tape
from playhead.tape_files.locations import folders_above, store_location
from playhead.tape_files.writer import Destination
from playhead.traces.spans import Span
from playhead.views.summary import Page, SpansAdded

if TYPE_CHECKING:
    from playhead.session.session import LoadedRun

RunReference: TypeAlias = str | PathLike[str] | None
"""A run's id or a tape file's path. None is the newest run."""


class RunStore(Protocol):
    """One project's runs, in the local store or on a server."""

    def begin(self, info: RunInfo) -> Destination: ...

    def add(self, tape: Tape) -> Summary: ...

    def add_spans(self, spans: Sequence[Span], masker: Masker, limits: Limits) -> SpansAdded: ...
    def add_all(self, tapes: Sequence[tuple[Tape, Masker]]) -> list[Summary | PlayheadError]:
        """In a run's place, the error that kept it out. Raises if the store itself fails."""

    def with_traces(self, trace_ids: Sequence[str]) -> list[Summary]:
        """The runs that have one of at most 100 trace ids, newest first."""

    def replace(self, tape: Tape) -> Summary: ...

    def load(self, name: str | None, parse_cache: ParseCache) -> Tape: ...

    def goldens(self) -> list[Summary]: ...

    def set_golden(self, name: str, golden: bool) -> None: ...

    def page(
        self, words: str = "", outcome: str | None = None, limit: int | None = None
    ) -> Page: ...

    def forks_of(self, parent: RunInfo) -> list[str]: ...

    def trials_of(self, trace_id: str) -> list[RunInfo]: ...

    def remove(self, name: str) -> None: ...

    def erase_run(self, name: str) -> list[str]: ...

    def close(self) -> None: ...


def masked_info(info: RunInfo, masker: Masker) -> RunInfo:
    """The model is all that a run's header takes from a fork's or a try's overrides."""
    if info.fork is None or info.fork.model is None:
        return info
    fork = structs.replace(info.fork, model=masker.mask_text(info.fork.model))
    return structs.replace(info, fork=fork)


def secrets_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to mask. An agent may load the nearest `.env` file after it has started."""
    files = (os.path.join(folder, ".env") for folder in folders_above("."))
    if file := next(filter(os.path.isfile, files), None):
        with suppress(OSError, ValueError):
            in_file = _variables_in(Path(file).read_text("utf-8-sig"))
            # The agent may let the file win over the shell, or print it.
            shadowed = {name + SHADOWED: in_file[name] for name in in_file if name in environment}
            return in_file | shadowed | dict(environment)
    return dict(environment)


def likely_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """For making many maskers, each of which would else sort all the variables again."""
    return {n: v for n, v in secrets_in(environment).items() if may_hold_secret(n, v)}


@lru_cache(maxsize=1)
def _variables_in(dotenv: str) -> dict[str, str]:
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=StringIO(dotenv)).items() if value}


class RunCatalog:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)

    def open_runs(self, *, create: bool) -> RunStore:
        # Replaying a tape file needs neither, and should not wait for one to load.
        if url := self.environment.get("PLAYHEAD_URL"):
            from playhead.api.client import Client
            from playhead.api.remote_runs import RemoteRuns

            return RemoteRuns(Client(url, self.environment.get("PLAYHEAD_API_KEY")))
        from playhead.store.database import Database
        from playhead.store.runs import Runs

        return Runs(Database(store_location(self.environment), create=create))

    def runs(self, *, create: bool = False) -> "closing[RunStore]":
        return closing(self.open_runs(create=create))

    def open(self, reference: RunReference) -> "LoadedRun":
        # A listing has no use for all that a session imports.
        from playhead.session.session import LoadedRun

        parse_cache = ParseCache()
        return LoadedRun(self.load(reference, parse_cache), parse_cache, str(reference or ""))

    def load(self, reference: RunReference, parse_cache: ParseCache) -> Tape:
        if isinstance(reference, PathLike) or (reference and "/" in reference):
            return read_tape(Path(reference), parse_cache)
        try:
            with self.runs() as runs:
                tape = runs.load(reference, parse_cache)
                if reference is None and tape.info.fork and tape.info.trial:
                    # An experiment's many trials stand for the run that they are about.
                    with suppress(RunNotFound):
                        parent = runs.load(tape.info.fork.parent, parse_cache)
                        if parent.info.lineage == tape.info.fork.ancestors:
                            return parent
                return tape
        except RunNotFound:
            if reference and (reference.endswith(".jsonl") or _is_file(reference)):
                return read_tape(Path(reference), parse_cache)
            raise


def _is_file(name: str | Path) -> bool:
    try:
        return Path(name).is_file()
    except (OSError, ValueError):
        return False
