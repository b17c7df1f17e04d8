"""A coding agent's memory of a project. A re-run gets one of its own, as the recording found it."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from playhead.model.files import Memory
from playhead.model.values import digest
from playhead.profiles.loading import OWN_NAME, ProjectMemory

_MOST_BYTES = 2**18


def named_in(request: bytes, kept: ProjectMemory) -> Memory | None:
    """As it is now. Only the request tells for sure which folder the agent has chosen."""
    if not (found := re.search(kept.found.encode(), request)):
        return None
    folder, index = json.loads(b'"%b"' % found[1]), ""
    with suppress(OSError, ValueError):
        if (file := Path(folder, kept.index)).is_file() and file.stat().st_size <= _MOST_BYTES:
            index = file.read_bytes().decode(errors="replace")
    return Memory(folder, index)


def own_name(copy: Path) -> str:
    return OWN_NAME + digest(os.fsencode(copy))[:6].hex()


def registered_name(names: Path, projects: Path, marker: str, project: str) -> str | None:
    """That of the folder in `projects` which the agent uses when it is started in `project`."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        name: str = json.loads(names.read_bytes())["projects"][project]
        mark = projects / name / marker
        if re.fullmatch(r"[\w-]+", name) and (not mark.exists() or mark.read_text() == project):
            return name
    return None


def write(memory: Memory, kept: ProjectMemory, folder: Path) -> None:
    """The notes that the index names come as they are now, since no run holds them."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in set(re.findall(r"[\w.-]+\.md\b", memory.index)) - {kept.index}:
        with suppress(OSError, ValueError):
            shutil.copyfile(Path(memory.folder, name), folder / name)
    if memory.index:
        (folder / kept.index).write_bytes(memory.index.encode())
