"""A fork replays a login with a marker as its token, and no live call may carry that."""

import json
import secrets
import sys
from base64 import b64decode
from pathlib import Path
from urllib.parse import unquote

import httpx
import pytest

import playhead
from playhead.model.errors import RecordingError
from tests.secrets.test_shown_credentials import streamed_use
from tests.support.talk import Chat
from tests.support.wire import MESSAGES, chat, everything_stored, send, steps
from tests.world import login_server, test_mcp
from tests.world.test_mcp import log, server, talk  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
whole = pytest.mark.whole


@pytest.fixture
def tokens(shop, upstream):
    """Each login ends the one before. `/me` takes its token from any part of the request."""
    given = []

    def login(handler):
        given.append(token := f"zq7+/{secrets.token_hex(16)}")
        cookies = [f"sid={token}", f"short=s{len(given)}", f"__cf_bm={secrets.token_hex(16)}"]
        answer = {"user": "ada", "key": token}
        handler.reply(answer, headers=[("set-cookie", each) for each in cookies])

    def me(handler):
        visit = shop.visits[-1]
        scheme, _, basic = handler.headers.get("authorization", "").partition(" ")
        sent = unquote(f"{visit}") + (b64decode(basic).decode() if scheme == "Basic" else "")
        is_known = given[-1] in sent or f"short=s{len(given)}" in sent
        handler.reply(b"Ada", 200 if is_known else 401)

    shop.routes |= {"/login": login, "/me": me, "/me/_search": me}
    return given


def bearer(client, token):
    return {"headers": {"authorization": f"Bearer {token}"}}


WAYS = [
    pytest.param(bearer, id="header"),
    pytest.param(lambda c, t: {"headers": {"cookie": f"sid={c['sid']}"}}, id="cookie"),
    pytest.param(lambda c, t: {"auth": ("ada", t)}, id="basic", marks=whole),
    pytest.param(lambda c, t: {"headers": {"cookie": f"short={c['short']}"}}, id="s", marks=whole),
    pytest.param(lambda c, t: {"params": {"access_token": t}}, id="url", marks=whole),
    pytest.param(lambda c, t: {"json": {"access_token": t}}, id="json", marks=whole),
    pytest.param(lambda c, t: {"data": {"access_token": t}}, id="form", marks=whole),
]


def signed_in(shop, way=bearer, method="POST"):
    """Logs in, asks the model, and then reads twice. Gives the statuses."""
    with httpx.Client(base_url=shop.url) as client:
        answer = client.request(method, "/login")
        client.cookies.clear()
        Chat("Hello.", tools=False).ask()
        options = way(answer.cookies, answer.json()["key"])
        return [client.post("/me/_search", **options).status_code for _ in range(2)]


def paths(shop):
    seen = [visit.path.partition("?")[0] for visit in shop.visits]
    assert "playhead-" not in str(shop.visits)
    shop.visits.clear()
    return seen


@pytest.mark.parametrize("way", WAYS)
def test_a_live_call_is_withheld_or_gets_a_fresh_token(shop, tokens, way):
    with playhead.record("run"):
        assert signed_in(shop, way) == [200, 200]
    shop.visits.clear()

    with pytest.raises(RecordingError) as failure, playhead.fork("run", at=0):
        assert signed_in(shop, way) == [403, 403]
    assert f"POST {shop.url}/login" in str(failure.value)
    assert f"allow_writes=['{shop.host}']" in str(failure.value)
    assert paths(shop) == []

    with (
        pytest.warns(UserWarning, match="sent POST .*/login again"),
        playhead.fork("run", at=0, allow_writes=[shop.host], name="fork"),
    ):
        assert signed_in(shop, way) == [200, 200]
    assert paths(shop) == ["/login", "/me/_search", "/me/_search"]
    with playhead.replay("fork"):
        assert signed_in(shop, way) == [200, 200]
    assert tokens[-1][5:].encode() not in everything_stored()


@pytest.mark.parametrize(
    ("path", "body"), [("/charge", {"amount": 20}), ("/users", {"password": "zq7-Pass-word"})]
)
def test_a_write_that_is_no_login_is_never_sent_again(shop, upstream, path, body):
    link = f"{shop.url}/receipt?sig={secrets.token_hex(16)}"
    shop.routes[path] = lambda handler: handler.reply({"url": link})

    def agent():
        receipt = httpx.post(shop.url + path, json=body).json()["url"]
        Chat("Hello.", tools=False).ask()
        httpx.get(receipt)

    with playhead.record("run"):
        agent()
    shop.visits.clear()
    stopped = pytest.raises(RecordingError, match="no login, so it is not sent again")
    with stopped, playhead.fork("run", at=0, allow_writes=["all"]):
        agent()
    assert paths(shop) == []


