import json
from base64 import b64encode
from dataclasses import replace

import pytest

from tests.server.caller import ASK, SUNNY, Caller, follow_up, verdict, with_header
from tests.support.wire import CHAT, GEMINI, MESSAGES, chat, command, says

LIVE_CALL = {
    "provider": "openai",
    "path": "/v1/chat/completions",
    "request": b64encode(b'{"model":"m","messages":[]}').decode(),
    "status": 200,
    "response": b64encode(says("hi").body).decode(),
}
SESSION = {"subject": {"kind": "session", "session_id": "weather"}}
TOOL = {"tool": "get_weather", "arguments": {"city": "Paris"}}
REWRITE = {"path": "/v1/chat/completions", "body": ASK}

# The route, its body, the scope that it needs, its status, and that for another project's key.
ROUTES = [
    ("POST /v1/replays", {"run": "weather"}, "read", 201, 404),
    ("POST /v1/replays", {"run": "weather", **SUNNY}, "read", 201, 404),
    ("POST /v1/replays", {"run": "weather", **SUNNY, "live": True}, "full", 201, 404),
    ("POST /v1/recordings", {}, "full", 201, 201),
    ("GET /v1/replays", None, "read", 200, 200),
    ("GET /v1/keys", None, "full", 200, 200),
    ("GET /v1/replays/{replay_id}", None, "read", 200, 404),
    ("DELETE /v1/replays/{replay_id}", None, "read", 204, 404),
    ("DELETE /v1/replays/{recording}", None, "full", 204, 404),
    ("POST /v1/replays/{replay_id}/tools/next", {}, "read", 200, 404),
    ("POST /v1/replays/{replay_id}/tools/call", TOOL, "read", 200, 404),
    ("POST /v1/replays/{replay_id}/rewrite", REWRITE, "read", 200, 404),
    ("POST /v1/replays/{replay_id}/calls", LIVE_CALL, "read", 204, 404),
    ("POST /v1/replays/{recording}/calls", LIVE_CALL, "full", 204, 404),
    (f"POST /v1/replays/{{replay_id}}/openai/v1{CHAT}", ASK, "read", 200, 404),
    (f"POST /v1/replays/{{recording}}/openai/v1{CHAT}", ASK, "full", 200, 404),
    ("GET /v1/runs", None, "read", 200, 200),
    ("POST /v1/runs", "tape", "ingest", 201, 201),
    ("POST /v1/runs/{open}/steps", "line", "ingest", 200, 404),
    ("POST /v1/runs/{open}/end", {"outcome": "success"}, "ingest", 200, 404),
    ("PUT /v1/runs/{run}", "own tape", "full", 200, 404),
    ("GET /v1/goldens", None, "read", 200, 200),
    ("PUT /v1/goldens/{run}", None, "full", 200, 404),
    ("DELETE /v1/goldens/{run}", None, "full", 200, 404),
    ("DELETE /v1/runs/{run}", None, "full", 204, 404),
    ("GET /v1/runs/{run}/export", None, "read", 200, 404),
    ("GET /v1/tapes/{run}", None, "read", 200, 404),
    ("GET /v1/diff?a={run}&b={run}", None, "read", 200, 404),
    ("GET /v1/forks?run={run}", None, "read", 200, 404),
    (f"GET /v1/trials?trace_id={'a' * 32}", None, "read", 200, 200),
    ("GET /v1/blame?run={run}", None, "read", 404, 404),
    ("GET /v1/old-runs?older_than_seconds=60", None, "read", 200, 200),
    ("POST /v1/removals", {"older_than_seconds": 60, "runs": ["weather"]}, "full", 200, 200),
    ("GET /v1/retention", None, "read", 200, 200),
    ("PUT /v1/retention", {"seconds": None}, "full", 200, 200),
    ("POST /v1/erasures", SESSION, "full", 201, 201),
    ("POST /api/v1/playground/replay", "trace", "full", 200, 404),
    ("GET /metrics", None, "read", 200, 200),
]


