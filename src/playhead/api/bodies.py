"""The bodies that the HTTP API takes and gives. The server and its client share them.

Replies that the commands print too, such as a tape or a diff, are in `views`.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, field

from playhead.compare.mismatch import Difference
from playhead.model.gaps import GapSummary
from playhead.model.names import LONGEST_NAME
from playhead.model.records import Response
from playhead.model.runs import DirectCall, Origin, Outcome, RunInfo, Summary, TrialVerdict
from playhead.providers.registry import PROVIDERS
from playhead.session.spec import Mode as Mode
from playhead.session.spec import Results as Results
from playhead.views.runs import LiveCalls

Name = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)]
StepNumber = Annotated[int, Meta(ge=0, le=2**31)]
# A regular expression from a caller could take any time to run.
VolatileKind = Literal["date", "time", "uuid", "path", "duration"]


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends: a misspelt field is an error. A reply is a plain `Struct`, so that an
    older client can read a newer server's."""


class Edit(Body, frozen=True):
    """Has one of `response` and `tool_result`. Null is a result like any other."""

    step: StepNumber
    response: Any = UNSET
    tool_result: Any = UNSET


class NewReplay(Body, frozen=True):
    run: Name
    mode: Mode = "strict"
    ignore: Annotated[list[Name], Meta(max_length=100)] = []
    edits: list[Edit] = []
    live_after: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    """The last step to replay; -1 for none."""
    live: bool = False
    """The server makes the live calls, not the caller."""
    model: Name | None = None
    system: str | None = None
    save: bool = False
    """Keep the fork as a run, if the key may. A fork with `live` is always kept."""
    name: Name | None = None
    volatile: list[VolatileKind] = []
    results: Results = "strict"

    @property
    def is_fork(self) -> bool:
        return bool(self.edits) or self.live_after is not None


class NewRecording(Body, frozen=True):
    run: Name | None = None


class BaseUrls(Struct, frozen=True):
    """Paths, to be put after the server's URL."""

    openai: str
    anthropic: str
    gemini: str

    @classmethod
    def of(cls, replay_id: str) -> "BaseUrls":
        base = f"/v1/replays/{replay_id}"
        urls = {each.name: f"{base}/{each.name}{each.suffix}" for each in PROVIDERS}
        return cls(*(urls[name] for name in cls.__struct_fields__))


class ForkMade(Struct, frozen=True):
    id: str
    parent: str
    step: int
    edits: list[Edit]
    live_after: int | None
    attributes: dict[str, str | int]
    """For the spans of an agent that is traced."""
    run: str | None
    """The run that the fork is kept as; None if it is not kept."""
    trace_id: str | None = None
    """That run's."""


class ReplayMade(Struct, frozen=True, omit_defaults=True):
    id: str
    run: str
    mode: Mode
    steps: int
    llm_steps: int
    expires_at_ns: int
    unreadable_tool_steps: list[int]
    base_urls: BaseUrls
    fork_id: str | None = None
    fork: ForkMade | None = None
    gaps: list[GapSummary] = []
    """What the run's trace lacks."""
    holds_writes: bool = False
    """A replay is to send none of the agent's writes. False only for the oldest runs."""
    must_attach: bool = False
    """The run has outside calls or a workspace. With `base_urls` alone, its tools act again."""


class RecordingMade(Struct, frozen=True):
    id: str
    run: str
    expires_at_ns: int
    base_urls: BaseUrls
    trace_id: str


class Diverged(Struct, frozen=True):
    step: int | None
    difference: Difference | None
    message: str


class CallServed(Struct, frozen=True):
    step: int
    matched: bool
    at_ns: int
    renamed: bool = False
    """The answer had volatile values renamed."""


class DeniedCall(Struct, frozen=True):
    fate: str
    """`refused` or `withheld`."""
    name: str
    reason: str
    times: int


class UnaskedWrite(Struct, frozen=True):
    step: int
    name: str


class OutsideStatus(Struct, frozen=True):
    """A server hears only of an attached agent's outside calls."""

    served: int = 0
    live: int = 0
    denied: list[DeniedCall] = []
    unasked_writes: list[UnaskedWrite] = []
    """The recorded writes of the tools that the agent was given, which have not come here.
    Empty if results are not compared."""


