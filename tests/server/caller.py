"""A user of the HTTP API, and a weather agent with no SDK."""

import json
from dataclasses import dataclass, replace
from http.client import IncompleteRead

from tests.support.team_server import TeamServer
from tests.support.wire import CHAT, chat, opened, send

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]
ASK = chat("What is the weather in Paris?", tools=TOOLS)
SUNNY = {"edits": [{"step": 1, "tool_result": "sun"}], "live_after": 1}


def follow_up(first, result="rain"):
    message = first.json["choices"][0]["message"]
    reply = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}
    return chat(*ASK["messages"], message, reply, tools=TOOLS)


def verdict(got):
    """The status, with the error's type if there is one."""
    return (got.status, got.error["type"]) if got.status >= 400 else got.status


@dataclass(frozen=True)
class Caller:
    server: TeamServer
    project: str
    key: str | None

    def with_scope(self, scope):
        return replace(self, key=self.server.key(self.project, scope))

    def at(self, server):
        return replace(self, server=server)

    def call(self, method, path, body=None, headers=None):
        sent = self._credentials | (headers or {})
        return send(body, path, method=method, headers=sent, base=self.server.url)

    def get(self, path):
        return self._ok(self.call("GET", path))

    def post(self, path, body=None):
        return self._ok(self.call("POST", path, body))

    def replay(self, run="weather", **options):
        return self.post("/v1/replays", {"run": run, **options})["id"]

    def recording(self, run):
        return self.post("/v1/recordings", {"run": run})["id"]

    def ask(self, replay, body=ASK, headers=None):
        return self.call("POST", f"/v1/replays/{replay}/openai/v1{CHAT}", body, headers)

    def streaming(self, replay, body):
        base = f"{self.server.url}/v1/replays/{replay}/openai/v1"
        return opened(body | {"stream": True}, headers=self._credentials, base=base)

    def weather(self, replay, result="rain"):
        """The reply to the agent's second and last call."""
        return self.ask(replay, follow_up(self.ask(replay), result))

    def record(self, run="weather", *bodies, result="rain", outcome="success"):
        """Record `bodies`, or else the weather agent. Returns the replies."""
        recording = self.recording(run)
        got = [self.ask(recording, body) for body in bodies] or [self.weather(recording, result)]
        assert {each.status for each in got} == {200}
        self.end(run, outcome)
        return got

    def fork(self, run, name):
        assert self.weather(self.replay(run, **SUNNY, live=True, name=name)).status == 200
        self.end(name)

    def end(self, run, outcome="success"):
        return self.post(f"/v1/runs/{run}/end", {"outcome": outcome})

    def erase(self, run):
        return self.post("/v1/erasures", {"subject": {"kind": "session", "session_id": run}})[
            "runs"
        ]

    def names(self, query=""):
        return [each["run"] for each in self.get(f"/v1/runs?{query}")["runs"]]

    def steps(self, run, *fields):
        steps = self.get(f"/v1/tapes/{run}")["steps"]
        return [tuple(step.get(field) for field in fields) for step in steps]

    def export(self, run):
        return self.call("GET", f"/v1/runs/{run}/export").body

    @property
    def _credentials(self):
        return {"authorization": f"Bearer {self.key}"} if self.key else {}

    @staticmethod
    def _ok(got):
        assert got.status < 300, got.body
        if not got.whole:
            raise IncompleteRead(got.body)
        return got.json if got.body else None


def with_header(tape, keep=None, **changes):
    """A tape file with another header, and only its first `keep` records."""
    header, *records = tape.splitlines()
    records = records[:keep]
    header = json.loads(header) | {"records": len(records)} | changes
    return b"\n".join([json.dumps(header).encode(), *records])
