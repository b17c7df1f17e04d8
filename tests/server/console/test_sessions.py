import re
import time
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import select

from playhead.console.sessions import new_link
from playhead.store import schema
from playhead.store.database import Database
from playhead.store.keys import Keys, Passes
from tests.server.caller import SUNNY, verdict
from tests.server.console.visitor import Visitor, exported_by, snippets_of, text_of

FORK = {"edit": "sun", "kind": "text", "live": "after", "want": "hosted"}
# The page or form, its fields, the scope that it needs, its status, and that in another project.
PAGES = [
    ("GET ", None, "read", 200, 200),
    ("GET /runs/weather", None, "read", 200, 404),
    ("GET /runs/weather/steps/2?view=history", None, "read", 200, 404),
    ("GET /runs/weather/steps/2/request", None, "read", 200, 404),
    ("GET /runs/weather/export?format=jsonl", None, "read", 200, 404),
    ("GET /runs/weather/fork?step=1", None, "read", 200, 404),
    ("GET /diff?a=weather&b=weather", None, "read", 200, 404),
    ("GET /playground?run=weather", None, "read", 200, 404),
    ("GET /replays/{replay}", None, "read", 200, 404),
    ("GET /replays/{replay}/progress", None, "read", 200, 404),
    ("POST /replay", {"run": "weather"}, "read", 303, 404),
    ("POST /replays/{replay}/close", {}, "read", 303, 404),
    ("POST /runs/weather/fork?step=1", FORK | {"live": "never"}, "read", 303, 404),
    ("POST /runs/weather/fork?step=1", FORK, "full", 303, 404),
    ("POST /runs/open/end", {"outcome": "success", "trace_id": "{fork}"}, "full", 303, 404),
    ("POST /replays/{kept}/close", {}, "full", 303, 404),
    ("POST /playground?run=weather", {}, "full", 303, 404),
    ("POST /runs/weather/golden", {"golden": "true"}, "full", 303, 404),
    ("GET /settings/api-keys", None, "full", 200, 200),
    ("POST /settings/api-keys", {"scope": "full"}, "full", 200, 200),
    ("POST /settings/api-keys/{key}/revoke", {}, "full", 303, 404),
    ("GET /runs/weather/erase", None, "full", 200, 404),
    ("POST /runs/weather/erase", {"trace_id": "{trace}"}, "full", 409, 404),
]


def test_who_may_see_and_do_what(local, join):
    local.record()
    revoked, reader = local.with_scope("full"), local.with_scope("read")
    visitors = {
        "nobody": Visitor(local.server),
        "key as cookie": replace(Visitor.of(local), cookie=f"x={local.key}").at(local.server),
        "revoked": Visitor.of(revoked),
        "foreign": Visitor.of(join(local.server)),
        "read": Visitor.of(reader),
        "full": Visitor.of(local),
    }
    local.server.revoke(revoked.key)
    trace = local.get("/v1/runs")["runs"][0]["trace_id"]
    local.replay(**SUNNY, name="open")
    fork = local.get("/v1/tapes/open")["trace_id"]

    def status(visitor, route, fields):
        method, path = route.split(" ")
        path = path.format(
            replay="{replay}" in path and reader.replay(),
            kept="{kept}" in path and local.replay(**SUNNY, save=True),
            key="{key}" in path and local.with_scope("read").key[:13],
        )
        fields = {
            name: value.format(trace=trace, fork=fork) for name, value in (fields or {}).items()
        }
        got = visitor.get(path) if method == "GET" else visitor.post(path, **fields)
        return "sign in" if "/sign-in" in got.headers.get("location", "") else got.status

    for route, fields, scope, allowed, foreign in PAGES:
        assert {name: status(each, route, fields) for name, each in visitors.items()} == {
            **dict.fromkeys(["nobody", "key as cookie", "revoked"], "sign in"),
            "foreign": foreign,
            "read": allowed if scope == "read" else 403,
            "full": allowed,
        }, route


def test_only_a_key_that_may_read_signs_in(local):
    nobody = Visitor(local.server)
    for key, cause in [("ph_nothing", "unknown"), (local.with_scope("ingest").key, "ingest")]:
        got = nobody.post("/sign-in", key=key)
        assert (got.status, "set-cookie" in got.headers, cause in text_of(got)) == (
            403,
            False,
            True,
        )
    assert nobody.post("/sign-in", key=f" {local.key}\r\n").status == 303


def test_the_cookie(local):
    def cookie(**headers):
        got = Visitor(local.server).post(
            "/sign-in", {"origin": local.server.url, **headers}, key=local.key
        )
        return got.headers["set-cookie"].lower().split("; ")

    secret, *plain = cookie()
    assert set(plain) == {"httponly", "samesite=lax", "path=/dashboard", "max-age=604800"}
    assert "secure" in cookie(**{"x-forwarded-proto": "https"})
    secret = secret.partition("=")[2]
    assert verdict(replace(local, key=secret).call("GET", "/v1/runs")) == (401, "unauthorized")
    with closing(Database(local.server.store, create=False)) as database, database.begin() as sql:
        assert secret not in repr(sql.execute(select(schema.passes)).all()) + local.server.log
    cookie_alone = {"cookie": Visitor.of(local).cookie}
    assert replace(local, key=None).call("GET", "/v1/runs", headers=cookie_alone).status == 401


