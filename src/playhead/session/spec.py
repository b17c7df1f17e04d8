"""What a session is to do. Every shell describes a recording, a replay or a fork this way."""

from collections.abc import Sequence
from typing import Literal, Self, TypeAlias

from msgspec import Struct, field, structs

from playhead.model.errors import UsageError
from playhead.model.runs import Origin, RunInfo, Trial, new_run
from playhead.model.tape import Tape
from playhead.providers.fields import new_id
from playhead.replaying.edits import AnswerEdit, Plan, ResultEdit
from playhead.session.fork_rewriter import Overrides, check_can_go_live
from playhead.session.forks import ForkRequest, as_json

Mode: TypeAlias = Literal["strict", "loose"]
Results: TypeAlias = Literal["strict", "recorded"]


class RunSpec(Struct, frozen=True, kw_only=True):
    """As it is made, a replay. Its methods turn it into the other kinds of run."""

    mode: Mode = "strict"
    ignore: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    paced: bool = False
    results: Results | None = field(default=None, name="tool_results")
    """None for the default of this kind of run."""
    bypass: tuple[str, ...] = ()
    """The hosts and MCP servers whose calls are left alone."""
    allow_writes: tuple[str, ...] = ()
    """Where writes past the cut are sent for real."""
    answer_edits: tuple[AnswerEdit, ...] = field(default=(), name="answers")
    result_edits: tuple[ResultEdit, ...] = field(default=(), name="results")
    live_after: int | None = None
    """The last step to serve. None if no call may go live."""
    repairs: bool = False
    """Each request that still matches is served, and any other goes live."""
    overrides: Overrides = Overrides()
    writes: RunInfo | None = None
    """The new run. None for a replay."""

    @property
    def loose(self) -> bool:
        return self.mode == "loose"

    @property
    def compares_results(self) -> bool:
        is_fork = self.fork is not None and not self.repairs
        return (self.results or ("recorded" if is_fork else "strict")) == "strict"

    @property
    def is_live(self) -> bool:
        return self.live_after is not None

    @property
    def fork(self) -> Origin | None:
        return self.writes.fork if self.writes else None

    def plan(self, tape: Tape) -> Plan | None:
        if self.repairs:
            return Plan.repairing(tape)
        edits: list[AnswerEdit | ResultEdit] = [*self.answer_edits, *self.result_edits]
        return Plan(tape, edits, self.live_after) if self.writes else None

    def adding(self, ignore: Sequence[str] = (), volatile: Sequence[str] = ()) -> Self:
        ignore, volatile = (*self.ignore, *ignore), (*self.volatile, *volatile)
        return structs.replace(self, ignore=ignore, volatile=volatile)

    def recording(self, name: str | None) -> Self:
        writes = structs.replace(new_run(name), misses_outside=True)
        return structs.replace(self, live_after=-1, writes=writes)

    def repairing(self, tape: Tape) -> Self:
        return structs.replace(self, repairs=True, live_after=len(tape.steps) - 1, writes=tape.info)

    def forked(
        self,
        tape: Tape,
        edits: Sequence[AnswerEdit | ResultEdit],
        live_after: int | None,
        overrides: Overrides,
        name: str | None,
    ) -> Self:
        """Raises UsageError for a fork that cannot be made of this tape."""
        plan, parent = Plan(tape, edits, live_after), tape.info
        _check_overrides(tape, live_after, overrides)
        origin = Origin(
            id=new_id("fork_"),
            parent=parent.run,
            step=plan.cut,
            live_after=live_after,
            edits=len(edits),
            ancestors=parent.lineage,
            model=overrides.model,
        )
        return structs.replace(
            self,
            answer_edits=tuple(edit for edit in edits if isinstance(edit, AnswerEdit)),
            result_edits=tuple(edit for edit in edits if isinstance(edit, ResultEdit)),
            live_after=live_after,
            overrides=overrides,
            writes=structs.replace(new_run(name), fork=origin, misses_outside=parent.holds_writes),
        )

    def forked_at(self, tape: Tape, asked: ForkRequest, name: str | None = None) -> Self:
        return self.forked(tape, *asked.edits_and_live_point(tape), asked.overrides, name)

    def as_trial(self, trial: Trial) -> Self:
        assert self.writes is not None
        return structs.replace(self, writes=self.writes.as_trial(trial))


def _check_overrides(tape: Tape, live_after: int | None, overrides: Overrides) -> None:
    if live_after is None:
        if overrides != Overrides():
            raise UsageError(
                "A model or system prompt changes only live calls. Drop it, or let the fork go"
                " live."
            )
        return
    as_json(list(overrides), "model or system prompt")
    if overrides.model is not None and not overrides.model.strip():
        raise UsageError("The model's name is empty. Name one, or leave it out.")
    check_can_go_live(tape, live_after, overrides)
