import os
import shutil

import pytest

# `make faults` also runs the tests that are marked `whole`.
WHOLE = os.environ.get("PLAYHEAD_TEST_FAULTS") == "all"
# The slowest tests take a sample of their cases, and leave out `whole` ones, unless this is set.
UNSAMPLED = os.environ.get("PLAYHEAD_TEST_SAMPLE") == "all"
SEED = os.environ.get("PLAYHEAD_TEST_SEED", "1")
CLUSTER = os.environ.get("PLAYHEAD_TEST_POSTGRES")


def slow(*values, id=None):
    """A case that plain `make test` leaves out."""
    return pytest.param(*values, id=id, marks=pytest.mark.whole)


def need(condition, reason):
    """Skip unless `condition` holds, or fail where a skip would hide a broken set-up."""
    if condition:
        return
    if os.environ.get("PLAYHEAD_TEST_NO_SKIP") == "1":
        pytest.fail(f"{reason} (PLAYHEAD_TEST_NO_SKIP=1 forbids skipping)", pytrace=False)
    pytest.skip(reason)


def chromium():
    """The headless shell is the same engine with no window around it, and takes half the time."""
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    need(program, "needs `chromium-headless-shell` or `chromium` on PATH")
    return program
