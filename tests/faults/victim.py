"""The `playhead` command, after the Python code in BEFORE has prepared its fault."""

import os
import pkgutil
import resource
import struct
import time


def watch(name):
    """Tells standard input, a socket, when each call of that function begins and ends."""
    holder, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(holder)
    function = getattr(owner, attribute)

    def watched(*arguments, **options):
        os.write(0, struct.pack("?d", True, time.monotonic()))
        try:
            return function(*arguments, **options)
        finally:
            os.write(0, struct.pack("?d", False, time.monotonic()))

    setattr(owner, attribute, watched)


def limit_files(size):
    """A write past `size` fails, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def drop_privileges():
    if os.geteuid() == 0:
        # Files stay readable, since Python and its libraries may lie in root's home.
        import ctypes

        libc, read_any = ctypes.CDLL(None), 1 << 2
        libc.prctl(8, 1, 0, 0, 0)  # PR_SET_KEEPCAPS
        os.setgroups([])
        os.setgid(65534)
        os.setuid(65534)
        assert not libc.capset(
            struct.pack("Ii", 0x20080522, 0), struct.pack("6I", read_any, read_any, 0, 0, 0, 0)
        )


if __name__ == "__main__":
    from playhead.cli import main

    exec(os.environ.pop("BEFORE", ""))
    main()
