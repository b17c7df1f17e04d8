"""A tape file for each test, for a block that several tests run."""

import os
import re
from pathlib import Path

from playhead.model.errors import UsageError
from playhead.tape_files.locations import tape_in


def per_test(folder: str | os.PathLike[str]) -> Path:
    """The file in `folder` that is named after the test that pytest is running."""
    if not (current := os.environ.get("PYTEST_CURRENT_TEST")):
        raise UsageError("playhead.per_test() works only while pytest runs a test.")
    return tape_in(folder, re.sub(r" \(\w+\)$", "", current))
