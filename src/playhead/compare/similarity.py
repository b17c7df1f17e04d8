"""How alike two sequences are. Only a mismatch or a diff asks, so only they load the library."""

from collections.abc import Hashable, Sequence
from typing import Any


def _measures() -> Any:
    from rapidfuzz import distance

    return distance


def shared_start(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    return int(_measures().Prefix.similarity(a, b))


def shared_end(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    return int(_measures().Postfix.similarity(a, b))


def shared_count(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    """The length of the longest common subsequence."""
    return int(_measures().LCSseq.similarity(a, b))


def shared_ratio(a: Sequence[Hashable], b: Sequence[Hashable]) -> float:
    return 2 * shared_count(a, b) / (len(a) + len(b) or 1)


def shared_blocks(a: Sequence[int], b: Sequence[int]) -> list[tuple[int, int, int]]:
    """The longest common subsequence, as runs: where each starts in `a` and `b`, and its size."""
    return [tuple(each) for each in _measures().Indel.opcodes(a, b).as_matching_blocks()]
