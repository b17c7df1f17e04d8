"""Comparing two runs without the noise of their agents."""

from collections.abc import Iterable

from playhead.compare.run_diff import Comparison
from playhead.model.tape import Tape
from playhead.profiles.loading import agent_of, memory_kinds, profile_of, usual_kinds


def compare_runs(
    a: Tape, b: Tape, ignore: Iterable[str] = (), volatile: Iterable[str] = ()
) -> Comparison:
    volatile = (*volatile, *usual_kinds(a), *usual_kinds(b))
    settings = {agent.order_setting for agent in map(agent_of, (a, b)) if agent}
    for tape in (a, b):
        if profile := profile_of(tape):
            kinds = profile.kinds(has_same_setting=len(settings) == 1)
            kinds += memory_kinds(profile, agent_of(tape))
            ignore, volatile = (*ignore, *profile.ignore), (*volatile, *kinds)
    return Comparison(a, b, ignore, volatile)
