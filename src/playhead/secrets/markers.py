"""The text that is stored in a secret's place: `[playhead-secret:SOURCE:CHECK]`."""

import re
from functools import lru_cache
from hashlib import scrypt
from typing import NamedTuple

MARKER_START = "[playhead-secret:"
MARKER = r"\[playhead-secret:[\w.,-]+(?::[0-9a-f]{8})?\]"
MARKERS = re.compile(f"({MARKER})", re.ASCII)
FOUND = "found."
"""Starts the source of a secret that was found in the data. Such a source has no present value."""
SHOWN = FOUND + "shown."
"""Starts the source of one that only a model call showed."""
QUICK = FOUND + "quick."
SHOWN_QUICK = SHOWN + "quick."
"""These are for where a slow hash for each would hold up the run, as in a table of users."""

NOT_COMPARED = "[playhead-not-compared]"
"""Stands for data that the user has excluded, or that a tool has changed: no tool runs in a
replay, so there it keeps its earlier value. It is no secret, whatever its field is called."""

_NUMBER = ".number"
_FOUND_HOW = re.compile(r"\Afound\.(shown\.)?(quick\.)?")
_OF_NUMBER = rf"(?=\[[\w.,:-]*{re.escape(_NUMBER)}[:\]])({MARKER})"
_IN_QUOTES = re.compile(rf'(?<!\\)(\\*+"){_OF_NUMBER}\1', re.ASCII)
_CHOSEN_BY_PEOPLE = re.compile(r"pass|pwd|auth|basic|base64", re.IGNORECASE)


class Marker(NamedTuple):
    source: str
    """Variables that held the same value are joined by commas."""
    check: str = ""
    """Tells the recorded value from others. Not every marker has one."""
    is_number: bool = False
    """It stands for a JSON number. The quotes around it only keep that JSON valid."""

    @classmethod
    def read(cls, text: str) -> "Marker":
        source, _, check = text[len(MARKER_START) : -1].partition(":")
        return cls(source.removesuffix(_NUMBER), check, source.endswith(_NUMBER))

    @property
    def sources(self) -> list[str]:
        """Those that can have a present value."""
        return [each for each in self.source.split(",") if not each.startswith(FOUND)]

    def __str__(self) -> str:
        source = self.source + _NUMBER * self.is_number
        return f"{MARKER_START}{source}{':' if self.check else ''}{self.check}]"


def without_number_quotes(text: str) -> str:
    """`text` with each number's marker where the number itself stood."""
    return _IN_QUOTES.sub(r"\2", text) if _NUMBER in text else text


@lru_cache(maxsize=1024)
def source_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII) or "_"


def marker(source: str) -> str:
    """For a value that is never compared."""
    return str(Marker(source_name(source)))


def is_guessable(source: str, value: str) -> bool:
    if source.startswith((QUICK, SHOWN_QUICK)):
        return False
    return len(value) < 32 or "://" in value or bool(_CHOSEN_BY_PEOPLE.search(source))


def field_of(source: str) -> str:
    """The name under which a secret was found in the data."""
    return _FOUND_HOW.sub("", source)


def check_value(source: str, value: str) -> str:
    """The same in every recording, and slow to compute for whatever might be guessed."""
    cost = 2**14 if is_guessable(source, value) else 2**4
    data, salt = value.encode(errors="replace"), (MARKER_START + source).encode()
    return scrypt(data, salt=salt, n=cost, r=8, p=1, dklen=4).hex()


slow_digest = lru_cache(maxsize=1024)(check_value)
