"""What is known of a run as a whole: its name, where it came from, and what it adds up to."""

from __future__ import annotations

import secrets
import time
from typing import Annotated, Literal, TypeAlias
from uuid import uuid4

from msgspec import Meta, Struct, structs

from playhead.model.files import Workspace
from playhead.model.values import JsonObject

Outcome: TypeAlias = Literal["success", "failure", "unknown"]

TRY_NAME = "^try-[0-9a-f]{8}$"


class Ancestor(Struct, frozen=True, array_like=True):
    run: str
    trace_id: str
    """It outlives the name, which another run may take."""


class Spent(Struct, frozen=True):
    """On live calls."""

    calls: Annotated[int, Meta(ge=0, le=10**9)] = 0
    usd: Annotated[float, Meta(ge=0, le=10**9)] = 0.0
    estimated: bool = False
    """`usd` holds an estimate for a call whose usage or price is unknown."""

    def __add__(self, other: Spent) -> Spent:
        estimated = self.estimated or other.estimated
        return Spent(self.calls + other.calls, self.usd + other.usd, estimated)

    @property
    def known_usd(self) -> float | None:
        return None if self.estimated else round(self.usd, 10)


class TrialVerdict(Struct, frozen=True):
    passed: bool | None
    """None if the trial says nothing about the agent."""
    spent: Spent


class Trial(Struct, frozen=True, omit_defaults=True):
    """Marks a fork that is one of many in an experiment."""

    experiment: Annotated[str, Meta(pattern=r"^[0-9a-f-]{1,64}$")]
    kind: Literal["blame", "edited", "unedited"]
    verdict: TrialVerdict | None = None
    """Stored with the run's end, so a trial that was killed has none."""


class Tried(Struct, frozen=True, omit_defaults=True):
    """What a try set out to do."""

    steps: int
    """How many it was to send."""
    overrides: JsonObject
    """As the playground's route takes them, masked."""
    otel_trace_id: str | None = None
    stopped: str | None = None
    """Why it did not send them all. Stored with the run's end."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a fork came from."""

    id: str
    parent: str
    step: int
    """The cut."""
    live_after: int | None
    edits: int = 0
    ancestors: tuple[Ancestor, ...] = ()
    """The parent comes last."""
    model: str | None = None
    is_try: bool = False
    """Made by the playground: each call stands alone, on the parent's history."""
    trial: Trial | None = None
    tried: Tried | None = None


class DirectCall(Struct, frozen=True, order=True, omit_defaults=True):
    """A program's own HTTP connections, which met neither a hook nor the proxy."""

    program: Annotated[str, Meta(max_length=200)]
    to: Annotated[str, Meta(max_length=300)]
    """The host, with its port unless that is a random one."""
    by: Literal["agent", "tool", "older"] = "agent"
    """A marked tool started the program, or it is older than the block."""


class RunInfo(Struct, frozen=True, omit_defaults=True):
    run: str
    trace_id: str
    start_ns: int
    outcome: Outcome = "unknown"
    upstreams: tuple[str, ...] = ()
    """The extra base-URL variables that the recording redirected."""
    keys: tuple[str, ...] = ()
    """The variables that the agent took its keys from."""
    fork: Origin | None = None
    imported_from: str = ""
    """A digest of the path of the cassette or HAR file that it was read from."""
    teardown: int = 0
    """In a test's tape: how many of the last model steps were asked while it was torn down."""
    teardown_tools: int | None = None
    """The same for its calls of marked tools, if it has any and the tape says."""
    captures_outside: bool = False
    """It holds the agent's outside calls. Where a run does not, its replays let them pass."""
    misses_outside: bool = False
    """A server or a trace made it, which see none. Its replays let only the reads pass."""
    direct_calls: tuple[DirectCall, ...] = ()
    """What the run lacks, and whatever runs it again must prevent."""
    privileged: tuple[Annotated[str, Meta(max_length=200)], ...] = ()
    """The programs that gained rights, as `sudo` does. Nothing is known of their calls."""
    workspace: Workspace | None = None
    exit_code: int | None = None
    """Of an agent that Playhead started, as a shell gives it."""
    error_output: str | None = None
    """If that is not 0: the masked end of its standard error, unless that was a terminal."""

    @property
    def holds_writes(self) -> bool:
        """Its replays send none. Only a run from before outside calls were recorded does."""
        return self.captures_outside or self.misses_outside

    @property
    def in_teardown(self) -> tuple[int, int | None]:
        return self.teardown, self.teardown_tools

    @property
    def lineage(self) -> tuple[Ancestor, ...]:
        """Its ancestors and then itself, which are the ancestors of a run made from it."""
        older = self.fork.ancestors if self.fork else ()
        return (*older, Ancestor(self.run, self.trace_id))

    @property
    def trial(self) -> Trial | None:
        return self.fork.trial if self.fork else None

    @property
    def tried(self) -> Tried | None:
        return self.fork.tried if self.fork else None

    def stopped_by(self, cause: str | None) -> RunInfo:
        if self.fork is None or self.fork.tried is None:
            return self
        tried = structs.replace(self.fork.tried, stopped=cause)
        return structs.replace(self, fork=structs.replace(self.fork, tried=tried))

    def as_trial(self, trial: Trial) -> RunInfo:
        assert self.fork is not None
        return structs.replace(self, fork=structs.replace(self.fork, trial=trial))

    def judged(self, verdict: TrialVerdict) -> RunInfo:
        assert self.trial is not None
        return self.as_trial(structs.replace(self.trial, verdict=verdict))


class AtLeast(Struct, frozen=True):
    cost_usd: float
    unknown_steps: tuple[int, ...]


class Cost(Struct, frozen=True):
    cost_usd: float | None
    at_least: AtLeast | None = None


class Summary(Struct, frozen=True):
    run: str
    trace_id: str
    steps: int
    tokens: int | None
    cost_usd: float | None
    duration_ns: int
    errors: int
    outcome: Outcome
    start_ns: int
    input: str
    """The start of the first model call's last user message."""
    parent: str | None
    stale_steps: int = 0
    """How many answers were given before a change to their question."""
    outside_calls: int = 0
    at_least: AtLeast | None = None
    """Where `cost_usd` is unknown, but some steps' cost is known."""
    paid: Cost | None = None
    saved: Cost | None = None
    """Only for a fork: what its live calls cost, and what its replayed ones had cost."""


def new_run(name: str | None, prefix: str = "run") -> RunInfo:
    return RunInfo(
        f"{prefix}-{secrets.token_hex(4)}" if name is None else name, str(uuid4()), time.time_ns()
    )
