"""A weather agent on the OpenAI Agents SDK."""

import argparse
import asyncio

from agents import Agent, Runner, function_tool

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--stream", action="store_true", help="always async in this SDK")
parser.add_argument("--async", action="store_true", dest="use_async")
args = parser.parse_args()


@function_tool
def get_weather(city: str) -> dict:
    """Get the weather in a city."""
    return {"forecast": "rain", "celsius": 12}


agent = Agent(name="Forecaster", model="gpt-4o-mini", tools=[get_weather])


async def stream(question):
    result = Runner.run_streamed(agent, question)
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            print(event.data.delta, end="", flush=True)
    print()


if args.stream:
    asyncio.run(stream(args.question))
elif args.use_async:
    print(asyncio.run(Runner.run(agent, args.question)).final_output)
else:
    print(Runner.run_sync(agent, args.question).final_output)
