"""Runs agents under the Langfuse SDK, with its own exporter, and prints what each answered."""

import json
import sys
from importlib import import_module
from pathlib import Path

import langfuse.openai
from langfuse import get_client, observe, propagate_attributes

sys.path.append(str(Path(__file__).parent))
agents = import_module("traced_agents")


def left_stream(clients):
    messages = [{"role": "user", "content": "Tell me a story."}]
    create = clients.openai.chat.completions.create
    with create(model=agents.GPT, messages=messages, stream=True) as stream:
        return next(text for chunk in stream if (text := chunk.choices[0].delta.content))


@observe(as_type="generation")
def decorated(clients):
    return "Not what a model said."


if __name__ == "__main__":
    assert get_client().auth_check()
    agents.get_weather = observe(as_type="tool")(agents.get_weather)
    clients, answers = agents.Clients(), {}
    whole = agents.chat_loop, agents.chat_stream, agents.responses_loop
    for agent in (*whole, left_stream, decorated):
        run = f"langfuse-{agent.__name__}"
        turn = langfuse.get_client().start_as_current_observation(name="turn", as_type="agent")
        with turn, propagate_attributes(session_id=run):
            answers[run] = agent(None if agent is decorated else clients)
    get_client().shutdown()
    print(json.dumps(answers))
