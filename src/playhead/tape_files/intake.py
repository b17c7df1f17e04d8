"""Reads a tape that comes from outside. A short line may stand for a great deal, through ranges."""

from typing import Any

from msgspec import Raw

from playhead.model.errors import TooLarge
from playhead.model.history import History
from playhead.model.limits import MIB, Limits, check_count, check_values
from playhead.model.records import Call, Envelope, OutsideCall, Record, Request
from playhead.model.values import encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.tape_files.codec import Decoder

# Looking up a repeated field of this size takes as long as reading a message again.
_BYTES_PER_REPEAT = 8 * 1024
# The part of the limit on repeats that any one line may use. The rest comes line by line, so
# that a tape which would pass the limit is refused at its start.
_UP_FRONT = 50
_USUAL_FIELDS = 32
# A message or a field is kept apart, and takes the memory of this many values.
_VALUES_PER_PART = 16


class CheckedDecoder(Decoder):
    """Raises TooLarge past a limit."""

    def __init__(self, parse_cache: ParseCache, limits: Limits) -> None:
        super().__init__(parse_cache)
        self._limits = limits
        self._most_values, self._parts = limits.for_batch(), 0
        self._repeats = self._allowed = self._per_line = self._reused = 0
        self._sizes: dict[History | None, int] = {None: 0}

    def admit(
        self, data: bytes, most_values: int, lines_before: int = 0, records: int | None = None
    ) -> None:
        """Announce the lines to come: `data`, after some that were checked earlier.

        `records` is how many it holds, if a record takes more than one line.
        """
        lines, most = records or data.count(b"\n") + 1, self._limits.max_tape_repeats
        check_values(data, most_values)
        check_count(lines, most_values // 8, "lines")
        self._most_values, self._parts = most_values, 0
        self._allowed = self._repeats + most // _UP_FRONT
        self._per_line = most // (lines + lines_before)

    def count_body(self, body: bytes) -> None:
        """Counts one more use of a body that the file holds once."""
        self._reused += len(body)
        if self._reused > self._limits.max_body_mib * MIB:
            raise TooLarge(
                f"The tape repeats more than {self._limits.max_body_mib} MiB of bodies. "
                "PLAYHEAD_MAX_BODY_MIB raises the limit."
            )
        check_values(body, self._most_values)

    def record(self, data: bytes) -> Record:
        self._allowed = min(self._allowed + self._per_line, self._limits.max_tape_repeats)
        record = super().record(data)
        if isinstance(record, Call):
            for request in filter(None, (record.request, record.provider_request)):
                fields, blob = request.envelope.fields, request.envelope.blob
                size = sum(map(len, fields.values())) + (len(blob.data) if blob else 0)
                self._repeat(size // _BYTES_PER_REPEAT)
            if b'"base64"' in data:
                for response in filter(None, (record.response, record.provider_response)):
                    check_values(response.body, self._most_values)
        elif isinstance(record, OutsideCall):
            # This refuses a request that is nested too deeply to be compared.
            for value in record.request.query, record.request.body:
                parse(encode(value))
            if record.response.body.lstrip()[:1] in b"{[":
                check_values(record.response.body, self._most_values)
        return record

    def request(self, wire: Any) -> Request:
        self._count_parts(max(len(wire.fields) + len(wire.same_as) - _USUAL_FIELDS, 0))
        return super().request(wire)

    def _history(self, envelope: Envelope, pieces: list[Raw]) -> History:
        self._check_length(len(pieces))
        self._count_parts(len(pieces))
        history = super()._history(envelope, pieces)
        self._check_length(len(history))
        self._repeat(history.digested)
        most = self._limits.max_body_mib * MIB
        # An upper bound, which spares a look at the messages that it shares with its parent.
        size = self._sizes.get(history.parent, most) + sum([len(e.raw) for e in history.added])
        if size > most:
            self._repeat(len(history))
            size = sum([len(entry.raw) for entry in history.entries()])
        if size > most:
            raise TooLarge(
                f"A request in the tape is larger than {most // MIB} MiB. PLAYHEAD_MAX_BODY_MIB "
                "raises the limit."
            )
        self._sizes[history] = size
        return history

    def _count_parts(self, parts: int) -> None:
        self._parts += parts
        check_count(self._parts, self._most_values // _VALUES_PER_PART, "messages and fields")

    def _check_length(self, messages: int) -> None:
        self._limits.check_messages(messages)
        super()._check_length(messages)

    def _repeat(self, messages: int) -> None:
        self._repeats += messages
        if self._repeats > self._allowed:
            raise TooLarge(
                "At the rate of its first lines, the tape repeats more than "
                f"{self._limits.max_tape_repeats:,} messages. Split the run, or raise "
                "PLAYHEAD_MAX_TAPE_REPEATS."
            )
