"""Comparing two runs without the noise of their agents."""

from collections.abc import Iterable

from playhead.compare.run_diff import Comparison
from playhead.model.tape import Tape
from playhead.profiles.loading import profile_of, usual_kinds


def compare_runs(
    a: Tape, b: Tape, ignore: Iterable[str] = (), volatile: Iterable[str] = ()
) -> Comparison:
    volatile = (*volatile, *usual_kinds(a), *usual_kinds(b))
    for profile in filter(None, map(profile_of, (a, b))):
        ignore, volatile = (*ignore, *profile.ignore), (*volatile, *profile.kinds)
    return Comparison(a, b, ignore, volatile)
