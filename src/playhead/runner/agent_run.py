"""One recording, replay or fork of a local agent, from the checks before it to its report."""

from __future__ import annotations

import os
import secrets
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from playhead.compare.volatile import Volatile
from playhead.model.errors import ApiError, PlayheadError, RunErased, RunNotFound, UsageError
from playhead.model.limits import Limits
from playhead.model.names import check_run_name
from playhead.model.records import Call
from playhead.model.runs import Outcome, RunInfo, TrialVerdict
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.replaying.edits import Plan
from playhead.replaying.machine import Replay
from playhead.runner.catalog import (
    RunCatalog,
    RunReference,
    RunStore,
    masked_info,
    new_run,
    secrets_in,
)
from playhead.runner.project_settings import ProjectSettings, read_settings
from playhead.runner.report import Report
from playhead.secrets.masker import Masker
from playhead.session.accounts import KEY_VARIABLES, Account, accounts_in
from playhead.session.budget import Meter
from playhead.session.fork_rewriter import ForkRewriter, Overrides, other_providers
from playhead.session.forks import ForkRequest, origin_of, plan_fork
from playhead.session.journal import Journal
from playhead.session.refusals import Shell
from playhead.session.session import Headers, Session
from playhead.session.upstreams import (
    PLACEHOLDER,
    PROVIDERS,
    agent_variables,
    check_upstreams,
    find_upstreams,
)
from playhead.tape_files.files import write_tape
from playhead.tape_files.writer import Destination, Nowhere, RunWriter
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from playhead.transport.app import SessionApp
    from playhead.transport.in_memory import Answered

_BUILT_IN = {variable for provider in PROVIDERS for variable in provider.variables}


@dataclass(frozen=True, kw_only=True)
class Options:
    shell: Shell
    name: str | None = None
    loose: bool = False
    ignore: Iterable[str] = ()
    volatile: Iterable[str] = ()
    folder: Path = Path()
    """Where to start looking for the project's settings, which add to these."""
    paced: bool = False
    upstreams: Mapping[str, str] = field(default_factory=dict)


def listed(words: Iterable[str]) -> list[str]:
    """An option that takes several may be given one."""
    return [words] if isinstance(words, str) else list(words)


@dataclass(frozen=True)
class Script:
    """What an agent runs against, and what is made of its run. With a tape alone, a replay."""

    tape: Tape
    parse_cache: ParseCache
    """The one that read the tape. It serves one run at a time."""
    reference: RunReference = None
    """How the user named the tape."""
    plan: Plan | None = None
    info: RunInfo | None = None
    """Of the run to write."""
    overrides: Overrides | None = None
    """Set if live calls follow served ones."""
    stored: bool = True
    """Otherwise no store is opened, and the new run is only in the report."""
    meter: Meter | None = None
    """Caps the live calls."""

    @classmethod
    def load(cls, catalog: RunCatalog, run: RunReference) -> Script:
        parse_cache = ParseCache()
        return cls(catalog.load(run, parse_cache), parse_cache, run)

    @classmethod
    def recording(cls, name: str | None, *, stored: bool = True) -> Script:
        tape = Tape(new_run(name))
        return cls(tape, ParseCache(), plan=Plan(tape, (), -1), info=tape.info, stored=stored)

    def forked(self, asked: ForkRequest, name: str | None) -> Script:
        plan = plan_fork(self.tape, asked)
        info = structs.replace(new_run(name), fork=origin_of(self.tape, plan, asked.model))
        overrides = asked.overrides if asked.live else None
        return replace(self, plan=plan, info=info, overrides=overrides)


