"""Tells Playhead of the exception that ends a process, since it does not read a terminal."""

import os
import sys


def report(pipe: str) -> None:
    """Runs at exit. So it also works where a library has replaced `sys.excepthook`."""
    if (error := getattr(sys, "last_value", None)) is None or not os.isatty(2):
        return
    from contextlib import suppress
    from traceback import format_exception

    text = "".join(format_exception(type(error), error, error.__traceback__))
    # Opening fails, and does not wait, if Playhead has gone.
    with suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
        os.set_blocking(file.fileno(), True)
        file.write(text.encode(errors="replace"))
