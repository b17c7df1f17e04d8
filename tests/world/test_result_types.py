"""A marked tool with no return annotation gives a replay what it gave the recording."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import pytest
from pydantic import BaseModel

import playhead


class Order(BaseModel):
    id: int
    day: date


@dataclass
class Line:
    name: str
    size: tuple[int, int]


class Point(NamedTuple):
    x: int
    y: int


class Plain:
    def __init__(self):
        self.id = 1


ORDER = Order(id=1, day=date(2026, 1, 2))
RESULTS = [
    ORDER,
    Line("a", (1, 2)),
    Point(1, 2),
    (1, "a", ()),
    [ORDER, ORDER],
    {"a": [Line("a", (1, 2)), None, {3}], "b": 2, "c": {1: b"\xff"}},
    {"plain": [1, None]},
]


def returning(results, ran):
    @playhead.tool
    def look_up(number):
        ran.append(number)
        return results[number]

    return lambda: [look_up(number) for number in range(len(results))]


def test_results_keep_their_types():
    agent = returning(RESULTS, ran := [])
    with playhead.record("typed"):
        agent()
    ran.clear()
    with playhead.replay("typed"):
        assert repr(agent()) == repr(RESULTS)
    with playhead.fork("typed", at=0, tool_result={"id": 2, "day": "2026-01-02"}, live=False) as f:
        assert agent()[0] == Order(id=2, day=ORDER.day)
    with playhead.replay(f.run):
        assert repr(agent()[1:]) == repr(RESULTS[1:])
    assert ran == []


def test_a_result_that_cannot_be_rebuilt_is_an_error():
    agent = returning([Plain()], [])
    with playhead.record("plain"):
        agent()
    with (
        pytest.raises(playhead.UsageError, match=r"Annotate it.*:Plain"),
        playhead.replay("plain"),
    ):
        agent()
