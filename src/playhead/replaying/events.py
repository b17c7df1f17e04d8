"""What the replay machine answers, and the events that move it on."""

from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.compare.mismatch import Difference
from playhead.compare.renaming import Name
from playhead.model.lineage import Trail
from playhead.model.messages import Answer
from playhead.model.records import Call
from playhead.model.tape import ModelStep

RefusalKind: TypeAlias = Literal[
    "replay_divergence",
    "replay_exhausted",
    "not_recorded",
    "replay_live",
    "tool_unreadable",
    "tool_cancelled",
    "answer_unreadable",
    "outside_differs",
]


class Drift(Struct, frozen=True, array_like=True):
    """A tool's result that the agent sent in place of the recorded one."""

    step: int
    sent: bytes
    """The result's digest."""
    stem: bytes
    """Of the turn that held it."""
    piece: int | None
    """Which piece of a user message it was, if it was one."""
    names: tuple[Name, ...]
    is_noise: bool
    """It differs only in what is volatile."""


class Serve(Struct, frozen=True):
    """Answer from the tape."""

    step: ModelStep
    call: Call
    """The step's own call, or one of its failed attempts."""
    matched: bool = True
    edit: Answer | None = None
    again: bool = False
    """A retry of a request that was already answered."""
    after_edit: bool = False
    names: tuple[Name, ...] = ()


class Forward(Struct, frozen=True):
    """Ask the provider."""


class Refuse(Struct, frozen=True, omit_defaults=True, tag="refused"):
    kind: RefusalKind
    asked: str
    """The API or tool that was called."""
    step: int | None = None
    difference: Difference | None = None
    repeats: int | None = None
    """The served step that this request matches."""
    waits_for: int | None = None
    """The unserved step that must come before the one that this request matches."""
    key: bytes = b""
    volatile: tuple[str, ...] = ()
    """The kinds of value that would remove this difference if they were volatile."""
    clash: str | None = None
    """Why the volatile values cannot be renamed one to one."""
    ambiguous: bool = False
    """Several recorded providers were asked this, and nothing tells which one is meant."""
    in_result: bool = False
    """The difference would not count if tool results were not compared."""


Decision: TypeAlias = Serve | Forward | Refuse


class Served(Struct, frozen=True, omit_defaults=True, tag="served"):
    step: int
    at_ns: int
    matched: bool = True
    attempt: bool = False
    after_edit: bool = False
    trail: Trail | None = None
    names: tuple[Name, ...] = ()
    renamed: bool = False
    """The answer had volatile values renamed."""
    provider: str = ""
    drifts: tuple[Drift, ...] = ()


class Drifted(Struct, frozen=True, tag="drifted"):
    """For the results that a live request is the first to carry."""

    drifts: tuple[Drift, ...]


class WentLive(Struct, frozen=True, tag="live"):
    trail: Trail


class ToolServed(Struct, frozen=True, omit_defaults=True, tag="tool"):
    step: int
    by_cursor: bool
    names: tuple[Name, ...] = ()
    renamed: bool = False
    at_ns: int = 0


class Began(Struct, frozen=True, tag="began"):
    """A live call or a tool has started. It changes nothing, but fixes their order."""


class OutsideMade(Struct, frozen=True, omit_defaults=True, tag="outside"):
    fate: Literal["served", "live", "refused", "withheld"]
    call: int | None = None
    """Which of the tape's outside calls was served."""
    names: tuple[Name, ...] = ()
    denied: tuple[str, str] | None = None
    """The name of a call that was not sent, and the reason."""
    was_live: bool = False
    """It had been let out, and was then found to carry a marker."""


class OutsideKept(Struct, frozen=True, tag="outside_kept"):
    """An attached agent's machine has reported the answer to a live outside call."""

    order: int


class Stuck(Struct, frozen=True, tag="stuck"):
    """The agent only repeats a refused request, so whoever started it should end it."""


class Rewrote(Struct, frozen=True, tag="rewrote"):
    """A harness has asked for a live call's body, so it applies the fork's edits by itself."""


Event: TypeAlias = (
    Served
    | Drifted
    | Began
    | WentLive
    | ToolServed
    | OutsideMade
    | OutsideKept
    | Refuse
    | Stuck
    | Rewrote
)
