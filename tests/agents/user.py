"""A user with a home folder, an agent's settings, a provider, and no other network."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.model import Answer, Model, ToolResult
from tests.support.provider import Provider, Reply
from tests.support.server import Server
from tests.support.warm import PLAYHEAD

PROGRAMS = Path(__file__).with_name("node_modules") / ".bin"
SUB_TASK = "Tidy the folders, please"


class Coder(Model):
    """Makes the next call of a plan, going by how many results the conversation has."""

    def __init__(self):
        super().__init__(sampling=False)
        self.plan, self.sub_plan, self.request = [], [], None

    def answer(self, turns, tools):
        results = [turn.text for turn in turns if isinstance(turn, ToolResult)]
        body = self.request.json
        if not body.get("tools") and "input" not in body:
            return Answer("A title")
        plan = self.sub_plan if self._is_sub_agent(body) else self.plan
        for call in plan[len(results) :]:
            return Answer(calls=[call(results[-1]) if callable(call) else call])
        return Answer("Done.")

    def _is_sub_agent(self, body):
        messages = body.get("messages") or body.get("contents") or body["input"]
        first = next((each for each in messages if SUB_TASK in json.dumps(each)), None)
        is_call = first and (first.get("role") in ("assistant", "model") or "call_id" in first)
        return first and not is_call


class CodingProvider(Provider):
    def __init__(self):
        self.coder = Coder()
        super().__init__(model=self.coder)

    def _dispatch(self, request):
        self.coder.request = request
        return super()._dispatch(request)


class User:
    def __init__(self, setup, home, provider, repository):
        self.setup, self.home, self.notes = setup, home, home / "notes.txt"
        self.asked_of_proxy = []
        self._proxy = Server(self._refuse)
        proxy = f"http://127.0.0.1:{self._proxy.server_address[1]}"
        files = setup.files(provider.url, proxy, {"NOTES": str(self.notes)}, str(repository))
        for path, content in files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(content if isinstance(content, str) else json.dumps(content))
        identity = f"[user]\nname = {home.name}\nemail = {home.name}@example.com\n"
        (home / ".gitconfig").write_text(identity)
        self.variables = {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "USER": home.name,
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
            **{name: value.format(url=provider.url) for name, value in setup.variables.items()},
        }

    def _refuse(self, request):
        self.asked_of_proxy.append(request.path)
        return Reply(status=403)

    def leave(self):
        self._proxy.stop()

    def run(self, *command, folder, status=0, **variables):
        done = subprocess.run(
            [*map(str, command)],
            cwd=folder,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def sh(self, lines, folder):
        return self.run("sh", "-ec", lines, folder=folder).stdout

    def playhead(self, *arguments, **options):
        return self.run(PLAYHEAD, *arguments, **options)

    def with_agent(self, *arguments, **options):
        return self.playhead(*arguments, "--", *self.setup.command, **options)
