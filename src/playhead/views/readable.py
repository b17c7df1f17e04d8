"""Recorded data as a person reads it: with JSON's escapes undone, and documents decoded."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

import msgspec

from playhead.model import messages
from playhead.model.values import Json, as_text, parse

# Indenting multiplies the size of deeply nested JSON.
_LONGEST_INDENTED = 100_000
# Parsing does too.
_LONGEST_PARSED = 4_000_000
_LISTED = 2_000
_SAMPLED = 64 * 1024
_ONE_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"/\\]')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
# Tried only at the first of a row of backslashes, or a long row would take quadratic time.
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:u[0-9a-fA-F]{4}(?:\\++u[0-9a-fA-F]{4})*|[nrt])")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ENCODED = re.compile(r"(?:data:[^,]*,)?[\w+/=-]{200,}", re.ASCII)
_DOCUMENT = re.compile(r"data:(?:text/|application/(?:[\w.+-]*(?:json|xml|yaml)\b))[^,]*,")


def indented(value: Json) -> str:
    """JSON laid out, also where a string holds it. Other text stays as it is."""
    text = as_text(value)
    if len(text) <= _LONGEST_INDENTED and _parsed(text) is not None:
        with suppress(ValueError):
            return msgspec.json.format(text)
    return text


def readable(value: Json) -> str:
    """Like `indented`, but no longer JSON: its strings have their real characters and lines."""
    text = indented(value)
    if "\\" not in text or _parsed(text) is None:
        return text
    return "\n".join(map(_unescaped_line, text.split("\n")))


def unescaped(text: str) -> str:
    """Like `readable`, but JSON that has no escape stays on its line."""
    return readable(text) if "\\" in text else text


def unescaped_start(text: str) -> str:
    """Enough for one line of a list, which has no time to parse every result."""
    start = text[:_LISTED]
    if not start.startswith(('{"', '["', "[{")):
        return start
    return _ONE_ESCAPE.sub(lambda escape: parse(f'"{escape[0]}"'), start)


def _unescaped_line(line: str) -> str:
    margin = "\n" + " " * (len(line) - len(line.lstrip(" ")) + 2)

    def decoded(string: re.Match[str]) -> str:
        if "\\" not in string[0]:
            return string[0]
        return '"' + unescaped(parse(string[0])).replace("\n", margin) + '"'

    return _STRING.sub(decoded, line)


def _parsed(text: str) -> Json:
    if len(text) <= _LONGEST_PARSED and text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            return parse(text)
    return None


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def document_text(media: messages.Media) -> str:
    """Empty unless it is an inline document of text."""
    if found := _DOCUMENT.match(media.source):
        data = media.source[found.end() :]
        if not found[0].endswith(";base64,"):
            return unquote(data)
        with suppress(ValueError):
            return b64decode(data).decode(errors="replace")
    return ""


def texts_of(value: Json) -> Iterator[str]:
    """The texts in a JSON value or in a message's parts, apart from encoded data."""
    left = [value]
    while left:
        match each := left.pop():
            case str() if _is_encoded(each):
                yield each[:32]
            case str() if "\\" not in each:
                yield without_colours(each)
            case str():
                if (inner := _parsed(each)) is not None:
                    left.append(inner)
                else:
                    # JSON that is cut short or stands among other text, or else a Windows path.
                    yield from (each, without_colours(_ESCAPE.sub(_character, each)))
            case dict():
                left += [*each, *each.values()]
            case list() | tuple():
                left += each
            case messages.Text(text) | messages.Reasoning(text):
                left += [text, *(each.extra.get(name) for name in ("citations", "annotations"))]
            case messages.ToolCall(name=name, arguments=arguments):
                left += [name, arguments]
            case messages.ToolResult(content=inner) | messages.Other(inner):
                left.append(inner)
            case messages.Media(source, extra):
                left += [document_text(each) or source, *extra.values()]
            case int() | float():
                yield as_text(each)


def _is_encoded(text: str) -> bool:
    """Matching all of an image takes twenty times as long as looking for a space in it."""
    return " " not in text and "\n" not in text and bool(_ENCODED.fullmatch(text, 0, _SAMPLED))


def _character(escape: re.Match[str]) -> str:
    characters: str = parse('"' + re.sub(r"\\+", r"\\", escape[0]) + '"')
    return characters
