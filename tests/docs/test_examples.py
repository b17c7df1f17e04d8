"""Every shell, Python and TypeScript example in the README and the docs is run as it stands.

Only the names of things that a reader would have are provided or replaced.
The guides are followed in test_guides.py.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import playhead
from tests.clients.test_typescript import PACKAGE, TSC, need_node
from tests.docs.agent import TOOLS, run_agent
from tests.importers.files import cassette, interaction
from tests.support.needs import need
from tests.support.talk import Chat, calls
from tests.support.team_server import TeamServer
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.support.wire import command, steps
from tests.tape_tests.conftest import QUICK

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# These install, run until stopped, or are part of a command.
NOT_RUN = re.compile(
    r"^(pip |npm |make |pg_virtualenv |--|export PLAYHEAD_URL|.*playhead serve).*", re.M
)
RECORDS = re.compile(r"""(?:record --name |record\(")([\w-]+)""")
FAILED = re.compile(r'"type": ?"error"|"success": ?false')
PYTHON_PRELUDE = "import playhead, pytest\nfrom agent import run_agent\nReceipt = dict\n"
CASSETTE_TEST = """
import json, os, urllib.request, vcr

def test_old():
    with vcr.use_cassette("old.yaml"):
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello."}]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        headers = {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
"""
NODE_PRELUDE = """
const url = process.env.PLAYHEAD_URL, apiKey = process.env.PLAYHEAD_API_KEY;
async function runAgent(openai) {
  const messages = [{ role: "user", content: "What should I wear in Paris?" }];
  const tools = [{ type: "function", function: { name: "get_weather", parameters: {} } }];
  for (;;) {
    const reply = await openai.chat.completions.create({ model: "gpt-4o-mini", messages, tools });
    const answer = reply.choices[0].message;
    if (!answer.tool_calls) return;
    messages.push(answer, { role: "tool", tool_call_id: answer.tool_calls[0].id, content: "rain" });
  }
}
"""


def examples(page, *languages):
    return [code for language, code in BLOCK.findall(page.read_text()) if language in languages]


def write_script(path, line):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def install_commands(folder):
    """A `playhead` and a `pytest` that start quickly. Returns the variables that they need."""
    for name in ("playhead", "pytest"):
        warm = shlex.join(COMMANDS.command(PLAYHEAD.with_name(name)))
        write_script(folder / "bin" / name, f'exec {warm} "$@"')
    (folder / "pytest.ini").write_text(f"[pytest]\npythonpath = .\naddopts = -p playhead {QUICK}")
    return {
        "PATH": os.pathsep.join([f"{folder}/bin", str(PLAYHEAD.parent), os.environ["PATH"]]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


class Reader:
    """Someone with an agent, a few runs of it, and a server on the same store."""

    def __init__(self, folder, server, provider):
        self.folder = folder
        shutil.copy(Path(__file__).with_name("agent.py"), folder)
        write_script(folder / "passed.sh", "! grep -q Oslo")
        (folder / "prompt.txt").write_text("Be brief.")
        for name in ("weather-7", "sess-42", "run-1", "run-2", "order-7", "bad-run"):
            provider.script(*[calls("Oslo")] * (name == "bad-run"))
            with playhead.record(name):
                run_agent()
        key, spare = server.key(), server.key()
        self.client = playhead.Client(server.url, key)
        self.env = os.environ | {
            **install_commands(folder),
            "URL": server.url,
            "KEY": key,
            "INGEST_KEY": key,
        }
        self.remote = {"PLAYHEAD_URL": server.url, "PLAYHEAD_API_KEY": key}
        self.stand_ins = {
            "3092b73b-5977-404c-bf4b-526e07af44ab": self.client.tape("run-1").trace_id,
            "ph_1a2b3c4d5e": spare.rpartition("_")[0],
            "https://playhead.example.com": server.url,
            "playhead migrate -- ": "pytest tests/test_old.py; playhead migrate -- ",
            # test_guides.py has a whole search.
            "--max-cost 2 ": "--max-calls 3 ",
            "--samples 20": "--samples 2",
            "node agent.mjs": "python agent.py",
        }
        self._write_captures()
        self._write_suite()

    def _write_suite(self):
        command("export", "weather-7", "-o", str(self.folder / "tapes/weather.jsonl"))
        (self.folder / "tests/test_old.py").write_text(CASSETTE_TEST)

    def _write_captures(self):
        (self.folder / "tests/cassettes").mkdir(parents=True)
        cassette(self.folder / "tests/cassettes/one.yaml", interaction())
        url = "https://api.deepseek.com/beta/chat/completions"
        cassette(self.folder / "deepseek.yaml", interaction(url=url))
        entries = [
            {
                "startedDateTime": f"2026-01-01T00:00:0{step['index']}Z",
                "time": 1,
                "request": {
                    "method": "POST",
                    "url": "https://api.openai.com/v1/chat/completions",
                    "postData": {"text": json.dumps(step["request"])},
                },
                "response": {
                    "status": 200,
                    "content": {
                        "mimeType": "application/json",
                        "text": json.dumps(step["response"]),
                    },
                },
            }
            for step in steps("run-1")
            if step["kind"] == "llm"
        ]
        (self.folder / "session.har").write_text(json.dumps({"log": {"entries": entries}}))

    def run(self, program, code, env=None):
        for name in RECORDS.findall(code):
            command("rm", name)
        for shown, real in self.stand_ins.items():
            code = code.replace(shown, real)
        done = subprocess.run(
            [*program, code],
            cwd=self.folder,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        assert not FAILED.search(done.stdout), f"{code}\n{done.stdout}"

    def shell(self, code):
        code = NOT_RUN.sub("", code)
        # A diff of runs that differ exits 1.
        code = re.sub(r"^playhead diff .*", r"\g<0> || [ $? = 1 ]", code, flags=re.M)
        bash = ["bash", "-eo", "pipefail", "-c"]
        if "$PLAYHEAD_REPLAY_URL" in code:
            bash = [PLAYHEAD, "replay", "run-1", "--loose", "--", *bash]
        self.run(bash, code)


@pytest.fixture
def reader(tmp_path, steady):
    with TeamServer(os.environ["PLAYHEAD_STORE"], steady.env) as server:
        reader = Reader(tmp_path, server, steady)
        with reader.client:
            yield reader


def test_shell_and_python_examples(reader):
    need(shutil.which("curl") and shutil.which("jq"), "needs curl and jq")
    # test_backup.py runs that page, which needs a workspace and PostgreSQL.
    for page in (each for each in PAGES if each.name != "backup.md"):
        for code in examples(page, "sh"):
            reader.shell(code)
        for code in examples(page, "python"):
            remote = reader.remote if "Client()" in code else {}
            reader.run([sys.executable, "-c"], PYTHON_PRELUDE + code, remote)
    names = [run.run for run in reader.client.all_runs()]
    assert {"refund", "checkout", "deepseek"} <= set(names)
    assert reader.client.blame("bad-run").trials > 0
    assert (reader.folder / "tests/tapes/test_old/blocks/test_old.jsonl").exists()


def test_typescript_examples(reader):
    need_node()
    modules = reader.folder / "node_modules"
    subprocess.run([TSC, "--outDir", modules / "playhead/dist"], cwd=PACKAGE, check=True)
    shutil.copy(PACKAGE / "package.json", modules / "playhead")
    (modules / "openai").symlink_to(PACKAGE / "node_modules/openai")
    command("rm", "weather-7")
    with playhead.record("weather-7"):
        talk = Chat("What should I wear in Paris?")
        talk.fields["tools"] = TOOLS
        talk.run()
    typed, plain = (examples(ROOT / "docs/typescript.md", language) for language in ("ts", "js"))
    for code in (*typed, *(f'import OpenAI from "openai";\n{each}' for each in plain)):
        reader.run(["node", "--input-type=module", "-e"], NODE_PRELUDE + code, reader.remote)
    assert len(reader.client.forks("weather-7").forks) == 2


def test_links_lead_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        prose = BLOCK.sub("", page.read_text())
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                slugs = {
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                }
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
