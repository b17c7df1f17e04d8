"""A travel agent that knows nothing of Playhead. It reads its base URL, as any SDK does."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any


def get_weather(city: str) -> dict[str, object]:
    return {"forecast": "rain", "celsius": 12}


def refund_tour(city: str) -> Any:
    body = json.dumps({"tour": city, "euros": 40}).encode()
    with urllib.request.urlopen("http://shop.example/refunds", body) as response:
        return json.load(response)


FUNCTIONS = {"get_weather": get_weather, "refund_tour": refund_tour}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in FUNCTIONS]


def ask(messages: list[Any]) -> Any:
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        sys.exit(f"agent: the call failed with HTTP {error.code}")


def main(question: str = "If it rains in Paris, refund my tour.") -> None:
    messages = [{"role": "user", "content": question}]
    while calls := (answer := ask(messages)).get("tool_calls"):
        messages.append(answer)
        for call in calls:
            function = FUNCTIONS[call["function"]["name"]]
            result = json.dumps(function(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print("agent:", answer["content"])


if __name__ == "__main__":
    main(*sys.argv[1:])
