"""What a fork is about to do with the writes that its run made past the cut."""

import math

from playhead.model.tape import Tape
from playhead.replaying.outside import is_named
from playhead.session.refusals import Shell, option_text
from playhead.session.spec import RunSpec

_NAMES_TOLD = 10


def writes_ahead(tape: Tape, spec: RunSpec, shell: Shell) -> list[str]:
    """Notices for before the agent starts."""
    if spec.fork is None or spec.repairs or (last := spec.live_after) is None:
        return []
    first_live = next((s.call.order for s in tape.model_steps if s.index > last), math.inf)
    allowed, bypassed = (
        {name.lower() for name in each} for each in (spec.allow_writes, spec.bypass)
    )
    is_sent: dict[str, bool] = {}
    for call in tape.outside:
        request, tool = call.request, tape.owners.get(call)
        is_ahead = tool.index > last if tool else call.order > first_live
        if request.writes and call.was_sent and is_ahead:
            is_sent[request.scope] = not allowed.isdisjoint(
                ["all", request.scope.lower()]
            ) or is_named(request.target, allowed | bypassed)
    notices = []
    if held := [name for name, sent in is_sent.items() if not sent]:
        notices.append(
            f"past the cut, {tape.info.run} wrote to {_some_of(held)}. The same writes are answered"
            " from the tape, and any other is withheld. To send them, use"
            f" {option_text(shell, 'allow-writes', *held[:_NAMES_TOLD])}."
        )
    if sent := [name for name, sent in is_sent.items() if sent]:
        notices.append(f"past the cut, writes to {_some_of(sent)} will be sent for real.")
    return notices


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_TOLD:,} more" if len(names) > _NAMES_TOLD else ""
    return ", ".join(names[:_NAMES_TOLD]) + more
