"""`python -m benchmarks.growth_agent SHAPE STEPS [again]` prints the mean seconds of a step."""

import json
import os
import sys
import time
from base64 import b64encode
from functools import cache
from hashlib import sha256
from http.client import HTTPConnection
from random import Random
from urllib.parse import urlsplit
from uuid import uuid4

import playhead

AGAIN = sys.argv[3:] == ["again"]
PROXY, GATEWAY = (urlsplit(os.environ[name]) for name in ("http_proxy", "OPENAI_BASE_URL"))
connection = cache(HTTPConnection)
messages = ['{"role": "user", "content": "Look at each order."}']


def answer(host: str, *request: object) -> bytes:
    connection(host).request(*request)
    response = connection(host).getresponse()
    body = response.read()
    if response.status != 200:
        sys.exit(f"A step got {response.status}: {body[:300]!r}")
    return body


def get(path: str) -> None:
    login = b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()
    url, headers = os.environ["SHOP_URL"] + path, {"proxy-authorization": f"Basic {login}"}
    answer(f"{PROXY.hostname}:{PROXY.port}", "GET", url, None, headers)


def ask(result: str, window: int = 0) -> None:
    sent = ",".join([messages[0], *messages[1:][-window:]])
    body, path = f'{{"model": "gpt-4o", "messages": [{sent}]}}', f"{GATEWAY.path}/chat/completions"
    said = json.loads(answer(GATEWAY.netloc, "POST", path, body))["choices"][0]["message"]
    reply = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": result}
    messages.extend(map(json.dumps, (said, reply)))


def key(number: int) -> str:
    return sha256(b"%d" % number).hexdigest()


@playhead.tool
def look_up(order: int) -> str:
    return f"Order {order} has shipped."


SHAPES = {
    "cookies": lambda n: get(f"/cookie?id={n}"),
    "tokens": lambda n: ask(f"It is ghp_{key(n)[:36]}"),
    "credentials": lambda n: ask(json.dumps({"api_key": key(n)})),
    "loop": lambda n: ask(f"Order {n}"),
    "window": lambda n: ask(f"Order {n}", window=20),
    "changed": lambda n: ask(json.dumps({"api_key": key(0), "late": AGAIN and n == 3})),
    "shuffled keys": lambda n: get(f"/order?id={n}&api_key={key(0)}"),
    "shuffled ids": lambda n: get(f"/order?id={n}&request={uuid4()}"),
    "shuffled tools": look_up,
}


def main(shape: str, steps: int) -> None:
    first, *others = range(steps)
    if AGAIN and shape.startswith("shuffled"):
        Random(0).shuffle(others)
    SHAPES[shape](first)
    # So that no start-up is timed as a step.
    time.sleep(0.3)
    began = time.perf_counter()
    for number in others:
        SHAPES[shape](number)
    print((time.perf_counter() - began) / len(others))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
