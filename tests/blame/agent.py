"""Takes three turns, and fails if an answer says "wrong". It imports little, to start quickly."""

import os
import socket
import sys
import time

TURNS = int(os.environ.get("TURNS", "3"))


def ask(messages):
    address, _, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").partition("/")
    host, port = address.split(":")
    model = os.environ.get("MODEL", "gpt-4o-mini")
    limit = {"max_tokens": int(os.environ["MAX_TOKENS"])} if "MAX_TOKENS" in os.environ else {}
    body = repr({"model": model, "messages": messages, **limit}).replace("'", '"')
    with socket.create_connection((host, int(port))) as connection:
        head = f"POST /{path}/chat/completions HTTP/1.1\r\nhost: {address}\r\nconnection: close"
        connection.sendall(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        reply = connection.makefile().read()
    if " 200 " not in reply[:13]:
        sys.exit(reply.splitlines()[0])
    return reply.split('"content":')[1].split('"')[1]


history, answers = [], []
while len(answers) < TURNS or answers[-1] == "more":
    history.append({"role": "user", "content": os.environ.get("TASK", "Go on.")})
    answers.append(ask(history))
    history.append({"role": "assistant", "content": answers[-1]})
    if answers[-1] == "hang":
        time.sleep(60)
print(*answers)
sys.exit(0 if "--exit-0" in sys.argv else "wrong" in answers)
