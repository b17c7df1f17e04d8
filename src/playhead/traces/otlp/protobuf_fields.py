"""Counts a large protobuf message's fields, before the library makes an object of each."""

from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from playhead.model.allowance import Allowance
from playhead.model.limits import MIB

# Parsed, a message takes up to some thirty times its size.
_SAFE_BYTES = MIB
_FIELD = 8
_DEEPEST = 100
_VARINT, LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def check_fields(message: bytes, descriptor: Any, allowance: Allowance) -> None:
    if len(message) > _SAFE_BYTES:
        try:
            _walk(message, 0, len(message), descriptor, allowance, 0)
        except IndexError:
            raise DecodeError("it ends inside a field") from None


def _walk(
    data: bytes, at: int, end: int, descriptor: Any, allowance: Allowance, depth: int
) -> None:
    if depth > _DEEPEST:
        raise DecodeError(f"it is nested more than {_DEEPEST} levels deep")
    inner = _messages_in(descriptor)
    while at < end:
        allowance.spend(_FIELD)
        tag, at = _varint(data, at)
        if tag & 7 == LENGTH_DELIMITED:
            size, at = _varint(data, at)
            if size and (kind := inner.get(tag >> 3)):
                _walk(data, at, min(at + size, end), kind, allowance, depth + 1)
            at += size
        elif tag & 7 == _VARINT:
            at = _varint(data, at)[1]
        else:
            at += _FIXED_BYTES.get(tag & 7, 0)


@cache
def _messages_in(descriptor: Any) -> dict[int, Any]:
    return {each.number: each.message_type for each in descriptor.fields}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if shift > 63:
            raise DecodeError("a number is too long")
    return number | byte << shift, at + 1
