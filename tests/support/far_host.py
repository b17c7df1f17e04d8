"""A test host in a network namespace of its own, so that it has an address that is not loopback."""

import ctypes
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from ipaddress import IPv4Address
from pathlib import Path

from .needs import need

_NEW_NETWORK = 0x40000000
# Reserved for tests between devices.
_RANGE = IPv4Address("198.18.0.0")


def outside_address():
    return _host()[1]


def far_socket():
    return _host()[0].submit(socket.socket).result()


def listening_socket(address, port=0):
    """By default at any free port. A socket stays in the namespace of the thread that made it."""
    if address.startswith("127."):
        return socket.create_server((address, port))
    return _host()[0].submit(socket.create_server, (address, port)).result()


def _host():
    need(host := start_host(), "a test host needs Linux, root and `ip`")
    return host


@cache
def start_host():
    """None where it cannot be made. The namespace and its link end with this process."""
    inside = ThreadPoolExecutor(1)
    unshare = getattr(ctypes.CDLL(None), "unshare", None)
    is_made = shutil.which("ip") and unshare and inside.submit(unshare, _NEW_NETWORK).result() == 0
    if not is_made:
        return None
    thread = inside.submit(threading.get_native_id).result()
    near, link = _RANGE + thread % 32768 * 4 + 1, f"playhead{thread}"
    _ip(f"link add {link} type veth peer name far netns {thread}")
    if Path("/proc/net/if_inet6").exists():  # An IPv6 address would come seconds later.
        _ip(f"link set {link} addrgenmode none")
    _ip(f"address add {near}/30 dev {link}", f"link set {link} up")
    inside.submit(_ip, f"address add {near + 1}/30 dev far", "link set far up").result()
    return inside, str(near + 1)


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)
