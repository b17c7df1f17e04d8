"""The errors that Playhead raises on purpose. Each message names the cause and the way out."""


class PlayheadError(Exception):
    """Playhead could not do what was asked."""


class UsageError(PlayheadError):
    """The call itself is wrong, and nothing was started."""


class RunNotFound(UsageError):
    """No run has that id."""


class NameTaken(UsageError):
    """Another run has that id."""


class DamagedTape(PlayheadError):
    """A tape cannot be read in full."""


class StoreError(PlayheadError):
    """The store cannot be opened, read or written."""


class RecordingError(PlayheadError):
    """A recording is empty or incomplete."""
