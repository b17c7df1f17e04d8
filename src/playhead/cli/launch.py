"""Runs the agent as a child that keeps the terminal, then reports on it."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from playhead.model.errors import UsageError
from playhead.model.gaps import gaps_of
from playhead.model.runs import Outcome
from playhead.runner.agent_run import AgentRun
from playhead.runner.error_output import ErrorOutput
from playhead.runner.process import Process, exit_code
from playhead.runner.writes_ahead import writes_ahead
from playhead.transport.endpoint import endpoint
from playhead.transport.tuning import allow_many_connections, keep_large_buffers

MISMATCH_STATUS = 3

STOPPING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2)
# A signal to the process group reaches the agent anyway, and it should not be told twice.
_SIGINT_GRACE_S = 0.3
_SHORT_TURN_S = 0.0001


@contextmanager
def when_stopped(act: Callable[[int], object]) -> Iterator[None]:
    """For commands whose children have no terminal, and so hear no signal by themselves."""
    heard = [number for number in STOPPING if signal.getsignal(number) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, lambda got, _: act(got)) for number in heard}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def launch(agent_run: AgentRun) -> NoReturn:
    tape = agent_run.tape
    if notices := [*map(str, gaps_of(tape)), *writes_ahead(tape, agent_run.spec, "cli")]:
        from playhead.cli.terminal import say

        for notice in notices:
            say(notice, "yellow")
    if agent_run.profile and agent_run.profile.warning:
        from playhead.cli.terminal import say

        say(agent_run.profile.warning, "yellow")
    signals, errors = Signals(), ErrorOutput(endpoint().folder)
    try:
        command, variables = agent_run.launch()
        streams = None, errors.stdout, errors.stderr
        agent = Process(
            command, {**variables, **errors.variables}, streams, agent_run.restraint.spawn
        )
    except UsageError:
        agent_run.abandon()
        raise
    signals.pass_to(agent.child)
    # Loading would else hold the watch up for 5 ms at each of its system calls.
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(_SHORT_TURN_S)
    agent_run.restraint.follow(agent)
    _load_behind_agent(agent_run)
    sys.setswitchinterval(usual_interval)
    agent_run.watch(agent)
    from playhead.cli.summaries import print_report

    status = agent.child.wait()
    (agent.kill_all if agent_run.is_contained else agent.release)()
    agent_run.note_exit(exit_code(status), errors.text())
    outcome: Outcome = "unknown" if signals.stopped else "failure" if status else "success"
    report = agent_run.finish(outcome)
    print_report(report, interrupted=signals.stopped)
    status = exit_code(status)
    if report.mismatches and not (signals.stopped and status):
        status = MISMATCH_STATUS
    elif report.failures:
        status = status or 1
    sys.stderr.flush()
    endpoint().remove_folder()
    # All is written and closed. Unloading the libraries would only keep the user waiting.
    os._exit(status)


def _load_behind_agent(agent_run: AgentRun) -> None:
    from playhead.providers.pricing import warm_up

    # Only now, so that the agent keeps the limit that it was given.
    allow_many_connections()
    keep_large_buffers()
    if agent_run.spec.is_live:
        import playhead.transport.relay  # noqa: F401
    agent_run.start()
    # A whole replay of a stored run reports the cost that is stored with it.
    if agent_run.spec.writes or not agent_run.tape.stored_summary:
        warm_up()
    # The tape and the libraries live as long as the process, so no collection need visit them.
    gc.freeze()
    gc.enable()


class Signals:
    def __init__(self) -> None:
        self.stopped = False
        self._agent: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        for number in _PASSED_ON:
            # A signal that is ignored, as under nohup, stays ignored for the agent too.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._receive)

    def pass_to(self, agent: subprocess.Popen[bytes]) -> None:
        self._agent = agent
        for number in self._early:
            agent.send_signal(number)

    def _receive(self, number: int, _: object) -> None:
        self.stopped = self.stopped or number in STOPPING
        if self._agent is None:
            self._early.append(number)
        elif number not in (signal.SIGINT, signal.SIGQUIT):
            self._agent.send_signal(number)
        elif not _owns_terminal():
            timer = threading.Timer(_SIGINT_GRACE_S, self._agent.send_signal, [number])
            timer.daemon = True
            timer.start()


def _owns_terminal() -> bool:
    """If so, the keyboard's signals go to the agent as well."""
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
