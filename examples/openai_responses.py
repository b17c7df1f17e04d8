"""A weather agent on OpenAI's Responses API, which leaves the history with the provider."""

import argparse
import json

from openai import OpenAI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--stream", action="store_true")
args = parser.parse_args()

WEATHER_TOOL = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def get_weather(city):
    return {"forecast": "rain", "celsius": 12}


def ask(**turn):
    request = {"model": "gpt-4o-mini", "tools": [WEATHER_TOOL], **turn}
    if not args.stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        return stream.get_final_response()


def run_tool(call):
    result = get_weather(**json.loads(call.arguments))
    return {"type": "function_call_output", "call_id": call.call_id, "output": json.dumps(result)}


client = OpenAI()
response = ask(input=args.question)
while calls := [item for item in response.output if item.type == "function_call"]:
    response = ask(input=[run_tool(call) for call in calls], previous_response_id=response.id)
print(response.output_text)
