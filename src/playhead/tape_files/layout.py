"""Version 2 of the tape file: each record's line, spread over short lines for people to review.

No line holds a count, a record's own number or a time since the start, so a change leaves the
lines around it alone. The last line is a digest of all the others. Any two changes to a tape
therefore conflict in git, and a mix of them is refused, whatever it refers to. A digest on each
reference would change with every call below a changed prompt, and would still let git join one
branch's question to the other's answer.
"""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import assert_never

import msgspec
from msgspec import Raw
from xxhash import xxh3_64

from playhead.model.messages import Reasoning, readable_text
from playhead.model.records import Call, OutsideCall, Record, Snapshot, ToolRun
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.tape_files.codec import Decoder
from playhead.tape_files.long_strings import PLACEHOLDER, SHORT, put_back, take_out
from playhead.tape_files.wire import decode_response, split_object

RECORD_START = b'\n{"record"'

_REQUESTS = ("request", "provider_request")
_RESPONSES = ("response", "provider_response")
_BODY_START = b'{"body":'
_NEXT_START = b'{"next":'
_QUOTE = ord('"')

_split_list = msgspec.json.Decoder(list[Raw]).decode
_decode_range = msgspec.json.Decoder(tuple[int, int, int]).decode
_decode_int = msgspec.json.Decoder(int).decode
_decode_text = msgspec.json.Decoder(str).decode
_decode_bodies = msgspec.json.Decoder(dict[str, dict[str, Raw]]).decode
_decode_check = msgspec.json.Decoder(dict[str, str | None]).decode


class LineError(ValueError):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


def lay_out(records: Iterable[tuple[Record, bytes]]) -> Iterator[bytes]:
    """The lines below the header, for records and their encoded lines."""
    writer, check = _Writer(), xxh3_64()
    for line in chain(chain.from_iterable(writer.lines(*each) for each in records), writer.end()):
        line += b"\n"
        check.update(line)
        yield line
    yield encode({"check": check.hexdigest()}) + b"\n"


def _answer_text(record: Record, response: Raw) -> str:
    """A readable copy of an answer whose body is a stream, or escaped in another way."""
    match record:
        case Call():
            wire, api = decode_response(response), record.request.envelope.api
            if not wire.text or not api.conversational:
                return ""
            parts = api.read_answer(wire.response()).message.parts
            texts = (readable_text(part) for part in parts if not isinstance(part, Reasoning))
            return "\n".join(filter(None, texts))
        case ToolRun() | OutsideCall() | Snapshot():
            return ""
        case _:
            assert_never(record)


class _Writer:
    def __init__(self) -> None:
        self._bodies: dict[str, bytes] = {}
        self._start_us = self._requests = 0

    def lines(self, record: Record, line: bytes) -> Iterator[bytes]:
        wire = split_object(line)
        del wire["n"], wire["time_us"]
        objects = {name: value for name, value in wire.items() if memoryview(value)[0] == ord("{")}
        times = {"after_us": record.start_us - self._start_us, "duration_us": record.duration_us}
        self._start_us = record.start_us
        plain = {name: value for name, value in wire.items() if name not in objects}
        yield from self._line({"record": times | plain})
        for name, value in objects.items():
            if name in _REQUESTS:
                yield from self._request(name, split_object(value))
                continue
            if name == "response" and (text := _answer_text(record, value)):
                yield from self._line({"answer": text})
            is_opaque = name in _RESPONSES and "json" not in split_object(value)
            yield from self._line({name: value}, is_opaque)

    def end(self) -> Iterator[bytes]:
        for name, string in self._bodies.items():
            yield encode({"body": {name: Raw(string)}})

    def _line(self, value: JsonObject, is_opaque: bool = False) -> Iterator[bytes]:
        return take_out(encode(value), self._bodies, is_opaque)

    def _request(self, name: str, request: JsonObject) -> Iterator[bytes]:
        messages = _split_list(request.get("messages", b"[]"))
        if messages:
            del request["messages"]
        has_long_fields = len(request.get("fields", b"")) > SHORT
        fields = split_object(request.pop("fields")) if has_long_fields else {}
        yield from self._line({name: request}, is_opaque="body" in request)
        for field, value in fields.items():
            yield from self._field(field, bytes(value))
        for message in messages:
            if memoryview(message)[0] == ord("["):
                number, start, stop = _decode_range(message)
                yield encode({"repeat": (number - self._requests, start, stop)})
            else:
                yield from self._line({"message": message})
        self._requests += 1

    def _field(self, name: str, value: bytes) -> Iterator[bytes]:
        """A long list, such as the tools, has a line for each item."""
        items = _split_list(value) if len(value) > SHORT and value[:1] == b"[" else []
        for key, separator in ("list", b","), ("spaced_list", b", "):
            if items and b"[%b]" % separator.join(map(bytes, items)) == value:
                yield from self._line({key: name})
                for item in items:
                    yield from self._line({"item": item})
                return
        yield from self._line({"field": {name: Raw(value)}})


class _Gathered:
    """The lines of one record, on their way to being one line again."""

    __slots__ = ("answer", "index", "wire")

    def __init__(self, index: int, wire: JsonObject) -> None:
        self.index = index
        self.wire = wire
        self.answer: tuple[int, Raw] | None = None


