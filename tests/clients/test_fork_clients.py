"""Every real client takes what Playhead renders."""

import contextlib
import io
import json
import os
import pickle
import runpy
import subprocess
import sys
from functools import cache

import pytest

import playhead
from tests.clients.agents import AGENTS, HERE, OFFLINE_ENV, SDKS
from tests.support.addresses import GATEWAY_PATHS, base_url
from tests.support.needs import slow
from tests.support.provider import Provider
from tests.support.talk import Anthropic, Chat

CALLS = [{"name": "get_weather", "arguments": {"city": city}} for city in ("Oslo", "Rome")]


def is_default(agent, variant):
    """Each client's first variant, and its synchronous stream from each provider."""
    streams = "--stream" in variant and not {"--async", "--api"} & set(variant)
    return streams or variant == agent.variants[0]


VARIANTS = [
    (pytest.param if is_default(agent, variant) else slow)(
        agent, variant, id=" ".join([agent.name, *variant[1:]])
    )
    for agent in AGENTS
    for variant in agent.variants
]


@pytest.fixture(scope="module")
def worker():
    """One process for all Python agents: imports are paid once, and their caches stay there."""
    jobs, results = os.pipe(), os.pipe()
    with open(jobs[0]) as stdin, open(results[1], "w") as stdout:
        process = SDKS.start([HERE / "worker.py"], os.environ, (stdin, stdout, sys.__stderr__))
    with open(jobs[1], "wb") as sent, open(results[0], "rb") as received:

        def submit(*job):
            pickle.dump(job, sent)
            sent.flush()
            return pickle.load(received)

        yield submit
    process.wait()


@cache
def node_worker():
    """The same for Node's agents. It ends with the process that started it."""
    pipe = subprocess.PIPE
    return subprocess.Popen(["node", HERE / "worker.mjs"], stdin=pipe, stdout=pipe, text=True)


def run_in_node(variant):
    node = node_worker()
    in_block = "PLAYHEAD_REPLAY_URL" in os.environ
    env = os.environ | {name: base_url(name) for name in GATEWAY_PATHS if in_block}
    print(json.dumps({"argv": variant, "env": env}), file=node.stdin, flush=True)
    if not (printed := node.stdout.readline()):
        node_worker.cache_clear()
        raise subprocess.CalledProcessError(node.wait(), variant)
    return json.loads(printed).strip()


def run(agent, variant):
    if agent.is_node:
        return run_in_node(variant)
    sys.argv = variant
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(variant[0], run_name="__main__")
    return printed.getvalue().strip()


def under_the_other_stream_flag(variant):
    without = [each for each in variant if each != "--stream"]
    return without if without != variant else [*variant, "--stream"]


def what_it_makes_of_each(agent, variant, store):
    if agent.is_node:
        # A process that starts inside a block belongs to it, and this one serves many blocks.
        node_worker()
    with Provider() as provider:
        os.environ.update(provider.env | OFFLINE_ENV, PLAYHEAD_STORE=store)
        with playhead.record("parent"):
            recorded = run(agent, variant)
        provider.forget()

        seen = {}
        with playhead.fork("parent", at=1, tool_result={"forecast": "sun"}) as fork:
            seen["edited result"] = "sun" in run(agent, variant)
        first = playhead.diff("parent", fork.run).first_divergence
        seen["diff"] = first.a, first.kind
        seen["live calls"] = len(provider.requests) - 2
        # Pydantic AI ends a streamed run at the first text, whatever follows it.
        text = None if agent.name == "pydantic-ai" else "Checking."
        with playhead.fork("parent", at=0, response={"content": text, "tool_calls": CALLS}):
            seen["edited calls"] = run(agent, variant).count("rain")
        with playhead.fork("parent", at=2, response="Go out, señor."):
            seen["edited text"] = run(agent, variant)
        with playhead.replay("parent", loose=True):
            seen["other flag"] = run(agent, under_the_other_stream_flag(variant)) == recorded

        other = Chat if provider.requests[0].route.endswith("/messages") else Anthropic
        model = "gpt-4o" if other is Chat else "claude-haiku-4-5"
        with playhead.fork("parent", at=0, model=model):
            answered = "rain" in run(agent, variant)
        seen["other provider"] = answered and provider.requests[-1].json["model"] == model
        with playhead.record("other"):
            other().run(lambda city: "fog")
        with playhead.replay("other", loose=True):
            seen["other dialect"] = run(agent, variant)
        return seen


@pytest.mark.parametrize(("agent", "variant"), VARIANTS)
def test_client_accepts_edits_and_rendered_answers(agent, variant, worker, tmp_path):
    agent.need_runtime()

    assert worker(what_it_makes_of_each, agent, variant, str(tmp_path)) == {
        "edited result": True,
        "diff": (1, "decision"),
        "live calls": 1,
        "edited calls": 2,
        "edited text": "Go out, señor.",
        "other flag": True,
        "other provider": True,
        "other dialect": "The weather: fog",
    }
