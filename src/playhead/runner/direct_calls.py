"""The HTTP calls that an agent's programs make past the hooks and the proxy.

A recording finds them, and its tape keeps them, so that whatever runs it again can prevent them.
Where the system has a filter, a run that is no recording refuses each one as it connects.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from playhead import hooks
from playhead.model.runs import DirectCall, RunInfo
from playhead.replaying.outside import is_named
from playhead.runner.direct_rules import (
    NATIVE,
    direct_call,
    is_bypassed,
    is_same,
    is_telemetry,
    may_count,
)
from playhead.runner.unfiltered import Unfiltered
from playhead.session.refusals import Shell, option_text
from playhead.session.spec import RunSpec

if TYPE_CHECKING:
    from playhead.runner.connect_filter import Attempt, ConnectFilter
    from playhead.runner.connection_watch import Followed
    from playhead.session.session import Session
    from playhead.transport.process_table import Peer

T = TypeVar("T")

_RUN_AS_ROOT = "sudo", "sudo-rs", "su", "doas", "pkexec"

OLDER_CAUSE = (
    "that process calls a provider or another machine, and started before the block or in a test"
    " with no tape. Start it inside the block, or in a fixture that the marked test asks for"
)
_CURE = "Make it use HTTPS_PROXY and SSL_CERT_FILE (for an MCP server, use `playhead mcp wrap`)"
_CAUSE = f"it ignores the proxy variables, or was started without them. {_CURE}"
_NATIVE_CURE = "Build its client inside the block or the test, have it use HTTPS_PROXY"
_NATIVE_CAUSE = f"it ignores the proxy variables, or had read them earlier. {_NATIVE_CURE}"


def to_prevent(info: RunInfo, spec: RunSpec, *, is_block: bool) -> list[DirectCall]:
    """Those of a tape that only a seal would keep from being made again."""
    return [
        call
        for call in info.direct_calls
        # A block sends an older process nothing, and only a live fork runs a recorded tool.
        if not (call.by == "older" and is_block)
        and (call.by != "tool" or (spec.is_live and not spec.repairs))
        and not is_bypassed(call, spec.bypass)
    ]


def is_filter_wanted(environment: Mapping[str, str]) -> bool:
    return sys.platform == "linux" and environment.get("PLAYHEAD_CONNECT_FILTER") != "0"


def may_filter(info: RunInfo, environment: Mapping[str, str]) -> bool:
    return is_filter_wanted(environment) and not _helpers(info)


def _helpers(info: RunInfo) -> set[str]:
    """No program gains rights under a filter, and a snap cannot start without a helper that does.

    `sudo` may as well fail, since nothing could watch what it starts.
    """
    return privileged if (privileged := _privileged(info)).isdisjoint(_RUN_AS_ROOT) else set()


def filter_notices(info: RunInfo) -> list[str]:
    """For a run that has a filter."""
    return [
        f"the recording ran {name}, which fails here, since nothing could hold back the calls of"
        " what it starts. PLAYHEAD_CONNECT_FILTER=0 allows it."
        for name in sorted(_privileged(info).intersection(_RUN_AS_ROOT))
    ]


def _privileged(info: RunInfo) -> set[str]:
    """Root has nothing to gain."""
    return set(info.privileged if os.geteuid() else ())


def cannot_prevent(calls: Sequence[DirectCall], shell: Shell, obstacle: str) -> str:
    return f"{_recorded(calls)}, and {obstacle}. So the agent was not run. {_ways(calls, shell)}"


def were_prevented(calls: Sequence[DirectCall], shell: Shell) -> str:
    return (
        f"{_recorded(calls)}, so the tape has no answer. This run was sealed, and the seal stopped"
        f" a connection. {_ways(calls, shell)}"
    )


def _recorded(calls: Sequence[DirectCall]) -> str:
    named = " and ".join(dict.fromkeys(f"{call.program} called {call.to}" for call in calls))
    return f"In the recording, {named} without Playhead's proxy"


def _ways(calls: Sequence[DirectCall], shell: Shell) -> str:
    bypass = option_text(shell, "bypass", *dict.fromkeys(call.to for call in calls))
    no_seal = "`--no-seal` on `replay` and `fork`, " if shell == "cli" else ""
    cure = _NATIVE_CURE if all(_is_in_block(call, shell) for call in calls) else _CURE
    return (
        f"{cure}, and record anew. Or let its calls go out for real, with {bypass}, {no_seal}or"
        " the setting `seal = false`."
    )


class DirectCalls:
    """Those of one run."""

    def __init__(
        self,
        own_port: int,
        let_out: Sequence[DirectCall],
        started: Callable[[], Session],
    ) -> None:
        """`started` waits for the session, which may begin after the agent."""
        from playhead.runner.connection_watch import ConnectionWatch

        self.watch = ConnectionWatch(own_port)
        self.made: set[DirectCall] = set()
        self.on_refusal: Callable[[DirectCall], None] | None = None
        """In place of failing the run."""
        self._is_adopting = False
        self._killed: set[DirectCall] = set()
        """The watch may see these too."""
        self._own_port, self._let_out, self._started = own_port, let_out, started
        self._filter: ConnectFilter | None = None

    def spawn(self, start: Callable[[], T]) -> T:
        """Starts the agent under a filter that lasts until `end`, if the system has one."""
        from playhead.runner.connect_filter import ConnectFilter

        self._filter = self._filter or ConnectFilter(self.admits)
        self.adopt_orphans()
        return self._filter.run(start)

    def adopt_orphans(self) -> None:
        """Until `end`."""
        from playhead.runner.adoption import adoption

        self._is_adopting = True
        adoption.begin(self)

    def admits(self, attempt: Attempt) -> bool:
        from playhead.transport import process_table as table

        thread, _, peer, has_begun = attempt
        if peer.is_local and peer.port == self._own_port:
            return True
        if not may_count(peer, self._started()) or attempt.is_for_others:
            return True
        process = self.watch.described(table.process_of(thread))
        if process.has_hooks and _runs_javascript(process, thread):
            return True
        if (call := self.judged(process, peer)) is None:
            return bool(has_begun) or not is_telemetry(process, peer)
        if self._is_let_out(call):
            return True
        if self.on_refusal:
            self.on_refusal(call)
        elif has_begun:
            self._killed.add(call)
            self._fail(f"{call.program} was killed as it connected to {call.to}", call)
        else:
            self._fail(f"{call.program} was not let through to {call.to}", call)
        return False

    def end(self) -> None:
        if self._is_adopting:
            from playhead.runner.adoption import adoption

            adoption.end(self)
        if closing := self._filter:
            self._filter = None
            closing.close()
        self.watch.end()
        self.take_note()

    def only_watched(self, info: RunInfo, environment: Mapping[str, str]) -> Unfiltered | None:
        """For a run that has ended, and was neither a recording nor sealed."""
        seen = self.watch.unhooked
        if not (names := [name for name in seen if not is_named(name, self._bypassed)]):
            return None
        if sys.platform == "linux" and not is_filter_wanted(environment):
            return Unfiltered("PLAYHEAD_CONNECT_FILTER is 0", names)
        if sys.platform == "linux":
            from playhead.runner.connect_filter import is_available

            if helpers := " and ".join(sorted(_helpers(info))):
                cause = f"{helpers} gained rights in the recording, which a filter would prevent"
                return Unfiltered(cause, names)
            if is_available():
                return None
        return Unfiltered("this system allows no connect filter", names)

    @property
    def _bypassed(self) -> list[str]:
        return [name.lower() for name in self._started().spec.bypass]

    def take_note(self) -> None:
        """Of what the watch has found by now."""
        for process, peer in self.watch.take_found():
            if call := self.judged(process, peer):
                # Native code may have run in a marked tool, which nothing here would tell.
                self.note(call, is_kept=not process.has_hooks)

    def note_native(self, peer: Peer, *, in_tool: bool) -> bool:
        """For a connection of this process. Whether it must be cut."""
        from playhead.runner.connection_watch import Followed

        this = Followed(os.getpid(), None)
        this.has_hooks, this.variables = True, dict(os.environ)
        this.variables |= {hooks.TOOL: ""} if in_tool else {}
        if (call := self.judged(this, peer)) is None:
            return False
        self.note(call)
        return not (self._started().replay.is_recording or self._is_let_out(call))

    def note(self, call: DirectCall, *, is_kept: bool = True) -> None:
        if is_kept:
            self.made.add(call)
        if (session := self._started()).replay.is_recording:
            session.seen.tunnelled[f"{call.to} by {call.program}"] = _cause(call, session.shell)
        elif not (self._is_let_out(call) or call in self._killed):
            self._fail(f"{call.program} made a live call to {call.to}", call)

    def _is_let_out(self, call: DirectCall) -> bool:
        return any(is_same(call, each) for each in self._let_out)

    def judged(self, process: Followed, peer: Peer) -> DirectCall | None:
        return direct_call(process, peer, self._started())

    def _fail(self, event: str, call: DirectCall) -> None:
        session = self._started()
        bypass = option_text(session.shell, "bypass", call.to)
        cause = _cause(call, session.shell)
        session.seen.problems[f"{event}: {cause} and record again, or use {bypass}."] = None


def _runs_javascript(process: Followed, thread: int) -> bool:
    """The hooks see what it writes, but cannot mark its sockets. A library names its threads."""
    from playhead.transport.process_table import name_of

    name, is_node = name_of(thread), os.path.basename(process.program).startswith("node")
    return is_node and (name == name_of(process.pid) or name in ("node", "WorkerThread"))


def _cause(call: DirectCall, shell: Shell) -> str:
    if call.by == "older":
        return OLDER_CAUSE
    return _NATIVE_CAUSE if _is_in_block(call, shell) else _CAUSE


def _is_in_block(call: DirectCall, shell: Shell) -> bool:
    return call.program == NATIVE and shell == "python"