@pytest.mark.parametrize(
    ("route", "body", "scope", "allowed", "foreign"), ROUTES, ids=[row[0] for row in ROUTES]
)
def test_who_may_call(local, join, route, body, scope, allowed, foreign):
    method, template = route.split()
    local.record()
    tape = local.export("weather")

    def status(caller, name):
        owner = caller if name == scope else local
        (owner if scope == "ingest" else local).post(
            "/v1/runs", with_header(tape, 0, run=f"open-{name}", outcome="unknown")
        )
        path = template.format(
            run="weather",
            open=f"open-{name}",
            replay_id="{replay_id}" in template and owner.replay(**SUNNY),
            recording="{recording}" in template and local.recording(f"recording-{name}"),
        )
        files = {"tape": with_header(tape, run=name), "line": tape.splitlines()[1]}
        files["own tape"] = tape
        files["trace"] = {"traceId": json.loads(tape.splitlines()[0])["trace_id"]}
        return caller.call(method, path, files[body] if isinstance(body, str) else body).status

    revoked = local.with_scope("full")
    revoked.get("/v1/runs")
    local.server.revoke(revoked.key)
    callers = {
        "none": replace(local, key=None),
        "unknown": replace(local, key=local.key[:-1] + "x"),
        "revoked": revoked,
        "foreign": join(local.server),
        "read": local.with_scope("read"),
        "ingest": local.with_scope("ingest"),
        "full": local,
    }
    assert {name: status(caller, name) for name, caller in callers.items()} == {
        "none": 401,
        "unknown": 401,
        "revoked": 401,
        "foreign": foreign,
        "read": allowed if scope == "read" else 403,
        "ingest": allowed if scope == "ingest" else 403,
        "full": allowed,
    }


def test_every_described_route_but_health_needs_a_key(local):
    nobody = replace(local, key=None)
    open_to_all = [
        path
        for path, operations in nobody.get("/openapi.json")["paths"].items()
        for method in operations
        if nobody.call(method.upper(), path.replace("{", "").replace("}", "")).status != 401
    ]
    assert open_to_all == ["/healthz"]


def test_another_project_neither_sees_nor_erases_a_run(team, join):
    team.record()
    other = join(team.server)
    other.post("/v1/runs", with_header(team.export("weather"), run="copy"))
    assert (other.names("q=paris"), other.erase("weather")) == (["copy"], [])
    assert other.post("/v1/erasures", {"subject": {"kind": "project"}})["runs"] == ["copy"]
    assert team.weather(team.replay()).text == "The weather: rain"


def test_an_ingest_key_learns_no_names(local):
    local.record()
    got = local.with_scope("ingest").call("POST", "/v1/runs/wether/end", {"outcome": "success"})
    assert (got.status, "weather" in got.error["message"]) == (404, False)


@pytest.mark.parametrize("header", ["x-api-key", "x-goog-api-key"])
def test_an_sdks_header_works_only_under_a_replay(local, header):
    local.record()
    nobody, sent, replay = replace(local, key=None), {header: local.key}, local.replay()
    assert nobody.ask(replay, headers=sent).status == 200
    assert nobody.call("GET", f"/v1/replays/{replay}", headers=sent).status == 200
    assert nobody.call("GET", "/v1/runs", headers=sent).status == 401


@pytest.mark.parametrize("call", ["next", "other", "retry", "too-deep"])
def test_a_key_revoked_in_a_replay_stops_at_the_next_call(team, call):
    team.record()
    reader = team.with_scope("read")
    replay = reader.replay()
    second = follow_up(reader.ask(replay))
    team.server.revoke(reader.key)
    body = {"next": second, "other": chat("?"), "retry": ASK, "too-deep": b"[" * 999}[call]
    got = reader.ask(replay, body, {"x-stainless-retry-count": "1"})
    assert verdict(got) == (401, "unauthorized")
    assert team.ask(replay, second).text == "The weather: rain"


