"""The temporary folder for the files that agents are given. Nothing in it is secret.

A process that is killed cannot remove its own. So each holds a lock on it, and the next one removes
those that nobody holds.
"""

import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from playhead.workspace.places import alone_with, hold, remove

# Machines may share a temporary folder, and not see each other's locks.
_PREFIX = f"playhead-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"


def new_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    # Where a folder cannot be locked, none is taken for abandoned either.
    with suppress(OSError):
        hold(folder)
        for name in os.listdir(folder.parent):
            if name.startswith(_PREFIX):
                _remove_abandoned(folder.parent / name)
    return folder


def _remove_abandoned(folder: Path) -> None:
    with suppress(OSError):
        is_own = folder.lstat().st_uid == os.getuid() and not folder.is_symlink()
        # An empty one may be so new that it is not locked yet.
        if is_own and os.listdir(folder):
            with alone_with(folder) as is_abandoned:
                if is_abandoned:
                    remove(folder)
