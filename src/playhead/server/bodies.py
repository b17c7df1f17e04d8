"""Checks of a JSON body that do not parse it into objects."""

import re
from itertools import accumulate

import msgspec

from playhead.model.errors import TooLarge, UsageError
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.surrogates import mend_json

_OPENS = re.compile(rb"\s*+[\[{]")
_NOT_BRACKET_OR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
# As signed bytes, an opening bracket is 1 and a closing one is -1.
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_body(body: bytes, limits: Limits) -> bytes:
    """Returns the body, with any lone surrogate replaced."""
    check_values(body, limits.max_body_values)
    body = mend_json(body)
    check_json_object(body, limits.max_body_depth)
    return body


def check_json_object(body: bytes, depth: int) -> None:
    check_depth(body, depth)
    try:
        body.decode()
        value = msgspec.json.decode(body, type=msgspec.Raw)
    except UnicodeDecodeError as error:
        raise UsageError(f"The body is not JSON: byte {error.start} is not UTF-8.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ").replace("Input data", "it")
        raise UsageError(f"The body is not JSON: {cause}.") from error
    if memoryview(value)[0] != ord("{"):
        raise UsageError("The body must be a JSON object.")


def check_depth(body: bytes, limit: int) -> None:
    if not _OPENS.match(body) or body.count(b"[") + body.count(b"{") <= limit:
        return
    depth, in_string, escape = 0, False, b""
    # In pieces, so that memory stays small and other threads get their turns.
    for at in range(0, len(body), MIB):
        piece = escape + body[at : at + MIB]
        escape = b"\\" * ((len(piece) - len(piece.rstrip(b"\\"))) % 2)
        if b'\\"' in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        stretches = piece.translate(_DEPTH_CHANGES, _NOT_BRACKET_OR_QUOTE).split(b'"')
        steps = b"".join(stretches[in_string::2])
        in_string ^= len(stretches) % 2 == 0
        if max(accumulate(memoryview(steps).cast("b"), initial=depth)) > limit:
            raise TooLarge(f"The body is nested more than {limit} levels deep. Flatten it.")
        depth += steps.count(1) - steps.count(255)
        if depth <= 0 and steps:
            return  # No reader goes past the end of the first value.
