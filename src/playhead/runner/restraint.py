"""Keeps one run's processes from going round Playhead: they are sealed, filtered or watched."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.runs import DirectCall, RunInfo
from playhead.model.tape import Tape
from playhead.runner.local_setup import LocalSetup
from playhead.runner.process import Process
from playhead.runner.surroundings import Surroundings
from playhead.runner.unfiltered import Unfiltered
from playhead.session.session import Session
from playhead.session.spec import RunSpec
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from subprocess import Popen

    from playhead.runner.direct_calls import DirectCalls


class Restraint:
    """`direct_calls` is loaded late, since many blocks start no process."""

    def __init__(
        self,
        tape: Tape,
        setup: LocalSetup,
        surroundings: Surroundings,
        environment: Mapping[str, str],
        seal: bool | None,
    ) -> None:
        self._tape, self._setup, self._surroundings = tape, setup, surroundings
        self._environment, self._seal = environment, seal
        self._to_prevent: Sequence[DirectCall] = ()
        self.prevented: str | None = None
        """That the seal stopped a direct call, which explains any other fault."""
        self._agent: Process | None = None
        self._direct: DirectCalls | None = None
        self._making_direct, self._has_started = threading.Lock(), threading.Event()

    def open(self, spec: RunSpec) -> None:
        """Once the workspace is open."""
        tape, command, self._spec = self._tape, self._setup.command, spec
        if tape.info.direct_calls and self._seal is not False:
            from playhead.runner.direct_calls import to_prevent

            self._to_prevent = to_prevent(tape.info, spec, is_block=not command)
        if self._to_prevent and command:
            self._surroundings.open_seal(True)
            self.check_seal("this system allows no network namespace to seal it in")
        elif tape.records and command:
            self._surroundings.open_seal(self._seal)
        if tape.info.privileged and self.is_filtered:
            from playhead.runner.direct_calls import filter_notices

            self._surroundings.notices += filter_notices(tape.info)

    def check_seal(self, obstacle: str) -> None:
        if self._to_prevent and not self._surroundings.is_sealed:
            from playhead.runner.direct_calls import cannot_prevent

            raise UsageError(cannot_prevent(self._to_prevent, self._setup.shell, obstacle))

    def start(self, session: Session) -> None:
        self._session = session
        self._has_started.set()

    def _started(self) -> Session:
        self._has_started.wait()
        return self._session

    @property
    def _needs_filter(self) -> bool:
        is_recording = self._spec.is_live and not self._tape.records
        return not (is_recording or self._surroundings.is_sealed)

    @property
    def is_filtered(self) -> bool:
        if not self._needs_filter:
            return False
        from playhead.runner.direct_calls import may_filter

        return may_filter(self._tape.info, self._environment)

    @property
    def direct(self) -> DirectCalls:
        from playhead.runner.direct_calls import DirectCalls

        with self._making_direct:
            if self._direct is None:
                let_out = self._tape.info.direct_calls if self._seal is False else ()
                self._direct = DirectCalls(endpoint().port, let_out, self._started)
            return self._direct

    def spawn(self, start: Callable[[], Popen[bytes]]) -> Popen[bytes]:
        return self.direct.spawn(start) if self.is_filtered else start()

    def follow(self, agent: Process) -> None:
        """Look for its direct calls from now on, which may be before the run has started."""
        self._agent = agent
        if not self._surroundings.is_sealed:
            self.direct.watch.follow_agent(agent.child.pid, agent.mark)

    def has_process(self, pid: int) -> bool:
        from playhead.transport.process_table import network_of

        if pid == os.getpid():
            return self._setup.is_block
        if self._agent and self._surroundings.is_sealed:
            with suppress(OSError):
                sealed = network_of(self._agent.child.pid)
                return network_of(pid) == sealed != network_of(os.getpid())
        return self._direct is not None and self._direct.watch.is_new_child(pid)

    def end(self) -> None:
        if self._to_prevent and self._surroundings.seal_has_stopped:
            from playhead.runner.direct_calls import were_prevented

            self.prevented = were_prevented(self._to_prevent, self._setup.shell)
            self._session.seen.problems[self.prevented] = None
        if self._direct:
            self._direct.end()

    @property
    def unfiltered(self) -> Unfiltered | None:
        if self._direct is None or not self._needs_filter:
            return None
        return self._direct.only_watched(self._tape.info, self._environment)

    def noted_in(self, info: RunInfo) -> RunInfo:
        """A new run's header, with what the watch has found."""
        if (direct := self._direct) is None:
            return info
        return structs.replace(
            info,
            direct_calls=tuple(sorted(direct.made.union(info.direct_calls))),
            privileged=tuple(sorted(direct.watch.privileged.union(info.privileged))),
        )
