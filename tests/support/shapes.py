"""Hypothesis strategies for JSON that is nearly, or not at all, what an API expects."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from .needs import UNSAMPLED


def quick(examples):
    return settings(
        max_examples=examples if UNSAMPLED else (examples + 1) // 2,
        derandomize=True,
        database=None,
        # A smaller seed is no simpler an example.
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


seeds = st.integers(0, 2**32)
ODD_VALUES = (None, True, 0, -1, 1.5, 10**30, "", "\0\x1b[2J", [], [None], ["x"], [[]], [{}], {})


def places(value):
    """Each container in `value` with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])
