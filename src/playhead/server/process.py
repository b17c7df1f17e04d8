"""Runs the server's workers on a socket that is already listening."""

import os
import signal
import socket
import tempfile
from contextlib import suppress

import uvicorn
from uvicorn.supervisors import Multiprocess

from playhead.server.observing import LOG_CONFIG
from playhead.server.settings import ServerSettings
from playhead.transport.protocol import Protocol
from playhead.transport.tuning import allow_many_connections

# Longer than a proxy's own, so that it is never the server that closes an idle connection.
_KEEP_ALIVE_S = 620
_PROBE_AFTER_S = 60


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # Left open here, it would take connections that no worker will answer.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _probe_silent_clients(listener: socket.socket) -> None:
    """A client that lost its network sends no close. Accepted sockets inherit these options."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has another name for it, and keeps its default.
    if hasattr(socket, "TCP_KEEPIDLE"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_S)


def run_server(
    factory: str, listener: socket.socket, workers: int, settings: ServerSettings
) -> None:
    """`factory` names the function, as `module:name`, that gives each worker its `Front`."""
    allow_many_connections()
    _probe_silent_clients(listener)
    config = uvicorn.Config(
        factory,
        factory=True,
        interface="asgi3",
        loop="uvloop",
        http=Protocol,
        ws="none",
        lifespan="on",
        workers=workers,
        log_config=LOG_CONFIG,
        access_log=False,
        server_header=False,
        date_header=False,
        backlog=socket.SOMAXCONN,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=settings.limits.stop_seconds,
    )
    with suppress(KeyboardInterrupt):
        if workers == 1:
            # uvicorn raises the signal again once it has stopped, which would read as a crash.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            uvicorn.Server(config).run(sockets=[listener])
            return
        # Each worker counts into a file there, and any of them can then report the total.
        with tempfile.TemporaryDirectory(prefix="playhead-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Supervisor(config, sockets=[listener]).run()