class AgentRun:
    """Making one runs every check that can refuse. `start` does the rest, behind the agent."""

    @classmethod
    def record(cls, catalog: RunCatalog, options: Options) -> AgentRun:
        return cls(catalog, options, Script.recording(options.name))

    @classmethod
    def replay(cls, catalog: RunCatalog, run: RunReference, options: Options) -> AgentRun:
        return cls(catalog, options, Script.load(catalog, run))

    @classmethod
    def fork(
        cls, catalog: RunCatalog, run: RunReference, asked: ForkRequest, options: Options
    ) -> AgentRun:
        return cls(catalog, options, Script.load(catalog, run).forked(asked, options.name))

    def __init__(self, catalog: RunCatalog, options: Options, script: Script) -> None:
        tape, plan, info = script.tape, script.plan, script.info
        environment = self._environment = catalog.environment
        self._options, self._script = options, script
        # A recording matches nothing, so wrong settings need not stop it.
        settings = read_settings(options.folder) if tape.records else ProjectSettings()
        self.ignore = (*settings.ignore, *options.ignore)
        self.volatile = Volatile((*settings.volatile, *options.volatile))
        self._limits = Limits.read(environment)
        self._accounts = _accounts_for(script, environment)
        # Code inside a block may set further variables, as `load_dotenv` does.
        watched = os.environ if options.shell == "python" else None
        self._masker = Masker(
            secrets_in(environment) | dict(options.upstreams), watched, agents_own=True
        )
        self.tape = tape
        self.is_live = plan is not None and plan.live_after is not None
        check_upstreams(options.upstreams)
        self.upstreams = find_upstreams(environment, options.upstreams, tape.info.upstreams)
        self._token = secrets.token_urlsafe(18)
        self.base_url = f"{endpoint().url}/{self._token}"
        offline_for = None if self.is_live else tape.info
        self.variables = agent_variables(self.base_url, self.upstreams, environment, offline_for)
        for name, value in self.variables.items():
            if value and value.startswith(PLACEHOLDER):
                self._masker.learn(name, value)
        self.info = info
        self._runs: RunStore | None = None
        self._writer: RunWriter | None = None
        self._not_saved: str | None = None
        if info:
            check_run_name(info.run)
            extra = [
                each.variable for each in self.upstreams.values() if each.variable not in _BUILT_IN
            ]
            self.info = masked_info(structs.replace(info, upstreams=tuple(extra)), self._masker)
            self._runs = catalog.open_runs(create=True) if script.stored else None
            self._writer = RunWriter(self._begin(self.info), self._masker)

    def _begin(self, info: RunInfo) -> Destination:
        if self._runs is None:
            return Nowhere()
        try:
            return self._runs.begin(info)
        except BaseException as error:
            # A key that may only read is enough to run a fork.
            if info.fork and not info.trial and isinstance(error, ApiError) and error.status == 403:
                self._not_saved = "This fork was not saved: the key may not add runs."
                return Nowhere()
            self._runs.close()
            raise

    def start(self) -> None:
        from playhead.transport.app import SessionApp

        options, script = self._options, self._script
        plan, overrides = script.plan, script.overrides
        self.session = Session(
            replay=Replay(
                self.tape,
                loose=options.loose,
                ignore=self.ignore,
                volatile=self.volatile,
                plan=plan,
                masker=self._masker,
            ),
            reader=RequestReader(script.parse_cache, limits=self._limits),
            masker=self._masker,
            upstreams=self.upstreams,
            accounts=self._accounts,
            environment=self._environment,
            shell=options.shell,
            reference=str(script.reference or ""),
            paced=options.paced,
            fork_id=self.info.fork.id if self.info and self.info.fork else None,
            journal=Journal(self._writer, plan) if self._writer and plan else None,
            misses=[],
            meter=script.meter,
            fork_rewriter=ForkRewriter(self.tape, overrides, script.parse_cache)
            if overrides
            else None,
        )
        self._app: SessionApp = SessionApp(self.session, self.base_url, self._limits)
        endpoint().serve(self._token, self._app)

    @cached_property
    def answers_at_once(self) -> bool:
        """No answer needs a connection: to arrive piece by piece, or to be cut."""
        responses = (record.response for record in self.tape.records if isinstance(record, Call))
        whole = all(response.status and not response.cut for response in responses)
        # A fork's steps are written by the server's thread.
        return whole and self._writer is None and not self._options.paced

    def answer(self, method: str, url: str, headers: Headers, body: bytes) -> Answered | None:
        """For a call from this process to a run that `answers_at_once`."""
        return endpoint().exchange(self._token, method, url[len(self.base_url) :], headers, body)

    def reroute(self, base_urls: Mapping[str, str | None]) -> None:
        """Forward as if the variables had been so at the start. None is unset."""
        changed = {**self._environment, **base_urls}
        self._environment = {name: value for name, value in changed.items() if value is not None}
        extra, recorded = self._options.upstreams, self.tape.info.upstreams
        self.upstreams |= find_upstreams(self._environment, extra, recorded)

    @property
    def report(self) -> Report:
        """Of the run so far."""
        return Report(self.session, self._app.tools.ran, not_saved=self._not_saved)

    def abandon(self) -> None:
        """For a run whose agent never started."""
        if self._writer and self._runs:
            with closing(self._runs):
                self._writer.destination.discard()

    def finish(
        self, outcome: Outcome, judge: Callable[[Report], TrialVerdict] | None = None
    ) -> Report:
        """`judge` sees a trial whose steps are all stored. Its verdict is stored with the end."""
        endpoint().close(self._token)
        report = self.report
        if self._writer is None or self.info is None:
            return report
        keys = sorted({*self.session.key_variables, *self.tape.info.keys})
        info = structs.replace(self.info, outcome=outcome, keys=tuple(keys))
        try:
            if self._writer.empty:
                self._writer.destination.discard()
            else:
                report.written = self._writer.tape(info, self._script.parse_cache)
                if judge:
                    report.written.info = info.judged(judge(report))
                report.summary = self._writer.finish(report.written)
        except PlayheadError as error:
            report.store_error = str(error)
            # A run that someone removed is not to live on in a file.
            if report.written and not isinstance(error, RunErased | RunNotFound):
                report.store_error += rescue(report.written)
        finally:
            if self._runs:
                self._runs.close()
        return report


def _accounts_for(script: Script, environment: Mapping[str, str]) -> Mapping[str, Account]:
    """For a fork whose model is another provider's."""
    model = script.overrides.model if script.overrides else None
    others = other_providers(script.tape, model)
    accounts = accounts_in(environment) if others else {}
    for provider in others - accounts.keys():
        raise UsageError(
            f"{model} is a model of {provider}. Set {KEY_VARIABLES[provider][-1]} to call it."
        )
    return accounts


def rescue(tape: Tape) -> str:
    """Keep in a file what the store did not take. Returns the sentence that says where."""
    try:
        path = Path(tempfile.mkdtemp(prefix="playhead-"), "run.jsonl")
        write_tape(tape, path)
    except (OSError, PlayheadError):
        return ""
    return (
        f" The whole run is in a file: `playhead import {shlex.quote(str(path))} --name NEW`"
        " adds it."
    )
