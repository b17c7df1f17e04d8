"""What a finished case has to show: the agent's edits, and the model's changed decisions."""

import os
from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

from playhead.compare import similarity
from playhead.compare.renaming import texts_in
from playhead.compare.schemas import order_is_known
from playhead.compare.volatile import Volatile
from playhead.model.figures import named_steps
from playhead.model.records import Request
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import encode, parse
from playhead.profiles.diffing import compare_runs
from playhead.providers.reader import request_body
from playhead.replaying.events import Refuse, Serve
from playhead.runner.agent_run import AgentRun
from playhead.secrets.masker import MARKER_START, Masker, hide_suspects
from playhead.session.status import Miss, Status
from playhead.tape_tests.changes import Differ, RequestChange
from playhead.tape_tests.results import ChangedAnswer
from playhead.views.steps import gist

_LONGEST_ANSWER = 300
_DATE_FORMS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"),
    *("%B %d, %Y", "%B %-d, %Y", "%b %d, %Y", "%b %-d, %Y", "%-d %B %Y", "%-d %b %Y"),
)


class Edit(NamedTuple):
    """A request that was sent in a step's place."""

    step: ModelStep
    changes: list[RequestChange]
    renamed: dict[str, str]
    """For each of its volatile values, the one that stood in that place."""


def acceptable_edit(agent_run: AgentRun, miss: Miss) -> Edit | None:
    # Playhead's own error in a prompt is no edit of the agent's.
    if agent_run.session.seen.denied and b"Playhead refused" in request_body(miss.request):
        return None
    return edit_in(agent_run, miss)


def edit_in(agent_run: AgentRun, miss: Miss) -> Edit | None:
    """None where the request was no edit of a step, or the step's own request is unknown."""
    session, step = agent_run.session, _edited_step(agent_run.tape, miss.decision)
    if step is None or (step.trace and not step.trace.exact) or step.request.envelope.blob:
        return None
    masker, reader = session.masker, session.reader

    def masked(request: Request) -> Request:
        envelope, body = request.envelope, masker.mask_json(request_body(request))
        return reader.read(
            envelope.upstream, envelope.method, masker.mask_text(envelope.path), body
        )

    order_counts = order_is_known(step.call, bool(agent_run.tape.info.imported_from))
    # Masking may teach the masker a secret, so it is repeated until that stops.
    known = -1
    while known < len(masker):
        known, got = len(masker), masked(miss.request)
        differ = Differ(
            masked(step.request),
            got,
            reader.parse_cache,
            agent_run.spec.ignore,
            agent_run.volatile,
            order_counts,
        )
        # What stands in a marker's place is no edit, and may be a secret that is learnt only now.
        changes = [
            change
            for change, _ in differ.changes
            if not (MARKER_START in change.old and masker.matches(change.old, change.new))
        ]
    for old, new in {(str(edit.old), str(edit.new)) for _, edit in differ.changes}:
        hide_suspects(old, new, masker.learn)
    # What may be a secret or a word can be neither written into a tape nor left out of it.
    if not changes or known < len(masker):
        return None
    return Edit(step, changes, differ.finder.hunks.renamed)


def _edited_step(tape: Tape, decision: Serve | Refuse) -> ModelStep | None:
    if isinstance(decision, Serve):
        return decision.step
    is_edit = (
        decision.kind == "replay_divergence"
        and decision.repeats is None
        and decision.waits_for is None
    )
    step = tape.steps[decision.step] if is_edit and decision.step is not None else None
    return step if isinstance(step, ModelStep) else None


def variables_in(request: Request, masker: Masker) -> dict[str, str]:
    """Those whose values the request holds, masked. The edit may have come from one of them."""
    text = "\0".join([request.envelope.path, *texts_in(parse(request_body(request)))])
    held = {name: masker.mask_text(value) for name, value in os.environ.items() if value in text}
    # A value that is only part of a secret is not masked by itself.
    masked = masker.mask_text(text)
    return {name: value for name, value in held.items() if value and value in masked}


def loose_mismatches(status: Status) -> Iterator[str]:
    """What would have failed a strict replay."""
    if unmatched := [served.step for served in status.asked if not served.matched]:
        yield f"in loose mode, {named_steps(unmatched)} answered another request than was recorded."
    if owed := [step.index for step in status.owed]:
        yield f"in loose mode, the agent never asked for {named_steps(owed)}."
    for refusal in status.refusals[:1]:
        yield f"in loose mode, {refusal.explanation.headline}"


def values_about_to_change(tape: Tape, volatile: Volatile) -> dict[str, str]:
    """Those that are as recorded now, but will not be tomorrow or on another machine."""
    requests = [step.request for step in tape.model_steps]
    pieces = {
        entry.raw for each in requests for entry in each.history.added if not entry.from_model
    }
    pieces.update(raw for each in requests for raw in each.envelope.fields.values())
    pieces.update(encode(call.request) for call in tape.outside)
    # A date that is part of a time is covered by that kind.
    text = Volatile([*volatile.kinds, "time"]).blank(b"\n".join(pieces).decode())
    days = date.today(), datetime.now(UTC).date()
    found = {}
    if today := next((t for d in days for t in map(d.strftime, _DATE_FORMS) if t in text), None):
        found["date"] = f"{today} is today's date"
    # A workspace's path is renamed without any setting.
    if not tape.info.workspace and len((here := Path.cwd()).parts) > 2 and str(here) in text:
        found["path"] = f"{here} is this machine's"
    return found


def changed_decisions(old: Tape, new: Tape, volatile: Volatile) -> Iterator[ChangedAnswer]:
    for aligned in compare_runs(old, new).aligned:
        sides = [
            None if at is None else t.steps[at] for t, at in ((old, aligned.a), (new, aligned.b))
        ]
        step = sides[1] or sides[0]
        if not isinstance(step, ModelStep) or (sides[1] and step.source != "live"):
            continue
        before, after = (gist(side) if side else None for side in sides)
        if volatile.blank(before or "") != volatile.blank(after or ""):
            yield ChangedAnswer(step.index, *_around_the_change(before, after))


def _around_the_change(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    shared = similarity.shared_start(old or "", new or "")
    start = shared - _LONGEST_ANSWER // 5 if shared > _LONGEST_ANSWER // 2 else 0

    def cut(text: str | None) -> str | None:
        stop = start + _LONGEST_ANSWER
        return text and "…" * bool(start) + text[start:stop] + "…" * (len(text) > stop)

    return cut(old), cut(new)
