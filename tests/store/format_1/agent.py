"""A weather agent that knows nothing of Playhead. It reads its base URL, as any SDK does."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any

TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


def get_weather(city: str) -> dict[str, object]:
    return {"forecast": "rain", "celsius": 12}


def ask(messages: list[Any]) -> Any:
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "tools": [TOOL]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        sys.exit(f"agent: the call failed with HTTP {error.code}")


def main(question: str = "What should I wear in Paris?") -> None:
    messages = [{"role": "user", "content": question}]
    while calls := (answer := ask(messages)).get("tool_calls"):
        messages.append(answer)
        for call in calls:
            result = json.dumps(get_weather(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print("agent:", answer["content"])


if __name__ == "__main__":
    main(*sys.argv[1:])
