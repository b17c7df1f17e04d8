"""Runs the server's workers on a socket that is already listening."""

import asyncio
import logging.config
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pkgutil import resolve_name
from typing import Any

import uvloop

from playhead.server.observing import LOG_CONFIG
from playhead.server.proxies import behind_proxies, trusted_proxies
from playhead.server.settings import ServerSettings
from playhead.transport.asgi import App
from playhead.transport.protocol import Service
from playhead.transport.tuning import allow_many_connections

# Longer than a proxy's own, so that it is never the server that closes an idle connection.
_KEEP_ALIVE_S = 620
_PROBE_AFTER_S = 60
_START_FAILED = 3
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_log = logging.getLogger("playhead.server")


def run_server(
    factory: str, listener: socket.socket, workers: int, settings: ServerSettings
) -> None:
    """`factory` names the function, as `module:name`, that gives each worker its `Front`."""
    allow_many_connections()
    _probe_silent_clients(listener)
    if workers == 1:
        _work(factory, listener, settings.limits.stop_seconds)
        return
    # Each worker counts into a file there, and any of them can then report the total.
    with tempfile.TemporaryDirectory(prefix="playhead-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        _supervise(factory, listener, workers, settings.limits.stop_seconds)


def _probe_silent_clients(listener: socket.socket) -> None:
    """A client that lost its network sends no close. Accepted sockets inherit these options."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has another name for it, and keeps its default.
    if hasattr(socket, "TCP_KEEPIDLE"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_S)


def _supervise(factory: str, listener: socket.socket, count: int, stop_seconds: float) -> None:
    """Replaces a worker that dies, unless it could not start: so would the next one."""
    logging.config.dictConfig(LOG_CONFIG)
    signals: list[int] = []
    for number in (*_STOP_SIGNALS, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    spawn = multiprocessing.get_context("spawn")
    workers: list[BaseProcess] = []
    try:
        while not signals:
            while len(workers) < count:
                worker = spawn.Process(target=_work, args=(factory, listener, stop_seconds))
                worker.start()
                workers.append(worker)
            wait([each.sentinel for each in workers], timeout=0.1)
            for ended in [each for each in workers if not each.is_alive()]:
                if ended.exitcode == _START_FAILED:
                    sys.exit(_START_FAILED)
                if ended.exitcode and not signals:
                    _log.error({"event": "worker_died", "status": ended.exitcode})
                workers.remove(ended)
    finally:
        # Left open here, it would take connections that no worker will answer.
        listener.close()
        for each in workers:
            each.terminate()
        for each in workers:
            each.join()


def _work(factory: str, listener: socket.socket, stop_seconds: float) -> None:
    logging.config.dictConfig(LOG_CONFIG)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(resolve_name(factory)(), listener, stop_seconds))


async def _serve(app: App, listener: socket.socket, stop_seconds: float) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    service = Service(behind_proxies(app, trusted_proxies(os.environ)), _KEEP_ALIVE_S)

    def interrupt() -> None:
        # A second Ctrl-C does not wait for open streams. A worker also gets its supervisor's
        # SIGTERM, so only the interrupts are counted.
        stop.set()
        loop.add_signal_handler(signal.SIGINT, lambda: [task.cancel() for task in service.tasks])

    loop.add_signal_handler(signal.SIGINT, interrupt)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    lifespan = _Lifespan(app)
    await lifespan.announce("startup")
    server = await loop.create_server(service.protocol, sock=listener, backlog=socket.SOMAXCONN)
    await stop.wait()
    server.close()
    await service.stop(stop_seconds)
    await lifespan.announce("shutdown")


class _Lifespan:
    def __init__(self, app: App) -> None:
        self._events = asyncio.Queue[dict[str, Any]]()
        self._replies = asyncio.Queue[dict[str, Any]]()
        self._task = asyncio.ensure_future(
            app({"type": "lifespan"}, self._events.get, self._replies.put)
        )
        self._task.add_done_callback(lambda _: self._replies.put_nowait({"type": "ended"}))

    async def announce(self, event: str) -> None:
        self._events.put_nowait({"type": f"lifespan.{event}"})
        reply = await self._replies.get()
        if reply["type"] != f"lifespan.{event}.complete":
            cause = self._task.exception() if self._task.done() else None
            _log.error(reply.get("message", f"{event}_failed"), exc_info=cause)
            sys.exit(_START_FAILED)
