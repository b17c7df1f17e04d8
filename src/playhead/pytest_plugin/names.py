"""The names that the plugin's parts share."""

import pytest

MARKER = "tape"
RESULTS = "playhead_results"
UNUSED = "playhead_unused"
TAPED = pytest.StashKey[bool]()
LATE = "playhead_late_calls"
