"""What marked tools change does not refuse a replay, and hides no other difference."""

import asyncio
import copy
import queue
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace

import pytest

import playhead
from tests.support.wire import everything_stored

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


class Meter:
    def __init__(self):
        self.tokens_spent, self.dollars_spent, self.seat_taken = 0, 0.0, 0

    def spend(self, tokens):
        self.tokens_spent += tokens
        self.dollars_spent += tokens * 1.3e-6

    @playhead.tool
    def ask(self) -> None:
        self.spend(17)

    @playhead.tool
    def move_up(self) -> None:
        self.seat_taken += 1


def test_a_count_is_compared_without_the_tools_share():
    def agent(tokens):
        meter = Meter()
        for each in (11, 13, tokens):
            meter.spend(each)
            meter.ask()

    with playhead.record("run"):
        agent(7)
    with playhead.replay("run"):
        agent(7)
    with pytest.raises(playhead.TapeMismatch, match="_spent"), playhead.replay("run"):
        agent(8)


def test_a_number_that_other_code_assigns_is_no_count():
    def agent(seat):
        (meter := Meter()).move_up()
        meter.seat_taken = seat
        meter.move_up()

    with playhead.record("run"):
        agent(7)
    with pytest.raises(playhead.TapeMismatch, match="seat_taken"), playhead.replay("run"):
        agent(6)


def test_gathered_calls_all_begin_before_one_is_answered():
    async def agent():
        done = {}

        @playhead.tool
        async def look(number: int) -> int:
            await asyncio.sleep(0)
            return len(done)

        async def note(number):
            done[number] = await look(number)

        await asyncio.gather(note(1), note(2))
        return done

    with playhead.record("run"):
        recorded = asyncio.run(agent())
    with playhead.replay("run"):
        assert asyncio.run(agent()) == recorded


def test_a_tool_may_change_data_while_another_call_reads_it():
    began, reading, written, counted = (threading.Event() for _ in range(4))

    class Slow:
        def get_secret_value(self):
            if began.is_set():
                reading.set()
                written.wait(5)
            return ""

    def agent():
        rows = []

        @playhead.tool
        def write() -> None:
            began.set()
            reading.wait(5)
            rows.append("pen")
            written.set()
            counted.wait(5)

        data = [Slow(), rows]
        count = playhead.tool(name="count")(lambda: len(data[1]))
        with ThreadPoolExecutor() as pool:
            writing = pool.submit(write)
            began.wait(5)
            count()
            counted.set()
            writing.result()

    with playhead.record("run"):
        agent()
    with playhead.replay("run"):
        agent()


def test_a_sessions_state_may_be_copied_between_turns(monkeypatch):
    """As Google's ADK does."""
    monkeypatch.setitem(sys.modules, "google.adk", ModuleType("google.adk"))
    kind = type("Context", (), {"__module__": "google.adk", "request_confirmation": None})
    session = type("Session", (SimpleNamespace,), {"__module__": "google.adk"})

    @playhead.tool
    def add(context) -> None:
        context.session.state.setdefault("cart", []).append("pen")

    def agent(who):
        state = {"user": who, "db": {"password": "v8Lq2xTz41"}}
        for _ in range(3):
            context, state = kind(), copy.deepcopy(state)
            context.session = session(user_id="u", id="s", state=state)
            add(context)

    with playhead.record("run"):
        agent("alice")
    with playhead.replay("run"):
        agent("alice")
    with pytest.raises(playhead.TapeMismatch, match="step 0"), playhead.replay("run"):
        agent("bob")
    assert b"v8Lq2xTz41" not in everything_stored()


CHAT_LIBRARY = """
from contextvars import ContextVar
current, user_sessions = ContextVar("chainlit"), {}
class ChainlitContext: ...
def get_stored():
    return user_sessions[current.get().session.id]
"""


def test_a_chat_sessions_stored_key_is_not_hidden_by_a_field_of_that_name(monkeypatch):
    """As Chainlit keeps them."""
    monkeypatch.setitem(sys.modules, "chainlit.user_session", ModuleType("chainlit.user_session"))
    exec(CHAT_LIBRARY, library := vars(sys.modules["chainlit.user_session"]))
    get_stored = library["get_stored"]

    @playhead.tool
    def count():
        get_stored()["calls"] += 1
        return get_stored()["token"]

    def agent(coin):
        library["current"].set(context := library["ChainlitContext"]())
        context.session = SimpleNamespace(id=str(random.random()), token=None, user_env={})
        library["user_sessions"][context.session.id] = {"token": coin, "calls": 0}
        return count(), count()

    with playhead.record("run"):
        agent("gold")
    with playhead.replay("run"):
        assert agent("gold") == ("gold", "gold")
    with pytest.raises(playhead.TapeMismatch, match="step 0"), playhead.replay("run"):
        agent("silver")


def test_refusal_names_the_call_that_had_the_same_arguments():
    with playhead.record("run"):
        Shop(["al"]).apply("1")
        Shop(["al"]).apply("2")
    with pytest.raises(playhead.TapeMismatch, match=r"step 1 .*self\.rows"), playhead.replay():
        Shop(["bob"]).apply("2")


def test_what_a_tool_only_adds_to_counts_for_the_tool_that_reads_it():
    global ROWS
    calls = []

    @playhead.tool
    def add(item):
        ROWS.append(item), calls.append(item)

    for block in (playhead.record("run"), playhead.replay("run")):
        ROWS = []
        add("outside")
        with block:
            add("pen")
            assert dump() == "['outside', 'pen']"
    assert calls == ["outside", "pen", "outside"]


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
