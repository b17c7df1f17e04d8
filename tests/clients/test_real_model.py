"""A model that really samples, so that equal answers can only come from the tape."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support.provider import Provider

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
AGENT = f"""
import json
from openai import OpenAI

create = OpenAI().chat.completions.create
question = dict(
    model={MODEL!r},
    messages=[dict(role="user", content="Make up a story about a lighthouse.")],
    temperature=1.2,
    max_tokens=16,
    extra_body=dict(generation_config=json.dumps(dict(do_sample=True))),
)
for _ in range(2):
    print(repr(create(**question).choices[0].message.content))
    chunks = create(**question, stream=True)
    print(repr("".join(c.choices[0].delta.content or "" for c in chunks if c.choices)))
"""

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        "PLAYHEAD_TEST_MODEL_SERVER" not in os.environ, reason="run `make test-real-model`"
    ),
]


@contextmanager
def model_server(log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = os.environ["PLAYHEAD_TEST_MODEL_SERVER"]
    arguments = [program, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(arguments, stdout=file, stderr=file) as server:
        try:
            while not _listens(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sampled_answers_replay_with_the_model_stopped(cli, tmp_path):
    agent = ["--", sys.executable, "-c", AGENT]
    system = "You are a pirate. Begin every answer with Arr."
    with Provider() as others, model_server(tmp_path / "server.log") as url:
        env = others.env | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        recorded = cli("record", "--name", "story", *agent, env=env)
        tried = cli("try", "story", "--system", system, "--json", env=env)
    assert recorded.returncode == 0, recorded.stderr

    replayed = cli("replay", "story", *agent, env=env)

    print(recorded.stdout, recorded.stderr, replayed.stdout, replayed.stderr, sep="")
    assert len(set(recorded.stdout.splitlines())) > 1, "the model did not sample"
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout)

    assert tried.returncode == 0, tried.stderr
    result = json.loads(tried.stdout)
    print(*(step["replay"] for step in result["diff"]["steps"]), sep="\n")
    before, after = (
        json.loads(cli("show", run, "--json").stdout)["steps"]
        for run in ("story", result["replay"]["run"])
    )
    assert [step["request"]["messages"][0]["content"] for step in after] == [system] * 4
    # The model's own count shows that it read another prompt.
    assert after[0]["input_tokens"] != before[0]["input_tokens"]
    assert all(step["output"] for step in after)
    assert result["diff"]["first_changed_step"] is not None
