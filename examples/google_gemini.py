"""A weather agent on Gemini, whose SDK calls the tool by itself."""

import argparse
import asyncio

from google import genai

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--stream", action="store_true")
parser.add_argument("--async", action="store_true", dest="use_async")
args = parser.parse_args()


def get_weather(city: str) -> dict:
    """Get the weather in a city."""
    return {"forecast": "rain", "celsius": 12}


client = genai.Client()
settings = {"model": "gemini-3.5-flash-lite", "config": {"tools": [get_weather]}}


def ask(question):
    chat = client.chats.create(**settings)
    if not args.stream:
        return [chat.send_message(question)]
    return list(chat.send_message_stream(question))


async def ask_async(question):
    async with client.aio as aio:
        chat = aio.chats.create(**settings)
        if not args.stream:
            return [await chat.send_message(question)]
        return [chunk async for chunk in await chat.send_message_stream(question)]


chunks = asyncio.run(ask_async(args.question)) if args.use_async else ask(args.question)
print("".join(part.text or "" for chunk in chunks for part in chunk.parts or []))
