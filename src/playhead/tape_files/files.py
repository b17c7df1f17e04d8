"""A run as a file: a header line, then one line for each record."""

import codecs
from collections.abc import Iterable, Iterator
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
from playhead.tape_files.codec import FORMAT_VERSION, Decoder, Encoder
from playhead.tape_files.intake import CheckedDecoder
from playhead.tape_files.locations import replace_file


def tape_lines(tape: Tape, masker: Masker | None = None) -> Iterator[bytes]:
    header = {"playhead": FORMAT_VERSION, "records": len(tape.records)}
    yield encode(header | msgspec.to_builtins(tape.info)) + b"\n"
    encoder = Encoder(masker)
    for record in renumbered(tape.records):
        yield encoder.line(record) + b"\n"


def write_tape(tape: Tape, path: Path) -> None:
    replace_file(path, tape_lines(tape))


def read_tape(path: Path, parse_cache: ParseCache) -> Tape:
    try:
        with path.open("rb") as file:
            return parse_tape(file, str(path), parse_cache)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def parse_tape(lines: Iterable[bytes], name: str, parse_cache: ParseCache) -> Tape:
    return Tape(*_parse(lines, name, Decoder(parse_cache)))


def take_tape(data: bytes, name: str, limits: Limits, most_values: int) -> Tape:
    """For one that is to be stored. Raises TooLarge past a limit."""
    # Counting the lines refuses an overlong run before any of them is read.
    limits.check_steps(data.count(b"\n{"))
    decoder = CheckedDecoder(ParseCache(), limits)
    decoder.admit(data, most_values)
    tape = Tape(*_parse(BytesIO(data), name, decoder), limits)
    limits.check_steps(len(tape.steps))
    return tape


def _parse(lines: Iterable[bytes], name: str, decoder: Decoder) -> tuple[RunInfo, list[Record]]:
    info, expected = None, 0
    records: list[Record] = []
    number = 0
    for number, line in enumerate(lines, 1):
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            continue
        if info is None:
            info, expected = _read_header(line, f"{name}, line {number}")
            continue
        try:
            if len(records) == expected:
                raise ValueError(f"the header announces {expected} records, and this is one more")
            # An answer is kept as raw JSON, which the decoder does not check for this.
            line.decode()
            records.append(decoder.record(line))
            if records[-1].order != len(records) - 1:
                raise ValueError(f"record {len(records) - 1} is due, not {records[-1].order}")
        except ValueError as error:
            raise _damaged(f"{name}, line {number}", str(error)) from error
    if info is None:
        raise _damaged(f"{name}, line 1", "the file is empty")
    if len(records) < expected:
        cause = f"the file ends after {len(records)} of its {expected} records"
        raise _damaged(f"{name}, line {number + 1}", cause)
    return info, records


def _read_header(line: bytes, place: str) -> tuple[RunInfo, int]:
    try:
        header = parse(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or type(header.get("playhead")) is not int:
        raise DamagedTape(
            f"{place}: this is not a Playhead tape. A tape is UTF-8 text with one JSON object a "
            'line, and starts with {"playhead": 1, ...}. `playhead export` writes one.'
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
        if type(header.get("records")) is not int or header["records"] < 0:
            raise ValueError("the header needs `records`, the number of lines that follow")
    except ValueError as error:
        raise _damaged(place, str(error)) from error
    return info, header["records"]


def _damaged(place: str, cause: str) -> DamagedTape:
    return DamagedTape(f"{place}: the tape is damaged: {cause}. Restore it, or export it again.")
