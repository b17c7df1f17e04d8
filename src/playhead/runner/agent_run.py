"""One recording, replay or fork of a local agent, from the checks before it to its report."""

from __future__ import annotations

import os
import secrets
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from playhead import hooks
from playhead.compare.volatile import Volatile
from playhead.model.errors import ApiError, PlayheadError, RunErased, RunNotFound, UsageError
from playhead.model.limits import Limits
from playhead.model.names import check_run_name
from playhead.model.records import Call
from playhead.model.runs import Outcome, RunInfo, TrialVerdict
from playhead.model.tape import Tape
from playhead.profiles.loading import usual_kinds
from playhead.profiles.steps import with_task
from playhead.providers.reader import RequestReader
from playhead.providers.registry import PROVIDERS
from playhead.runner.catalog import RunCatalog, RunStore, masked_info, secrets_in
from playhead.runner.local_setup import LocalSetup, listed
from playhead.runner.process import Process
from playhead.runner.profile_run import ProfileRun
from playhead.runner.project_settings import read_settings
from playhead.runner.report import Report
from playhead.runner.restraint import Restraint
from playhead.runner.surroundings import Launch, Surroundings
from playhead.secrets.masker import Masker
from playhead.session.accounts import Account, accounts_in, login_advice
from playhead.session.environment import agent_variables, login_stand_ins
from playhead.session.event_log import MemoryEventLog
from playhead.session.fork_rewriter import other_providers
from playhead.session.routing import Headers, LocalRouting
from playhead.session.session import LoadedRun, Session
from playhead.session.spec import RunSpec
from playhead.session.upstreams import (
    PLACEHOLDER,
    Upstream,
    check_upstreams,
    find_upstreams,
)
from playhead.tape_files.files import write_tape
from playhead.tape_files.locations import repository_root
from playhead.tape_files.writer import Destination, Nowhere, RunWriter
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from playhead.transport.app import SessionApp
    from playhead.transport.in_memory import Answered

_ERROR_OUTPUT_KEPT = 4096
_BUILT_IN = {variable for provider in PROVIDERS for variable in provider.variables}


