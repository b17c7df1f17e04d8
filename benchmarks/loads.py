"""What a benchmark's processes share: the load, given as an argument, and the agent's report."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar, Self


@dataclass(frozen=True)
class Load:
    """Seeded traffic, with the modules that play its provider and its two kinds of agent."""

    PROVIDER: ClassVar[str]
    RAW_CLIENT: ClassVar[str]
    SDK_CLIENT: ClassVar[str]

    def to_argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_argument(cls, argument: str) -> Self:
        return cls(**json.loads(argument))

    @classmethod
    def run_client(cls, time_requests: Callable[[Self], list[float]]) -> None:
        """For a module that is run with `LOAD REPORT_FILE PAUSE_SECONDS`."""
        started = time.monotonic()
        time.sleep(float(sys.argv[3]))
        write_report(started, time_requests(cls.from_argument(sys.argv[1])))


def write_report(started: float, request_seconds: list[float]) -> None:
    report = {"started": started, "request_seconds": request_seconds}
    Path(sys.argv[2]).write_text(json.dumps(report))
