"""Async twins of the plain SDK examples, which stay synchronous to stay short."""

import argparse
import asyncio
import json

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = json.dumps({"forecast": "rain", "celsius": 12})


async def openai_chat(question, streamed):
    from openai import AsyncOpenAI

    messages = [{"role": "user", "content": question}]
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": [tool]}

    async def ask(completions):
        if not streamed:
            return (await completions.create(**request)).choices[0].message
        async with completions.stream(**request, stream_options={"include_usage": True}) as stream:
            return (await stream.get_final_completion()).choices[0].message

    async with AsyncOpenAI() as client:
        while (message := await ask(client.chat.completions)).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": WEATHER})
    return message.content


async def openai_responses(question, streamed):
    from openai import AsyncOpenAI

    tool = {"type": "function", "name": "get_weather", "parameters": SCHEMA}
    request = {"model": "gpt-4o-mini", "tools": [tool]}

    async def ask(responses, **turn):
        if not streamed:
            return await responses.create(**request, **turn)
        async with responses.stream(**request, **turn) as stream:
            return await stream.get_final_response()

    async with AsyncOpenAI() as client:
        response = await ask(client.responses, input=question)
        while results := [
            {"type": "function_call_output", "call_id": item.call_id, "output": WEATHER}
            for item in response.output
            if item.type == "function_call"
        ]:
            response = await ask(client.responses, input=results, previous_response_id=response.id)
    return response.output_text


async def anthropic_messages(question, streamed):
    from anthropic import AsyncAnthropic

    messages = [{"role": "user", "content": question}]
    tool = {"name": "get_weather", "input_schema": SCHEMA}
    request = {"model": "claude-sonnet-5-5", "max_tokens": 1024, "tools": [tool]}

    async def ask(client):
        if not streamed:
            return await client.messages.create(**request, messages=messages)
        async with client.messages.stream(**request, messages=messages) as stream:
            return await stream.get_final_message()

    async with AsyncAnthropic() as client:
        while (message := await ask(client)).stop_reason == "tool_use":
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": WEATHER}
                for block in message.content
                if block.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})
    return "".join(block.text for block in message.content if block.type == "text")


AGENTS = {agent.__name__: agent for agent in (openai_chat, openai_responses, anthropic_messages)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
    parser.add_argument("--api", choices=AGENTS, required=True)
    parser.add_argument("--stream", action="store_true")
    args = parser.parse_args()
    print(asyncio.run(AGENTS[args.api](args.question, args.stream)))
