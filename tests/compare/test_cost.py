"""A replay that equal digests cannot settle still compares only what each request adds."""

from uuid import uuid4

import pytest

from playhead.compare.mismatch import Comparer
from tests.support.wire import assistant, chat, record, replaying, says, send

CALLS = 30


def conversation(value):
    messages = [f"Use {value}."]
    for number in range(CALLS):
        yield chat(*messages)
        messages += assistant(f"Answer {number}."), f"Question {number}."


@pytest.mark.parametrize("varies", ["a volatile value", "a masked secret"])
def test_comparisons_grow_with_what_is_new(steady, monkeypatch, varies):
    recorded = sent = "made-up-Secret0123456789abcdef"
    if varies == "a volatile value":
        recorded, sent, volatile = uuid4(), uuid4(), ["uuid"]
    else:
        monkeypatch.setenv("SHOP_API_KEY", recorded)
        volatile = []
    steady.script(*(says(f"Answer {number}.") for number in range(CALLS)))
    record(*conversation(recorded))

    compared, messages = [], Comparer.messages

    def counted(self, index, *sides):
        compared.append(index)
        return messages(self, index, *sides)

    monkeypatch.setattr(Comparer, "messages", counted)
    with replaying(volatile=volatile):
        assert {send(body).status for body in conversation(sent)} == {200}

    # A call adds two messages. Comparing every request whole would take CALLS squared.
    assert 0 < len(compared) <= 2 * CALLS
