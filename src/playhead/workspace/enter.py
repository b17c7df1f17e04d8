"""Runs a command in Linux namespaces or under Landlock. It needs only the standard library.

Its first argument is JSON: the `overlays` and `binds` to mount, the `cwd`, any `seal`, and the
folders that are `read_only`.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from contextlib import suppress

_NEW_USER, _NEW_MOUNTS, _NEW_NETWORK = 0x10000000, 0x20000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_FLAGS, _UP = 0x8914, 0x1
_MAKE_RULES, _ADD_RULE, _RESTRICT, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE_FILE, _CHANGE_FOLDER, _TRUNCATE = 0x2, 0x3FF0, 0x4000
_COUNTERS = "/proc/self/net/snmp", "/proc/self/net/snmp6"
"""They tell whether the seal has stopped anything, also once the agent has gone."""
CANNOT_ENTER = 125

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(each) or None for each in (source, target, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mounting {target}")


def _unshare(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_USER | flags), "making a namespace")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _overlay(lower: str, scratch: str, target: str) -> None:
    layers = {"lowerdir": lower, "upperdir": f"{scratch}/upper", "workdir": f"{scratch}/work"}
    for folder in layers.values():
        os.makedirs(folder, exist_ok=True)
    # By descriptor, because a comma or a colon in a path would be read as a separator.
    named = (f"{name}=/proc/self/fd/{os.open(path, os.O_PATH)}" for name, path in layers.items())
    _mount("overlay", target, 0, "overlay", ",".join([*named, "userxattr"]))


def _seal(channel: socket.socket, port: int) -> None:
    """Playhead accepts on a socket from in here, and gets more to reach the agent's own servers."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN) as listener:
        counters = [os.open(path, os.O_RDONLY) for path in _COUNTERS if os.path.exists(path)]
        socket.send_fds(channel, [b"."], [listener.fileno(), *counters])
    if child := os.fork():
        os.waitpid(child, 0)
        return
    # A grandchild, since the agent must not find a child that it did not start.
    if os.fork() == 0:
        os.setsid()
        os.closerange(0, channel.fileno())
        while family := channel.recv(1):
            with socket.socket(family[0]) as fresh:
                socket.send_fds(channel, [b"."], [fresh.fileno()])
    os._exit(0)


def _call(number: int, *arguments: int | bytes | None) -> int:
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _libc.syscall(ctypes.c_long(number), *typed)
    _check(result < 0, "Landlock")
    return result


def _forbid_writes(folders: list[str]) -> None:
    """Landlock can only allow, so all that lies beside the way to these folders is allowed."""
    version = _call(_MAKE_RULES, None, 0, 1)
    if version < 2:
        raise OSError("this Landlock would forbid every move between folders")
    to_files = _WRITE_FILE | (_TRUNCATE if version > 2 else 0)
    rules = _call(_MAKE_RULES, struct.pack("Q", to_files | _CHANGE_FOLDER), 8, 0)
    waiting, home = ["/"], os.path.realpath(os.path.expanduser("~"))
    while waiting:
        path = waiting.pop()
        # Settings that cannot be replaced whole would be rewritten in place, by several trials.
        is_setting = os.path.dirname(path) == home and not os.path.isdir(path)
        if path in folders or is_setting or os.path.islink(path):
            continue
        try:
            if any(each.startswith(os.path.join(path, "")) for each in folders):
                waiting += [os.path.join(path, name) for name in os.listdir(path)]
                continue
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        allowed = to_files | (_CHANGE_FOLDER if os.path.isdir(path) else 0)
        # It refuses some special files, which then stay closed.
        with suppress(OSError):
            _call(_ADD_RULE, rules, 1, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    _check(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))), "Landlock")
    _call(_RESTRICT, rules, 0)


def main(plan_text: str, *command: str) -> None:
    plan, channel = json.loads(plan_text), socket.socket(socket.AF_UNIX)
    seal = plan.get("seal")
    try:
        if seal or plan.get("binds"):
            _unshare(_NEW_MOUNTS | (_NEW_NETWORK if seal else 0))
            _mount("", "/", _RECURSIVE | _PRIVATE)
        if seal:
            channel.connect(seal["socket"])
            _seal(channel, seal["port"])
        for overlay in plan.get("overlays", ()):
            _overlay(*overlay)
        for source, target in plan.get("binds", ()):
            if not os.path.exists(target):
                os.mkdir(target)
            _mount(source, target, _BIND | _RECURSIVE)
        if folders := plan.get("read_only"):
            _forbid_writes(folders)
        # The old working folder is the user's, whatever is mounted over it.
        os.chdir(plan.get("cwd") or os.getcwd())
        # Python ignores these, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if command:
            os.execvp(command[0], command)
    except OSError as error:
        print(f"playhead: cannot start the agent in its private copy: {error}.", file=sys.stderr)
        sys.exit(CANNOT_ENTER)


if __name__ == "__main__":
    main(*sys.argv[1:])
