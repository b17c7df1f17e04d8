"""A connection that has left HTTP, as a pair of streams."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

PIECE_BYTES = 256 * 1024


class Streams(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    def over(cls, transport: asyncio.Transport, received: bytes = b"") -> "Streams":
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        transport.resume_reading()
        reader.feed_data(received)
        writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
        return cls(reader, writer)

    async def read(self) -> bytes:
        """Empty at the end, however it came."""
        with suppress(OSError):
            return await self.reader.read(PIECE_BYTES)
        return b""

    def write(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    async def drain(self) -> None:
        """The reading side learns of a broken connection."""
        with suppress(OSError):
            await self.writer.drain()

    def close(self) -> None:
        self.writer.close()

    async def copy_to(self, other: "Streams") -> None:
        try:
            while data := await self.read():
                other.write(data)
                await other.drain()
        finally:
            other.close()
