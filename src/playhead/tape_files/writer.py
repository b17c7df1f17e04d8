"""Writes a run while it happens, to the local store or to a server."""

import time
from collections.abc import Mapping
from typing import Protocol

from playhead.model.errors import PlayheadError
from playhead.model.records import Record
from playhead.model.runs import RunInfo, Summary
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.secrets.searched import Searched
from playhead.secrets.shown import CredentialFinder
from playhead.tape_files.codec import Decoder, Encoder
from playhead.views.summary import summarise

_STALL_S = 1
_PATIENCE = 6


class Destination(Protocol):
    def write(self, lines: Mapping[int, bytes], stored: int) -> None:
        """`lines` by position, in order. Those below `stored` replace what is there."""

    def end(self, tape: Tape, size: int) -> Summary: ...

    def discard(self) -> None: ...


class Nowhere:
    """For a run that is not to be kept."""

    def write(self, lines: Mapping[int, bytes], stored: int) -> None:
        pass

    def end(self, tape: Tape, size: int) -> Summary:
        return summarise(tape)

    def discard(self) -> None:
        pass


class RunWriter:
    """A write that fails raises nothing: the agent must get its answer. It is tried again with
    the next one, and `finish` reports whatever is still missing."""

    def __init__(self, destination: Destination, masker: Masker) -> None:
        self.destination = destination
        self.failure: PlayheadError | None = None
        self._masker = masker
        self._secrets_known = len(masker)
        self._finder = CredentialFinder(masker)
        self._encoder = Encoder(masker)
        self._searched = Searched()
        self._waiting: list[Record] = []
        self._lines: list[bytes] = []
        self._positions: dict[int, int] = {}
        self._stored = 0
        self._next_try = 0.0
        self._unwritten: set[int] = set()

    @property
    def empty(self) -> bool:
        return not self._lines and not self._waiting

    def add(self, record: Record) -> None:
        """Queue a record, or a fuller form of an earlier one."""
        self._waiting.append(record)

    def commit(self, at_once: bool = False) -> None:
        """After a write that stalled, the next few are put off, unless `at_once`."""
        self._masker.refresh()
        self._finder.learn_from(self._waiting)
        if len(self._masker) > self._secrets_known:
            self._mask_again()
        self._masker.searched = self._searched
        for record in self._waiting:
            position = self._positions.setdefault(record.order, len(self._lines))
            self._set_line(position, self._encoder.line(record))
            self._searched.end_line(position)
        self._masker.searched = None
        self._waiting.clear()
        began = time.monotonic()
        if not self._unwritten or (began < self._next_try and not at_once):
            return
        try:
            self.destination.write(
                {at: self._lines[at] for at in sorted(self._unwritten)}, self._stored
            )
        except PlayheadError as error:
            self.failure = error
            # A store that stalls must not hold up every one of the agent's calls.
            if (waited := time.monotonic() - began) > _STALL_S:
                self._next_try = began + _PATIENCE * waited
        else:
            self.failure, self._stored = None, len(self._lines)
            self._unwritten.clear()

    def tape(self, info: RunInfo, parse_cache: ParseCache) -> Tape:
        """The run as it is stored, masks included."""
        self.commit(at_once=True)
        return Tape(info, map(Decoder(parse_cache).record, self._lines))

    def finish(self, tape: Tape) -> Summary:
        """Raises if any record was not stored."""
        if self.failure:
            raise self.failure
        return self.destination.end(tape, sum(map(len, self._lines)))

    def _mask_again(self) -> None:
        # A key that shows up in a header only now may have been in an earlier message.
        known, self._secrets_known = self._secrets_known, len(self._masker)
        for position in sorted(self._searched.lines_with(self._masker.learnt_since(known))):
            line = self._lines[position]
            if (masked := self._encoder.mask_again(line, known)) != line:
                self._set_line(position, masked)

    def _set_line(self, position: int, line: bytes) -> None:
        self._lines[position : position + 1] = [line]
        self._unwritten.add(position)