def test_the_key_commands(store, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_STORE", store)
    made = command("keys", "create", "--project", "shop", "--scope", "ingest").out
    (key,) = made.splitlines()
    assert command("keys", "revoke", key[:13]).status == 0
    listed = command("keys", "list", "--json")
    (row,) = listed.json["keys"]
    assert (row["id"], row["project"], row["scope"]) == (key[:13], "shop", "ingest")
    assert row["revoked_ns"]
    assert key not in listed.out + command("keys", "list").out
    assert command("keys", "revoke", "ph_nothing").status == 2
    assert command("keys", "create", "--project", "a b").status == 2


@pytest.mark.parametrize(
    ("provider", "path", "body", "header", "expected"),
    [
        ("openai", f"/v1{CHAT}", ASK, "authorization", "Bearer the-operators-openai-key"),
        (
            "anthropic",
            MESSAGES,
            chat("q", max_tokens=9),
            "x-api-key",
            "the-operators-anthropic-key",
        ),
        ("gemini", GEMINI, {"contents": []}, "x-goog-api-key", "the-operators-gemini-key"),
    ],
)
def test_the_provider_gets_the_operators_key_alone(
    local, model, provider, path, body, header, expected
):
    sent = dict.fromkeys(["x-api-key", "x-goog-api-key", "cookie", "x-anything"], local.key)
    base = f"/v1/replays/{local.recording('run')}/{provider}"
    assert local.call("POST", f"{base}{path}?key={local.key}", body, sent).status == 200
    (request,) = model.requests
    assert (request.path, request.headers[header]) == (path, expected)
    assert local.key not in repr(request)
    assert local.key.encode() not in local.export("run")


@pytest.mark.parametrize("way", ["model call", "calls", "tool", "import"])
def test_a_key_in_a_prompt_is_not_stored(local, way):
    secret = f"{local.key} the-operators-openai-key"
    if way == "import":
        local.record("plain", chat("PLACE"))
        tape = local.export("plain").replace(b"PLACE", secret.encode())
        local.post("/v1/runs", with_header(tape, run="run"))
    else:
        base = f"/v1/replays/{local.recording('run')}"
        ticket = {"order": 0, "start_us": 0, "asked": TOOL}
        path, body = {
            "model call": (f"/openai/v1{CHAT}", chat(secret)),
            "calls": ("/calls", LIVE_CALL | {"response": b64encode(says(secret).body).decode()}),
            "tool": ("/tools/done", {"ticket": ticket, "result": secret}),
        }[way]
        local.post(base + path, body)
    stored = local.export("run").decode()
    assert len(stored.splitlines()) == 2
    assert [each for each in secret.split() if each in stored] == []


def test_only_the_default_project_has_the_environments_provider(sqlite_server, model):
    default, other = (Caller(sqlite_server, p, sqlite_server.key(p)) for p in ("default", "other"))
    assert default.ask(default.post("/v1/recordings")["id"]).status == 200
    assert model.requests[0].headers["authorization"] == f"Bearer {model.env['OPENAI_API_KEY']}"
    got = other.call("POST", "/v1/recordings")
    assert verdict(got) == (400, "provider_not_configured")
    assert "PLAYHEAD_PROVIDERS" in got.error["message"]


@pytest.mark.parametrize("path", ["/../admin", "/%2e%2e/admin", "/a/..%2fadmin"])
def test_a_call_stays_below_the_providers_url(local, model, path):
    got = local.call("POST", f"/v1/replays/{local.recording('run')}/openai/v1{path}", ASK)
    assert (verdict(got), model.requests) == ((400, "invalid_request"), [])


def test_no_header_chooses_the_provider(local, model, provider):
    elsewhere = provider.url.removeprefix("http://")
    sent = {"host": elsewhere, "x-forwarded-host": elsewhere}
    assert local.ask(local.recording("run"), headers=sent).status == 200
    assert (len(model.requests), provider.requests) == (1, [])