@pytest.mark.parametrize("form", ["json", "data"])
def test_a_recorded_write_is_answered_whatever_its_anti_forgery_token(shop, upstream, form):
    shop.routes["/csrf"] = lambda handler: handler.reply({"csrf_token": secrets.token_hex(16)})

    def agent(order=7):
        Chat("Hello.", tools=False).ask()
        fields = httpx.get(f"{shop.url}/csrf").json() | {"order": order}
        return httpx.post(f"{shop.url}/refund", **{form: fields}).status_code

    with playhead.record("run"):
        status = agent()
    shop.visits.clear()
    with playhead.fork("run", at=0):
        assert agent() == status
    with playhead.fork("run", at=0):
        assert agent(order=8) == 403 != status
    assert paths(shop) == ["/csrf", "/csrf"]


def test_a_login_that_only_reads_is_sent_again_unasked(shop, tokens):
    with playhead.record("run"):
        signed_in(shop, method="GET")
    with playhead.fork("run", at=0):
        assert signed_in(shop, method="GET") == [200, 200]

    shop.routes["/login"] = lambda handler: handler.reply({"key": "try later"}, 429)
    shop.visits.clear()
    with pytest.raises(RecordingError, match="got HTTP 429"), playhead.fork("run", at=0):
        assert signed_in(shop, method="GET") == [403, 403]
    assert paths(shop) == ["/login"]


def test_a_write_is_not_repeated_for_the_cookie_that_it_set(shop, tokens):
    shop.routes["/refund"] = shop.routes["/login"]

    def agent(*writes):
        with httpx.Client(base_url=shop.url) as client:
            for path in writes:
                client.post(path)
            Chat("Hello.", tools=False).ask()
            return client.get("/me").status_code

    with playhead.record("run"):
        agent("/login", "/refund")
    with playhead.record("alone"):
        agent("/refund")
    shop.visits.clear()

    with playhead.fork("run", at=0, allow_writes=["all"]):
        assert agent("/login", "/refund") == 200
    assert paths(shop) == ["/login", "/me"]
    with (
        pytest.raises(RecordingError, match="a write and no login"),
        playhead.fork("alone", at=0, allow_writes=["all"]),
    ):
        agent("/refund")
    assert paths(shop) == []


@whole
def test_a_session_from_before_the_login_is_logged_in_again(shop, upstream):
    known = set()
    shop.routes |= {
        "/": lambda h: h.reply(b"", headers=[("set-cookie", f"sid={secrets.token_hex(16)}")]),
        "/login": lambda h: h.reply(known.clear() or known.add(h.headers["cookie"]) or b""),
        "/me": lambda h: h.reply(b"", 200 if h.headers["cookie"] in known else 401),
    }

    def agent():
        with httpx.Client(base_url=shop.url) as client:
            client.get("/")
            client.post("/login", data={"password": "made-up-Pass1"})
            Chat("Hello.", tools=False).ask()
            return client.get("/me").status_code

    with playhead.record("run"):
        agent()
    shop.visits.clear()
    with playhead.fork("run", at=0, allow_writes=[shop.host]):
        assert agent() == 200
    assert paths(shop) == ["/", "/login", "/me"]


@whole
def test_a_signed_link_is_fetched_anew_with_its_date(shop, upstream):
    def link(handler):
        query = f"X-Amz-Date={len(shop.visits)}&X-Amz-Signature={secrets.token_hex(32)}"
        links.append(f"/file?{query}")
        handler.reply({"note": f"See {shop.url}{links[-1]} today."})

    def agent():
        url = httpx.get(f"{shop.url}/link").json()["note"].split()[1]
        Chat("Hello.", tools=False).ask()
        httpx.get(url)

    links, shop.routes["/link"] = [], link
    with playhead.record("run"):
        agent()
    with playhead.fork("run", at=0):
        agent()
    assert (len(links), shop.visits[-1].path) == (2, links[1])


