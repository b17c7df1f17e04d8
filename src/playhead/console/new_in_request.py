"""What a model step asked, and which of it is new."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from playhead.compare.plain import system_parts
from playhead.model.figures import count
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
    removed: str
    """A sentence on what the baseline had and this request lacks, if there is any."""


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
        _removed(step, baseline) if baseline else "",
    )


def system_of(request: Request) -> tuple[Part, ...]:
    return request.envelope.setup().system + system_parts(request.history)


def _removed(step: ModelStep, baseline: ModelStep) -> str:
    request, before = step.call.sent, baseline.call.sent
    history, old, envelope = request.history, before.history, request.envelope
    if envelope.previous_answer or envelope.conversation:
        return ""  # The provider holds the earlier messages.
    shared = history.keep if history.parent is old else 0
    had, has = (
        Counter(entry.digest for entry in each.entries(max(shared, len(each.system))))
        for each in (old, history)
    )
    gone, held = (had - has).total(), len(old) - len(old.system)
    # A summary may replace a whole conversation. A call of its own has removed nothing.
    restarts = held > 1 and system_of(request) == system_of(before)
    if step.parent is None and gone == held and not restarts:
        return ""
    lost = {
        f"{gone:,} of its {count(held, 'message')}": gone,
        "its system prompt": system_of(before) and not system_of(request),
        "its tools": before.envelope.setup().tools and not envelope.setup().tools,
    }
    named = ", ".join(what for what, is_lost in lost.items() if is_lost)
    return named and f"Removed or rewritten since step {baseline.index}: {named}."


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