class LayoutReader:
    """Reads the rest of `file`, whose header was on line `header_line`. Raises LineError."""

    def __init__(
        self, file: BytesIO, header_line: int, on_reuse: Callable[[bytes], None] | None
    ) -> None:
        """`on_reuse` is told of each use of a body after its first."""
        self._file, self._offset, self._header_line = file, file.tell(), header_line
        self._on_reuse = on_reuse
        self._bodies: dict[str, Raw] = {}
        self._used: set[str] = set()
        self._index = 0
        """The line that an error would be about, with each text counted as one line."""

    @property
    def last_line(self) -> int:
        return self._line_numbers()[-2]

    def read(self, decoder: Decoder) -> tuple[list[Record], bool]:
        """The records, and False if the file does not match its check."""
        text = b"\n".join(filter(None, map(bytes.strip, self._file)))
        found = xxh3_64(memoryview(text)[: text.rfind(b"\n") + 1]).hexdigest()
        # Only the lines of a text begin and end with a quote.
        lines = text.replace(b'"\n"', b"").split(b"\n") if text else []
        del text
        try:
            expected = self._take_check(lines)
            self._take_bodies(lines)
            records = []
            for gathered in self._gather(lines):
                self._index, line = gathered.index, encode(gathered.wire)
                # An answer is kept as raw JSON, which the decoder does not check for this.
                line.decode()
                records.append(record := decoder.record(line))
                if expected != found and gathered.answer:
                    self._index, shown = gathered.answer
                    _check_answer(shown, record, gathered.wire.get("response"))
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise LineError(self._line_numbers()[self._index], cause) from error
        return records, expected in (found, None)

    def _take_check(self, lines: list[bytes]) -> str | None:
        if not lines or b'"check"' not in lines[-1][:12]:
            self._index = len(lines)
            raise ValueError("the file ends before its `check` line")
        self._index = len(lines) - 1
        return _decode_check(lines.pop()).get("check", "")

    def _take_bodies(self, lines: list[bytes]) -> None:
        while lines and lines[-1].startswith(_BODY_START):
            self._index = len(lines) - 1
            self._bodies |= _decode_bodies(lines.pop())["body"]

    def _body(self, name: str) -> bytes:
        if name not in self._bodies:
            raise ValueError(f"the file lacks the body {name}")
        body = bytes(self._bodies[name])
        if name in self._used and self._on_reuse:
            self._on_reuse(body)
        self._used.add(name)
        return body

    def _entries(self, lines: list[bytes]) -> Iterator[tuple[str, Raw]]:
        """Each line's name and value, with its long strings back in place."""
        at, end = 0, len(lines)
        while at < end:
            self._index, line = at, lines[at]
            at += 1
            if PLACEHOLDER in line:
                texts = []
                while at < end and (lines[at][0] == _QUOTE or lines[at].startswith(_NEXT_START)):
                    if lines[at][0] == _QUOTE:
                        texts.append(lines[at])
                    at += 1
                line = put_back(line, texts, self._body)
            yield from split_object(line).items()

    def _gather(self, lines: list[bytes]) -> Iterator[_Gathered]:
        record: _Gathered | None = None
        request: JsonObject | None = None
        items: list[Raw] | None = None
        lists: list[tuple[JsonObject, str, bytes]] = []
        count = requests = start_us = 0
        for name, value in self._entries(lines):
            if name == "record":
                index = self._index
                if record:
                    yield _with_lists(record, lists)
                self._index = index
                wire: JsonObject = split_object(value)
                start_us += _decode_int(wire.pop("after_us", b"0"))
                wire["n"], wire["time_us"] = count, (start_us, wire.pop("duration_us", 0))
                record, request, items, count = _Gathered(index, wire), None, None, count + 1
            elif record is None:
                raise ValueError("a `record` line must come first")
            elif request is not None and name == "message":
                _part(request, "messages", list).append(value)
            elif request is not None and name == "repeat":
                back, start, stop = _decode_range(value)
                _part(request, "messages", list).append((requests - 1 + back, start, stop))
            elif request is not None and name == "field":
                _part(request, "fields", dict).update(split_object(value))
            elif request is not None and name in ("list", "spaced_list"):
                fields, field = _part(request, "fields", dict), _decode_text(value)
                items = fields[field] = []
                lists.append((fields, field, b"," if name == "list" else b", "))
            elif items is not None and name == "item":
                items.append(value)
            elif name == "answer" and record.answer is None:
                record.answer = self._index, value
            elif name == "check":
                raise ValueError("the tape ends here, and more lines follow")
            elif name in record.wire:
                raise ValueError(f"its record has a `{name}` already")
            elif name in _REQUESTS:
                request = record.wire[name] = split_object(value)
                items, requests = None, requests + 1
            else:
                record.wire[name] = value
        if record:
            yield _with_lists(record, lists)

    def _line_numbers(self) -> list[int]:
        """In the file, for each value of `_index`. Only an error needs them."""
        self._file.seek(self._offset)
        numbers, last, previous = [], self._header_line, b""
        for number, line in enumerate(map(bytes.strip, self._file), self._header_line + 1):
            if line:
                if not (previous.endswith(b'"') and line.startswith(b'"')):
                    numbers.append(number)
                last, previous = number, line
        return [*numbers, last + 1]


def _part(request: JsonObject, name: str, kind: type) -> Json:
    part = request.setdefault(name, kind())
    if not isinstance(part, kind):
        raise ValueError(f"the line of its request has `{name}` already")
    return part


def _with_lists(record: _Gathered, lists: list[tuple[JsonObject, str, bytes]]) -> _Gathered:
    while lists:
        fields, name, separator = lists.pop()
        if isinstance(items := fields[name], list):
            fields[name] = Raw(b"[%b]" % separator.join(map(bytes, items)))
    return record


def _check_answer(shown: Raw, record: Record, response: Raw | None) -> None:
    if response is None or parse(bytes(shown)) != _answer_text(record, response):
        raise ValueError(
            "this `answer` is only a copy for readers, and the `response` below it, which is what "
            "replays, says something else. To change an answer, edit the `response` and delete "
            "the `answer`"
        )