@pytest.mark.parametrize(
    ("wanted", "lands"),
    [
        ("/dashboard/runs/a%20b?step=1", "/dashboard/runs/a%20b?step=1"),
        ("//elsewhere.invalid/dashboard", "/dashboard"),
        ("/dashboard\r\nx: y", "/dashboard"),
    ],
)
def test_signing_in_leads_back_only_to_the_console(local, wanted, lands):
    got = Visitor(local.server).post("/sign-in", key=local.key, next=wanted)
    assert got.headers["location"] == lands


def test_a_session_holds_on_every_server_until_its_sign_out(postgresql_pair, join):
    first, second = postgresql_pair
    here = Visitor.of(join(first))
    assert here.at(second).get().status == 200
    here.at(second).post("/sign-out")
    assert here.get().headers["location"] == "/dashboard/sign-in"


def test_a_link_works_once_and_not_through_a_proxy(team):
    with closing(Database(team.server.store, create=False)) as database:
        token = new_link(database).partition("#")[2]
        key = Keys(database).default_full()
        Passes(database).grant(f"old-{token}", "link", key, time.time_ns())
    nobody = Visitor(team.server)
    proxied = {"origin": team.server.url, "x-forwarded-proto": "https"}
    assert replace(nobody, cookie=f"x={token}").at(team.server).get().status == 303
    assert nobody.post("/sign-in", link=f"old-{token}").status == 403
    assert nobody.post("/sign-in", proxied, link=token).status == 403
    assert [nobody.post("/sign-in", link=token).status for _ in range(2)] == [303, 403]


def test_a_form_from_elsewhere_does_nothing(local):
    visitor, ours = Visitor.of(local), local.server.url
    for headers in [
        {},
        {"origin": "null"},
        {"origin": ours + "0"},
        {"origin": ours, "sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ]:
        for path in ("/settings/api-keys", "/sign-in", "/sign-out"):
            assert visitor.post(path, headers, scope="full", key=local.key).status == 403
    assert len(set(re.findall(r"ph_\w{10}", text_of(visitor.get("/settings/api-keys"))))) == 1


def test_every_reply_has_the_policy(local):
    local.record()
    visitor = Visitor.of(local)
    script = re.search(r'src="/dashboard(\S+)"', visitor.get().body.decode())[1]
    paths = ["", "/sign-in", "/nowhere", "/runs/a%2Fb", "/runs/weather/export", script]
    for got in [*map(visitor.get, paths), Visitor(local.server).get()]:
        policy = got.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self';")
        assert "frame-ancestors 'none'" in policy
        assert (got.headers["x-content-type-options"], got.headers["referrer-policy"]) == (
            "nosniff",
            "same-origin",
        )
        is_script = got.headers.get("content-type", "").startswith("text/javascript")
        assert (got.headers["cache-control"] == "no-store") != is_script


def test_pages_count_against_the_keys_rate(local):
    visitor = Visitor.of(local)
    with closing(Database(local.server.store, create=False)) as database, database.begin() as sql:
        ours = schema.rates.update().where(schema.rates.c.bucket == f"key {local.key[:13]}")
        sql.execute(ours.values(full_at_ns=time.time_ns() + 120 * 10**9))
    got = visitor.get()
    assert (got.status, int(got.headers["retry-after"]) > 0) == (429, True)


def test_a_ticket_opens_its_replay_and_nothing_else(team):
    team.record()
    reader = team.with_scope("read")
    visitor = Visitor.of(reader)
    made = visitor.post("/replay", run="weather")
    variables = exported_by(snippets_of(visitor.follow(made))[1])
    assert exported_by(snippets_of(visitor.follow(made))[1]) == variables
    replay, other = made.headers["location"].rpartition("/")[2], team.replay()
    holder = replace(team, key=variables["OPENAI_API_KEY"])
    team.ask(other)

    assert holder.ask(replay).status == 200
    assert holder.post(f"/v1/replays/{replay}/tools/next")["result"] == "rain"
    refused = [
        holder.ask(other),
        holder.call("GET", f"/v1/replays/{other}"),
        holder.call("GET", f"/v1/replays/{replay}/../../runs"),
        holder.call("GET", "/v1/runs"),
        holder.call("POST", "/v1/replays", {"run": "weather"}),
        Visitor(team.server).post("/sign-in", key=holder.key),
    ]
    assert [got.status for got in refused] == [401, 401, 404, 401, 401, 403]
    team.server.revoke(reader.key)
    assert verdict(holder.ask(replay)) == (401, "unauthorized")
