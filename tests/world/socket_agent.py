"""An agent on the Responses API's WebSocket. Its arguments are a base URL and a question."""

import asyncio
import json
import sys

import openai

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]
LAST = ("response.completed", "error")


def loop(question):
    """Yields each request's own fields, and is sent its last event. Ends with the agent's words."""
    last = yield {"input": question}
    while last.type != "error" and (call := last.response.output[0]).type == "function_call":
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
        last = yield {"input": [result], "previous_response_id": last.response.id}
    yield last.error.message if last.type == "error" else last.response.output_text


def talk(client, question="Paris?", **fields):
    steps = loop(question)
    with client.responses.connect() as connection:
        asked = next(steps)
        while isinstance(asked, dict):
            connection.response.create(model="gpt-4o", tools=TOOLS, **asked, **fields)
            events = iter(connection.recv, None)
            last = next(event for event in events if event.type in LAST)
            assert last.stream_id == fields.get("stream_id")
            asked = steps.send(last)
    return asked


async def talk_async(client, question="Paris?"):
    steps = loop(question)
    async with client.responses.connect() as connection:
        asked = next(steps)
        while isinstance(asked, dict):
            await connection.response.create(model="gpt-4o", tools=TOOLS, **asked)
            while (last := await connection.recv()).type not in LAST:
                pass
            asked = steps.send(last)
    return asked


if __name__ == "__main__":
    client = openai.AsyncOpenAI(base_url=sys.argv[1])
    print(json.dumps(asyncio.run(talk_async(client, sys.argv[2]))))
