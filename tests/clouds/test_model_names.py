"""A model's name must fit the API that is asked for."""

import playhead
from tests.support.wire import chat, command, send


def test_invoke_is_refused_for_a_model_that_is_not_claude(steady):
    with playhead.record("run"):
        send(chat("q"))
    tried = command("try", "run", "--model", "bedrock-anthropic:amazon.nova-lite-v1:0")
    assert (tried.status, len(steady.requests)) == (2, 1)
    assert "put only `bedrock:` before it" in tried.err
