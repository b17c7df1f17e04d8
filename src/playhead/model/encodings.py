"""Undoing HTTP's content encodings, with a cap on the result."""

import mmap
import zlib

import brotli
import zstandard

# Each may unpack to the limit.
_MOST_ENCODINGS = 3
_MOST_MEMBERS = 10_000
_PIECE = 64 * 1024
_SNAPPY_FRAMED = b"\xff\x06\x00\x00sNaPpY"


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
        case "gzip" | "x-gzip" | "deflate" | "zlib":
            plain, whole = _inflate(body, limit, may_be_bare=encoding == "deflate")
        case "br":
            decoder = brotli.Decompressor()
            plain = decoder.process(body, output_buffer_limit=limit + 1)
            whole = decoder.is_finished()
        case "zstd":
            plain, whole = _unzstd(body, limit)
        case "snappy" | "x-snappy-framed" | "lz4":
            return body and _unpack(encoding, body, limit)
        case _:
            raise ValueError("only gzip, deflate, zlib, br, zstd, snappy and lz4 are read")
    if not whole and len(plain) <= limit:
        raise ValueError("it ends early")
    return plain


def _inflate(body: bytes, limit: int, may_be_bare: bool) -> tuple[bytes, bool]:
    start = int.from_bytes(body[:2])
    has_header = start == 0x1F8B or (start % 31 == 0 and start >> 8 & 0xF == zlib.DEFLATED)
    # 47 takes a gzip or a zlib header. Some servers send "deflate" with neither.
    wbits = -15 if may_be_bare and not has_header else 47
    inflater, plain, members = zlib.decompressobj(wbits), bytearray(), 1
    # In pieces, since each member's end copies what follows it.
    for at in range(0, len(body), _PIECE):
        piece = body[at : at + _PIECE]
        while piece := piece.lstrip(b"\0") if inflater.eof else piece:
            if inflater.eof:
                members += 1
                if not piece.startswith(b"\x1f") or members > _MOST_MEMBERS:
                    raise ValueError("more data follows its end")
                inflater = zlib.decompressobj(wbits)
            plain += inflater.decompress(piece, limit + 1 - len(plain))
            if len(plain) > limit:
                return bytes(plain), False
            piece = inflater.unused_data
    return bytes(plain), inflater.eof


def _unpack(encoding: str, body: bytes, limit: int) -> bytes:
    """What only OpenTelemetry's collector sends. Older ones call framed snappy `snappy`."""
    import cramjam

    # Its pages take up memory only once they are written.
    with mmap.mmap(-1, limit + 1) as room:
        try:
            if encoding == "lz4":
                return room[: cramjam.lz4.decompress_into(body, room)]
            if body.startswith(_SNAPPY_FRAMED):
                return room[: cramjam.snappy.decompress_into(body, room)]
            if cramjam.snappy.decompress_raw_len(body) <= limit:
                return room[: cramjam.snappy.decompress_raw_into(body, room)]
        except cramjam.DecompressionError as error:
            if "write whole buffer" not in str(error):
                raise ValueError(str(error)) from error
    return bytes(limit + 1)


def _unzstd(body: bytes, limit: int) -> tuple[bytes, bool]:
    decoder = zstandard.ZstdDecompressor()
    # Only the reader takes a cap, and only the other interface notices a missing end.
    plain = decoder.stream_reader(body, read_across_frames=True).read(limit + 1)
    if len(plain) > limit:
        return plain, False
    first_frame = decoder.decompressobj()
    first_frame.decompress(body)
    return plain, first_frame.eof
