"""A provider needs only its folder and a line in the registry."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.providers.acme import signature
from tests.support.provider import Reply

ROOT = Path(__file__).parents[2]
AGENT = ("--", sys.executable, Path(__file__).parent / "acme" / "agent.py")
KEY = "made-up-acme-key-0123456789"
NDJSON = "application/x-ndjson"


def streams(*pieces):
    events = [*({"say": piece} for piece in pieces), {"done": True}]
    return Reply([json.dumps(event).encode() + b"\n" for event in events], content_type=NDJSON)


@pytest.fixture
def playhead(tmp_path):
    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "tests.providers.acme", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode == 0) == (status == 0), done.stderr
        return done.stdout

    return run


def test_record_replay_and_fork(provider, playhead, tmp_path):
    live = {"ACME_HOST": provider.url, "ACME_API_KEY": KEY}
    provider.script(streams("Par", "is"), streams("Ro", "me"), streams("Milan"))
    recorded = playhead("record", "--name", "run", *AGENT, "France?", "Italy?", **live)
    assert recorded == f"{NDJSON} Paris\n{NDJSON} Rome\n"
    assert [each.headers["x-acme-pass"] for each in provider.requests] == [KEY, KEY]
    steps = json.loads(playhead("show", "run", "--json"))["steps"]
    assert [step["output"] for step in steps] == ["Paris", "Rome"]

    playhead("export", "run", "-o", "run.jsonl")
    tape = (tmp_path / "run.jsonl").read_text()
    assert (KEY in tape, "acme-edition" in tape) == (False, True)
    assert playhead("replay", "run.jsonl", *AGENT, "France?", "Italy?") == recorded
    assert playhead("replay", "run", *AGENT, "Spain?", status=1) == ""
    assert len(provider.requests) == 2

    edit = ("--at", "0", "--response", "Lyon", "--model", "large")
    forked = playhead("fork", "run", *edit, *AGENT, "France?", "Italy?", **live)
    assert forked == f"{NDJSON} Lyon\n{NDJSON} Milan\n"
    (sent,) = provider.requests[2:]
    assert (sent.json["model"], sent.json["messages"][1]["content"]) == ("large", "Lyon")


def test_a_call_with_playheads_own_key_is_signed_as_it_is_sent(provider, playhead):
    live = {"ACME_HOST": provider.url, "ACME_API_KEY": KEY}
    provider.script(streams("Paris"), streams("Lyon"))
    playhead("record", "--name", "run", *AGENT, "France?", **live)
    playhead("try", "run", **live)
    sent = provider.requests[1]
    assert sent.headers["x-acme-pass"] == signature(KEY, sent.body)
