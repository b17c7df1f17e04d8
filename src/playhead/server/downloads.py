"""A large reply, sent at its reader's pace."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from tempfile import SpooledTemporaryFile
from typing import IO

from litestar.response import Stream

from playhead.model.errors import ApiError

_PIECE_BYTES = 128 * 1024


def download(
    pieces: Iterable[bytes], media_type: str, headers: dict[str, str] | None = None
) -> Stream:
    """It goes by way of a nameless file, so that a slow reader holds neither it nor its source."""
    file = SpooledTemporaryFile(_PIECE_BYTES)  # noqa: SIM115 - `_read` closes it
    try:
        # `writelines` would keep all of them in memory first.
        size = sum(map(file.write, pieces))
        file.seek(0)
    except OSError as error:
        message = f"The server cannot write to its folder for temporary files: {error.strerror}."
        raise ApiError(503, "store_unavailable", message, 1) from error
    headers = {**(headers or {}), "content-length": str(size)}
    return Stream(_read(file), media_type=media_type, headers=headers)


async def _read(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while piece := file.read(_PIECE_BYTES):
            yield piece
            await asyncio.sleep(0)
