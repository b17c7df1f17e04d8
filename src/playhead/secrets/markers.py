"""The text that is stored in a secret's place: `[playhead-secret:SOURCE:CHECK]`."""

import re
from hashlib import scrypt
from typing import NamedTuple

MARKER_START = "[playhead-secret:"
MARKER = r"\[playhead-secret:[\w.,-]+(?::[0-9a-f]{8})?\]"
FOUND = "found."
"""Starts the source of a secret that was found in the data. Such a source has no present value."""

_CHOSEN_BY_PEOPLE = re.compile(r"pass|pwd|auth|basic|base64", re.IGNORECASE)


class Marker(NamedTuple):
    source: str
    """Variables that held the same value are joined by commas."""
    check: str = ""
    """Tells the recorded value from others. Older tapes have none."""

    @classmethod
    def read(cls, text: str) -> "Marker":
        return cls(*text[len(MARKER_START) : -1].split(":"))

    @property
    def sources(self) -> list[str]:
        """Those that can have a present value."""
        return [each for each in self.source.split(",") if not each.startswith(FOUND)]

    def __str__(self) -> str:
        return f"{MARKER_START}{self.source}{':' if self.check else ''}{self.check}]"


def source_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII) or "_"


def marker(source: str) -> str:
    """For a value that is never compared."""
    return str(Marker(source_name(source)))


def check_value(source: str, value: str) -> str:
    """The same in every recording, and slow to compute for whatever might be guessed."""
    guessable = len(value) < 32 or "://" in value or _CHOSEN_BY_PEOPLE.search(source)
    data, salt = value.encode(errors="replace"), (MARKER_START + source).encode()
    return scrypt(data, salt=salt, n=2**14 if guessable else 2**4, r=8, p=1, dklen=4).hex()
