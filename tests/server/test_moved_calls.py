"""A server's fork to a model that takes tools only on the Responses API."""

import pytest

import playhead
from tests.support.talk import Chat
from tests.support.wire import chat, send

BODY = chat("Paris?", tools=[Chat.TOOL])
FORK = {"live_after": -1, "model": "gpt-6-sol"}


def test_the_server_translates_the_call_and_a_client_is_not_left_to(local, model):
    with playhead.Client(local.server.url, local.key) as client:

        def ask(made):
            variables = client.environment(made)
            headers = {"authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
            return send(BODY, base=variables["OPENAI_BASE_URL"], headers=headers)

        ask(client.create_recording("run"))
        client.end_run("run", "success")

        got = ask(client.create_replay("run", live=True, **FORK))
        assert got.json["choices"][0]["finish_reason"] == "tool_calls"
        assert model.requests[-1].route == "/v1/responses"

        with pytest.raises(playhead.PlayheadError, match="only the server can"):
            client.rewrite(client.create_replay("run", **FORK).id, "/v1/chat/completions", BODY)
