"""A coding agent with one tool, a shell. Its prompt holds its folder and the state of git."""

import json
import os
import socket
import subprocess
import sys


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def post(body):
    """On a bare socket, because importing urllib would take longer than all the rest."""
    _, _, address, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    host, port = address.split(":")
    request = (
        f"POST /{path}/chat/completions HTTP/1.0\r\nhost: {address}\r\n"
        f"authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    )
    with socket.socket() as link:
        link.connect((host, int(port)))
        link.sendall(request.encode())
        head, _, answer = link.makefile("rb").read().decode().partition("\r\n\r\n")
    if head.split()[1] != "200":
        sys.exit(answer)
    return json.loads(answer)


os.chdir(sys.argv[1] if sys.argv[1:] else ".")
facts = shell("git status --short --branch 2>/dev/null; git log --oneline 2>/dev/null; ls -A")
messages = [
    {"role": "system", "content": f"You are in {os.getcwd()}.\n{facts}"},
    {
        "role": "user",
        "content": f"Solve this: {sys.argv[2][7:]}\n\nBe brief." if sys.argv[2:] else "Fix it.",
    },
]
tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
while True:
    answer = post(json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools}))
    messages.append(message := answer["choices"][0]["message"])
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        print(result := shell(json.loads(call["function"]["arguments"])["command"]), end="")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
