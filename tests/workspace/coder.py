"""A coding agent with one tool, a shell. Its prompt holds its folder and the state of git."""

import json
import os
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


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
headers = {
    "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
    "content-type": "application/json",
}
while True:
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools}).encode()
    try:
        answer = urlopen(
            Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
        )
    except HTTPError as error:
        sys.exit(error.read().decode())
    messages.append(message := json.load(answer)["choices"][0]["message"])
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        print(result := shell(json.loads(call["function"]["arguments"])["command"]), end="")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