@whole
def test_a_marked_tools_token_is_withheld(shop, tokens):
    @playhead.tool
    def login():
        return {"access_token": httpx.get(f"{url}/login").json()["key"]}

    def agent():
        token = login()["access_token"]
        Chat("Hello.", tools=False).ask()
        return httpx.get(f"{url}/me", **bearer(None, token)).status_code

    url = shop.url
    with playhead.record("run"):
        agent()
    shop.visits.clear()
    told = "the tool login at step 0.*Fork before it"
    with pytest.raises(RecordingError, match=told), playhead.fork("run", at=1):
        agent()
    assert paths(shop) == []
    with playhead.fork("run", at=0):
        assert agent() == 200


@whole
def test_a_trial_that_needs_a_login_is_not_counted(agent, shop, tokens):
    tool = "call('/login', {}) and call('/me')"
    assert agent("record", "--name", "run", tool=tool).returncode == 0
    fork = agent("fork", "run", "--at", 0, tool=tool)
    assert (fork.returncode, f"--allow-writes {shop.host}" in fork.stderr) == (1, True)
    trials = "--at", 0, "--model", "gpt-4o-mini", "--samples", 1, "--yes", "--json"
    found = agent("fork", "run", *trials, tool=tool)
    assert json.loads(found.stdout)["uncounted"]
    assert paths(shop) == ["/login", "/me"]


@whole
def test_blame_says_that_its_trials_logged_in_again(agent, shop, tokens):
    code = {"before": "call('/login', {})", "tool": "call('/me')"}
    assert agent("record", "--name", "run", **code).returncode == 0
    options = "--check", "false", "--max-calls", 6, "--allow-writes", shop.host, "--yes"
    said = agent("blame", "run", *options, **code).stderr
    assert said.count(f"trials sent POST {shop.url}/login again") == 1, said


@pytest.mark.parametrize(
    "kind", ["http", pytest.param("sse", marks=whole), pytest.param("stdio", marks=whole)]
)
def test_an_mcp_login(upstream, server, log, monkeypatch, kind):
    monkeypatch.setattr(test_mcp, "build", login_server.build)
    if kind == "stdio":
        target = [sys.executable, str(Path(login_server.__file__))]
    else:
        target = server("http", path="/sse" if kind == "sse" else "/mcp")

    async def work(client):
        await client.list_tools()
        token = (await client.call_tool("login", {})).structured_content["access_token"]
        Chat("Hello.", tools=False).ask()
        return (await client.call_tool("balance", {"token": token})).content[0].text

    async def over_sse():
        async with test_mcp.Client(test_mcp.sse_client(target[0]), mode="legacy") as client:
            return await work(client)

    def agent():
        return test_mcp.asyncio.run(over_sse()) if kind == "sse" else talk(target, work)

    with playhead.record("run"):
        assert agent() == "rich"
    log()
    with pytest.raises(RecordingError, match=r"\.login gave"), playhead.fork("run", at=0):
        assert agent().startswith("Playhead withheld")
    assert log() == []
    with playhead.fork("run", at=0, allow_writes=["all"]):
        assert agent() == "rich"
    assert log() == ["login"]
    assert b"zq7" not in everything_stored()


@whole
def test_an_mcp_server_gets_a_fresh_token_in_its_header(shop, tokens, server):
    def agent():
        token = httpx.get(f"{shop.url}/login").json()["key"]
        Chat("Hello.", tools=False).ask()
        headers = {"authorization": f"Bearer {token}", "accept": "text/event-stream"}
        httpx.post(f"{shop.url}/mcp", json=listing, headers=headers)

    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    shop.routes["/mcp"] = lambda h: h.reply({"jsonrpc": "2.0", "id": 1, "result": {"tools": []}})
    with playhead.record("run"):
        agent()
    with playhead.fork("run", at=0):
        agent()
    assert (len(tokens), shop.visits[-1].headers["authorization"]) == (2, f"Bearer {tokens[1]}")


@pytest.mark.parametrize(
    "made_up", [{"password": "zq7pw"}, pytest.param({"phrase": "zq7-Lamp-41"}, marks=whole)]
)
def test_what_the_model_made_up_is_masked_once_the_agent_uses_it(shop, upstream, made_up):
    def agent():
        (call,) = send(chat("q"), MESSAGES).json["content"]
        return httpx.post(f"{shop.url}/users", json={"password": call["input"][name]}).status_code

    ((name, value),) = made_up.items()
    upstream.script(streamed_use(made_up, 0))
    with playhead.record("run"):
        send(chat("q", stream=True), MESSAGES)
        httpx.post(f"{shop.url}/users", json={"password": value})

    assert value not in json.dumps(steps())
    with pytest.warns(UserWarning, match="given a marker"), playhead.replay("run"):
        assert agent() == 200
