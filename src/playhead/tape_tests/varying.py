"""Telling a value that varies from an edit of words, and the narrowest setting that frees it."""

import re
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from playhead.compare.volatile import DURATION, KINDS
from playhead.tape_tests.hunks import Token

_EPOCH = r"\b1\d{9}(?:\d{3}|\.\d+)?\b"
_NEAR_S = 400 * 86_400
_BARE = r"\b"
_LABEL = re.compile(r"(?:[A-Za-z]+[-_]+)+(?=[A-Za-z0-9])")
_LEAD = re.compile(r"(?<![A-Za-z_])[A-Za-z_]{2,}[\"']?[ :=#\"']{1,4}$")
_ALPHABETS = ("0-9a-f", "0-9A-F", "0-9a-z", "0-9A-Z", "0-9A-Za-z", r"\w-", r"\w.-")
_HOMES = ("/home/", "/Users/", "/tmp/", "/private/", "/var/folders/")
# Digits and letters alternate in a random string, but not in a name such as llama3 or sha256.
_RANDOM = re.compile(r"[0-9a-f]+|[0-9A-F]+|.*\d[A-Za-z]+\d.*|.*[A-Za-z]\d+[A-Za-z].*")
_SHORTEST_LABELLED, _SHORTEST_BARE = 6, 8


class Varying(NamedTuple):
    lead: str
    """A whole setting, or the expression for what comes before the random part."""
    samples: tuple[str, ...] = ()
    """Of the random part."""
    evident: bool = True
    """Its looks are enough. Any other counts only once it is seen to change from run to run."""

    @property
    def is_id(self) -> bool:
        """A fresh one is new in every run, so two runs tell it from one that was edited."""
        return self.lead == "uuid" or bool(self.samples)

    @property
    def family(self) -> tuple[str, int]:
        """One setting covers the values that share it."""
        return self.lead, len(self.samples[0]) if self.lead == _BARE else 0


def varying(old: Token, new: Token, before: str) -> Varying | None:
    """`before` is the text that leads up to both."""
    if old.kind == new.kind == DURATION:
        # A round figure, as in "within 5 minutes", is more likely something that a person wrote.
        return Varying(DURATION, evident=bool(re.search(r"\.\d|ms", old.text + new.text)))
    if old.kind == new.kind and old.kind in KINDS:
        return Varying(old.kind, evident=old.kind != "path" or _has_moved(old.text, new.text))
    values = old.text, new.text
    if all(re.fullmatch(_EPOCH, value) for value in values):
        # An amount or an account's number may have as many digits.
        return Varying(_EPOCH, evident=abs(int(new.text[:10]) - time.time()) < _NEAR_S)
    if not all(re.fullmatch(r"[A-Za-z0-9][\w.-]*", value, re.ASCII) for value in values):
        return None
    label = _shared_label(*values)
    parts = tuple(value[len(label) :] for value in values)
    size = len(parts[0]) if len(parts[0]) == len(parts[1]) else 0
    looks_random = all(map(_RANDOM.fullmatch, parts))
    has_digit = any(map(str.isdigit, "".join(parts)))
    if label and (has_digit or size >= _SHORTEST_LABELLED):
        return Varying(_BARE + label, parts, looks_random and size >= _SHORTEST_LABELLED)
    if has_digit and size >= _SHORTEST_BARE and not re.fullmatch(r"[\d.]+", "".join(parts)):
        return Varying(_BARE, parts, looks_random)
    # A bare number could be any, so only the words before it can make a setting narrow.
    lead = _LEAD.search(before)
    return Varying(f"(?<={lead[0]})", parts, False) if lead and has_digit else None


def _has_moved(old: str, new: str) -> bool:
    """A route that a prompt names has a path too, and so has another file in the same folder."""
    roots = (*_HOMES, f"{tempfile.gettempdir()}/")
    folder = new[: new.rindex("/") + 1]
    if folder == old[: old.rindex("/") + 1] and folder not in roots:
        return Path(new) == Path.cwd()
    return f"{new}/".startswith((*roots, f"{Path.cwd()}/", f"{Path.home()}/"))


def setting(lead: str, samples: Collection[str]) -> str:
    if not samples:
        return lead
    joined, sizes = "".join(samples), {len(sample) for sample in samples}
    if re.fullmatch(r"[\d.]+", joined) and "." in joined:
        return rf"{lead}\d+(?:\.\d+)?\b"
    if joined.isdigit():
        return rf"{lead}\d+\b"
    alphabet = next(each for each in _ALPHABETS if re.fullmatch(f"[{each}]+", joined))
    length = f"{{{min(sizes)}}}" if len(sizes) == 1 else "+"
    if alphabet not in _ALPHABETS[:2] and not lead.endswith(("-", "_")):
        # With no label, only a digit tells it from a word.
        lead += r"(?=[\w-]*\d)"
    return rf"{lead}[{alphabet}]{length}\b"


def _shared_label(old: str, new: str) -> str:
    labels = [found[0] if (found := _LABEL.match(value)) else "" for value in (old, new)]
    shorter = min(labels, key=len)
    return shorter if old.startswith(shorter) and new.startswith(shorter) else ""
