"""Which connections are direct calls. Nothing shows what one carries, so this goes by its ends."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from playhead import hooks
from playhead.model.runs import DirectCall
from playhead.replaying.outside import is_named
from playhead.session.upstreams import Upstream, is_loopback

if TYPE_CHECKING:
    from playhead.runner.connection_watch import Followed
    from playhead.session.session import Session
    from playhead.transport.process_table import Peer

# SSH, mail, DNS, LDAP, and the usual databases and queues. Those are no business of a tape.
_NOT_HTTP = {22, 25, 53, 88, 389, 465, 587, 636, 853, 993, 1433, 1521, 1883, 3306, 4222, 5432}
_NOT_HTTP |= {5671, 5672, 6379, 6380, 6432, 6543, 7687, 8883, 9042, 9092, 9418, 11211, 26257, 27017}
_SPEAKS_NO_HTTP = r"ssh|rsync|psql|pg_\w+|pgb\w+|postgres|(mysql|mariadb|mongo|redis-|valkey-)\S*"
_PORT_VARIABLE = r"(.*_)?(PG|POSTGRES\w*|MYSQL\w*|MONGO\w*|REDIS|DB|DATABASE|SSH|SMTP)_?PORT"
_FOR_TELEMETRY = r"OTEL_EXPORTER_\w*ENDPOINT|SENTRY_DSN"
_URL = r"\b([a-z][\w+.-]{0,30})://(?:[^\s/]*@)?(\[[\da-f:]+\]|[\w.-]+)(?::(\d{1,5}))?"
_WEB_SCHEMES = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_IP = r"[\d.]+|[\da-f]*:[\da-f:]*"
# Those of MinIO and LocalStack too.
_NATIVE_WEB_PORTS = {*hooks.WEB_PORTS, 9000, 4566}
_DRIVERS = (
    r"libpq|psycopg|mysql|maria|odbc|oracle|clntsh|sybdb|mssql|adbc|connectorx|prisma|cassandra"
    r"|couchbase|aerospike|glide|rdkafka|pulsar|zmq|zeromq|libtorch|raylet|libmpi|libjvm"
)
NATIVE = "native code"
"""In a process that has the hooks."""


def direct_call(process: Followed, peer: Peer, session: Session) -> DirectCall | None:
    """None for a connection that is to be left alone."""
    from playhead.session.mcp_servers import FIRST_RANDOM_PORT

    host = _host_of(process, peer, session)
    if host is None or _is_left_alone(process, peer, host, session):
        return None
    to = f"[{host}]" if ":" in host else host
    to += f":{peer.port}" if peer.port < FIRST_RANDOM_PORT else ""
    program = NATIVE if process.has_hooks else os.path.basename(process.program)
    return DirectCall(
        session.masker.mask_text(process.older or program)[:200],
        session.masker.mask_text(to)[:300],
        "older" if process.older else "tool" if hooks.TOOL in process.variables else "agent",
    )


def may_count(peer: Peer, session: Session) -> bool:
    """Most connections are known by their port, whichever process makes them."""
    return _local_host(peer, session) is not None if peer.is_local else peer.port not in _NOT_HTTP


def _provider_urls(session: Session) -> list[str]:
    return [each.url for each in tuple(session.routing.upstreams.values())]


def _local_host(peer: Peer, session: Session) -> str | None:
    """That of a provider or of the user's own proxy."""
    proxies = (session.environment.get(name, "") for name in ("HTTPS_PROXY", "https_proxy"))
    urls = _urls_in([*_provider_urls(session), *proxies])
    return next((h for _, h, port in urls if port == peer.port and is_loopback(h)), None)


def _host_of(process: Followed, peer: Peer, session: Session) -> str | None:
    """A name where the program was given one, since an address may change."""
    if peer.is_local:
        return _local_host(peer, session)
    providers = [*_urls_in(_provider_urls(session))]
    given = [*_urls_in([*process.words, *process.variables.values()])]
    if _is_other_protocol(process, peer, given) or is_telemetry(process, peer):
        return None
    # A run from before outside calls were recorded lets all but model calls pass.
    if not (session.spec.writes or session.replay.tape.info).holds_writes:
        return _host_at(peer, providers)
    named = _host_at(peer, [*given, *providers])
    return named or (peer.ip if _may_be_http(process, peer) else None)


def _may_be_http(process: Followed, peer: Peer) -> bool:
    """Native code in Python or Node may be the driver of a database, a queue or a cluster."""
    from playhead.session.mcp_servers import FIRST_RANDOM_PORT
    from playhead.transport.process_table import libraries_of

    if not process.has_hooks or peer.port in _NATIVE_WEB_PORTS:
        return True
    with suppress(OSError):
        native = (path for path in libraries_of(process.pid) if re.search(r"\.(so|node)\b", path))
        # The folders above a package are the user's, and may have any name.
        names = ("/".join(path.split("/")[-3:]) for path in native)
        return peer.port < FIRST_RANDOM_PORT and not any(re.search(_DRIVERS, n) for n in names)
    return False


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


def _is_other_protocol(process: Followed, peer: Peer, urls: list[tuple[str, str, int]]) -> bool:
    return (
        peer.port in _NOT_HTTP
        or bool(re.fullmatch(_SPEAKS_NO_HTTP, os.path.basename(process.program)))
        or any(port == peer.port and scheme not in _WEB_SCHEMES for scheme, _, port in urls)
        or any(
            value == str(peer.port) and re.fullmatch(_PORT_VARIABLE, name)
            for name, value in process.variables.items()
        )
    )


def is_telemetry(process: Followed, peer: Peer) -> bool:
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


def is_same(call: DirectCall, other: DirectCall) -> bool:
    """A host may have another address each time."""
    is_unnamed = any(_is_ip(_parts(each.to)[0]) for each in (call, other))
    return call.program == other.program and (call.to == other.to or is_unnamed)


def _urls_in(texts: Iterable[str]) -> Iterator[tuple[str, str, int]]:
    """The scheme, host and port of each."""
    for text in texts:
        for scheme, host, port in re.findall(_URL, text.lower()) if "://" in text else ():
            yield scheme, host.strip("[]"), int(port or _WEB_SCHEMES.get(scheme, 0))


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
