"""A weather agent on Pydantic AI."""

import argparse
import asyncio

from pydantic_ai import Agent

MODELS = {
    "openai": "openai:gpt-4o-mini",
    "anthropic": "anthropic:claude-sonnet-5-5",
    "google": "google:gemini-3.5-flash-lite",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--model", choices=MODELS, default="openai")
parser.add_argument("--stream", action="store_true")
parser.add_argument("--async", action="store_true", dest="use_async")
args = parser.parse_args()

agent = Agent(MODELS[args.model])


@agent.tool_plain
def get_weather(city: str) -> dict:
    """Get the weather in a city."""
    return {"forecast": "rain", "celsius": 12}


def ask(question):
    if not args.stream:
        return agent.run_sync(question).output
    with agent.run_stream_sync(question) as result:
        return result.get_output()


async def ask_async(question):
    if not args.stream:
        return (await agent.run(question)).output
    async with agent.run_stream(question) as result:
        return await result.get_output()


print(asyncio.run(ask_async(args.question)) if args.use_async else ask(args.question))
