"""Made-up keys in every place that one can travel, and a search of all that Playhead writes.

Each key names its place, so that a failure says which one leaked.
"""

import json
import os
import re
import socket
import sqlite3
from base64 import b64encode
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import psycopg
import pytest
import zstandard

from tests.faults.support import AGENT, WHOLE, gateway, run, serving, slow
from tests.importers.files import OPENAI, cassette, entry, har, interaction, names
from tests.server.caller import ASK, follow_up
from tests.server.console.visitor import Visitor
from tests.support.exchange import json_reply
from tests.support.provider import Provider, Reply
from tests.support.spans import (
    attributes,
    chat_span,
    event,
    logs,
    said,
    span,
    trace_id,
    traces,
    weather_trace,
)
from tests.support.wire import CHAT, DONE, RESPONSES, chat, command, delta, says, send, streams

# No secret, and sent beside them: a search that does not find it would find no key either.
CONTROL = "zq7control"
EXPORTS = ("export", "-o", "-"), ("export", "-o", "page.html"), ("show",), ("show", "--json")


def key(place):
    return f"sk-zq7planted{place}-0123456789"


def assert_clean(text, *others, control=True):
    """Any spelling of a key keeps its letters and digits together."""
    text = text.decode("latin-1") if isinstance(text, bytes) else text
    assert set(re.findall(r"zq7planted\w*", text)) == set()
    assert [each for each in others if each in text] == []
    assert CONTROL in text or not control


def stored():
    """Every cell of every table, decompressed, and every byte of the store's files."""
    location, found = os.environ["PLAYHEAD_STORE"], []
    if "://" in location:
        database = psycopg.connect(location)
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    else:
        found += [path.read_bytes() for path in Path(location).iterdir()]
        database = sqlite3.connect(Path(location, "store.db"))
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
    with closing(database):
        for (table,) in database.execute(tables).fetchall():
            for cell in (
                cell for row in database.execute(f"SELECT * FROM {table}") for cell in row
            ):
                found.append(cell if isinstance(cell, bytes) else str(cell).encode())
                with suppress(zstandard.ZstdError):
                    found.append(zstandard.decompress(found[-1]))
    return b"\n".join(found)


def assert_store_is_clean(*others):
    assert_clean(stored(), *others)
    printed = [command("runs").out]
    for name in names()[: None if WHOLE else 2]:
        for verb, *options in EXPORTS:
            done = command(verb, name, *options)
            assert done.status == 0, done.err
            printed += [done.out, done.err]
        printed.append(Path("page.html").read_text())
    assert_clean("".join(printed), *others)


def split(text):
    return streams(*(delta(text[at : at + 3]) for at in range(0, len(text), 3)), DONE)


def with_tool(text):
    call = {
        "id": "a",
        "type": "function",
        "function": {"name": "f", "arguments": json.dumps({"k": text})},
    }
    result = {"role": "tool", "tool_call_id": "a", "content": text}
    return chat(
        {"role": "system", "content": text},
        text,
        {"role": "assistant", "tool_calls": [call]},
        result,
        user=text,
    )


HEADERS = {
    "x-api-key": key("header"),
    "cookie": f"a=b; session={key('cookie')}",
    "proxy-authorization": f"Basic {key('proxyheader')}",
}
MCP = {
    "type": "mcp",
    "authorization": key("mcp"),
    "headers": {"X-Signature": key("mcpheader")},
    "server_url": f"https://u:{key('mcppassword')}@mcp.example/?api_key={key('mcpquery')}",
}
CARRIED = " ".join(
    map(
        key,
        ["header", "cookie", "proxyheader", "query", "mcp", "mcpheader", "mcppassword", "mcpquery"],
    )
)
ANSWER_HEADERS = {"set-cookie": f"a={key('setcookie')}", "x-account": key("account")}
VARIABLES = {
    "OPENAI_API_KEY": key("provider"),
    "MY_TOKEN": key("variable"),
    "PGPASSWORD": key("libpq"),
    "DATABASE_URL": f"postgresql+psycopg://me:{key('database')}@db.example/app",
    "HTTPS_PROXY": f"http://me:{key('proxy')}@127.0.0.1:1",
}


