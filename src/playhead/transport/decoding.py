"""Decompresses an answer piece by piece, as it arrives."""

import zlib
from typing import Any

import brotli
import zstandard

# Zstandard's decoder takes no cap. This much input unpacks to 8 MiB at most.
_ZSTD_STEP = 256


class StreamDecoder:
    def __init__(self, encoding: bytes) -> None:
        self._encoding = encoding
        self._decoder: Any = None

    @classmethod
    def of(cls, content_encoding: bytes) -> "StreamDecoder | None":
        """None if the body is to be taken as it is."""
        encoding = content_encoding.lower().removeprefix(b"x-")
        return cls(encoding) if encoding in (b"gzip", b"deflate", b"br", b"zstd") else None

    def decode(self, data: bytes, limit: int) -> bytes:
        """Stops soon after `limit` bytes, and is then of no more use. Raises ValueError."""
        plain = bytearray()
        try:
            while data and len(plain) <= limit:
                # A body may be several compressed parts in a row.
                if self._is_between_parts():
                    self._decoder = self._new_decoder(data[0])
                piece, data = self._step(data, limit + 1 - len(plain))
                plain += piece
        except (zlib.error, brotli.error, zstandard.ZstdError) as error:
            raise ValueError(str(error)) from error
        return bytes(plain)

    def check_end(self) -> None:
        if not self._is_between_parts():
            raise ValueError("The compressed body ends early.")

    def _is_between_parts(self) -> bool:
        if self._decoder is None:
            return True
        return bool(self._decoder.is_finished() if self._encoding == b"br" else self._decoder.eof)

    def _new_decoder(self, first_byte: int) -> Any:
        if self._encoding == b"br":
            return brotli.Decompressor()
        if self._encoding == b"zstd":
            return zstandard.ZstdDecompressor().decompressobj()
        # 47 takes a gzip or a zlib header. Some servers send "deflate" with neither.
        is_bare = self._encoding == b"deflate" and first_byte & 0xF != zlib.DEFLATED
        return zlib.decompressobj(-15 if is_bare else 47)

    def _step(self, data: bytes, room: int) -> tuple[bytes, bytes]:
        """The output, and the input that is left."""
        decoder = self._decoder
        if self._encoding == b"br":
            pieces = [decoder.process(data, output_buffer_limit=room)]
            # It may hold output back although there is room.
            while pieces[-1] and (room := room - len(pieces[-1])) > 0 and not decoder.is_finished():
                pieces.append(decoder.process(b"", output_buffer_limit=room))
            return b"".join(pieces), b""
        if self._encoding == b"zstd":
            return decoder.decompress(data[:_ZSTD_STEP]), decoder.unused_data + data[_ZSTD_STEP:]
        return decoder.decompress(data, room), decoder.unused_data
