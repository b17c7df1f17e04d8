"""Asks as Claude Code does, with the texts in SAYS and the version in VERSION."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

version = os.environ.get("VERSION", "2.1.1")
headers = {
    "x-api-key": os.environ["ANTHROPIC_API_KEY"],
    "content-type": "application/json",
    "user-agent": f"claude-cli/{version} (external, cli)",
}
print("started", file=sys.stderr, flush=True)
for texts in json.loads(os.environ["SAYS"]):
    body = {
        "model": "claude-haiku-4-5",
        "max_tokens": 100,
        "system": f"cc_version={version}.abc; cc_entrypoint=cli;",
        "messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in texts]}],
    }
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages"
    try:
        answer = json.load(urlopen(Request(url, json.dumps(body).encode(), headers)))
    except HTTPError:
        sys.exit(1)
    print(answer["content"][0]["text"])
