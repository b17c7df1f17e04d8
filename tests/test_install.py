"""The working tree, installed afresh. Run with `make test-lowest`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time
from urllib.request import urlopen

import pytest

from tests.support.needs import CLUSTER
from tests.test_release import ROOT, UV, run

pytestmark = pytest.mark.release

MOST_PACKAGES = 35
TESTS = """
import os, pytest, urllib.request

def test_plain():
    pass

@pytest.mark.tape
def test_taped():
    body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    assert b"You said: hi" in urllib.request.urlopen(url, body).read()
"""
SPAN = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat", "startTimeUnixNano": "1"}
ATTRIBUTES = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


def resolved(*requirements):
    command = [UV, "pip", "compile", "-q", "--no-header", "--no-annotate", "-"]
    listed = subprocess.check_output(command, input="\n".join(requirements), text=True)
    return {re.match(r"[\w-]+", line)[0] for line in listed.splitlines()}


def test_the_base_is_small_and_leaves_other_pins_alone():
    base = resolved(f"playhead @ {ROOT.as_uri()}")
    assert len(base) <= MOST_PACKAGES, sorted(base)
    assert not base & {"aiohttp", "litestar", "protobuf", "psycopg", "uvicorn"}
    assert "uvicorn" in resolved(f"playhead[server,postgres] @ {ROOT.as_uri()}", "uvicorn==0.49.*")


def test_the_lowest_versions_work(tmp_path, steady, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    playhead, tests = (tmp_path / "venv/bin" / name for name in ("playhead", "pytest"))
    run(UV, "venv", "-q", "venv")
    install = [UV, "pip", "install", "-q", "--python", "venv", "--resolution", "lowest-direct"]
    run(*install, "-e", ROOT, "pytest==7.4.0")

    run(playhead, "demo")
    span = SPAN | {
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in ATTRIBUTES.items()]
    }
    traces = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    (tmp_path / "traces.json").write_text(json.dumps(traces))
    run(playhead, "import", "traces.json")
    assert len(json.loads(run(playhead, "runs", "--json"))["runs"]) == 3

    (tmp_path / "test_it.py").write_text(TESTS)
    run(tests, "test_it.py", "--tape=new")
    assert "2 passed" in run(tests)
    run(*install, "pytest==7.2.0")
    old = subprocess.run([tests], capture_output=True, text=True).stdout
    assert ("1 passed" in old, "need pytest 7.4" in old, len(steady.requests)) == (True, True, 1)

    for extra, store, *command in [
        ("postgres", "postgresql://127.0.0.1:1/none", "runs"),
        ("server", os.environ["PLAYHEAD_STORE"], "export", "demo-weather", "-o", "run.html"),
        ("mcp", os.environ["PLAYHEAD_STORE"], "mcp", "serve"),
        ("server", os.environ["PLAYHEAD_STORE"], "serve"),
    ]:
        env = os.environ | {"PLAYHEAD_STORE": store}
        refused = subprocess.run([playhead, *command], env=env, capture_output=True, text=True)
        line = shlex.split(refused.stderr.partition("Install it with: ")[2])
        assert (refused.returncode, line[-2:]) == (2, ["-e", f"{ROOT}[{extra}]"]), refused.stderr
    lowest = ["--resolution", "lowest-direct", "--upgrade"]
    run(shutil.which(line[0], path=UV.parent), *line[1:], "-e", f"{ROOT}[postgres]", *lowest)
    if CLUSTER:
        code = "import psycopg, sys; psycopg.connect(sys.argv[1]).close()"
        run(tmp_path / "venv/bin/python", "-c", code, CLUSTER)

    log = tmp_path / "log"
    with log.open("w") as file:
        server = subprocess.Popen([playhead, "serve", "--port", "0"], stderr=file)
    try:
        while not (link := re.search(r"(http\S+sign-in)#", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        with urlopen(link[1], timeout=30) as page:
            assert b"<form" in page.read()
    finally:
        server.terminate()
    assert server.wait() == 0, log.read_text()
