"""What a run adds up to."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from playhead.model.figures import count, dollars, named_steps
from playhead.model.records import Source
from playhead.model.runs import AtLeast, Cost, Summary
from playhead.model.tape import ModelStep, Tape
from playhead.profiles.steps import task_of
from playhead.providers.pricing import cost_usd
from playhead.views.step_texts import step_texts

_INPUT_SHOWN = 200


class Spend(NamedTuple):
    """A total is None if any step that was billed leaves its share unknown."""

    tokens: int | None
    cost_usd: float | None
    at_least: AtLeast | None = None


def spend(tape: Tape, steps: Iterable[ModelStep]) -> Spend:
    tokens: list[int | None] = []
    costs: dict[int, float | None] = {}
    unmetered = False
    for step in steps:
        answer = step.provider_answer
        if answer.usage or (step.call.response.ok and _is_metered(step)):
            tokens.append(answer.usage.total if answer.usage else None)
            costs[step.index] = cost_usd(step, answer, tape.info.start_ns)
        else:
            unmetered = True
    if unmetered and not tokens:
        return Spend(None, None)
    return added_up(tokens, list(costs.items()))


def added_up(tokens: Sequence[int | None], costs: Sequence[tuple[int, float | None]]) -> Spend:
    """Each cost comes with its step's index."""
    unknown = tuple(index for index, cost in costs if cost is None)
    known = round(sum((cost or 0 for _, cost in costs), 0.0), 10)
    return Spend(
        None if None in tokens else sum(filter(None, tokens)),
        None if unknown else known,
        AtLeast(known, unknown) if known and unknown else None,
    )


def cost_of(tape: Tape, source: Source) -> Cost:
    total = spend(tape, (step for step in tape.model_steps if step.source == source))
    return Cost(total.cost_usd, total.at_least)


def cost_text(
    total: Spend | Summary | Cost, unknown: str = "unknown cost", brief: bool = False
) -> str:
    """`brief` is for a table's cell."""
    if total.at_least is None:
        return dollars(total.cost_usd, unknown)
    known, steps = dollars(total.at_least.cost_usd), named_steps([*total.at_least.unknown_steps])
    return (
        f"\N{GREATER-THAN OR EQUAL TO}{known}" if brief else f"at least {known} ({steps} unknown)"
    )


def _is_metered(step: ModelStep) -> bool:
    envelope = step.request.envelope
    counts = "token" in envelope.api.name.lower()
    return envelope.api.conversational or (bool(envelope.model) and not counts)


def summarise(tape: Tape) -> Summary:
    if tape.stored_summary:
        return tape.stored_summary
    info, records = tape.info, tape.records
    total = spend(tape, tape.model_steps) if tape.model_steps else Spend(None, None)
    start = min((record.start_us for record in records), default=0)
    end = max((record.start_us + record.duration_us for record in records), default=0)
    return Summary(
        run=info.run,
        trace_id=info.trace_id,
        steps=len(tape.steps),
        tokens=total.tokens,
        cost_usd=total.cost_usd,
        at_least=total.at_least,
        duration_ns=(end - start) * 1000,
        errors=sum(step.failed for step in tape.steps),
        outcome=info.outcome,
        start_ns=info.start_ns,
        input=task_of(tape)[:_INPUT_SHOWN].replace("\0", ""),
        parent=info.fork.parent if info.fork else None,
        stale_steps=stale_steps(tape),
        outside_calls=len(tape.outside),
        paid=cost_of(tape, "live") if info.fork else None,
        saved=cost_of(tape, "recorded") if info.fork else None,
    )


def extent(summary: Summary) -> str:
    outside = f", {count(summary.outside_calls, 'outside call')}" if summary.outside_calls else ""
    return count(summary.steps, "step") + outside


def stale_steps(tape: Tape) -> int:
    return sum(step.call.stale for step in tape.model_steps)


def searchable_texts(tape: Tape) -> Iterator[str]:
    return (text for _, texts in step_texts(tape) for text in texts)


class Page(Struct, frozen=True):
    runs: list[Summary]
    next_cursor: str | None


class SpansAdded(Struct, frozen=True):
    runs: list[Summary]
    """Those that are new or have grown."""
    rejected: int
    why: str
