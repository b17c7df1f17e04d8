"""Undoing HTTP's content encodings, with a cap on the result."""

import zlib

import brotli
import zstandard

# Each may unpack to the limit.
_MOST_ENCODINGS = 3


def decompress(body: bytes, encodings: str, limit: int) -> bytes:
    """`encodings` is a Content-Encoding header. Stops soon after `limit` bytes, so the caller
    must check the result's length. Raises ValueError, with the cause."""
    applied = encodings.lower().replace(",", " ").split()
    if len(applied) > _MOST_ENCODINGS:
        raise ValueError(f"it names more than {_MOST_ENCODINGS} encodings")
    for encoding in reversed(applied):
        try:
            body = _undo(encoding, body, limit)
        except (zlib.error, brotli.error, zstandard.ZstdError) as error:
            raise ValueError(str(error)) from error
        if len(body) > limit:
            break
    return body


def _undo(encoding: str, body: bytes, limit: int) -> bytes:
    match encoding:
        case "identity":
            return body
        case "gzip" | "x-gzip" | "deflate":
            plain, whole = _inflate(body, limit, may_be_bare=encoding == "deflate")
        case "br":
            decoder = brotli.Decompressor()
            plain = decoder.process(body, output_buffer_limit=limit + 1)
            whole = decoder.is_finished()
        case "zstd":
            plain, whole = _unzstd(body, limit)
        case _:
            raise ValueError("only gzip, deflate, br and zstd are read")
    if not whole and len(plain) <= limit:
        raise ValueError("it ends early")
    return plain


def _inflate(body: bytes, limit: int, may_be_bare: bool) -> tuple[bytes, bool]:
    has_header = body[:2] == b"\x1f\x8b" or int.from_bytes(body[:2]) % 31 == 0
    # 47 takes a gzip or a zlib header. Some servers send "deflate" with neither.
    inflater = zlib.decompressobj(wbits=-15 if may_be_bare and not has_header else 47)
    plain = inflater.decompress(body, limit + 1)
    if inflater.unused_data.strip(b"\0"):
        raise ValueError("more data follows its end")
    return plain, inflater.eof


def _unzstd(body: bytes, limit: int) -> tuple[bytes, bool]:
    decoder = zstandard.ZstdDecompressor()
    # Only the reader takes a cap, and only the other interface notices a missing end.
    plain = decoder.stream_reader(body, read_across_frames=True).read(limit + 1)
    if len(plain) > limit:
        return plain, False
    first_frame = decoder.decompressobj()
    first_frame.decompress(body)
    return plain, first_frame.eof
