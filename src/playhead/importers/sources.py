"""Finds the files to import, and tells the format of each."""

import codecs
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from playhead.importers import har, vcr
from playhead.importers.captured import OtherFormat, UnreadableFile
from playhead.importers.captured_records import too_large_to_import
from playhead.model.encodings import decompress
from playhead.model.errors import UsageError
from playhead.model.limits import MIB, Limits
from playhead.traces import downloads, otlp

# Enough to tell a file's format by.
_START_BYTES = 64 * 1024
_TAPE = re.compile(rb'\s*\{[^\n]*?"playhead"\s*:\s*\d')
_GZIP = b"\x1f\x8b"
_NOT_SEARCHED = frozenset({"node_modules", "__pycache__"})

Format: TypeAlias = Literal["tape", "cassette", "har", "otlp"]


class Source(NamedTuple):
    path: Path
    named: bool
    """The user named the file, and not a folder that holds it."""


def find_sources(paths: Iterable[Path]) -> list[Source]:
    """Each file once, those of a folder in the order of their paths."""
    found: dict[str, Source] = {}
    for path in paths:
        is_folder = os.path.isdir(path)
        for each in _files_in(path) if is_folder else [path]:
            key = os.path.abspath(each)
            if not is_folder or key not in found:
                found[key] = Source(each, not is_folder)
    return list(found.values())


def _files_in(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # Reading it as a file fails, and tells why.
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _NOT_SEARCHED:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(folder / entry.name)
        # A pipe would never end, and a link to a folder may lead in a circle.
        elif os.path.isfile(entry):
            yield folder / entry.name


def open_source(source: Source, limits: Limits) -> tuple[Format, bytes]:
    """Its format and its content, unpacked."""
    limit = limits.max_import_mib * MIB
    try:
        with open(source.path, "rb") as file:
            start = file.read(_START_BYTES)
            kind = _format_of(source, _plain_start(start).removeprefix(codecs.BOM_UTF8))
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large_to_import(limits)
            data = start if len(start) < _START_BYTES else _all_of(file, start, limit)
    except OSError as error:
        raise UsageError(f"Cannot read {source.path}: {error.strerror}.") from error
    if data.startswith(_GZIP) and len(data) <= limit:
        try:
            data = decompress(data, "gzip", limit)
        except ValueError as error:
            raise UnreadableFile(f"it cannot be unpacked: {error}. Restore it.") from error
    if len(data) > limit:
        raise too_large_to_import(limits)
    return kind, data.removeprefix(codecs.BOM_UTF8)


def _plain_start(start: bytes) -> bytes:
    """An archive of something else, in a folder of cassettes, is not unpacked further."""
    with suppress(zlib.error):
        if start.startswith(_GZIP):
            return zlib.decompressobj(wbits=31).decompress(start, _START_BYTES)
    return start


def plain_name(path: Path) -> Path:
    """Without its folders and `.gz`."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def _format_of(source: Source, start: bytes) -> Format:
    suffix = plain_name(source.path).suffix.lower()
    if _TAPE.match(start):
        return "tape"
    if otlp.is_otlp(start):
        return "otlp"
    if har.is_har(start) or suffix == ".har":
        return "har"
    if vcr.is_cassette(start):
        return "cassette"
    if downloads.is_download(start):
        return "otlp"
    # Its reader can say what is wrong with it, and where.
    if source.named and suffix == ".jsonl":
        return "tape"
    if source.named and suffix in (".yaml", ".yml"):
        return "cassette"
    if not start.strip():
        raise OtherFormat("it is empty.")
    raise OtherFormat(
        "it is not a tape file, a VCR cassette, a HAR file, OTLP JSON or a download from Phoenix "
        "or Langfuse. These are read as UTF-8 text, plain or gzipped."
    )


def _all_of(file: BufferedReader, start: bytes, limit: int) -> bytes:
    if not file.seekable():
        return start + file.read(limit)
    file.seek(0)
    return file.read(os.fstat(file.fileno()).st_size)
