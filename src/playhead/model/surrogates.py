"""Half a surrogate pair, as in a string that was cut inside an emoji.

JSON can spell one, but UTF-8 cannot, so no parser, database or terminal here takes it. Within
Playhead each half has a stand-in: a noncharacter, which Unicode reserves for a program's own use,
and a private character that tells which half it was. What goes to an agent or a provider has the
escape again.
"""

import re
from dataclasses import fields, is_dataclass
from typing import Any

from msgspec import Struct, structs

_MARK = "\ufdd0"
_MARK_BYTES = _MARK.encode()
_SHIFT = 0xE000 - 0xD800

_ANY_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
# It starts at a backslash, since a search for one byte is many times quicker.
_ESCAPE = re.compile(
    rb"\\(?<!\\\\)((?:\\\\)*+)u"
    rb"(?i:d[89ab][0-9a-f]{2}\\(?-i:u)d[c-f][0-9a-f]{2}|(d[89a-f][0-9a-f]{2}))"
)
_HALF = re.compile("[\ud800-\udfff]")
_STAND_IN = re.compile(f"{_MARK}([\ue000-\ue7ff])")
_STAND_IN_BYTES = re.compile(_MARK_BYTES + rb"\xee[\x80-\x9f][\x80-\xbf]")
_TWO_STAND_INS = re.compile(f"{_MARK}([\ue000-\ue3ff]){_MARK}([\ue400-\ue7ff])")


def _stand_in(half: int) -> str:
    return _MARK + chr(half + _SHIFT)


def _escape(stand_in: str) -> str:
    return f"\\u{ord(stand_in[1]) - _SHIFT:04x}"


def mend_json(data: bytes) -> bytes:
    """JSON with a stand-in for each lone half."""
    if not _ANY_ESCAPE.search(data):
        return data
    return _ESCAPE.sub(lambda m: m[1] + _stand_in(int(m[2], 16)).encode() if m[2] else m[0], data)


def mend(value: Any) -> Any:
    """A value with a stand-in for each lone half in its strings."""
    if isinstance(value, str):
        return joined(_HALF.sub(lambda half: _stand_in(ord(half[0])), value))
    if isinstance(value, dict):
        return {mend(name): mend(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [mend(inner) for inner in value]
    if isinstance(value, Struct):
        return structs.replace(value, **mend(structs.asdict(value)))
    return value


def joined(text: str) -> str:
    """Halves that arrived apart, and now stand side by side, are one character."""
    return _TWO_STAND_INS.sub(_whole, text) if _MARK in text else text


def _whole(pair: re.Match[str]) -> str:
    return chr(0x10000 + ((ord(pair[1]) - 0xE000) << 10) + ord(pair[2]) - 0xE400)


def restore_json(data: bytes) -> bytes:
    """JSON with the escape of each half that has a stand-in."""
    if data.isascii():
        return data
    return _STAND_IN_BYTES.sub(lambda found: _escape(found[0].decode()).encode(), data)


def restore(value: Any) -> Any:
    """A value for an agent in Python, whose strings can hold a half. It may be changed in place."""
    if type(value) is str:
        return _STAND_IN.sub(lambda found: chr(ord(found[1]) - _SHIFT), value)
    if type(value) is dict:
        return {restore(name): restore(inner) for name, inner in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(restore, value))
    if is_dataclass(value) or hasattr(value, "model_fields_set"):
        names = [each.name for each in fields(value)] if is_dataclass(value) else list(vars(value))
        for name in names:
            object.__setattr__(value, name, restore(getattr(value, name)))
    return value


def spelled(text: str) -> str:
    """For a person to read."""
    return _STAND_IN.sub(lambda found: _escape(found[0]), text)
