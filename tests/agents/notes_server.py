"""A stdio MCP server whose one tool adds a line to the file that NOTES names."""

import json
import os
import sys

TOOL = {
    "name": "add_note",
    "description": "Adds a note.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
}

for line in sys.stdin:
    message = json.loads(line)
    method, parameters = message.get("method"), message.get("params", {})
    answer = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        answer = {"result": {"protocolVersion": parameters["protocolVersion"], **about}}
    elif method == "tools/list":
        answer = {"result": {"tools": [TOOL]}}
    elif method == "tools/call":
        with open(os.environ["NOTES"], "a") as notes:
            print(parameters["arguments"]["text"], file=notes)
        answer = {"result": {"content": [{"type": "text", "text": "Noted."}]}}
    if method and "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
