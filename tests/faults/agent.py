"""An agent that starts in milliseconds: TURNS chat calls under the system prompt in PROMPT."""

import json
import os
import socket
import sys

_, _, address, base = os.environ["OPENAI_BASE_URL"].split("/", 3)
host, port = address.split(":")
messages = [{"role": "system", "content": os.environ.get("PROMPT", "Be brief.")}]
for turn in range(int(os.environ.get("TURNS", "3"))):
    padding = os.urandom(int(os.environ.get("PADDING", "0"))).hex()
    messages.append({"role": "user", "content": f"Question {turn}.{padding}"})
    body = json.dumps({"model": "gpt-4o", "messages": messages})
    head = f"POST /{base}/chat/completions HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection((host, int(port))) as link, link.makefile("rb") as reply:
        link.sendall((head + body).encode())
        answer = json.loads(reply.read().partition(b"\r\n\r\n")[2])
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    messages.append(answer["choices"][0]["message"])
print(f"{len(messages) // 2} answers")
