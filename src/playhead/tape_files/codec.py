"""A record as one line of JSON: a row of the store, and a line of an upload.

Each kind of record has a module for its own fields. `layout` spreads a line out for a tape file.
"""

from typing import assert_never

import msgspec

from playhead.model.records import (
    Call,
    OutsideCall,
    Record,
    Snapshot,
    ToolRun,
)
from playhead.model.values import JsonObject, encode
from playhead.secrets.masker import Masker
from playhead.tape_files.call_codec import CallEncoder, CallFields, decode_call, mask_bodies_again
from playhead.tape_files.outside_codec import WireOutside, decode_outside, encode_outside
from playhead.tape_files.requests import RequestDecoder
from playhead.tape_files.snapshot_codec import WireSnapshot, decode_snapshot, encode_snapshot
from playhead.tape_files.tool_codec import WireTool, decode_tool_run, encode_tool_run


class _Line(CallFields, kw_only=True):
    """A model call has its fields at the top. Every other kind has one field, which names it."""

    tool: WireTool | None = None
    outside: WireOutside | None = None
    snapshot: WireSnapshot | None = None


_decode_line = msgspec.json.Decoder(_Line).decode


class Encoder:
    def __init__(self, masker: Masker | None = None) -> None:
        self.masker = Masker({}) if masker is None else masker
        self._calls = CallEncoder()

    def line(self, record: Record) -> bytes:
        """A call may be given again with more of its answer; its line replaces the earlier."""
        line: JsonObject = {"n": record.order, "time_us": (record.start_us, record.duration_us)}
        if record.source != "live":
            line["source"] = record.source
        if record.trace:
            line["trace"] = record.trace
        if record.inside is not None:
            line["inside"] = record.inside
        match record:
            case Call():
                line |= self._calls.encode(record, self.masker)
            case ToolRun():
                line |= encode_tool_run(record)
            case OutsideCall():
                line |= encode_outside(record, self.masker)
            case Snapshot():
                line |= encode_snapshot(record, self.masker)
            case _:
                assert_never(record)
        unmasked = None
        if isinstance(record, Call) and "text" in (response := line["response"]):
            # A stream is most of its line, and `encode_response` has masked it.
            unmasked = encode(line | {"response": response | {"text": ""}})
        return self.masker.mask_json(encode(line), unmasked=unmasked)

    def mask_again(self, line: bytes, since: int) -> bytes:
        """`line` without the secrets that the masker has learnt after its first `since`."""
        if b'"chunks":' in line or b'"base64":' in line:
            line = mask_bodies_again(line, self.masker)
        return self.masker.mask_json(line, since)


class Decoder(RequestDecoder):
    def record(self, data: bytes) -> Record:
        """Raises ValueError, with the cause, for a line that is not a whole record."""
        try:
            line = _decode_line(data)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if line.tool:
            return decode_tool_run(line, line.tool)
        if line.outside:
            return decode_outside(line, line.outside, line.response)
        if line.snapshot:
            return decode_snapshot(line, line.snapshot)
        return decode_call(line, self)
