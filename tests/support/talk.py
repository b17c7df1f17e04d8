"""A conversation in any of the four dialects, over plain HTTP, and replies to script for it."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import ClassVar
from urllib.parse import urlsplit

from .addresses import base_url
from .exchange import json_reply
from .model import fresh_id

QUESTION = "What is the weather in Paris?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


class Refused(Exception):
    def __init__(self, status, error):
        super().__init__(error["message"])
        self.status, self.error = status, error


def post(variable, path, body):
    """Call the base URL that the environment variable holds now."""
    base = urlsplit(base_url(variable))
    with closing(HTTPConnection(base.netloc)) as connection:
        headers = {"content-type": "application/json"}
        connection.request("POST", base.path + path, json.dumps(body), headers)
        response = connection.getresponse()
        reply = json.loads(response.read())
    if response.status != 200:
        raise Refused(response.status, reply["error"])
    return reply


class Talk:
    """`ask` sets `text` and `calls`, a list of ids and arguments."""

    def __init__(self, question=QUESTION, tools=True, **fields):
        self.fields = {"model": self.MODEL, **({"tools": [self.TOOL]} if tools else {}), **fields}
        self.history = []
        self.say(question)

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def run(self, tool=lambda city: "rain"):
        while self.ask().calls:
            self.answer(*(tool(arguments["city"]) for _, arguments in self.calls))
        return self.text


class Chat(Talk):
    MODEL = "gpt-4o-mini"
    TOOL: ClassVar = {"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}

    def ask(self):
        body = {**self.fields, "messages": self.history}
        message = post("OPENAI_BASE_URL", "/chat/completions", body)["choices"][0]["message"]
        self.history.append(message)
        self.text = message["content"]
        calls = message.get("tool_calls", [])
        self.calls = [(call["id"], json.loads(call["function"]["arguments"])) for call in calls]
        return self

    def answer(self, *results):
        for (call_id, _), result in zip(self.calls, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": result})
        return self


class Responses(Talk):
    """`state` is how history is sent: "inline", "previous", "reference" or "conversation"."""

    MODEL = "gpt-4o-mini"
    TOOL: ClassVar = {"type": "function", "name": "get_weather", "parameters": SCHEMA}

    def __init__(self, *arguments, state="inline", **fields):
        super().__init__(*arguments, **fields)
        self.state = state

    def ask(self):
        if self.state == "conversation" and "conversation" not in self.fields:
            self.fields["conversation"] = post("OPENAI_BASE_URL", "/conversations", {})["id"]
        response = post("OPENAI_BASE_URL", "/responses", {**self.fields, "input": self.history})
        output = response["output"]
        if self.state == "previous":
            self.fields["previous_response_id"] = response["id"]
        if self.state in ("previous", "conversation"):
            self.history = []
        else:
            self.history += map(self._echo, output)
        self.text = "".join(part["text"] for item in output for part in item.get("content", []))
        calls = [item for item in output if item["type"] == "function_call"]
        self.calls = [(call["call_id"], json.loads(call["arguments"])) for call in calls]
        return self

    def _echo(self, item):
        referred = self.state == "reference" and item["type"] != "function_call"
        return {"type": "item_reference", "id": item["id"]} if referred else item

    def answer(self, *results):
        for (call_id, _), result in zip(self.calls, results, strict=True):
            item = {"type": "function_call_output", "call_id": call_id, "output": result}
            self.history.append(item)
        return self


class Anthropic(Talk):
    MODEL = "claude-sonnet-4-5"
    TOOL: ClassVar = {"name": "get_weather", "input_schema": SCHEMA}

    def ask(self):
        body = {"max_tokens": 2048, **self.fields, "messages": self.history}
        blocks = post("ANTHROPIC_BASE_URL", "/v1/messages", body)["content"]
        self.history.append({"role": "assistant", "content": blocks})
        self.text = "".join(block.get("text", "") for block in blocks)
        self.calls = [(block["id"], block["input"]) for block in blocks if "input" in block]
        return self

    def answer(self, *results):
        return self.say(
            [
                {"type": "tool_result", "tool_use_id": call_id, "content": result}
                for (call_id, _), result in zip(self.calls, results, strict=True)
            ]
        )


class Gemini(Talk):
    """Calls have no ids, unless the client is told to `invent` them."""

    MODEL = "gemini-2.5-flash"
    TOOL: ClassVar = {"functionDeclarations": [{"name": "get_weather", "parameters": SCHEMA}]}

    def __init__(self, *arguments, invent=False, **fields):
        super().__init__(*arguments, **fields)
        self.invent = invent

    def say(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}]})
        return self

    def ask(self):
        body = {**self.fields, "contents": self.history}
        path = f"/v1beta/models/{body.pop('model')}:generateContent"
        content = post("GOOGLE_GEMINI_BASE_URL", path, body)["candidates"][0]["content"]
        self.history.append(content)
        self.text = "".join(part.get("text", "") for part in content["parts"])
        calls = [part["functionCall"] for part in content["parts"] if "functionCall" in part]
        for call in calls if self.invent else ():
            call.setdefault("id", fresh_id("invented_"))
        self.calls = [(call.get("id"), call["args"]) for call in calls]
        return self

    def answer(self, *results):
        parts = [
            {"name": "get_weather", "response": {"result": result}}
            | ({"id": call_id} if call_id else {})
            for (call_id, _), result in zip(self.calls, results, strict=True)
        ]
        self.history.append({"role": "user", "parts": [{"functionResponse": p} for p in parts]})
        return self


DIALECTS = [Chat, Responses, Anthropic, Gemini]


def says(text):
    return _chat_reply({"content": text})


def calls(*cities, call_id=None):
    """A chat answer that asks for the weather. Without `call_id`, each call gets a new one."""
    made = [
        {
            "id": fresh_id("call_") if call_id is None else call_id,
            "type": "function",
            "function": {"name": "get_weather", "arguments": json.dumps({"city": city})},
        }
        for city in cities
    ]
    return _chat_reply({"content": None, "tool_calls": made})


def _chat_reply(message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    head = {"id": fresh_id("chatcmpl-"), "model": Chat.MODEL}
    return json_reply({**head, "choices": [choice], "usage": usage})


def weather_call(city):
    """An edited answer."""
    return {"tool_calls": [{"name": "get_weather", "arguments": {"city": city}}]}
