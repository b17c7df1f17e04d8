"""What the system tells of other processes. Each function raises OSError for one that has gone.

Linux is asked directly, because psutil takes too long to load, and to list a process's sockets.
"""

import os
import struct
import sys
from _socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW, inet_ntop, socket
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from playhead.hooks import SOCKET_MARK

_IS_LINUX = sys.platform == "linux"
_NETLINK, _SOCKET_DIAGNOSIS, _LIST_TCP, _DUMP_REQUEST, _DONE = 16, 4, 18, 0x301, 3
_TIME_WAIT, _LISTEN = 6, 10
_ROW = struct.Struct("=BB2x2s2s16s16s28xI")
_MAPPED = "0000000000000000FFFF0000"
_HEAD = struct.Struct("=IH10x")
ADDRESS_BYTES = 28


class Peer(NamedTuple):
    """The other end of a connection that a process has made."""

    ip: str
    port: int
    is_local: bool
    """It is this machine."""


class NewestPid:
    """Linux tells it for a few microseconds."""

    def __init__(self) -> None:
        self._file: int | None = None
        with suppress(OSError):
            self._file = os.open("/proc/loadavg", os.O_RDONLY)

    def read(self) -> int:
        """0 if it is not known."""
        with suppress(OSError, ValueError):
            if self._file is not None:
                return int(os.pread(self._file, 128, 0).rpartition(b" ")[2])
        return 0

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.close(self._file)


def pids() -> set[int]:
    if _IS_LINUX:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    import psutil

    return set(psutil.pids())


def parent_of(pid: int) -> int | None:
    """None for a thread, which Linux numbers as it does processes."""
    if not _IS_LINUX:
        with _asking(pid) as process:
            return int(process.ppid())
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return None if fields[35:36] in ([], ["-1"]) else int(fields[1])


def is_newer(pid: int, other: int) -> bool:
    """On Linux."""
    began, other_began = (
        int(_read(p, "stat").rpartition(")")[2].split()[19]) for p in (pid, other)
    )
    return began > other_began


def process_of(thread: int) -> int:
    """On Linux."""
    return int(_status(thread)["Tgid"])


def name_of(thread: int) -> str:
    """On Linux."""
    return _read(thread, "comm").strip()


def activity_of(thread: int) -> tuple[bool, int]:
    """On Linux: whether it wants to run, and for how many ticks it has."""
    fields = _read(thread, f"task/{thread}/stat").rpartition(")")[2].split()
    return fields[0] in "RD", int(fields[11]) + int(fields[12])


def children_of(thread: int) -> set[int]:
    """On Linux."""
    return {*map(int, _read(thread, f"task/{thread}/children").split())}


def filters_of(pid: int) -> int:
    """How many seccomp filters it is under."""
    return int(_status(pid).get("Seccomp_filters", 0))


def shows_only_descendants() -> bool:
    """Yama keeps the memory of any other process from this one, as on Ubuntu."""
    with suppress(OSError):
        return _read("sys", "kernel/yama/ptrace_scope").strip() == "1"
    return False


def privileged_name(pid: int) -> str | None:
    """Its name, if it has gained rights as `sudo` does. The rest of it cannot be read then."""
    if not _IS_LINUX:
        return None
    status = _status(pid)
    # Anyone may have all rights in a namespace of their own.
    is_outside = _read(pid, "uid_map") == _read(os.getpid(), "uid_map")
    more = int(status["CapPrm"], 16) & ~int(_status(os.getpid())["CapPrm"], 16)
    has_gained = is_outside and ("0" in status["Uid"].split() or more)
    return name_of(pid) if has_gained and os.geteuid() else None


def program_of(pid: int) -> str:
    if not _IS_LINUX:
        with _asking(pid) as process:
            return str(process.exe())
    return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")


def command_of(pid: int) -> list[str]:
    if not _IS_LINUX:
        with _asking(pid) as process:
            return list(process.cmdline())
    text = _read(pid, "cmdline")
    return text.rstrip("\0").split("\0") if text else []


def variables_of(pid: int) -> dict[str, str]:
    if not _IS_LINUX:
        with _asking(pid) as process:
            return dict(process.environ())
    entries = (entry.partition("=") for entry in _read(pid, "environ").split("\0"))
    return {name: value for name, _, value in entries if name}


def libraries_of(pid: int) -> set[str]:
    """The paths of those that it has loaded, on Linux."""
    return {line[line.index("/") :] for line in _read(pid, "maps").splitlines() if "/" in line}


