"""A worker's memory budget. Large requests take turns, so that together they stay within it."""

import asyncio
from collections import deque
from typing import Any

from playhead.model.errors import ApiError
from playhead.model.limits import MIB, Limits
from playhead.store import garbage
from playhead.transport.asgi import Receive, Received, Scope, header, read_request

PATIENCE_S = 30
# Requests up to this size never wait. The threads bound how many are worked on at once.
SMALL_BYTES = 256 * 1024

# What the densest input takes once parsed. Most takes far less, but threads share one
# interpreter, so more of them at once would not finish sooner.
_WORK_PER_BYTE = 100
# A run that waits for a provider is there as a tape, and as the request that is being sent.
_KEPT_PER_BYTE = 4
# Each connection that waits has about a mebibyte buffered.
_MOST_WAITING = 64
_STALL_S = 30


def cache_bytes(limits: Limits) -> int:
    """The measure of each of the things that a worker keeps between requests."""
    return limits.worker_memory_mib * MIB // 16


class _Pool:
    """First come, first served. Whoever asks for more than there is gets all of it."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    async def take(self, wanted: int, patience_s: float | None) -> int:
        amount = min(wanted, self._size)
        if self._waiting or amount > self._free:
            if patience_s is not None and len(self._waiting) >= _MOST_WAITING:
                raise _busy()
            self._waiting.append(place := (amount, asyncio.Event()))
            try:
                async with asyncio.timeout(patience_s):
                    await place[1].wait()
            except TimeoutError:
                raise _busy() from None
            else:
                self._free -= amount
            finally:
                self._waiting.remove(place)
                self.give(0)
        else:
            self._free -= amount
        return amount

    def give(self, amount: int) -> None:
        self._free += amount
        if self._waiting and self._waiting[0][0] <= self._free:
            self._waiting[0][1].set()


class _Share:
    """What one request holds."""

    body = work = worked_on = 0


class Memory:
    """A quarter of the budget is for bodies and three eighths for work on them. The rest is for
    caches and the process. Whoever works waits for nothing more, so the queues move.

    Only the event loop's thread may use it.
    """

    def __init__(self, limits: Limits) -> None:
        self._limit = limits.max_body_mib * MIB
        self._bodies = _Pool(limits.worker_memory_mib * MIB // 4)
        self._work = _Pool(limits.worker_memory_mib * MIB * 3 // 8)

    async def read(
        self,
        scope: Scope,
        receive: Receive,
        patience_s: float | None = PATIENCE_S,
        small: int = SMALL_BYTES,
    ) -> Received | None:
        """As `read_request`, with room to work on the body. With no patience, it never gets 429."""
        length = header(scope, b"content-length")
        is_packed = bool(header(scope, b"content-encoding"))
        if length and int(length) <= small and not is_packed:
            return await read_request(scope, receive, self._limit)
        share, size, began = _share(scope), 0, asyncio.get_running_loop().time()

        def patience_left() -> float | None:
            return patience_s and max(began + patience_s - asyncio.get_running_loop().time(), 0)

        async def make_room(sent: int) -> None:
            # A body is there twice while its pieces are joined.
            most = 2 * sent + is_packed * self._limit
            share.body = share.body or await self._bodies.take(most, patience_left())

        async def next_piece() -> dict[str, Any]:
            nonlocal size
            message = await (_unless_stalled(receive) if share.body else receive())
            size += len(message.get("body", b""))
            if size > small:
                await make_room(int(length or self._limit))
            return message

        received = await read_request(scope, next_piece, self._limit, unpack=False)
        if received and is_packed:
            unpacked = None if share.body else await _unpacked_if_within(scope, received, small)
            if unpacked is None:
                await make_room(size)
            received = unpacked or await _unpacked(scope, received, self._limit)
        if received and share.body:
            kept = min(max(len(received.body), 1), share.body)
            self._bodies.give(share.body - kept)
            share.body = kept
            await self._start_work(scope, len(received.body), patience_left())
        return received

    async def make_room_for_runs(
        self, scope: Scope, size: int, keep: bool = False, patience_s: float | None = PATIENCE_S
    ) -> None:
        """Before a request reads runs of that size. With `keep`, it holds them after `end_work`."""
        if size <= SMALL_BYTES:
            return
        share = _share(scope)
        size += share.body
        if keep:
            # It must hold nothing while it waits, or two could wait for each other.
            self.end_request(scope)
            share.body = await self._bodies.take(size * _KEPT_PER_BYTE, patience_s)
        await self._start_work(scope, size, patience_s)

    async def _start_work(self, scope: Scope, size: int, patience_s: float | None) -> None:
        """On `size` bytes of JSON. It lasts until the reply begins, or until `end_work`."""
        if size > SMALL_BYTES:
            self.end_work(scope)
            share = _share(scope)
            share.work = await self._work.take(size * _WORK_PER_BYTE, patience_s)
            share.worked_on = size

    def end_work(self, scope: Scope) -> None:
        if (share := scope.get("playhead.memory")) and share.work:
            garbage.note_parsed(share.worked_on)
            garbage.collect_if_due()
            self._work.give(share.work)
            share.work = share.worked_on = 0

    def end_request(self, scope: Scope) -> None:
        if share := scope.get("playhead.memory"):
            self.end_work(scope)
            self._bodies.give(share.body)
            share.body = 0


def _share(scope: Scope) -> _Share:
    share: _Share = scope.setdefault("playhead.memory", _Share())
    return share


async def _unless_stalled(receive: Receive) -> dict[str, Any]:
    """Others may be waiting for the room that this body has been given."""
    try:
        async with asyncio.timeout(_STALL_S):
            return await receive()
    except TimeoutError:
        message = f"No more of the body came for {_STALL_S} seconds. Send the request again."
        raise ApiError(408, "request_timeout", message) from None


async def _unpacked(scope: Scope, packed: Received, limit: int) -> Received | None:
    async def whole() -> dict[str, Any]:
        return {"body": packed.body}

    return await read_request(scope, whole, limit)


async def _unpacked_if_within(scope: Scope, packed: Received, limit: int) -> Received | None:
    try:
        return await _unpacked(scope, packed, limit)
    except ApiError as error:
        if error.status != 413:
            raise
        return None


def _busy() -> ApiError:
    message = (
        "The server's memory is taken by other large requests, and it has not acted on this one. "
        "Send it again. PLAYHEAD_WORKER_MEMORY_MIB lets a worker take more at once."
    )
    return ApiError(429, "server_busy", message, 1)
