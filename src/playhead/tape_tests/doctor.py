"""Finding the values that change on every run, by running the agent against its tapes.

A loose replay lets the agent go on past each difference, so one run shows them all. A strict one
then checks the proposal. Neither can go live.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.values import encode
from playhead.tape_tests.cases import NO_TAPE, TapeLocation
from playhead.tape_tests.probes import PROBE_VARIABLE, Probe
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.suite import Suite, UnmarkedTools, unmarked_tools
from playhead.tape_tests.varying import setting

# An answer that names an old value can stop the agent, and so hide the values after it.
_MOST_ROUNDS = 8


class Diagnosis(NamedTuple):
    proposal: dict[str, list[str]]
    """Each setting to add, with an example from each place that it frees."""
    results: list[CaseResult]
    """Of the strict replay with those settings."""


@dataclass
class _Family:
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    evident: bool = False
    samples: set[str] = field(default_factory=set)


class _Evidence:
    def __init__(self) -> None:
        self._families: dict[tuple[str, int], _Family] = {}
        self._successors: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        self.suspected: dict[str, str] = {}

    def add(self, results: Sequence[CaseResult]) -> None:
        for result in results:
            self.suspected = result.suspected | self.suspected
            seen = defaultdict(set)
            for change in result.changes:
                if value := change.varies:
                    family = self._families.setdefault(value.family, _Family())
                    family.examples.setdefault(
                        (change.place, change.label),
                        f"in {change.place}: {change.before}{change.old} is now {change.new}",
                    )
                    family.samples.update(value.samples)
                    spot = result.name, change.place, change.before, change.old
                    earlier = self._successors[spot]
                    family.evident |= value.evident and not value.is_id
                    family.evident |= bool(earlier and change.new not in earlier)
                    seen[spot].add(change.new)
            for spot, values in seen.items():
                self._successors[spot] |= values

    @property
    def proposal(self) -> dict[str, list[str]]:
        return {kind: [reason] for kind, reason in self.suspected.items()} | {
            setting(lead, family.samples): [*family.examples.values()]
            for (lead, _), family in self._families.items()
            if family.evident
        }


def examine(
    suite: Suite,
    locations: Sequence[TapeLocation],
    tell: Callable[[str], None],
    confirm: Callable[[UnmarkedTools], None],
) -> Diagnosis:
    """`confirm` is told of the tools that will run for real, before they do."""
    evidence, proposal = _Evidence(), dict[str, list[str]]()
    is_pytest = any(Path(word).name in ("pytest", "py.test") for word in suite.command)
    listed = _run(suite, (), (), loose=True, lists_tools=True) if is_pytest else []
    tools = _real_tools(listed) if is_pytest else unmarked_tools(locations)
    confirm(tools)
    known = set(tools.names)
    for number in range(_MOST_ROUNDS):
        tell(f"looking for {'more ' * bool(number)}values that vary")
        probed = _run(suite, locations, proposal, loose=True)
        evidence.add(probed)
        # A command that starts pytest by itself shows its tapes only now.
        tools = _real_tools(probed)
        if more := tools.names - known:
            confirm(tools._replace(names=more))
            known |= more
        if number and evidence.proposal.keys() == proposal.keys():
            break
        proposal = evidence.proposal
        tell("checking with a strict replay")
        results = _run(suite, locations, proposal, loose=False)
        if all(result.status == "passed" for result in results):
            break
        # Only a strict replay refuses the arguments of a marked tool.
        evidence.add(results)
    return Diagnosis(proposal, results)


def _real_tools(results: Sequence[CaseResult]) -> UnmarkedTools:
    names = {name for result in results for name in result.real_tools}
    return UnmarkedTools(names, sum(r.passes_outside for r in results if r.real_tools))


def _run(
    suite: Suite,
    locations: Sequence[TapeLocation],
    kinds: Iterable[str],
    *,
    loose: bool,
    lists_tools: bool = False,
) -> list[CaseResult]:
    spec = structs.replace(
        suite.spec.adding(volatile=[*kinds]), mode="loose" if loose else "strict"
    )
    with tempfile.TemporaryDirectory(prefix="playhead-") as folder:
        reply_to = str(Path(folder, "results.json"))
        probe = Probe(
            loose, spec.volatile, spec.ignore, reply_to, lists_tools, spec.results, spec.bypass
        )
        variables = {PROBE_VARIABLE: encode(probe).decode()}
        suite = replace(suite, spec=spec, variables=variables)
        first = suite.run(locations[:1] or [NO_TAPE], "probe")
        # If the command is pytest, its tests have replayed tapes of their own.
        if (own := probe.replied()) or lists_tools:
            return own or []
        if not locations:
            raise UsageError(
                "There is no tape to try: name a run, a tape file or a folder of them, or give a"
                " pytest command that runs tests marked `tape`."
            )
        return [*first, *suite.run(locations[1:], "probe")]
