"""A server never hands out its own keys, and says where an answer held a marker instead."""

import re

from tests.support.wire import chat


def test_the_status_names_a_secret_that_an_answer_lacks(local):
    asked = chat(f"Say {local.key}")
    local.record("run", asked)
    (marker,) = set(re.findall(r"\[playhead-secret:.*?]", local.export("run").decode()))
    replay = local.replay("run")
    assert local.get(f"/v1/replays/{replay}")["masked"] == []

    got = local.ask(replay, chat(f"Say {marker}"))

    assert marker in got.text
    assert local.get(f"/v1/replays/{replay}")["masked"] == ["authorization"]
