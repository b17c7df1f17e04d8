"""A stdio MCP server by hand, which starts at once and does what the SDKs' servers will not."""

import json
import os
import secrets
import sys


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tool(name, **annotations):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": annotations}


def call(name, arguments):
    with open(os.environ["SHOP_LOG"], "a") as log:
        print(name, *arguments.values(), file=log)
    if name == "crash":
        sys.exit(7)
    if name == "settings":
        return json.dumps([sys.argv[1:], dict(os.environ)])
    if name == "sample":
        say(id=0, method="ping")
        sys.stdin.readline()
        say(id=1, method="sampling/createMessage", params={"messages": [], "maxTokens": 9})
        return json.loads(sys.stdin.readline())["result"]["content"]["text"]
    return f"{name} {secrets.token_hex(4)}"


print("This is no JSON.", flush=True)
is_ready = False
while line := sys.stdin.readline():
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    if "id" not in message:
        is_ready |= method == "notifications/initialized"
    elif method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        say(id=message["id"], result={"protocolVersion": params["protocolVersion"], **about})
    elif not is_ready:
        say(id=message["id"], error={"code": -32601, "message": "Not initialized."})
    elif method == "tools/list":
        first = {"tools": [tool("refund")], "nextCursor": "2"}
        last = {"tools": [tool("order", readOnlyHint=True)]}
        say(id=message["id"], result=last if params.get("cursor") else first)
    else:
        text = call(params["name"], params.get("arguments") or {})
        say(id=message["id"], result={"content": [{"type": "text", "text": text}]})
        if params["name"] == "grow":
            say(method="notifications/tools/list_changed")
