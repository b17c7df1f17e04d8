"""What a model step asked, and which of it is new."""

from collections.abc import Sequence
from typing import NamedTuple

from playhead.compare.plain import system_parts
from playhead.model.history import Entry, History
from playhead.model.messages import Part
from playhead.model.records import Request, Setup
from playhead.model.tape import ModelStep


class NewInRequest(NamedTuple):
    setup: Setup
    system: tuple[Part, ...]
    """Empty if the baseline had the same."""
    new_tools: bool
    new_parameters: bool
    new: list[Entry]
    earlier: int
    """How many other messages there are."""


def new_in_request(step: ModelStep, baseline: ModelStep | None) -> NewInRequest:
    request = step.call.sent
    before = baseline.call.sent if baseline else None
    setup, history, system = request.envelope.setup(), request.history, system_of(request)
    old_setup = before.envelope.setup() if before else Setup()
    new = _new_entries(step, before.history if before else History())
    return NewInRequest(
        setup,
        () if before and system == system_of(before) else system,
        bool(setup.tools) and setup.tools != old_setup.tools,
        setup.parameters != old_setup.parameters,
        new,
        len(history) - len(history.system) - len(new),
    )


def system_of(request: Request) -> tuple[Part, ...]:
    return request.envelope.setup().system + system_parts(request.history)


def _new_entries(step: ModelStep, before: History) -> list[Entry]:
    history = step.call.sent.history
    # A history that extends the baseline's shares its first `keep` messages: skip those.
    shared = history.keep if history.parent is before else 0
    start = max(min(shared, len(history) - 1), len(history.system))
    known = {entry.digest for entry in before.entries(shared)}
    echoed, fresh_from = _answer_and_reply(step, history)
    return [
        entry
        for at, entry in enumerate(history.entries(start), start)
        if at not in echoed and (at >= fresh_from or entry.digest not in known)
    ]


def _answer_and_reply(step: ModelStep, history: History) -> tuple[Sequence[int], int]:
    """The positions that repeat the parent's answer, and the one from which all are new."""
    turn = history.recent[-1] if history.recent else None
    if turn is None or step.parent is None or not turn.entries[0].from_model:
        return (), len(history) - 1
    reply = turn.start + sum(entry.from_model for entry in turn.entries)
    unchanged = turn.echo() == step.parent.answer.message.echo() and reply < len(history)
    return range(turn.start, reply) if unchanged else (), turn.start
