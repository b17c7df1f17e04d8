"""One weather agent for each client. As a script, it runs those that are named."""

import json
import os
import sys
from functools import partial

QUESTION = "What is the weather in Paris?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CLAUDE = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
THINKING = {"type": "enabled", "budget_tokens": 1024}


def _url():
    return os.environ["STAND_IN_URL"]


def weather(city: str) -> str:
    """Look up the weather."""
    return f"rain in {city}"


def bedrock_client():
    import boto3

    return boto3.Session().client("bedrock-runtime", endpoint_url=_url())


def converse(question=QUESTION, stream=False):
    client, messages = bedrock_client(), [{"role": "user", "content": [{"text": question}]}]
    fields = {
        "modelId": CLAUDE,
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]
        },
        "additionalModelRequestFields": {"thinking": THINKING},
    }
    while True:
        if stream:
            content = _blocks(client.converse_stream(messages=messages, **fields)["stream"])
        else:
            content = client.converse(messages=messages, **fields)["output"]["message"]["content"]
        if (call := content[-1].get("toolUse")) is None:
            return content[-1]["text"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": weather(**call["input"])}]}
        messages.append({"role": "assistant", "content": content})
        messages.append({"role": "user", "content": [{"toolResult": result}]})


def _blocks(events):
    blocks, text, call, thought = [], "", None, {}
    for event in events:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": call}}}:
                pass
            case {"contentBlockDelta": {"delta": {"reasoningContent": piece}}}:
                thought |= piece
            case {"contentBlockDelta": {"delta": {"text": piece} | {"toolUse": {"input": piece}}}}:
                text += piece
            case {"contentBlockStop": _}:
                block = {"toolUse": call | {"input": json.loads(text)}} if call else {"text": text}
                blocks.append(
                    {"reasoningContent": {"reasoningText": thought}} if thought else block
                )
                text, call, thought = "", None, {}
    return blocks


def _claude(client, model, question, stream):
    messages = [{"role": "user", "content": question}]
    fields = {"model": model, "max_tokens": 2000, "thinking": THINKING}
    fields["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
    while True:
        if stream:
            with client.messages.stream(messages=messages, **fields) as events:
                content = events.get_final_message().content
        else:
            content = client.messages.create(messages=messages, **fields).content
        if (last := content[-1]).type == "text":
            return last.text
        result = {"type": "tool_result", "tool_use_id": last.id, "content": weather(**last.input)}
        messages += [
            {"role": "assistant", "content": content},
            {"role": "user", "content": [result]},
        ]


def claude_on_bedrock(question=QUESTION, stream=False):
    import anthropic

    return _claude(anthropic.AnthropicBedrock(base_url=_url()), CLAUDE, question, stream)


def claude_on_vertex(question=QUESTION, stream=False):
    import anthropic

    client = anthropic.AnthropicVertex(base_url=f"{_url()}/v1")
    return _claude(client, "claude-sonnet-4-5@20250929", question, stream)


def gemini_on_vertex(question=QUESTION, stream=False):
    from google import genai

    place = {name: os.environ[f"GOOGLE_CLOUD_{name.upper()}"] for name in ("project", "location")}
    client = genai.Client(vertexai=True, http_options={"base_url": _url()}, **place)
    chat = client.chats.create(model="gemini-3-flash-preview", config={"tools": [weather]})
    if stream:
        parts = [each.parts or [] for each in chat.send_message_stream(question)]
        return "".join(part.text or "" for chunk in parts for part in chunk)
    return chat.send_message(question).text


def ollama(question=QUESTION, stream=False):
    from ollama import Client

    client, messages = Client(_url()), [{"role": "user", "content": question}]
    while True:
        answer = client.chat("llama3.2", messages, tools=[weather], stream=stream)
        pieces = [each.message for each in (answer if stream else [answer])]
        if not (calls := pieces[0].tool_calls):
            return "".join(piece.content for piece in pieces)
        result = weather(**calls[0].function.arguments)
        messages += [pieces[0], {"role": "tool", "tool_name": "weather", "content": result}]


def background(question=QUESTION, stream=False):
    import openai

    responses, asked = openai.OpenAI().responses, {"input": question}
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    while True:
        answer = responses.create(model="gpt-4o", background=True, tools=tools, **asked)
        while answer.status in ("queued", "in_progress"):
            answer = responses.retrieve(answer.id)
        if (call := answer.output[-1]).type != "function_call":
            return answer.output_text
        result = {"call_id": call.call_id, "output": weather(**json.loads(call.arguments))}
        asked = {
            "previous_response_id": answer.id,
            "input": [{"type": "function_call_output"} | result],
        }


def _langchain(name, question=QUESTION, stream=False):
    import langchain_aws

    chat = getattr(langchain_aws, name)(model=CLAUDE, endpoint_url=_url(), max_tokens=100)
    model, messages = chat.bind_tools([weather]), [("user", question)]
    while True:
        first, *others = model.stream(messages) if stream else [model.invoke(messages)]
        answer = sum(others, first)
        if not answer.tool_calls:
            return answer.text
        (call,) = answer.tool_calls
        result = {"role": "tool", "tool_call_id": call["id"], "content": weather(**call["args"])}
        messages += [answer, result]


langchain_converse = partial(_langchain, "ChatBedrockConverse")
langchain_invoke = partial(_langchain, "ChatBedrock")

if __name__ == "__main__":
    for each in sys.argv[1:]:
        name, _, streamed = each.partition(":")
        print(globals()[name](stream=bool(streamed)))
