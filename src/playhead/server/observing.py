"""Logs and metrics. Neither holds a prompt, a key, a run's name or a query."""

import logging
import os
import sys
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from typing import Any

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
    multiprocess,
)

from playhead.model.values import JsonObject, encode
from playhead.store.keys import Key

_REQUESTS = Counter("playhead_requests", "Requests answered.", ["route", "status"])
_SECONDS = Histogram(
    "playhead_request_seconds",
    "Time from a request's arrival to the end of its reply.",
    ["route"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300),
)


def note_request(request_id: str, route: str, status: int, seconds: float, key: Key | None) -> None:
    counter, histogram = _series(route, status)
    counter.inc()
    histogram.observe(seconds)
    line = {
        "event": "request",
        "request_id": request_id,
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 2),
    }
    if key:
        line |= {"project": key.project, "key_id": key.id}
    # The logging module would take a tenth of a replayed call's time.
    # A log that cannot be written, as on a full disk, is no reason to drop the connection.
    with suppress(OSError):
        sys.stderr.write(_line("info", line) + "\n")


@lru_cache(maxsize=1024)
def _series(route: str, status: int) -> tuple[Any, Any]:
    return _REQUESTS.labels(route, status), _SECONDS.labels(route)


def metrics() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def _line(level: str, fields: JsonObject) -> str:
    return encode({"time": round(time.time(), 3), "level": level, **fields}).decode()


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = (
            dict(record.msg)
            if isinstance(record.msg, dict)
            else {"event": record.getMessage().strip()}
        )
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote a prompt. Its type and place do not.
            frames = traceback.extract_tb(error.__traceback__)
            fields["error"] = type(error).__name__
            fields["trace"] = [f"{each.filename}:{each.lineno} {each.name}" for each in frames]
        return _line(record.levelname.lower(), fields)


LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}
