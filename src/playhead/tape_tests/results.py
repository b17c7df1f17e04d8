"""How one case went. It passes between processes as JSON, and holds no secret."""

from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.compare.mismatch import Difference
from playhead.runner.unfiltered import Unfiltered
from playhead.tape_tests.changes import RequestChange

Status: TypeAlias = Literal[
    "passed", "divergence", "incomplete", "overrun", "exit", "timeout", "missing", "error"
]
MISMATCHES = ("divergence", "incomplete", "overrun")


class CaseVerdict(Struct, frozen=True):
    status: Status = "passed"
    message: str = ""
    difference: Difference | None = None
    advice: str = ""
    title: str = ""
    """Of its cause, where the status and the difference do not tell it."""


class SentRequest(Struct, frozen=True):
    step: int
    path: str
    body: str
    key: str
    """Equal for two requests that ask the same."""
    changes: list[str]
    """The keys of all that differs from the step."""


class Revision(Struct, frozen=True):
    """What a tape must take for a test to pass with the recorded answers."""

    of: str
    """The digest of the tape that the test ran against."""
    requests: list[SentRequest]
    dropped: list[int]
    """The steps that were not asked for."""


class ChangedAnswer(Struct, frozen=True):
    """What the model said at a step, before and after. None where the step is not there."""

    step: int
    old: str | None
    new: str | None


class Written(Struct, frozen=True):
    is_new: bool
    changed: bool
    live_calls: int
    cost_usd: float | None
    decisions: list[ChangedAnswer]
    holds_error: bool
    at_least_usd: float = 0
    """Where `cost_usd` is unknown: that of the steps whose cost is known."""


class CaseResult(Struct, kw_only=True, omit_defaults=True):
    name: str
    tape: str
    """A file's absolute path, or a stored run's id."""
    status: Status
    message: str = ""
    difference: Difference | None = None
    advice: str = ""
    title: str = ""
    seconds: float = 0
    steps: int = 0
    stale_steps: int = 0
    renamed_steps: list[int] = []
    """Those whose answers had volatile values renamed."""
    real_tools: list[str] = []
    """The tools that the tape did not answer, and so were left to the agent."""
    unsure_tools: list[str] = []
    """Those of them that were asked for, but that the tape shows no result of."""
    passes_outside: bool = False
    """The tape did not record outside calls, so those of its tools are sent for real."""
    outside_served: int = 0
    notices: list[str] = []
    unfiltered: Unfiltered | None = None
    output: str = ""
    """The end of what a failed command printed."""
    changes: list[RequestChange] = []
    volatile: tuple[str, ...] = ()
    """The kinds under which the changes were found."""
    variables: dict[str, str] = {}
    """The environment variables that stood in the refused request."""
    can_drop_steps: bool = False
    """It failed only for steps that it left unasked."""
    revision: Revision | None = None
    written: Written | None = None
    suspected: dict[str, str] = {}
    """Kinds that are not volatile but look it, each with the reason."""
