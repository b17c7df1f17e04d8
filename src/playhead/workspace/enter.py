"""Runs a command in Linux namespaces of its own. A script that needs only the standard library.

Its first argument is JSON: the `overlays` and `binds` to mount, the `cwd`, and any `seal`.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys

_NEW_USER, _NEW_MOUNTS, _NEW_NETWORK = 0x10000000, 0x20000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_FLAGS, _UP = 0x8914, 0x1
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
        socket.send_fds(channel, [b"."], [listener.fileno()])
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


def main(plan_text: str, *command: str) -> None:
    plan, channel = json.loads(plan_text), socket.socket(socket.AF_UNIX)
    seal = plan.get("seal")
    try:
        _unshare(_NEW_MOUNTS | (_NEW_NETWORK if seal else 0))
        if seal:
            channel.connect(seal["socket"])
            _seal(channel, seal["port"])
        _mount("", "/", _RECURSIVE | _PRIVATE)
        for overlay in plan.get("overlays", ()):
            _overlay(*overlay)
        for source, target in plan.get("binds", ()):
            _mount(source, target, _BIND | _RECURSIVE)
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
