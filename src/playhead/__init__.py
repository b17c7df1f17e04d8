"""Record an unchanged LLM agent, replay it with no model call, and fork it at any step."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from playhead.model.errors import ApiError, PlayheadError, RecordingError, UsageError
    from playhead.sdk.blocks import Block, TapeMismatch, diff, fork, record, replay
    from playhead.sdk.client import Client
    from playhead.sdk.per_test import per_test
    from playhead.sdk.tools import RecordedToolError, tool
    from playhead.views.diffs import Diff

__all__ = [
    "ApiError",
    "Block",
    "Client",
    "Diff",
    "PlayheadError",
    "RecordedToolError",
    "RecordingError",
    "TapeMismatch",
    "UsageError",
    "diff",
    "fork",
    "per_test",
    "record",
    "replay",
    "tool",
]

_HOMES = {
    "playhead.model.errors": ("ApiError", "PlayheadError", "RecordingError", "UsageError"),
    "playhead.sdk.blocks": ("Block", "TapeMismatch", "diff", "fork", "record", "replay"),
    "playhead.sdk.per_test": ("per_test",),
    "playhead.sdk.tools": ("RecordedToolError", "tool"),
    "playhead.sdk.client": ("Client",),
    "playhead.views.diffs": ("Diff",),
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line starts quickly.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'playhead' has no attribute {name!r}")
