"""The `agent.py` of the docs' examples: three questions, each an ask, a tool and an answer."""

import json
import os
from http.client import HTTPConnection
from urllib.parse import urlsplit

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]


def ask(messages):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS})
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection = HTTPConnection(url.netloc)
    connection.request("POST", f"{url.path}/chat/completions", body, headers)
    reply = json.load(connection.getresponse())
    connection.close()
    return reply["choices"][0]["message"]


def run_agent():
    messages = []
    for day in ("today", "tomorrow", "on Monday"):
        messages.append({"role": "user", "content": f"What should I wear in Paris {day}?"})
        while calls := (answer := ask(messages)).get("tool_calls"):
            result = f"rain in {json.loads(calls[0]['function']['arguments'])['city']}"
            messages += [
                answer,
                {"role": "tool", "tool_call_id": calls[0]["id"], "content": result},
            ]
        messages.append(answer)
        print(answer["content"])
    return answer["content"]


if __name__ == "__main__":
    run_agent()
