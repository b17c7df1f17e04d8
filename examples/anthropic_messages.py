"""A weather agent on Anthropic's messages."""

import argparse
import json

from anthropic import Anthropic

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--stream", action="store_true")
args = parser.parse_args()

WEATHER_TOOL = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def get_weather(city):
    return {"forecast": "rain", "celsius": 12}


def ask(messages):
    request = {"model": "claude-sonnet-5-5", "max_tokens": 1024, "tools": [WEATHER_TOOL]}
    if not args.stream:
        return client.messages.create(**request, messages=messages)
    with client.messages.stream(**request, messages=messages) as stream:
        return stream.get_final_message()


def run_tool(call):
    result = get_weather(**call.input)
    return {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(result)}


client = Anthropic()
messages = [{"role": "user", "content": args.question}]
while (message := ask(messages)).stop_reason == "tool_use":
    results = [run_tool(block) for block in message.content if block.type == "tool_use"]
    messages.append({"role": "assistant", "content": message.content})
    messages.append({"role": "user", "content": results})
print("".join(block.text for block in message.content if block.type == "text"))
