"""JSON values: reading them, and telling whether two mean the same."""

from typing import Any, TypeAlias

import msgspec
from xxhash import xxh3_128_digest as digest

from playhead.model.surrogates import mend, mend_json, spelled

__all__ = ["Json", "JsonObject", "as_text", "digest", "encode", "fingerprint", "parse", "printable"]

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 200


def _number(text: str) -> float | int:
    # Python writes 1.0 where JavaScript writes 1, and both mean one.
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_decode = msgspec.json.Decoder(float_hook=_number).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_encode = msgspec.json.Encoder().encode


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(mend(value))


def parse(data: bytes | str, exact: bool = False) -> Json:
    """Read JSON. Raises ValueError if it is malformed or nested past MAX_DEPTH.

    It reads 1.0 as 1, for comparing. `exact` is for a value that is handed on to the agent.
    """
    try:
        value = msgspec.json.decode(data) if exact else _decode(data)
    except RecursionError:
        too_deep = True
    except ValueError:
        given = data if isinstance(data, str) else bytes(data)
        mended = mend_json(mend(given).encode() if isinstance(given, str) else given)
        if given == (mended.decode() if isinstance(given, str) else mended):
            raise
        return parse(mended, exact)
    else:
        too_deep = len(data) > 2 * MAX_DEPTH and _may_be_deep(data) and _too_deep(value)
    if too_deep:
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} levels deep")
    return value


def _may_be_deep(data: bytes | str) -> bool:
    # Past this size the data is mostly text, and walking its value is the quicker check.
    if len(data) > 2048 or isinstance(data, str):
        return True
    return data.count(b"{") + data.count(b"[") > MAX_DEPTH


def _too_deep(value: Json) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def fingerprint(value: object) -> bytes:
    """A digest that ignores key order, spacing and escapes."""
    try:
        return digest(_encode_sorted(value))
    except UnicodeEncodeError:
        return digest(_encode_sorted(mend(value)))


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def printable(text: str) -> str:
    """Recorded text must not reach a terminal as control characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in spelled(text))
