import gzip
import json
import time

import pytest
import schemathesis
import zstandard
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import checks

from tests.server.caller import SUNNY, verdict
from tests.support.needs import UNSAMPLED, slow

MIB = 1024 * 1024
EXAMPLES = 10 if UNSAMPLED else 2
DEEP = (
    b'{"run":"weather","messages":[{"role":"user","content":' + b"[" * 5000 + b"]" * 5000 + b"}]}"
)
INVALID, TOO_LARGE = (400, "invalid_request"), (413, "too_large")
ROUTES = [
    "/v1/replays",
    "/v1/recordings",
    "/v1/erasures",
    "/v1/runs/weather/end",
    "/v1/replays/{}/tools/next",
    "/v1/replays/{}/tools/call",
    "/v1/replays/{}/rewrite",
    "/v1/replays/{}/calls",
]
MODEL_CALL = "/v1/replays/{}/openai/v1/chat/completions"
UPLOADS = ["/v1/runs", "/v1/runs/open/steps"]
EVERY = [*ROUTES, MODEL_CALL, *UPLOADS]


def encoded(name):
    return {"content-encoding": name}


def zeros(compress):
    return lambda: compress(bytes(65 * MIB))


CASES = {
    "truncated": (b'{"run":', {}, [*ROUTES, MODEL_CALL], INVALID, "not JSON"),
    "form": (b"run=weather", {}, [*ROUTES, MODEL_CALL], INVALID, "not JSON"),
    "not-utf8": (b'{"run":"\xff"}', {}, [*ROUTES, MODEL_CALL], INVALID, "not JSON"),
    "unknown-field": (b'{"colour":1}', {}, ROUTES, INVALID, "colour"),
    "not-an-object": (b"[1]", {}, ROUTES, INVALID, "object"),
    "null": (b"null", {}, ROUTES, INVALID, "object"),
    "deep": (DEEP, {}, [*ROUTES, MODEL_CALL], TOO_LARGE, "200 levels"),
    "deep-after-spaces": (b" " * 99 + DEEP, {}, [*ROUTES, MODEL_CALL], TOO_LARGE, "200 levels"),
    "not-a-tape": (b"junk", {}, UPLOADS, (400, "invalid_tape"), "tape"),
    "deep-tape": (DEEP, {}, UPLOADS, (400, "invalid_tape"), "tape"),
    "announced": (b"", {"content-length": str(65 * MIB)}, EVERY, TOO_LARGE, "64 MiB"),
    "gzip-bomb": (zeros(gzip.compress), encoded("gzip"), EVERY[-4:], TOO_LARGE, "64 MiB"),
    "zstd-bomb": (zeros(zstandard.compress), encoded("zstd"), EVERY[-4:], TOO_LARGE, "64 MiB"),
    "not-gzip": (b"{}", encoded("gzip"), EVERY, INVALID, "Content-Encoding"),
}


@pytest.mark.parametrize(
    ("body", "headers", "routes", "expected", "cause"), CASES.values(), ids=CASES
)
def test_a_bad_body_is_refused_quickly(local, body, headers, routes, expected, cause):
    local.record()
    local.recording("open")
    replay, body = local.replay(**SUNNY), body() if callable(body) else body
    for route in routes:
        began = time.monotonic()
        got = local.call("POST", route.format(replay), body, headers)
        assert (route, verdict(got)) == (route, expected)
        assert cause in got.error["message"], route
        assert time.monotonic() - began < 5


@pytest.mark.parametrize(
    ("route", "expected", "cause"),
    [
        ("GET /v1/runs?limit=0", INVALID, "limit"),
        ("GET /v1/runs?cursor=x", INVALID, "cursor"),
        ("GET /v1/runs?outcome=fine", INVALID, "outcome"),
        ("GET /v1/diff?a=x", INVALID, "'b'"),
        ("GET /v1/tapes/%00%ff", (404, "not_found"), "no run"),
        ("GET /v1/replays/%00", (404, "not_found"), "no such replay"),
        ("GET /v1/nothing", (404, "not_found"), "openapi.json"),
        ("GET /schema", (404, "not_found"), "openapi.json"),
        ("PUT /v1/runs", (405, "method_not_allowed"), "PUT"),
    ],
)
def test_a_bad_url_is_refused(team, route, expected, cause):
    got = team.call(*route.split())
    assert verdict(got) == expected
    assert cause in got.error["message"]


def test_a_compressed_body_is_read(local):
    local.record()
    body = gzip.compress(json.dumps({"run": "weather"}).encode())
    assert local.call("POST", "/v1/replays", body, encoded("gzip")).status == 201


@pytest.mark.parametrize("team", [slow("sqlite"), "postgresql"], indirect=True)
def test_generated_requests_get_replies_within_the_schema(team):
    schema = schemathesis.openapi.from_dict(team.get("/openapi.json"))
    schema.config.generation.update(modes=list(schemathesis.GenerationMode))
    checks.load_all_checks()
    wanted = checks.CHECKS.get_by_names(
        [
            "not_a_server_error",
            "status_code_conformance",
            "content_type_conformance",
            "response_schema_conformance",
        ]
    )
    team.record()
    team.fork("weather", "child")
    team.recording("open")
    operations = [result.ok() for result in schema.get_all_operations()]
    # Those that delete come last, so that the others find something.
    operations.sort(key=lambda each: each.method == "delete" or "erasures" in each.path)
    assert "/api/v1/playground/replay" in [each.path for each in operations]
    trace = team.get("/v1/tapes/weather")["trace_id"]
    replays = [team.replay(**SUNNY) for _ in operations]
    for operation, replay in zip(operations, replays, strict=True):
        writes = operation.method == "post" and "{run}" in operation.path
        real = {"replay_id": replay, "run": "open" if writes else "weather"}

        @seed(4)
        @settings(
            max_examples=EXAMPLES,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            operation.as_strategy() | operation.as_strategy(schemathesis.GenerationMode.NEGATIVE)
        )
        def check(real, case):
            def call():
                headers = {"Authorization": f"Bearer {team.key}"}
                case.call_and_validate(team.server.url, headers=headers, checks=wanted)

            call()
            # A made-up name finds nothing, and so reaches little of the server.
            names = real | {"a": "weather", "b": "child", "traceId": trace}
            for part in (case.path_parameters, case.query, case.body):
                if isinstance(part, dict):
                    part.update({name: names[name] for name in part.keys() & names.keys()})
            call()

        check(real)
