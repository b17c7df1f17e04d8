"""One recording, replay or fork of a local agent, from the checks before it to its report."""

from __future__ import annotations

import os
import secrets
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from playhead.core.calls import Outcome, RunInfo
from playhead.core.edits import Plan
from playhead.core.errors import ApiError, PlayheadError, RunErased, RunNotFound, UsageError
from playhead.core.limits import Limits
from playhead.core.names import check_run_name
from playhead.core.replay import Replay
from playhead.core.secrets import VARIABLE_NAME, Masker
from playhead.core.tape import Tape
from playhead.dialects.pool import Pool
from playhead.dialects.reader import RequestReader
from playhead.gateway.accounts import KEY_VARIABLES, Account, accounts_in
from playhead.gateway.forking import LiveHalf, other_providers
from playhead.gateway.journal import Journal
from playhead.gateway.refusals import Shell
from playhead.gateway.session import Session
from playhead.gateway.upstreams import (
    PLACEHOLDER,
    PROVIDERS,
    agent_variables,
    check_url,
    find_upstreams,
)
from playhead.services.endpoint import endpoint
from playhead.services.forks import ForkRequest, origin_of, plan_fork
from playhead.services.report import Report
from playhead.services.workspace import RunReference, Workspace, new_run, secrets_in
from playhead.store.tape_file import write_tape
from playhead.store.writer import Destination, Nowhere, RunWriter

if TYPE_CHECKING:
    from playhead.gateway.app import SessionApp

_BUILT_IN = {variable for provider in PROVIDERS for variable in provider.variables}


@dataclass(frozen=True, kw_only=True)
class Options:
    shell: Shell
    name: str | None = None
    loose: bool = False
    ignore: Iterable[str] = ()
    paced: bool = False
    upstreams: Mapping[str, str] = field(default_factory=dict)


class AgentRun:
    """Making one runs every check that can refuse. `start` does the rest, behind the agent."""

    @classmethod
    def record(cls, workspace: Workspace, options: Options) -> AgentRun:
        tape = Tape(new_run(options.name))
        return cls(workspace, options, tape, Pool(), Plan(tape, (), -1), tape.info)

    @classmethod
    def replay(cls, workspace: Workspace, run: RunReference, options: Options) -> AgentRun:
        pool = Pool()
        return cls(workspace, options, workspace.load(run, pool), pool, reference=run)

    @classmethod
    def fork(
        cls, workspace: Workspace, run: RunReference, asked: ForkRequest, options: Options
    ) -> AgentRun:
        pool = Pool()
        tape = workspace.load(run, pool)
        plan = plan_fork(tape, asked)
        others = other_providers(tape, asked.model)
        accounts = accounts_in(workspace.environment) if others else {}
        for provider in others - accounts.keys():
            raise UsageError(
                f"{asked.model} is a model of {provider}. Set {KEY_VARIABLES[provider][-1]} to"
                " call it."
            )
        info = structs.replace(new_run(options.name), fork=origin_of(tape, plan, asked.model))
        live_half = LiveHalf(tape, asked.overrides, pool) if asked.live else None
        return cls(workspace, options, tape, pool, plan, info, run, live_half, accounts)

    def __init__(
        self,
        workspace: Workspace,
        options: Options,
        tape: Tape,
        pool: Pool,
        plan: Plan | None = None,
        info: RunInfo | None = None,
        reference: RunReference = None,
        live_half: LiveHalf | None = None,
        accounts: Mapping[str, Account] | None = None,
    ) -> None:
        environment = self._environment = workspace.environment
        self._options, self._pool, self._plan, self._live_half = options, pool, plan, live_half
        self._reference = str(reference or "")
        self._max_body_mib = Limits.read(environment).max_body_mib
        self._accounts = accounts or {}
        # Code inside a block may set further variables, as `load_dotenv` does.
        watched = os.environ if options.shell == "python" else None
        self._masker = Masker(secrets_in(environment), watched)
        self.tape = tape
        self.is_live = plan is not None and plan.live_after is not None
        for variable, url in options.upstreams.items():
            if not VARIABLE_NAME.fullmatch(variable):
                raise UsageError(f"{variable!r} cannot be an environment variable's name.")
            check_url(variable, url)
        self.upstreams = find_upstreams(environment, options.upstreams, tape.info.upstreams)
        self._token = secrets.token_urlsafe(18)
        self.base_url = f"{endpoint().url}/{self._token}"
        offline_for = None if self.is_live else tape.info
        self.variables = agent_variables(self.base_url, self.upstreams, environment, offline_for)
        for name, value in self.variables.items():
            if value and value.startswith(PLACEHOLDER):
                self._masker.learn(name, value)
        self.info = info
        self._writer: RunWriter | None = None
        self._not_saved: str | None = None
        if info:
            check_run_name(info.run)
            extra = [
                each.variable for each in self.upstreams.values() if each.variable not in _BUILT_IN
            ]
            self.info = structs.replace(info, upstreams=tuple(extra))
            self._runs = workspace.open_runs(create=True)
            self._writer = RunWriter(self._begin(self.info), self._masker)

    def _begin(self, info: RunInfo) -> Destination:
        try:
            return self._runs.begin(info)
        except BaseException as error:
            # A key that may only read is enough to run a fork.
            if info.fork and isinstance(error, ApiError) and error.status == 403:
                self._not_saved = "This fork was not saved: the key may not add runs."
                return Nowhere()
            self._runs.close()
            raise

    def start(self) -> None:
        from playhead.gateway.app import SessionApp

        options, plan = self._options, self._plan
        self.session = Session(
            replay=Replay(
                self.tape,
                loose=options.loose,
                ignore=options.ignore,
                plan=plan,
                masker=self._masker,
            ),
            reader=RequestReader(self._pool),
            masker=self._masker,
            upstreams=self.upstreams,
            accounts=self._accounts,
            environment=self._environment,
            shell=options.shell,
            reference=self._reference,
            paced=options.paced,
            fork_id=self.info.fork.id if self.info and self.info.fork else None,
            journal=Journal(self._writer, plan) if self._writer and plan else None,
            live_half=self._live_half,
        )
        self._app: SessionApp = SessionApp(self.session, self.base_url, self._max_body_mib)
        endpoint().serve(self._token, self._app)

    def abandon(self) -> None:
        """For a run whose agent never started."""
        if self._writer:
            with closing(self._runs):
                self._writer.destination.discard()

    def finish(self, outcome: Outcome) -> Report:
        endpoint().close(self._token)
        report = Report(self.session, self._app.tools.ran, not_saved=self._not_saved)
        if self._writer is None or self.info is None:
            return report
        keys = sorted({*self.session.key_variables, *self.tape.info.keys})
        info = structs.replace(self.info, outcome=outcome, keys=tuple(keys))
        try:
            if self._writer.empty:
                self._writer.destination.discard()
            else:
                report.written = self._writer.tape(info, self._pool)
                report.summary = self._writer.finish(report.written)
        except PlayheadError as error:
            report.store_error = str(error)
            # A run that someone removed is not to live on in a file.
            if report.written and not isinstance(error, RunErased | RunNotFound):
                report.store_error += _rescue(report.written)
        finally:
            self._runs.close()
        return report


def _rescue(tape: Tape) -> str:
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
