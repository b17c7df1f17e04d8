"""The HTTP calls that an agent's programs make past the hooks and the proxy.

A recording finds them, and its tape keeps them, so that whatever runs it again can prevent them.
Where the system has a filter, a run that is no recording refuses each one as it connects.
"""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from playhead import hooks
from playhead.model.runs import DirectCall, RunInfo
from playhead.replaying.outside import is_named
from playhead.session.refusals import Shell, option_text
from playhead.session.spec import RunSpec
from playhead.session.upstreams import Upstream, is_loopback

if TYPE_CHECKING:
    from playhead.runner.connect_filter import Attempt, ConnectFilter
    from playhead.runner.connection_watch import Followed
    from playhead.session.session import Session
    from playhead.transport.process_table import Peer

T = TypeVar("T")

# SSH, mail, DNS, LDAP, and the usual databases and queues. Those are no business of a tape.
_NOT_HTTP = {22, 25, 53, 88, 389, 465, 587, 636, 853, 993, 1433, 1521, 1883, 3306, 4222, 5432}
_NOT_HTTP |= {5671, 5672, 6379, 6380, 6432, 6543, 7687, 8883, 9042, 9092, 9418, 11211, 26257, 27017}
_SPEAKS_NO_HTTP = r"ssh|rsync|psql|pg_\w+|pgb\w+|postgres|(mysql|mariadb|mongo|redis-|valkey-)\S*"
_PORT_VARIABLE = r"(.*_)?(PG|POSTGRES\w*|MYSQL\w*|MONGO\w*|REDIS|DB|DATABASE|SSH|SMTP)_?PORT"
_FOR_TELEMETRY = r"OTEL_EXPORTER_\w*ENDPOINT|SENTRY_DSN"
_URL = r"\b([a-z][\w+.-]{0,30})://(?:[^\s/]*@)?(\[[\da-f:]+\]|[\w.-]+)(?::(\d{1,5}))?"
_WEB_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_RUN_AS_ROOT = "sudo", "sudo-rs", "su", "doas", "pkexec"
_IP = r"[\d.]+|[\da-f]*:[\da-f:]*"

OLDER_CAUSE = (
    "that process calls a provider or another machine, and started before the block or in a test"
    " with no tape. Start it inside the block, or in a fixture that the marked test asks for"
)
_CURE = "Make it use HTTPS_PROXY and SSL_CERT_FILE (for an MCP server, use `playhead mcp wrap`)"
_CAUSE = f"it ignores the proxy variables, or was started without them. {_CURE}"
_NATIVE = "native code"
"""In a process that has the hooks."""


def to_prevent(info: RunInfo, spec: RunSpec, *, is_block: bool) -> list[DirectCall]:
    """Those of a tape that only a seal would keep from being made again."""
    return [
        call
        for call in info.direct_calls
        # A block sends an older process nothing, and only a live fork runs a recorded tool.
        if call.by != "root"
        and not (call.by == "older" and is_block)
        and (call.by != "tool" or (spec.is_live and not spec.repairs))
        and not is_bypassed(call, spec.bypass)
    ]


def may_filter(info: RunInfo, environment: Mapping[str, str]) -> bool:
    """No program gains rights under a filter, and a snap cannot start without a helper that does.

    `sudo` may as well fail, since nothing could watch what it starts.
    """
    is_wanted = environment.get("PLAYHEAD_CONNECT_FILTER") != "0"
    privileged = _privileged(info)
    needs_helper = privileged and privileged.isdisjoint(_RUN_AS_ROOT)
    return sys.platform == "linux" and is_wanted and not needs_helper


def filter_notices(info: RunInfo) -> list[str]:
    """For a run that has a filter."""
    return [
        f"the recording ran {name}, which fails here, since nothing could hold back the calls of"
        " what it starts. PLAYHEAD_CONNECT_FILTER=0 allows it."
        for name in sorted(_privileged(info).intersection(_RUN_AS_ROOT))
    ]


def _privileged(info: RunInfo) -> set[str]:
    """Root has nothing to gain."""
    return {call.program for call in info.direct_calls if call.by == "root" and os.geteuid()}


