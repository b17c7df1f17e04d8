"""What exporters and collectors send beside an agent's spans."""

import gzip
import json
import zlib
from base64 import b64encode
from dataclasses import replace

import cramjam
import pytest

from playhead.model.encodings import decompress
from tests.server.console.visitor import Visitor
from tests.support.spans import span, trace_id, traces, weather_trace

ENCODINGS = [
    ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("zlib", zlib.compress),
    ("snappy", cramjam.snappy.compress_raw),
    ("snappy", cramjam.snappy.compress),
    ("x-snappy-framed", cramjam.snappy.compress),
    ("lz4", cramjam.lz4.compress),
]


@pytest.mark.parametrize(("encoding", "pack"), ENCODINGS)
def test_each_encoding_of_the_collector(local, encoding, pack):
    body = bytes(pack(json.dumps(traces(*weather_trace("s"))).encode()))

    def post(data):
        return local.call("POST", "/v1/traces", data, {"content-encoding": encoding}).status

    assert (post(body[:-9]), local.names()) == (400, [])
    assert (post(body), local.names()) == (200, ["s"])
    assert len(decompress(bytes(pack(bytes(10**6))), encoding, 1000)) == 1001


def test_metrics_are_taken_with_a_warning(local):
    got = local.post("/v1/metrics", {"resourceMetrics": []})
    assert "OTEL_METRICS_EXPORTER" in got["partialSuccess"]["errorMessage"]
    assert replace(local, key=None).call("POST", "/v1/metrics", {}).status == 401


def test_a_project_is_told_while_none_of_its_spans_is_a_step(team):
    visitor = Visitor.of(team)

    def told():
        web = traces(span(trace_id(), 0, {"http.route": "/"}))
        replies = json.dumps(team.post("/v1/traces", web)), visitor.get().body.decode()
        return ["none is a model call" in each for each in replies]

    assert b"none is a model call" not in visitor.get().body
    assert told() == [True, True]
    assert team.post("/v1/traces", traces(*weather_trace("s"))) == {}
    assert told() == [False, False]


def test_a_password_is_a_key_for_exporters_alone(local):
    def status(method, path, password):
        basic = {"authorization": "Basic " + b64encode(f"pk:{password}".encode()).decode()}
        return replace(local, key=None).call(method, path, None, basic).status

    path = "/api/public/otel/v1/traces"
    keys = local.key, "ph_wrong", local.with_scope("read").key
    assert [status("POST", path, key) for key in keys] == [200, 401, 403]
    assert [status("GET", "/api/public/projects", key) for key in keys] == [200, 401, 403]
    assert status("GET", "/v1/runs", local.key) == 401
