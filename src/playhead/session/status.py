"""How far a session has got, as a value. Reports and the API read nothing else of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from playhead.model.records import OutsideCall, Request
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.replaying.events import Refuse, Serve, Served
from playhead.session.refusals import Explanation


class Miss(NamedTuple):
    """A request that matched no step."""

    request: Request
    decision: Serve | Refuse


class ExplainedRefusal(NamedTuple):
    event: Refuse
    explanation: Explanation


class Denied(NamedTuple):
    """An outside call that was not sent."""

    fate: str
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.fate} {self.name}: {self.reason}"


@dataclass
class Observations:
    """What one process has seen of a session, beside the events that all of them share."""

    calls: int = 0
    tools_run: Counter[str] = field(default_factory=Counter)
    """The marked functions that ran for real."""
    key_variables: set[str] = field(default_factory=set)
    """Those that the agent took its keys from."""
    problems: dict[str, None] = field(default_factory=dict)
    """Calls that were turned away for a reason other than the tape, so are in no run."""
    outages: dict[str, bool] = field(default_factory=dict)
    """Each with whether the connection was refused."""
    misses: list[Miss] = field(default_factory=list)
    outside: Counter[str] = field(default_factory=Counter)
    """How many outside calls were "served", and how many went "live"."""
    denied: Counter[Denied] = field(default_factory=Counter)
    sent_again: dict[str, None] = field(default_factory=dict)
    """The replayed logins that Playhead sent again, since a live call needed their credential."""
    tunnelled: dict[str, str] = field(default_factory=dict)
    """The hosts whose calls a recording could not see, each with the cause."""
    ended: bool = False
    """Playhead ended the agent, which only repeated a refused request."""

    @property
    def login_notices(self) -> list[str]:
        return [f"sent {name} again, for a live call's credential." for name in self.sent_again]


@dataclass(frozen=True, kw_only=True)
class Status:
    tape: Tape
    served: list[ModelStep]
    """With the calls that a served tool had made."""
    asked: list[Served]
    """The model calls that the agent itself made and was served, in order."""
    owed: list[Step]
    refusals: list[ExplainedRefusal]
    renamed: list[int]
    """The steps whose answers or results had volatile values renamed."""
    drifted: list[int]
    """The tool steps whose results were not the recorded ones, apart from volatile values."""
    tools_served: frozenset[ToolStep]
    tools_unasked: list[ToolStep]
    """The calls of marked tools that were neither asked for nor made by a served tool."""
    inside_tools: dict[Step, ToolStep]
    """The steps that a served tool had made, each with that tool."""
    unseen_edits: list[ToolStep]
    """The edited results that the agent was due, and that neither it nor a model has had."""
    markers_served: list[str]
    """The sources of the secrets that the agent was given a marker for."""
    unasked_writes: list[tuple[ToolStep, OutsideCall]]
    seen: Observations

    @property
    def remaining(self) -> int:
        return len(self.tape.model_steps) - len(self.served)