def is_bypassed(call: DirectCall, names: Sequence[str]) -> bool:
    names = [name.lower() for name in names]
    if is_named(call.program, names):
        return True
    # A random port is not kept, and an address is all that is known of some hosts.
    host, port = _parts(call.to)
    return any(
        (None in (port, other_port) or port == other_port)
        and (other == host or (_is_ip(host) and host in _addresses(other)))
        for other, other_port in map(_parts, names)
    )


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
    return (
        f"{_CURE}, and record anew. Or let its calls go out for real, with {bypass}, {no_seal}or"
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
        self._own_port, self._let_out, self._started = own_port, let_out, started
        self._filter: ConnectFilter | None = None

    def spawn(self, start: Callable[[], T]) -> T:
        """Starts the agent under a filter that lasts until `end`, if the system has one."""
        from playhead.runner.connect_filter import ConnectFilter

        self._filter = self._filter or ConnectFilter.open(self.admits)
        return self._filter.run(start) if self._filter else start()

    def admits(self, attempt: Attempt) -> bool:
        from playhead.transport import process_table as table

        thread, descriptor, peer = attempt
        if peer.is_local and peer.port == self._own_port:
            return True
        if table.is_shown_to_hooks(thread, descriptor):
            return True
        process = self.watch.described(table.process_of(thread))
        # The hooks see what Node's own thread writes, but cannot mark its sockets.
        is_node = os.path.basename(process.program).startswith("node")
        if process.has_hooks and is_node and thread == process.pid:
            return True
        if (call := self.judged(process, peer)) is None:
            return not _is_telemetry(process, peer)
        if self._is_let_out(call):
            return True
        self._fail(f"{call.program} was not let through to {call.to}", call)
        return False

    def end(self) -> set[DirectCall]:
        if closing := self._filter:
            self._filter = None
            closing.close()
        self.watch.end()
        self.take_note()
        self.made |= {DirectCall(name, "", "root") for name in self.watch.privileged}
        return self.made

    def take_note(self) -> None:
        """Of what the watch has found by now."""
        for process, peer in self.watch.take_found():
            if call := self.judged(process, peer):
                self.note(call)

    def note_native(self, peer: Peer, *, in_tool: bool) -> None:
        """For a connection of this process."""
        from playhead.runner.connection_watch import Followed

        this = Followed(os.getpid(), None)
        this.has_hooks, this.variables = True, dict(os.environ)
        this.variables |= {hooks.TOOL: ""} if in_tool else {}
        if call := self.judged(this, peer):
            self.note(call)

    def note(self, call: DirectCall) -> None:
        self.made.add(call)
        if (session := self._started()).replay.is_recording:
            session.seen.tunnelled[f"{call.to} by {call.program}"] = _cause(call)
        elif not self._is_let_out(call):
            self._fail(f"{call.program} made a live call to {call.to}", call)

    def _is_let_out(self, call: DirectCall) -> bool:
        return any(_is_same(call, each) for each in self._let_out)

    def _fail(self, event: str, call: DirectCall) -> None:
        session = self._started()
        bypass = option_text(session.shell, "bypass", call.to)
        session.seen.problems[f"{event}: {_cause(call)} and record again, or use {bypass}."] = None

    def judged(self, process: Followed, peer: Peer) -> DirectCall | None:
        """None for a connection that is to be left alone."""
        from playhead.session.mcp_servers import FIRST_RANDOM_PORT

        host = self._host_of(process, peer, session := self._started())
        if host is None or _is_left_alone(process, peer, host, session):
            return None
        to = f"[{host}]" if ":" in host else host
        to += f":{peer.port}" if peer.port < FIRST_RANDOM_PORT else ""
        program = _NATIVE if process.has_hooks else os.path.basename(process.program)
        return DirectCall(
            session.masker.mask_text(process.older or program)[:200],
            session.masker.mask_text(to)[:300],
            "older" if process.older else "tool" if hooks.TOOL in process.variables else "agent",
        )

    def _host_of(self, process: Followed, peer: Peer, session: Session) -> str | None:
        """A name where the program was given one, since an address may change."""
        providers = [*_urls_in(each.url for each in tuple(session.routing.upstreams.values()))]
        if peer.is_local:
            proxies = (session.environment.get(name, "") for name in ("HTTPS_PROXY", "https_proxy"))
            hosts = (h for _, h, port in (*providers, *_urls_in(proxies)) if port == peer.port)
            return next(filter(is_loopback, hosts), None)
        given = [*_urls_in([*process.words, *process.variables.values()])]
        if _is_other_protocol(process, peer, given) or _is_telemetry(process, peer):
            return None
        # A run from before outside calls were recorded lets all but model calls pass.
        if not (session.spec.writes or session.replay.tape.info).holds_writes:
            return _host_at(peer, providers)
        # Native code in Python or Node is most often a database's driver.
        may_be_http = not process.has_hooks or peer.port in hooks.WEB_PORTS
        return _host_at(peer, [*given, *providers]) or (peer.ip if may_be_http else None)


def _cause(call: DirectCall) -> str:
    return OLDER_CAUSE if call.by == "older" else _CAUSE


def _is_other_protocol(process: Followed, peer: Peer, urls: list[tuple[str, str, int]]) -> bool:
    """Nothing shows what a connection carries, so this goes by what the program was told."""
    return (
        peer.port in _NOT_HTTP
        or bool(re.fullmatch(_SPEAKS_NO_HTTP, os.path.basename(process.program)))
        or any(port == peer.port and scheme not in _WEB_PORTS for scheme, _, port in urls)
        or any(
            value == str(peer.port) and re.fullmatch(_PORT_VARIABLE, name)
            for name, value in process.variables.items()
        )
    )


def _is_telemetry(process: Followed, peer: Peer) -> bool:
    """It is not sent in a replay, and does not fail it."""
    urls = (url for name, url in process.variables.items() if re.fullmatch(_FOR_TELEMETRY, name))
    return not peer.is_local and _host_at(peer, [*_urls_in(urls)]) is not None


def _is_left_alone(process: Followed, peer: Peer, host: str, session: Session) -> bool:
    from playhead.hooks.mcp_unwrapped import is_wrapped
    from playhead.session.mcp_servers import program_name

    server = Upstream("", "", session.environment.get("PLAYHEAD_URL", "")).host
    names = [name.lower() for name in (*session.spec.bypass, server) if name]
    for each in process.lineage:
        # A replay does not start a stdio MCP server, whose calls are its own.
        if is_wrapped(each.words):
            return True
        known_as = program_name(each.words or ["program"], "."), os.path.basename(each.program)
        if not each.has_hooks and any(is_named(n, names) for n in (*known_as, each.older)):
            return True
    return any(
        port in (None, peer.port) and (name == host or peer.ip in _addresses(name))
        for name, port in map(_parts, names)
    )


def _is_same(call: DirectCall, other: DirectCall) -> bool:
    """A host may have another address each time."""
    is_unnamed = any(_is_ip(_parts(each.to)[0]) for each in (call, other))
    return call.program == other.program and (call.to == other.to or is_unnamed)


def _urls_in(texts: Iterable[str]) -> Iterator[tuple[str, str, int]]:
    """The scheme, host and port of each."""
    for text in texts:
        for scheme, host, port in re.findall(_URL, text.lower()) if "://" in text else ():
            yield scheme, host.strip("[]"), int(port or _WEB_PORTS.get(scheme, 0))


def _host_at(peer: Peer, urls: list[tuple[str, str, int]]) -> str | None:
    return next((h for _, h, port in urls if port == peer.port and peer.ip in _addresses(h)), None)


def _parts(address: str) -> tuple[str, int | None]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        return parts.hostname or "", parts.port
    return address, None


def _is_ip(host: str) -> bool:
    return bool(re.fullmatch(_IP, host))


_resolved: dict[str, set[str | int]] = {}


def _addresses(host: str) -> set[str | int]:
    if host not in _resolved:
        _resolved[host] = set()
        # A test's guard against the network may raise anything.
        with suppress(Exception):
            _resolved[host] = {each[4][0] for each in socket.getaddrinfo(host, None)}
    return _resolved[host]
