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


class RunEnded(UsageError):
    """The run has ended, and takes no more steps."""


class RunErased(UsageError):
    """An erasure covered the run, or one that it descends from."""


class TooLarge(UsageError):
    """The input is past a stated limit."""


class ApiError(PlayheadError):
    """An error of the HTTP API: raised by a server to send it, and by a client that got it."""

    def __init__(
        self, status: int, kind: str, message: str, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.type = kind
        self.retry_after = retry_after
        """In seconds."""


class ProviderFailed(PlayheadError):
    """The provider failed, took too long or is not configured."""