def sockets_of(pid: int) -> tuple[dict[Hashable, int], int]:
    """The descriptor of each by a lasting name, and how many files were looked at."""
    if not _IS_LINUX:
        with _asking(pid) as process:
            listed = process.net_connections("tcp")
            return {(each.laddr, each.raddr): each.fd for each in listed}, process.num_fds()
    sockets: dict[Hashable, int] = {}
    for name in (names := os.listdir(f"/proc/{pid}/fd")):
        with suppress(FileNotFoundError):
            if (file := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("socket:["):
                sockets[int(file[8:-1])] = int(name)
    return sockets, len(names)


def socket_at(pid: int, descriptor: int) -> int:
    """Its inode, on Linux."""
    return os.stat(f"/proc/{pid}/fd/{descriptor}").st_ino


def readable_sockets() -> set[Any]:
    """Those of all the processes that this one may look into."""
    names: set[Hashable] = set()
    for pid in pids():
        with suppress(OSError):
            names.update(sockets_of(pid)[0])
    return names


def connections_around(pid: int, tables: Iterable[str]) -> dict[int, Peer]:
    """By inode, those that its user has made in its network. Linux tells this of any process."""
    user, rows = _status(pid)["Uid"].split()[-1], [*_listed(pid, tables)]
    listening = {row[1][-4:] for row in rows if int(row[3], 16) == _LISTEN}
    return {
        int(inode): _peer(_ip_in(other), int(other[-4:], 16), own[:-4] == other[:-4])
        for _, own, other, _, _, _, _, owner, _, inode, *_ in rows
        if owner == user and inode != "0" and own[-4:] not in listening
    }


def _listed(pid: int, tables: Iterable[str]) -> Iterator[list[str]]:
    for name in tables:
        with suppress(FileNotFoundError):
            yield from (line.split() for line in _read(pid, f"net/{name}").splitlines()[1:])


def _ip_in(end: str) -> str:
    words = (int(end[at : at + 8], 16) for at in range(0, end.index(":"), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    return inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed)


def peers_of(pid: int, sockets: Mapping[Hashable, int]) -> dict[Hashable, Peer | None]:
    """None for a socket that is not TCP, listens or was accepted. One not connected is left out."""
    peers: dict[Hashable, Peer | None] = {
        name: None for name, number in sockets.items() if not _may_be_tcp(pid, number)
    }
    if len(peers) == len(sockets):
        return peers
    try:
        rows = [*_rows_of_machine()] if _IS_LINUX else [*_rows_of_process(pid)]
    except OSError:
        rows = [*_rows_of_process(pid)]
    listening = {own_port for _, own_port, peer in rows if peer is None}
    for name, own_port, peer in rows:
        if name in sockets:
            peers[name] = None if own_port in listening else peer
    return peers


def peer_asked_for(thread: int, descriptor: int, address: int, size: int) -> Peer | None:
    """From the arguments of a `connect` that is being held. None unless it is for TCP."""
    if not _may_be_tcp(thread, descriptor):
        return None
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return peer_in(os.pread(memory, min(size, ADDRESS_BYTES), address))
    finally:
        os.close(memory)


def peer_in(address: bytes) -> Peer | None:
    """Reads a `sockaddr` of Linux."""
    family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
    if family == AF_INET and len(address) >= 8:
        ip = inet_ntop(family, address[4:8])
    elif family == AF_INET6 and len(address) >= 24:
        ip = inet_ntop(family, address[8:24]).removeprefix("::ffff:")
    else:
        return None
    peer = _peer(ip, port, is_own_address=ip in ("0.0.0.0", "::"))
    return peer if peer.is_local else peer._replace(is_local=_is_own(ip))


def _is_own(ip: str) -> bool:
    with suppress(OSError), closing(socket(AF_INET6 if ":" in ip else AF_INET, SOCK_DGRAM)) as way:
        # This only picks a route, and sends nothing.
        way.connect((ip, 9))
        return bool(way.getsockname()[0] == ip)
    return False


def is_shown_to_hooks(pid: int, descriptor: int) -> bool:
    """`hooks.socket_writes` has marked this socket, or may be about to."""
    if is_marked(pid, descriptor):
        return True
    for number in sockets_of(pid)[0].values():
        with suppress(OSError):
            if _protocol(pid, number).startswith(b"UNIX") and is_marked(pid, number):
                return True
    return is_marked(pid, descriptor)


def is_marked(pid: int, descriptor: int) -> bool:
    flags = _read(pid, f"fdinfo/{descriptor}").partition("flags:")[2].split()[0]
    return bool(int(flags, 8) & SOCKET_MARK)


def network_of(pid: int) -> str:
    """Its namespace, on Linux."""
    return os.readlink(f"/proc/{pid}/ns/net")


def holder_of_other_end(accepted: Any, likely: int) -> int | None:
    """For a socket of this process, which may have been accepted inside a seal."""
    candidates = [likely, *sorted(pids(), reverse=True)]
    name: Hashable = accepted.getpeername(), accepted.getsockname()
    own_inode, by_network = os.fstat(accepted.fileno()).st_ino, {}
    for pid in candidates:
        with suppress(OSError):
            if _IS_LINUX:
                if (network := network_of(pid)) not in by_network:
                    by_network[network] = _other_end(own_inode, pid)
                name = by_network[network]
            if name and name in sockets_of(pid)[0]:
                return pid
    return None


def _other_end(inode: int, pid: int) -> int | None:
    """None if that socket is not in the network of this process."""
    inodes: dict[tuple[str, str], int] = {}
    # A reading may skip a row while others come and go.
    for name in ("tcp", "tcp6", "tcp", "tcp6"):
        rows = _listed(pid, [name])
        ends = ((r[1].removeprefix(_MAPPED), r[2].removeprefix(_MAPPED), r[9]) for r in rows)
        inodes |= {(own, other): int(number) for own, other, number in ends}
        for (own, other), number in inodes.items():
            if number == inode and (other, own) in inodes:
                return inodes[other, own]
    return None


def _may_be_tcp(pid: int, number: int) -> bool:
    with suppress(OSError):
        return b"TCP" in _protocol(pid, number)
    return True


def _protocol(pid: int, number: int) -> bytes:
    if sys.platform != "linux":
        raise OSError("Only Linux tells it.")
    return os.getxattr(f"/proc/{pid}/fd/{number}", "system.sockprotoname")


_Row = tuple[Hashable, int, Peer | None]
"""A socket's name, its own port, and its peer unless it listens."""


def _rows_of_machine() -> Iterator[_Row]:
    """As `ss` gets them, which takes an eighth of the time that /proc/net does."""
    request = struct.pack("=IHH8x52xI4x", 76, _LIST_TCP, _DUMP_REQUEST, 0xFFF & ~(1 << _TIME_WAIT))
    # The plain class, since a test may have put a guard in the place of `socket.socket`.
    kernel = socket(_NETLINK, SOCK_RAW, _SOCKET_DIAGNOSIS)
    try:
        kernel.send(request)
        while True:
            answer, at = kernel.recv(65536), 0
            while at < len(answer):
                size, kind = _HEAD.unpack_from(answer, at)
                if kind == _DONE and not any(answer[at + _HEAD.size : at + size]):
                    return
                if kind != _LIST_TCP:
                    raise OSError("This kernel does not list its sockets.")
                row = _ROW.unpack_from(answer, at + _HEAD.size)
                family, state, own_port, port, own_ip, ip, inode = row
                text = inet_ntop(AF_INET, ip[:4]) if family == AF_INET else inet_ntop(AF_INET6, ip)
                peer = None if state == _LISTEN else _peer(text, int.from_bytes(port), own_ip == ip)
                yield inode, int.from_bytes(own_port), peer
                at += (size + 3) & ~3
    finally:
        kernel.close()


def _rows_of_process(pid: int) -> Iterator[_Row]:
    before = sockets_of(pid)[0].items() if _IS_LINUX else ()
    with _asking(pid) as process:
        connections = process.net_connections("tcp")
    inodes = {number: name for name, number in before}
    for each in connections:
        name, own = inodes.get(each.fd, (each.laddr, each.raddr)), each.laddr
        if other := each.raddr:
            yield name, own.port, _peer(other.ip, other.port, other.ip == own.ip)
        elif each.status == "LISTEN":
            yield name, own.port, None


def _peer(ip: str, port: int, is_own_address: bool) -> Peer:
    ip = ip.removeprefix("::ffff:")
    # The parts of a cluster may know each other by this machine's own address.
    return Peer(ip, port, is_own_address or ip.startswith("127.") or ip == "::1")


def _status(pid: int) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in _read(pid, "status").splitlines())


def _read(pid: int | str, name: str) -> str:
    # Not `open`, which is slower, and which a test may have replaced.
    file, content = os.open(f"/proc/{pid}/{name}", os.O_RDONLY), b""
    try:
        while more := os.read(file, 65536):
            content += more
    finally:
        os.close(file)
    return content.decode(errors="replace")


@contextmanager
def _asking(pid: int) -> Iterator[Any]:
    import psutil

    try:
        yield psutil.Process(pid)
    except psutil.Error as error:
        raise ProcessLookupError(pid) from error
