"""A weather agent on OpenAI's chat completions."""

import argparse
import json

from openai import OpenAI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--stream", action="store_true")
args = parser.parse_args()

WEATHER_TOOL = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def get_weather(city):
    return {"forecast": "rain", "celsius": 12}


def ask(messages):
    tools = [{"type": "function", "function": WEATHER_TOOL}]
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
    if not args.stream:
        return client.chat.completions.create(**request).choices[0].message
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as reply:
        return reply.get_final_completion().choices[0].message


client = OpenAI()
messages = [{"role": "user", "content": args.question}]
while (message := ask(messages)).tool_calls:
    messages.append(message)
    for call in message.tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
print(message.content)
