"""An agent with no SDK: raw HTTP to whatever the base-URL variables name."""

import contextlib
import gc
import http.client
import io
import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import zstandard

import playhead
from playhead.cli import main

from .addresses import base_url
from .exchange import Reply, compact

CHAT = "/chat/completions"
RESPONSES = "/responses"
MESSAGES = "/v1/messages"
GEMINI = "/v1beta/models/gemini-2.5-flash:generateContent"
DONE = b"data: [DONE]\n\n"


class Got(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    whole: bool

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def text(self):
        return self.json["choices"][0]["message"]["content"]


def variable_for(path):
    if path.startswith(MESSAGES):
        return "ANTHROPIC_BASE_URL"
    return "GOOGLE_GEMINI_BASE_URL" if "/models/gemini" in path else "OPENAI_BASE_URL"


@contextlib.contextmanager
def opened(body, path=CHAT, *, method="POST", headers=None, base=None):
    """The response, with its body unread."""
    url = urlsplit(base or base_url(variable_for(path)))
    assert url.hostname == "127.0.0.1"
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=20)) as connection:
        sent = {"content-type": "application/json", **(headers or {})}
        connection.request(method, url.path + path, data, sent)
        with connection.getresponse() as response:
            yield response


def send(body, path=CHAT, **options):
    with opened(body, path, **options) as response:
        try:
            data, whole = response.read(), True
        except http.client.IncompleteRead as cut:
            data, whole = cut.partial, False
        return Got(response.status, dict(response.getheaders()), data, whole)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def chat(*messages, **fields):
    listed = [user(each) if isinstance(each, str) else each for each in messages]
    return {"model": "gpt-4o", "messages": listed, **fields}


def says(text, **fields):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    choice = {"index": 0, "message": assistant(text) | fields, "finish_reason": "stop"}
    return Reply(compact({"model": "gpt-4o", "choices": [choice], "usage": usage}).encode())


def delta(text):
    event = {"model": "gpt-4o", "choices": [{"index": 0, "delta": {"content": text}}]}
    return f"data: {compact(event)}\n\n".encode()


def streams(*pieces, drop=False):
    return Reply(list(pieces), content_type="text/event-stream", drop=drop)


def record(*bodies, name="run", path=CHAT):
    with playhead.record(name):
        return [send(body, path) for body in bodies]


@contextlib.contextmanager
def replaying(run="run", **options):
    """A replay in which the test judges each answer, whatever the verdict on the whole."""
    with contextlib.suppress(playhead.TapeMismatch), playhead.replay(run, **options) as block:
        yield block


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments):
    """A `playhead` command that starts no agent, run in this process to save its start-up."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    before, sys.argv = sys.argv, ["playhead", *map(str, arguments)]
    status = 0
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main()
    except SystemExit as stop:
        status = stop.code
    finally:
        sys.argv = before
        gc.enable()
    return Printed(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def steps(run="run"):
    return command("show", run, "--json").json["steps"]


def exported(run="run"):
    return command("export", run, "-o", "-").out


def store_file():
    return Path(os.environ["PLAYHEAD_STORE"], "store.db")


def everything_stored():
    """The store's files, and what is compressed in them."""
    files = b"".join(path.read_bytes() for path in store_file().parent.iterdir())
    with contextlib.closing(sqlite3.connect(store_file())) as database:
        query = "SELECT line FROM records UNION ALL SELECT words FROM runs WHERE words NOT NULL"
        return files + b"".join(zstandard.decompress(data) for (data,) in database.execute(query))