class ReplayStatus(Struct, frozen=True):
    id: str
    run: str
    mode: Mode
    served: int
    remaining: int
    owed: list[int]
    """The model steps and marked tools that are still to be asked for; in a fork, to the cut."""
    diverged: Diverged | None
    exhausted_calls: int
    calls: list[CallServed]
    expires_at_ns: int
    masked: list[str] = []
    """The sources of the secrets for which an answer or a tool result held a marker."""
    drifted: list[int] = []
    """The tool steps whose results were not the recorded ones, and were not compared."""
    live: LiveCalls | None = None
    """Only for a fork."""
    outside: OutsideStatus = field(default_factory=OutsideStatus)


class OpenReplay(Struct, frozen=True):
    id: str
    kind: Literal["replay", "fork", "recording"]
    run: str
    """The run that it replays, or records."""
    mode: Mode
    kept_as: str | None
    key_id: str | None
    """The key that made it."""
    expires_at_ns: int


class OpenReplays(Struct, frozen=True):
    replays: list[OpenReplay]


class Rewrite(Body, frozen=True):
    path: Annotated[str, Meta(min_length=1, max_length=2000)]
    body: dict[str, Any]


class LiveCall(Body, frozen=True):
    """A call that a client made past the live point. The bodies are base64."""

    provider: Literal["openai", "anthropic", "gemini"]
    path: Annotated[str, Meta(pattern=r"^/[!-~]*$", max_length=2000)]
    request: bytes
    """As the agent sent it, before `rewrite`."""
    status: Annotated[int, Meta(ge=200, le=599)] | None
    response: bytes = b""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    request_type: Annotated[str, Meta(pattern=r"^[ -~]*$", max_length=200)] = ""
    response_type: Annotated[str, Meta(pattern=r"^[ -~]*$", max_length=200)] = ""
    duration_ms: Annotated[float, Meta(ge=0, le=10**9)] = 0
    cut: Literal["agent", "provider"] | None = None
    retry: bool = False


class Attachment(Struct, frozen=True):
    """What a process must know of a replay to take its agent's outside calls."""

    run: RunInfo
    outside_calls: int
    volatile: tuple[str, ...]
    fork: Origin | None
    forwards: bool
    """The server makes the fork's live calls."""


class OutsideAsked(Body, frozen=True):
    tape: str
    """A tape file with the one call, so that it is masked and checked as a stored one is."""
    shell: Literal["cli", "python"]
    """In whose words to give advice."""
    allow_writes: Annotated[list[Name], Meta(max_length=100)] = []


class OutsideTicket(Body, frozen=True):
    """A live outside call's place in its fork."""

    order: Annotated[int, Meta(ge=0, le=2**53)]
    start_us: Annotated[int, Meta(ge=0, le=2**53)]


class OutsideAnswer(Struct, frozen=True, omit_defaults=True):
    """Has a `ticket` if the caller is to send the call, and otherwise a `response`."""

    ticket: OutsideTicket | None = None
    response: Response | None = None
    call: int | None = None
    """Which of the tape's outside calls was served."""
    denial: str = ""


class OutsideDone(Body, frozen=True):
    ticket: OutsideTicket
    tape: str
    """As it was asked, now with its answer."""


class News(Struct, frozen=True):
    known: int
    """How many events the replay has had."""
    is_stuck: bool
    """One of the new ones says that the agent only repeats a refused request."""
    has_harness: bool
    """One says that the caller makes the fork's live calls, with its edits."""


class End(Body, frozen=True):
    outcome: Outcome
    keys: Annotated[list[Name], Meta(max_length=100)] = []
    """The variables that the agent took its keys from."""
    discard_if_empty: bool = False
    """Remove the run if it has no step, and so free its name."""
    verdict: TrialVerdict | None = None
    """For a trial."""
    stopped: Annotated[str, Meta(max_length=2000)] | None = None
    """For a try: why it did not send all of its steps."""
    direct_calls: tuple[DirectCall, ...] = ()
    """The calls that the agent's programs made past the proxy."""
    privileged: tuple[Annotated[str, Meta(max_length=200)], ...] = ()
    """Those of its programs that gained rights."""


class Trials(Struct, frozen=True):
    trials: list[RunInfo]


class SessionSubject(Body, frozen=True, tag="session", tag_field="kind"):
    session_id: Name


class TraceSubject(Body, frozen=True, tag="trace", tag_field="kind"):
    trace_id: Annotated[
        str, Meta(pattern=r"^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}$")
    ]


class ProjectSubject(Body, frozen=True, tag="project", tag_field="kind"):
    pass


class NewErasure(Body, frozen=True):
    subject: SessionSubject | TraceSubject | ProjectSubject


class Goldens(Struct, frozen=True):
    runs: list[Summary]


class Erasure(Struct, frozen=True):
    id: str
    runs: list[str]
