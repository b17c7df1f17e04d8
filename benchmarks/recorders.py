"""One way to drive every recorder. Each instance keeps its recordings in a folder of its own."""

import json
import sys
import tempfile
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Self

from benchmarks.loads import Load
from benchmarks.processes import Command, Process, free_port, run, serving

PLAYHEAD = Path(sys.executable).with_name("playhead")
API_KEY = "sk-benchmark-not-a-real-key-0123456789"


@dataclass(frozen=True)
class Agent:
    workload: Load
    uses_sdk: bool = False
    pause_seconds: float = 1
    """A client that times its requests waits this long, so that no start-up is among them."""

    def command(self, report: Path) -> Command:
        client = self.workload.SDK_CLIENT if self.uses_sdk else self.workload.RAW_CLIENT
        arguments = [self.workload.to_argument(), report, self.pause_seconds]
        return [sys.executable, "-m", client, *arguments]


@dataclass(frozen=True)
class Outcome:
    request_seconds: list[float]
    seconds_until_agent_starts: float
    seconds_from_agent_start: float
    peak_bytes: int

    @property
    def mean_request_seconds(self) -> float:
        return fmean(self.request_seconds)


class Recorder:
    """The floor: an agent that talks straight to the provider."""

    name = "no recorder"
    replays = True

    def __init__(self, watch_memory: bool = False) -> None:
        self.watch_memory = watch_memory
        self.scratch = tempfile.TemporaryDirectory(prefix="playhead-bench-")
        self.folder = Path(self.scratch.name)
        self.recordings = self.folder / "recordings"
        # Fixed for the recorder's life, because mitmproxy matches on the provider's port.
        self.provider_port = free_port()
        self.provider_url = f"http://127.0.0.1:{self.provider_port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.scratch.cleanup()

    def record(self, agent: Agent) -> Outcome:
        with self._provider(agent.workload):
            return self._run_agent(agent, self.provider_url)

    def disk_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.recordings.rglob("*") if path.is_file())

    def _provider(self, workload: Load, first_call: int = 0) -> AbstractContextManager[Process]:
        """Never started for a replay, so that a recorder that goes live fails."""
        arguments = [workload.to_argument(), self.provider_port, first_call]
        command = [sys.executable, "-m", workload.PROVIDER, *arguments]
        return serving(command, self.provider_port)

    def _run_agent(self, agent: Agent, origin: str, wrapper: Command = ()) -> Outcome:
        variables = {
            "OPENAI_BASE_URL": f"{origin}/v1",
            "ANTHROPIC_BASE_URL": origin,
            "GOOGLE_GEMINI_BASE_URL": origin,
            "OPENAI_API_KEY": API_KEY,
            "PLAYHEAD_STORE": str(self.recordings),
        }
        return self.run_agent(agent, variables, wrapper)

    def run_agent(self, agent: Agent, variables: dict[str, str], wrapper: Command = ()) -> Outcome:
        report_file = self.folder / "report.json"
        report_file.unlink(missing_ok=True)
        command = [*wrapper, *agent.command(report_file)]
        process = run(command, variables, watch_memory=self.watch_memory)
        report = json.loads(report_file.read_text())
        return Outcome(
            report["request_seconds"],
            seconds_until_agent_starts=report["started"] - process.launched,
            seconds_from_agent_start=process.exited - report["started"],
            peak_bytes=process.peak_bytes,
        )


class Playhead(Recorder):
    name = "Playhead"

    def record(self, agent: Agent, run_id: str = "bench") -> Outcome:
        with self._provider(agent.workload):
            return self._wrap(agent, "record", "--name", run_id)

    def replay(self, agent: Agent) -> Outcome:
        return self._wrap(agent, "replay", "bench")

    def fork(self, agent: Agent, first_live_call: int, *options: object) -> Outcome:
        with self._provider(agent.workload, first_live_call):
            return self._wrap(agent, "fork", "bench", *options)

    def tape_bytes(self) -> int:
        tape = self.folder / "tape.jsonl"
        self.command("export", "bench", "-o", tape)
        return tape.stat().st_size

    def command(self, *arguments: object, expected_status: int = 0) -> Process:
        variables = {"PLAYHEAD_STORE": str(self.recordings)}
        return run([PLAYHEAD, *arguments], variables, expected_status)

    def _wrap(self, agent: Agent, *arguments: object) -> Outcome:
        return self._run_agent(agent, self.provider_url, wrapper=[PLAYHEAD, *arguments, "--"])


class Peer(Recorder, ABC):
    """A recorder that runs as a server beside the agent."""

    def __init__(self, program: Path) -> None:
        super().__init__()
        self.program = program
        self.recordings.mkdir()

    @abstractmethod
    def arguments(self, recording: bool) -> Command: ...

    def record(self, agent: Agent) -> Outcome:
        with self._provider(agent.workload):
            return self._serve(agent, recording=True)

    def replay(self, agent: Agent) -> Outcome:
        return self._serve(agent, recording=False)

    def _serve(self, agent: Agent, recording: bool) -> Outcome:
        port = free_port()
        with serving([self.program, "-p", port, *self.arguments(recording)], port) as server:
            outcome = self._run_agent(agent, f"http://127.0.0.1:{port}")
        return replace(outcome, peak_bytes=server.peak_bytes)


class Aimock(Peer):
    name = "aimock"

    def arguments(self, recording: bool) -> Command:
        providers = ("openai", "anthropic", "gemini")
        urls = [word for name in providers for word in (f"--provider-{name}", self.provider_url)]
        mode = ["--record", *urls] if recording else ["--strict"]
        return ["-f", self.recordings, *mode]


class Mitmproxy(Peer):
    name = "mitmproxy"

    def arguments(self, recording: bool) -> Command:
        flows = self.recordings / "flows"
        proxy = ["-q", "--mode", f"reverse:{self.provider_url}", "--listen-host", "127.0.0.1"]
        offline = ["--set", "server_replay_extra=kill", "--set", "connection_strategy=lazy"]
        mode = ["-w", flows] if recording else ["-S", flows, *offline]
        # Otherwise it would read the user's own settings and write certificates beside them.
        return [*proxy, *mode, "--set", f"confdir={self.folder / 'settings'}"]


class StreamingMitmproxy(Mitmproxy):
    """By default mitmproxy holds a stream back until its end."""

    name = "mitmproxy, streaming"
    replays = False

    def arguments(self, recording: bool) -> Command:
        streaming = ["--set", "stream_large_bodies=3k", "--set", "store_streamed_bodies=true"]
        return [*super().arguments(recording), *streaming]
