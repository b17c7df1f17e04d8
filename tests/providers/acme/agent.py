"""Asks Acme two questions, and prints each answer's content type and text."""

import json
import os
import sys
from urllib.request import Request, urlopen

messages = []
for question in sys.argv[1:]:
    messages.append({"role": "user", "content": question})
    body = {"model": "small", "messages": messages, "keep_warm": os.getpid()}
    headers = {"x-acme-pass": os.environ["ACME_API_KEY"], "acme-edition": "7"}
    request = Request(os.environ["ACME_HOST"] + "/talk", json.dumps(body).encode(), headers)
    with urlopen(request) as answer:
        text = "".join(json.loads(line).get("say", "") for line in answer)
        print(answer.headers["content-type"], text)
    messages.append({"role": "assistant", "content": text})