def login_url(provider):
    return f"http://me:{key('base')}@{urlsplit(provider.url).netloc}/v1?api-key={key('basequery')}"


BASIC = b64encode(f"me:{key('base')}".encode()).decode()


def converse(provider, base, text, **headers):
    """`text` goes out in each part of a request, and comes back in each kind of answer."""
    options = {"base": base, "headers": HEADERS | headers}
    echo = {**ANSWER_HEADERS, "x-request-id": text}
    provider.script(
        json_reply({"output": [], "tools": [MCP]}, headers=echo),
        says(text),
        split(text),
        json_reply({"error": {"message": f"Wrong key: {text}"}}, 401),
        Reply(f"<p>{quote(text)}</p>".encode(), 502, "text/html"),
    )
    send({"input": "q", "tools": [MCP]}, f"{RESPONSES}?key={key('query')}", **options)
    assert send(with_tool(text), **options).text == text
    send(chat(text, stream=True), **options)
    assert send(chat("fail"), f"{CHAT}?note={quote(text)}", **options).status == 401
    send(chat("fail again"), **options)


@pytest.fixture
def known(monkeypatch):
    """Text that holds every secret of the environment."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    Path(".env").write_text(f"OTHER_SECRET={key('dotenv')}\n")
    return " ".join([CONTROL, *VARIABLES.values(), key("dotenv")])


def test_recording_forking_and_trying(store, provider, known, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", login_url(provider))
    extra = f"http://me:{key('upstream')}@127.0.0.1:1"
    text = f"{known} {login_url(provider)} {BASIC}"
    with gateway("record", "--name", "run", "--upstream", f"OTHER_URL={extra}") as (victim, url):
        converse(provider, url, f"{text} {CARRIED} {extra}")
        victim.finish()
        printed = [victim.output]
    assert provider.requests[0].headers["authorization"] == f"Basic {BASIC}"
    with gateway("replay", "run") as (victim, url):
        printed.append(send(chat(f"Another {text}"), base=url).body.decode())
        assert victim.finish() == 3
        printed.append(victim.output)
    with gateway("record", "--name", "weather") as (victim, url):
        send(follow_up(send(ASK, base=url)), base=url)
    overrides = "--system", text, "--model", key("variable")
    for edit in (
        ("--at", 1, "--tool-result", json.dumps(text), *overrides),
        ("--at", 0, "--response", text),
    ):
        with gateway("fork", "weather", *edit) as (victim, url):
            if "tool_calls" in (first := send(ASK, base=url)).json["choices"][0]["message"]:
                assert send(follow_up(first), base=url).text.startswith(f"The weather: {text}")
            assert victim.finish() == 0, victim.output
            printed.append(victim.output)
    assert command("try", "weather", *overrides).status == 0
    provider.standing_reply = json_reply({"error": {"message": text}}, 401)
    failed = command("try", "weather", "--system", text)
    assert failed.status == 1
    assert_clean(
        "".join([*printed, failed.out, failed.err, command("forks", "weather").out]), BASIC
    )
    assert len(names()) == 5
    assert_store_is_clean(BASIC)


def spans_with(text, secret):
    """Of traces, and of log records."""
    odd = {"http.request.header.authorization": key("spanattribute")}
    asked = span(trace_id(), 0, chat_span(None, None))
    marked = {
        "playhead.fork.id": f"f/{secret}",
        "playhead.fork.parent": secret,
        "playhead.fork.step": 0,
    }
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": secret}
    tool |= {"gen_ai.tool.call.arguments": {"k": text}, "gen_ai.tool.call.result": text}
    failed = span(trace_id(), 0, tool | {"session.id": secret}, failed=True, scope=secret)
    failed |= {"name": secret, "status": {"code": 2, "message": text}}
    answered = chat_span(
        [said("user", text)], said("assistant", text), gen_ai__tool__definitions=[MCP]
    )
    batch = traces(
        *weather_trace(secret, text, root=odd),
        # Too long for a run's name, and so cut inside the secret.
        *weather_trace(f"{'x/' * 70}{secret}{'y' * 99}", text),
        span(trace_id(), 0, answered | marked),
        failed,
        asked,
    )
    resource = {"api.key": key("resource"), "service.name": secret}
    batch["resourceSpans"][0]["resource"] = {"attributes": attributes(resource)}
    records = (
        event(asked, 1, "gen_ai.user.message", content=text),
        event(asked, 2, "gen_ai.choice", message={"content": text}),
    )
    return batch, logs(*records)


def test_importing(store, known):
    text = f"{known} {key('header')} {key('cookie')} {key('query')} {key('setcookie')}"
    call = {"url": f"{OPENAI}?key={key('query')}", "sent": HEADERS, "got": ANSWER_HEADERS}
    mcp = json.dumps({"input": "q", "tools": [MCP]}).encode()
    stream = b"".join(split(text).body)
    cassette(
        Path("in/cassette.yaml"),
        interaction(text, text, **call),
        interaction(mcp, b"{}", url=OPENAI.replace(CHAT, RESPONSES)),
        interaction(text, stream, got={"content-type": "text/event-stream"}),
        interaction(key("base"), url=OPENAI.replace("//", f"//me:{key('base')}@")),
    )
    jar = {"cookies": [{"name": "session", "value": key("cookie")}]}
    har(Path("in/browser.har"), entry(text, text, **call, request=jar))
    Path("in/spans.json").write_text("\n".join(map(json.dumps, spans_with(known, key("variable")))))
    Path("in/broken.yaml").write_text(f"interactions:\n- request: {{uri: [{key('variable')}\n")
    Path("in/broken.har").write_text(
        f'{{"log": {{"entries": [{{"request": "{key("variable")}"}}]}}}}'
    )
    for options in (), ("--json",):
        done = command("import", "in", *options)
        assert_clean(done.out + done.err, control=False)
    assert len(names()) == 6
    assert_store_is_clean()


def test_serving(store, provider):
    env = {"OPENAI_BASE_URL": login_url(provider), "OPENAI_API_KEY": key("provider")}
    with serving(env) as caller:
        text = f"{CONTROL} {key('provider')} {login_url(provider)} {BASIC} {caller.key}"
        base = f"{caller.server.url}/v1/replays/{caller.recording('run')}/openai/v1"
        converse(provider, base, f"{text} {CARRIED}", authorization=f"Bearer {caller.key}")
        caller.end("run")
        caller.record()
        for route, batch in zip(("traces", "logs"), spans_with(text, key("provider")), strict=True):
            caller.post(f"/v1/{route}", batch)
        edits = [{"step": 1, "tool_result": text}]
        fork = caller.replay(
            edits=edits, live_after=1, live=True, system=text, model=key("provider")
        )
        assert caller.weather(fork).status == 200
        caller.replay(edits=[{"step": 0, "response": text}])
        refused = caller.replay()
        replies = [
            caller.ask(refused, chat(f"Another {text}")),
            caller.call("GET", f"/v1/replays/{refused}"),
        ]
        asked = {"traceId": caller.get("/v1/tapes/weather")["trace_id"]}
        asked["overrides"] = {"systemPrompt": text, "model": key("provider"), "user": text}
        replies.append(caller.call("POST", "/api/v1/playground/replay", asked))
        provider.standing_reply = json_reply({"error": {"message": text}}, 401)
        replies.append(caller.call("POST", "/api/v1/playground/replay", asked))
        assert [each.status for each in replies] == [409, 200, 200, 502]
        secrets = caller.key, BASIC
        assert_clean(b"".join(each.body for each in replies), *secrets)
        caller.call("GET", f"/v1/runs?q={key('search')}", headers={"x-request-id": caller.key})
        caller.call(
            "GET", f"/v1/{key('path')}", headers={"authorization": f"Bearer {key('wrong')}"}
        )
        visitor = Visitor.of(caller)
        paths = ["/", "/diff?a=run&b=weather", "/settings/api-keys"]
        for name in caller.names():
            page = f"/runs/{quote(name, '')}"
            paths += [page, f"{page}/export"]
            paths += [f"{page}/steps/{at}" for at in range(len(caller.steps(name)))]
        pages = {path: visitor.get(path) for path in paths}
        assert [path for path, page in pages.items() if page.status != 200] == []
        assert_clean(b"".join(page.body for page in pages.values()), *secrets)
        secrets += (visitor.cookie.partition("=")[2],)
        assert_clean(caller.call("GET", "/metrics").body, *secrets, control=False)
        assert_clean(caller.server.log, *secrets, control=False)
        assert_clean(stored(), *secrets)


def test_suites_and_blame(steady, known):
    loud = "sh", "-c", '"$@"; echo "$PROMPT"; echo "$PROMPT" >&2; exit 1', "sh", *AGENT
    run("record", "--name", "run", "--", *AGENT, PROMPT=known)
    command("export", "run", "-o", "run.jsonl")
    changed = {"PROMPT": f"{known} now {key('variable')}."}
    printed = [
        run("test", "run.jsonl", *options, "--", *loud, **changed)
        for options in (["--json"], ["--junit", "junit.xml"])
    ]
    assert_clean(Path("junit.xml").read_text())
    assert_clean(Path(os.environ["PLAYHEAD_STORE"], "last-test.json").read_text())
    printed += [
        run("test", "run.jsonl", "--", *AGENT, **changed),
        run("accept"),
        run("test", "--update", "run.jsonl", "--", *AGENT, PROMPT=f"Or {known}"),
    ]
    assert [each.returncode for each in printed] == [3, 3, 3, 0, 0]
    assert_clean(Path("run.jsonl").read_text())
    blame = "blame", "run", "--max-calls", 9
    check = "--check", """sh -c 'echo "$PROMPT" >&2; exit 125'"""
    printed += [run("doctor", "run", "--", *loud, **changed), run(*blame, "--", *loud, **changed)]
    printed.append(run(*blame, *check, "--", *AGENT, PROMPT=known))
    for each in printed:
        assert_clean(each.stdout + each.stderr, control=False)
    assert all(CONTROL in each.stderr for each in printed[-2:])
    assert_store_is_clean()


@pytest.fixture
def nobody():
    """An address at which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PLAYHEAD_STORE", "postgresql://me:{key}@{nobody}/db"),
        ("PLAYHEAD_STORE", "postgresql://me@{nobody}/db?password={key}"),
        ("PLAYHEAD_STORE", "postgresql://me:a@/{key}@{nobody}/db"),
        ("PLAYHEAD_STORE", "postgresql://me:{key}@{nobody}x/db"),
        ("PLAYHEAD_STORE", "postgresql:/me:{key}@{nobody}/db"),
        ("PLAYHEAD_STORE", "host=127.0.0.1 password={key}"),
        ("PLAYHEAD_URL", "http://me:{key}@{nobody}"),
        ("PLAYHEAD_URL", "http://{nobody}/?key={key}"),
        ("PLAYHEAD_URL", "me:{key}@{nobody}"),
    ],
)
def test_an_error_does_not_quote_a_password(monkeypatch, nobody, variable, value):
    monkeypatch.setenv(variable, value.format(key=key("setting"), nobody=nobody))
    monkeypatch.setenv("PLAYHEAD_API_KEY", key("project"))
    done = run("record", "--", "false")
    assert (done.returncode > 0, os.listdir()) == (True, [])
    assert_clean(done.stderr, control=False)


@pytest.mark.parametrize("fault", [slow("proxy-down"), slow("proxy-refuses"), "slash-in-password"])
def test_an_outage_does_not_quote_a_password(nobody, fault):
    with Provider() as proxy:
        proxy.standing_reply = Reply(b"", 407)
        address = nobody if fault == "proxy-down" else urlsplit(proxy.url).netloc
        # The name is only ever sent to the proxy. A loopback address would bypass it.
        env = {"OPENAI_BASE_URL": "https://provider.invalid/v1"}
        env["HTTPS_PROXY"] = f"http://me:{key('proxy')}@{address}"
        if fault == "slash-in-password":
            env["OPENAI_BASE_URL"] = f"https://me:{key('base')}/x@provider.invalid/v1"
        done = run("record", "--", *AGENT, PROMPT=CONTROL, **env)
    assert "got no answer from openai" in done.stderr
    assert_clean(done.stderr, control=False)
    assert_store_is_clean()
