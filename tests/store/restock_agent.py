"""The agent of the fixtures from format 3 on. They hold its requests, so these cannot change.

Its one tool reads and writes over HTTP, calls an MCP server, and changes two files.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    with urlopen(Request(url, data, {"content-type": "application/json"})) as response:
        return json.load(response)


def order(command):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "order", "arguments": {"of": "hats"}}},
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        answers = (json.loads(line) for line in server.stdout if line.startswith(b"{"))
        for message in messages:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()
            if "id" in message:
                answer = next(answers)
    return answer["result"]["content"][0]["text"]


def main(*mcp_command):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages = [{"role": "user", "content": "What should we stock in Paris?"}]
    body = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
    messages.append(asked := fetch(url, body)["choices"][0]["message"])

    stock = fetch("http://shop.test/stock?item=umbrellas")["number"]
    receipt = fetch("http://shop.test/orders", {"item": "umbrellas"})["number"]
    result = f"rain, stock {stock}, receipt {receipt}, {order(mcp_command)}"
    Path("stock.txt").write_text(f"{result}\n")
    Path("label.bin").write_bytes(bytes(range(256)))

    messages.append(
        {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": result}
    )
    print(fetch(url, body)["choices"][0]["message"]["content"])


if __name__ == "__main__":
    main(*sys.argv[1:])
