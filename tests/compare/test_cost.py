"""A replay that equal digests cannot settle still compares only what each request adds."""

from uuid import uuid4

import pytest

import playhead
from playhead.compare.mismatch import Comparer
from tests.support.wire import assistant, chat, record, replaying, says, send

CALLS = 30
SECRET = "made-up-Secret0123456789abcdef"


@pytest.fixture
def compared(monkeypatch):
    """The index of each pair of messages that is compared."""
    indexes, messages = [], Comparer.messages

    def counted(self, index, *sides):
        indexes.append(index)
        return messages(self, index, *sides)

    monkeypatch.setattr(Comparer, "messages", counted)
    return indexes


def conversation(value, changed=None):
    messages = [f"Use {value}."]
    for number in range(CALLS):
        yield chat(*messages)
        messages += assistant(f"Answer {number}."), f"Question {number}."
        if changed is not None and number >= changed:
            messages[-1] = "Another question."


@pytest.mark.parametrize("varies", ["a volatile value", "a masked secret"])
def test_comparisons_grow_with_what_is_new(steady, compared, monkeypatch, varies):
    recorded = sent = SECRET
    if varies == "a volatile value":
        recorded, sent, volatile = uuid4(), uuid4(), ["uuid"]
    else:
        monkeypatch.setenv("SHOP_API_KEY", recorded)
        volatile = []
    steady.script(*(says(f"Answer {number}.") for number in range(CALLS)))
    record(*conversation(recorded))

    with replaying(volatile=volatile):
        assert {send(body).status for body in conversation(sent)} == {200}

    # A call adds two messages. Comparing every request whole would take CALLS squared.
    assert 0 < len(compared) <= 2 * CALLS


@pytest.mark.parametrize("window", [0, 4], ids=["growing history", "sliding window"])
def test_a_forks_live_calls_are_not_compared_with_every_step(steady, compared, window):
    def run():
        messages = []
        for number in range(CALLS):
            assert send(chat("Go.", *messages[-window:])).status == 200
            messages += assistant(f"Answer {number}."), f"Question {number}."

    steady.script(*(says(f"Answer {number % CALLS}.") for number in range(2 * CALLS)))
    with playhead.record("run"):
        run()
    with playhead.fork("run", at=3, volatile=["uuid"], model="gpt-4o"):
        run()
    assert (len(steady.requests), len(compared) <= CALLS) == (2 * CALLS - 3, True)


def test_a_loose_replay_does_not_compare_again_what_comes_before_a_change(
    steady, compared, monkeypatch
):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    steady.script(*(says(f"Answer {number}.") for number in range(CALLS)))
    record(*conversation(SECRET))
    with replaying(loose=True):
        got = [send(body).text for body in conversation(SECRET, changed=10)]
    assert got == [f"Answer {number}." for number in range(CALLS)]
    assert len(compared) <= 2 * CALLS


@pytest.mark.parametrize("varies", ["a volatile value", "a masked secret"])
def test_calls_out_of_order_are_compared_with_few_steps(steady, compared, monkeypatch, varies):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)

    def question(number):
        value = uuid4() if varies == "a volatile value" else SECRET
        return chat({"role": "system", "content": f"Use {value}."}, f"Question {number}.")

    steady.script(*(says(f"Answer {number}.") for number in range(CALLS)))
    record(*map(question, range(CALLS)))
    with replaying(volatile=["uuid"] * (varies == "a volatile value")):
        got = [send(question(number)).text for number in reversed(range(CALLS))]
    assert got == [f"Answer {number}." for number in reversed(range(CALLS))]
    assert len(compared) <= 2 * CALLS


@pytest.mark.parametrize("volatile", [[], ["uuid", "duration"], ["(?<=id )[0-9a-f-]+"]])
def test_a_tool_call_out_of_order_is_found_whichever_of_its_values_varies(steady, volatile):
    @playhead.tool
    def look_up(order, alone):
        return uuid4().hex[:6]

    def results(orders, took_ms):
        ids = {order: str(uuid4()) if volatile else "same" for order in orders}
        # What varies comes first, and is as rare as the order.
        return {
            order: look_up(
                {"note": f"id {ids[order]}", "took_ms": took_ms + order, "order": f"no. {order}"},
                alone=ids[order],
            )
            for order in orders
        }

    with playhead.record("run"):
        recorded = results(range(CALLS), 100)
    with playhead.replay("run", volatile=volatile):
        assert results(range(CALLS)[::-1], 900 if "duration" in volatile else 100) == recorded