class AgentRun:
    """Making one runs every check that can refuse. `start` does the rest, behind the agent."""

    @classmethod
    def record(
        cls,
        catalog: RunCatalog,
        name: str | None,
        setup: LocalSetup,
        bypass: Iterable[str] | None = None,
    ) -> AgentRun:
        return cls(
            catalog, LoadedRun.empty(), RunSpec(bypass=listed(bypass)).recording(name), setup
        )

    def __init__(
        self, catalog: RunCatalog, loaded: LoadedRun, spec: RunSpec, setup: LocalSetup
    ) -> None:
        environment = self._environment = catalog.environment
        self.tape = tape = loaded.tape
        self._catalog, self._loaded, self._setup = catalog, loaded, setup
        settings = read_settings(setup.folder)
        self.profile = known = ProfileRun.of(setup.command, tape, environment)
        spec = spec.adding(known.profile.ignore) if known else spec.adding((), usual_kinds(tape))
        self.volatile = Volatile((*settings.volatile, *spec.volatile))
        self.spec = structs.replace(
            spec,
            ignore=(*settings.ignore, *spec.ignore),
            volatile=self.volatile.kinds,
            bypass=(*settings.bypass, *spec.bypass),
            allow_writes=(*settings.allow_writes, *spec.allow_writes),
            results=spec.results
            or settings.results
            or ("recorded" if tape.info.workspace else None),
        )
        self._limits = Limits.read(environment)
        self._accounts = _accounts_for(tape, spec, environment)
        # Code inside a block may set further variables, as `load_dotenv` does.
        watched = os.environ if setup.shell == "python" else None
        self.masker = Masker(
            secrets_in(environment) | dict(setup.upstreams), watched, agents_own=True
        )
        self.masker.learn_variables(known.own_variables if known else {})
        check_upstreams(setup.upstreams)
        self.given_upstreams = setup.upstreams
        self.upstreams = find_upstreams(environment, setup.upstreams, tape.info.upstreams)
        self._token = _new_token(setup.is_block and spec.is_live and not spec.fork)
        self.base_url = f"{endpoint().url}/{self._token}"
        offline_for = None if spec.is_live else tape.info
        self.variables = agent_variables(self.base_url, self.upstreams, environment, offline_for)
        if offline_for:
            self.variables |= login_stand_ins(self.base_url, tape, environment, self._write_login)
        for name, value in self.variables.items():
            if value and value.startswith(PLACEHOLDER):
                self.masker.learn(name, value)
        self._runs: RunStore | None = None
        self._writer: RunWriter | None = None
        self._not_saved: str | None = None
        if spec.writes:
            check_run_name(spec.writes.run)
        self.surroundings = Surroundings(known, environment, self._limits)
        self._of_servers: list[AgentRun] = []
        seal = settings.seal if setup.seal is None else setup.seal
        self.restraint = Restraint(tape, setup, self.surroundings, environment, seal)
        try:
            self._open_workspace()
            if known:
                self.spec = self.spec.adding((), known.kinds(self.surroundings.folders))
                self.volatile = Volatile(self.spec.volatile)
            self.restraint.open(self.spec)
            if spec.writes:
                self._open_writer(spec.writes)
        except BaseException:
            self.surroundings.close(is_kept=False)
            raise

    def _write_login(self, content: bytes) -> str:
        handle, path = tempfile.mkstemp(".json", "login-", endpoint().folder)
        with open(handle, "wb") as file:
            file.write(content)
        return path

    def _open_workspace(self) -> None:
        setup, tape = self._setup, self.tape
        if not tape.records and self.spec.fork is None:
            if folder := setup.workspace or (repository_root() if self.profile else None):
                self.surroundings.open_folder(folder)
        elif tape.info.workspace:
            self.surroundings.open_copy(tape, setup.command, self.masker)

    def _open_writer(self, info: RunInfo) -> None:
        spec, variables = self.spec, (each.variable for each in self.upstreams.values())
        captures = self.tape.info.captures_outside or not spec.fork or spec.repairs
        info = structs.replace(
            info,
            upstreams=tuple(name for name in variables if name not in _BUILT_IN),
            captures_outside=captures,
            misses_outside=info.misses_outside and not captures,
            direct_calls=self.tape.info.direct_calls,
            privileged=self.tape.info.privileged,
            workspace=self.surroundings.info,
            # A repair starts from the old header, but ends in its own way.
            exit_code=None,
            error_output=None,
        )
        info = masked_info(info, self.masker)
        self.spec = structs.replace(spec, writes=info)
        self._runs = self._catalog.open_runs(create=True) if self._setup.stored else None
        self._writer = RunWriter(self._begin(info), self.masker)

    def launch(self, command: Sequence[str] = ()) -> Launch:
        """How to start the agent."""
        words = list(command or self._setup.command)
        return self.surroundings.for_agent(words, self.child_variables)

    @property
    def is_contained(self) -> bool:
        """Nothing that the agent has started may outlive it: the next run gets its copy."""
        return self.surroundings.is_contained

    @cached_property
    def capture_variables(self) -> dict[str, str | None]:
        return self.capture_variables_for(self._environment)

    def capture_variables_for(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        """What makes a process with this environment load the hooks, use the proxy and trust it."""
        from playhead.transport.trust import proxy_variables, startup_variables

        proxy = proxy_variables(endpoint(), self._token, environment)
        return proxy | startup_variables(environment) | self.hook_variables

    @property
    def hook_variables(self) -> dict[str, str | None]:
        from playhead.hooks.routing import EVERY_HOST
        from playhead.transport.addresses import watched_pattern

        captures = (self.spec.writes or self.tape.info).holds_writes
        server = Upstream("", "", self._environment.get("PLAYHEAD_URL", "")).host
        return {
            hooks.SESSION: self.base_url,
            hooks.WATCHED: watched_pattern(tuple(self.upstreams.values())),
            hooks.BYPASSED: " ".join([*self.spec.bypass, server]).lower()
            if captures
            else EVERY_HOST,
        }

    @property
    def child_variables(self) -> dict[str, str | None]:
        """For an agent that is a process of its own."""
        return self.variables | self.capture_variables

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

        try:
            # Not sooner: a test whose run cannot be made still runs, against an empty tape.
            self.restraint.check_seal("only a command, such as `playhead replay`, can seal it")
        except UsageError:
            self.abandon()
            raise
        self.session = Session(
            self.spec,
            self._loaded,
            log=MemoryEventLog(),
            routing=LocalRouting(self.upstreams, self._accounts),
            reader=RequestReader(self._loaded.parse_cache, limits=self._limits),
            masker=self.masker,
            environment=self.profile.environment if self.profile else self._environment,
            limits=self._limits,
            shell=self._setup.shell,
            writer=self._writer,
            meter=self._setup.meter,
            agent=self.profile.agent if self.profile else None,
            stand_in=self._setup.stand_in,
        )
        self.app: SessionApp = SessionApp(self.session, self.base_url, self._limits)
        self.app.has_process = self.restraint.has_process
        self.surroundings.attach(self.session, self.app)
        if self._setup.meter and not self.surroundings.is_sealed:
            self.app.metered = self._metered
        endpoint().serve(self._token, self.app)
        self.surroundings.admit()
        self.restraint.start(self.session)

    def note_exit(self, status: int, error_output: str) -> None:
        """For the new run's header. What a run that succeeds prints is only noise."""
        if self.spec.writes:
            # Masking comes before cutting, or the text could start with half a secret.
            text = self.masker.mask_text(error_output)[-_ERROR_OUTPUT_KEPT:] if status else ""
            kept = text.replace("\0", "") or None
            info = structs.replace(self.spec.writes, exit_code=status, error_output=kept)
            self.spec = structs.replace(self.spec, writes=info)

    def _metered(self, variables: dict[str, str]) -> dict[str, str]:
        """An MCP server's calls get a run that keeps nothing, and shares this one's meter."""
        setup = LocalSetup(shell="cli", folder=Path(os.sep), stored=False, meter=self._setup.meter)
        run = AgentRun.record(RunCatalog(variables), None, setup)
        self._of_servers.append(run)
        run.start()
        return {n: v for n, v in (variables | run.capture_variables).items() if v is not None}

    def watch(self, agent: Process) -> None:
        """End the agent once it only repeats a refused request. For a run that has started."""
        self.restraint.follow(agent)
        self.session.end_agent = agent.end

    @cached_property
    def answers_at_once(self) -> bool:
        """No answer needs a connection: to arrive piece by piece, or to be cut."""
        responses = (record.response for record in self.tape.records if isinstance(record, Call))
        whole = all(response.status and not response.cut for response in responses)
        # A fork's steps are written by the server's thread.
        return whole and self._writer is None and not self.spec.paced

    def answer(self, method: str, url: str, headers: Headers, body: bytes) -> Answered | None:
        """For a call from this process to a run that `answers_at_once`."""
        return endpoint().exchange(self._token, method, url[len(self.base_url) :], headers, body)

    def reroute(self, base_urls: Mapping[str, str | None]) -> None:
        """Forward as if the variables had been so at the start. None is unset."""
        changed = {**self._environment, **base_urls}
        self._environment = {name: value for name, value in changed.items() if value is not None}
        extra, recorded = self._setup.upstreams, self.tape.info.upstreams
        self.upstreams |= find_upstreams(self._environment, extra, recorded)

    @property
    def report(self) -> Report:
        """Of the run so far."""
        return Report(
            self.spec,
            self.session.status(),
            self._setup.shell,
            self._loaded.reference,
            not_saved=self._not_saved,
            setup_notices=self.surroundings.notices,
        )

    def abandon(self) -> None:
        """For a run whose agent never started."""
        self.restraint.end()
        self.surroundings.close(is_kept=False)
        if self._writer and self._runs:
            with closing(self._runs):
                self._writer.destination.discard()

    def finish(
        self, outcome: Outcome, judge: Callable[[Report], TrialVerdict] | None = None
    ) -> Report:
        """`judge` sees a trial whose steps are all stored. Its verdict is stored with the end."""
        endpoint().close(self._token)
        for run in self._of_servers:
            run.finish("unknown")
        self.restraint.end()
        if self.spec.writes:
            self.spec = structs.replace(self.spec, writes=self.restraint.noted_in(self.spec.writes))
        report = self.report
        report.unfiltered = self.restraint.unfiltered
        try:
            report.files = self.surroundings.finish(has_failed=outcome == "failure")
            report.escape = self.surroundings.escape()
            self._store(report, outcome, judge)
        finally:
            # Its steps are stored even if its end could not be.
            self.surroundings.close(is_kept=bool(self._writer and not self._writer.empty))
        return report

    def _store(
        self, report: Report, outcome: Outcome, judge: Callable[[Report], TrialVerdict] | None
    ) -> None:
        if self._writer is None or self.spec.writes is None:
            if judge:
                judge(report)
            return
        keys = sorted({*report.status.seen.key_variables, *self.tape.info.keys})
        info = structs.replace(
            self.spec.writes, outcome=outcome, keys=tuple(keys), workspace=self.surroundings.info
        )
        try:
            if self._writer.empty:
                self._writer.destination.discard()
            else:
                report.written = self._writer.tape(info, self._loaded.parse_cache)
                info = report.written.info = with_task(report.written, self._setup.command)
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


def _new_token(may_lead_on: bool) -> str:
    if may_lead_on:
        from playhead.transport.standing import standing

        return standing.token_for_recording()
    return secrets.token_urlsafe(18)


def _accounts_for(
    tape: Tape, spec: RunSpec, environment: Mapping[str, str]
) -> Mapping[str, Account]:
    """For a fork whose model is another provider's."""
    model = spec.overrides.model
    others = other_providers(tape, model)
    accounts = accounts_in(environment) if others else {}
    for provider in others - accounts.keys():
        raise UsageError(f"{model} is a model of {provider}. To call it, {login_advice(provider)}.")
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
