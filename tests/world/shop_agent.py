"""An agent with nothing but the standard library. Its arguments are code: its tool, its start."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, Request, build_opener

opener = build_opener(HTTPCookieProcessor())


def call(path, body=None, method=None, headers=None):
    url = path if "://" in path else os.environ["SHOP_URL"] + path
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    sent = {"content-type": "application/json"} | (headers or {})
    try:
        return opener.open(Request(url, data, sent, method=method)).read().decode("latin-1")
    except HTTPError as error:
        return error.read().decode()
    except OSError as error:
        return type(error).__name__


def main(tool, before):
    if before:
        print("before:", eval(before))
    tools = [{"type": "function", "function": {"name": "act", "parameters": {"type": "object"}}}]
    messages = [{"role": "user", "content": os.environ.get("QUESTION", "Paris?")}]
    key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    while True:
        body = {"model": "gpt-4o", "messages": messages, "tools": tools}
        answer = json.loads(
            call(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers=key)
        )
        if "error" in answer:
            sys.exit(answer["error"]["message"])
        messages.append(message := answer["choices"][0]["message"])
        if not message.get("tool_calls"):
            print(message["content"])
            return
        for asked in message["tool_calls"]:
            result = str(eval(tool, globals() | json.loads(asked["function"]["arguments"])))
            print("tool:", result)
            messages.append({"role": "tool", "tool_call_id": asked["id"], "content": result})


if __name__ == "__main__":
    main(*sys.argv[1:])
