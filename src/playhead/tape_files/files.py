"""A run as a file: a header line, then its records.

Version 1 has each record's line as it is. Version 2 spreads it out; see `layout`.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from uuid import UUID

import msgspec

from playhead.model.errors import DamagedTape, UsageError
from playhead.model.limits import Limits
from playhead.model.records import Record, renumbered
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import VARIABLE_NAME, Masker, is_key_variable
from playhead.tape_files.codec import Decoder, Encoder
from playhead.tape_files.intake import CheckedDecoder
from playhead.tape_files.layout import RECORD_START, LayoutReader, LineError, lay_out
from playhead.tape_files.locations import replace_file

FORMAT_VERSION = 2

# A search for a newline is many times quicker than one for the start of a line.
_CONFLICT = re.compile(rb"\n(?:<{7}|>{7}|={7})")
_REPAIR = (
    "Record it again (for a test, `pytest --tape=all`), or take one branch's whole file with "
    "`git checkout BRANCH -- FILE` and run `pytest --tape=update`."
)


def record_lines(records: Sequence[Record], masker: Masker | None = None) -> list[bytes]:
    return list(map(Encoder(masker).line, renumbered(records)))


def compact_lines(tape: Tape, masker: Masker | None = None) -> Iterator[bytes]:
    """Version 1, in which a run travels to and from a server."""
    header = {"playhead": 1, "records": len(tape.records)}
    yield encode(header | msgspec.to_builtins(tape.info)) + b"\n"
    encoder = Encoder(masker)
    for record in renumbered(tape.records):
        yield encoder.line(record) + b"\n"


def tape_lines(tape: Tape) -> Iterator[bytes]:
    return _file_lines(tape.info, tape.records)


def _file_lines(info: RunInfo, records: Sequence[Record]) -> Iterator[bytes]:
    yield encode({"playhead": FORMAT_VERSION} | msgspec.to_builtins(info)) + b"\n"
    yield from lay_out(zip(records, map(Encoder().line, renumbered(records)), strict=True))


def write_tape(tape: Tape, path: Path) -> None:
    write_records(tape.info, tape.records, path)


def write_records(info: RunInfo, records: Iterable[Record], path: Path) -> None:
    replace_file(path, _file_lines(info, list(records)))


def read_tape(path: Path, parse_cache: ParseCache) -> Tape:
    try:
        return parse_tape(path.read_bytes(), str(path), parse_cache)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def parse_tape(data: bytes, name: str, parse_cache: ParseCache) -> Tape:
    return Tape(*_parse(data, name, Decoder(parse_cache)))


def take_tape(data: bytes, name: str, limits: Limits, most_values: int) -> Tape:
    """For one that is to be stored. Raises TooLarge past a limit."""
    # Counting the records refuses an overlong run before any of them is read.
    records = data.count(RECORD_START) or data.count(b"\n{")
    limits.check_steps(records)
    decoder = CheckedDecoder(ParseCache(), limits)
    decoder.admit(data, most_values, records=records + 1 if records else None)
    tape = Tape(*_parse(data, name, decoder, decoder.count_body), limits)
    pending = sum(1 for step in tape.tool_steps if not (step.reply or step.run))
    limits.check_steps(len(tape.steps) - pending)
    return tape


def _parse(
    data: bytes, name: str, decoder: Decoder, on_reuse: Callable[[bytes], None] | None = None
) -> tuple[RunInfo, list[Record]]:
    file = BytesIO(data)
    stripped = (line.removeprefix(codecs.BOM_UTF8).strip() for line in file)
    lines = ((number, line) for number, line in enumerate(stripped, 1) if line)
    number, header = next(lines, (1, b""))
    if not header:
        raise _damaged(f"{name}, line 1", "the file is empty")
    try:
        info, count = _read_header(header, f"{name}, line {number}")
        if count is not None:
            return info, _read_version_1(lines, number, count, decoder)
        reader = LayoutReader(file, number, on_reuse)
        records, is_unchanged = reader.read(decoder)
    except LineError as error:
        _refuse_conflict(data, name)
        raise _damaged(f"{name}, line {error.number}", str(error)) from error
    except DamagedTape:
        _refuse_conflict(data, name)
        raise
    if not is_unchanged:
        raise DamagedTape(
            f"{name}, line {reader.last_line}: the tape does not match its check. Most likely git "
            "merged two recordings of it, so it may hold an answer to a question that no model "
            f"saw. {_REPAIR} If you edited or reformatted it, change this line to "
            '{"check":null}.'
        )
    return info, records


def _refuse_conflict(data: bytes, name: str) -> None:
    if found := _CONFLICT.search(lines := b"\n" + data):
        number = lines.count(b"\n", 0, found.end())
        raise DamagedTape(
            f"{name}, line {number}: the tape has a git conflict marker. Two branches changed it, "
            f"and their lines cannot be combined. {_REPAIR}"
        )


def _read_version_1(
    lines: Iterable[tuple[int, bytes]], number: int, count: int, decoder: Decoder
) -> list[Record]:
    """`number` is the header's line, and `count` the records that it announces."""
    records: list[Record] = []
    for number, line in lines:
        try:
            if len(records) == count:
                raise ValueError(f"the header announces {count} records, and this is one more")
            # An answer is kept as raw JSON, which the decoder does not check for this.
            line.decode()
            records.append(decoder.record(line))
            if records[-1].order != len(records) - 1:
                raise ValueError(f"record {len(records) - 1} is due, not {records[-1].order}")
        except ValueError as error:
            raise LineError(number, str(error)) from error
    if len(records) < count:
        raise LineError(number + 1, f"the file ends after {len(records)} of its {count} records")
    return records


def _read_header(line: bytes, place: str) -> tuple[RunInfo, int | None]:
    """With the number of records, which only version 1 announces."""
    try:
        header = parse(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or type(header.get("playhead")) is not int:
        raise DamagedTape(
            f"{place}: this is not a Playhead tape. A tape is UTF-8 text with one JSON value a "
            'line, and starts with {"playhead": 2, ...}. `playhead export` writes one.'
        )
    if header["playhead"] > FORMAT_VERSION:
        raise DamagedTape(
            f"{place}: the tape has format version {header['playhead']}, and this Playhead reads "
            f"up to version {FORMAT_VERSION}. Upgrade Playhead."
        )
    try:
        if header["playhead"] < 1:
            raise ValueError(f"there is no format version {header['playhead']}")
        info = msgspec.convert(header, RunInfo)
        UUID(info.trace_id)
        if not 0 <= info.start_ns < 2**63:
            raise ValueError("`start_ns` is out of range")
        # A replay sets these variables, so a tape must not name just any.
        if not all(map(VARIABLE_NAME.fullmatch, info.upstreams)) or not all(
            map(is_key_variable, info.keys)
        ):
            raise ValueError("`upstreams` and `keys` must name base-URL and key variables")
        if header["playhead"] > 1:
            return info, None
        if type(header.get("records")) is not int or header["records"] < 0:
            raise ValueError("the header needs `records`, the number of lines that follow")
    except ValueError as error:
        raise _damaged(place, str(error)) from error
    return info, header["records"]


def _damaged(place: str, cause: str) -> DamagedTape:
    way_out = "Restore it, or export it again."
    # Fields are added within a version, and a server hands on what newer clients wrote.
    if "unknown field" in cause:
        way_out += " If a newer Playhead wrote it, upgrade this one."
    return DamagedTape(f"{place}: the tape is damaged: {cause}. {way_out}")
