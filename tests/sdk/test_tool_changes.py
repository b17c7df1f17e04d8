"""What marked tools change does not refuse a replay, and hides no other difference."""

import asyncio
import queue
import random

import pytest

import playhead

ROWS = None
ROW_CHANGE = "X['rows'][{1}].update(status={0})"


@playhead.tool
def apply(change: str) -> None:
    eval(change, {"X": ROWS})


@playhead.tool
def dump() -> str:
    return repr(ROWS)


def in_a_global(data):
    global ROWS
    ROWS = data
    return apply, dump


class Shop:
    def __init__(self, rows):
        self.rows = rows

    @playhead.tool
    def apply(self, change: str) -> None:
        eval(change, {"X": self.rows})

    @playhead.tool
    def dump(self) -> str:
        return repr(self.rows)


def in_self(data):
    shop = Shop(data)
    return shop.apply, shop.dump


def table(count):
    return lambda: [{"status": "new"} for _ in range(count)]


CHANGES = {
    "row": (table(2), "X[0].update(status='refunded')", "X[1].update(status=who)"),
    "long-table": (table(500), "X[0].update(status='refunded')", "X[1].update(status=who)"),
    "other-field": (table(1), "X[0].update(status='refunded')", "X[0].update(by=who)"),
    "overwritten": (dict, "X.update(user='guest')", "X.update(user=who)"),
    "same-value": (dict, "X.update(user='alice')", "X.update(user=who)"),
    "appended": (list, "X.append('pen')", "X.append(who)"),
    "inserted": (list, "X.append('pen')", "X.insert(0, who)"),
    "taken": (lambda: ["pen"], "X.pop()", "X.append(who)"),
    "refilled": (list, "X.append('pen')", "X.clear() or X.append(who)"),
    "set": (lambda: {1, 2, 3}, "X.remove(2)", "X.add(who)"),
    "queue": (queue.Queue, "X.put('pen')", "X.put(who)"),
    "async-queue": (asyncio.Queue, "X.put_nowait('pen')", "X.put_nowait(who)"),
}


@pytest.mark.parametrize("hold", [in_a_global, in_self])
@pytest.mark.parametrize(("build", "by_tool", "by_agent"), CHANGES.values(), ids=CHANGES)
def test_the_rest_is_still_compared(hold, build, by_tool, by_agent):
    def agent(who):
        apply, dump = hold(data := build())
        apply(by_tool)
        eval(by_agent, {"X": data, "who": who})
        return dump()

    with playhead.record("run"):
        recorded = agent("alice")
    with playhead.replay("run"):
        assert agent("alice") == recorded
    with pytest.raises(playhead.TapeMismatch, match="step 1"), playhead.replay("run"):
        agent("bob")


@pytest.mark.parametrize("seed", range(6))
def test_tools_and_other_code_may_take_turns(seed):
    def agent(last):
        chance, data = random.Random(seed), {"log": [], "rows": table(5)(), "tags": set()}
        apply, dump = (in_self if seed % 2 else in_a_global)(data)
        for turn in range(20):
            change = chance.choice(["X['log'].append({})", "X['tags'].add({})", ROW_CHANGE])
            change = change.format(f"'v{turn}'", chance.randrange(5))
            apply(change) if chance.random() < 0.5 else eval(change, {"X": data})
        eval(change.replace("'v19'", repr(last)), {"X": data})
        return dump()

    with playhead.record("run"):
        recorded = agent("alice")
    with playhead.replay("run"):
        assert agent("alice") == recorded
    with pytest.raises(playhead.TapeMismatch, match="differs at"), playhead.replay("run"):
        agent("bob")
