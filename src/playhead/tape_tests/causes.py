"""Failures grouped by what caused them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from playhead.model.values import fingerprint
from playhead.tape_tests.changes import RequestChange
from playhead.tape_tests.results import CaseResult

_ID_LENGTH = 7
_TITLES = {
    "overrun": "the agent made a call that the tape does not hold",
    "incomplete": "the agent left steps unasked",
    "missing": "not recorded yet",
}


class Cause(NamedTuple):
    id: str
    title: str
    results: list[CaseResult]
    keys: frozenset[str] = frozenset()
    """Of its changes. Only a cause that has some can be accepted."""

    @property
    def tapes(self) -> set[str]:
        """Tests may share one."""
        return {result.tape for result in self.results}

    @property
    def changes(self) -> list[RequestChange]:
        return [change for change in self.results[0].changes if change.key in self.keys]


def causes_of(results: Sequence[CaseResult]) -> list[Cause]:
    """The most common comes first. A case with two edits counts under both."""
    failed = [result for result in results if result.status != "passed"]
    causes = edits_of(failed)
    alike: defaultdict[tuple[str, Hashable], list[CaseResult]] = defaultdict(list)
    for result in failed:
        if not result.changes:
            difference = result.difference and result.difference.brief()
            alike[_title(result), difference or _last_words(result)].append(result)
    causes += [Cause(_id(key), key[0], group) for key, group in alike.items()]
    return _commonest_first(causes)


def _commonest_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: (-len(cause.tapes), cause.title, cause.id))


def edits_of(results: Sequence[CaseResult]) -> list[Cause]:
    holders: defaultdict[tuple[str, str], dict[int, None]] = defaultdict(dict)
    for number, result in enumerate(results):
        for change in result.changes:
            evident = change.varies and change.varies.evident
            title = f"a value in {change.place} differs" if evident else f"{change.place} changed"
            holders[title, change.key][number] = None
    # Hunks of one place that break the very same tapes are taken for one edit.
    together: defaultdict[tuple[str, tuple[int, ...]], list[str]] = defaultdict(list)
    for (title, key), numbers in holders.items():
        together[title, tuple(numbers)].append(key)
    return _commonest_first(
        Cause(_id(sorted(keys)), title, [results[number] for number in numbers], frozenset(keys))
        for (title, numbers), keys in together.items()
    )


def _title(result: CaseResult) -> str:
    if result.title:
        return result.title
    if result.status == "divergence" and result.difference:
        return f"a request differs at {result.difference.place}"
    return _TITLES.get(result.status) or result.message.rstrip(".")


def _last_words(result: CaseResult) -> str:
    """Of a command that failed by itself, which tell one crash from another."""
    lines = result.output.splitlines() if result.status == "exit" else []
    return re.sub(r"\b[^\W\d]*+\d\w*", "", lines[-1]) if lines else ""


def _id(identity: object) -> str:
    return fingerprint(identity).hex()[:_ID_LENGTH]
