"""Credentials that are planted in outside calls, and looked for in all that Playhead writes."""

import gzip
import json
import re
import socket
import sys
from base64 import b64decode, b64encode
from contextlib import suppress
from urllib.parse import quote, urlencode

import pytest

from tests.faults.outside import proxied
from tests.faults.support import slow
from tests.faults.test_keys import CONTROL, EXPORTS, stored
from tests.support.shop import Shop
from tests.support.wire import command
from tests.world import shop_agent

pytestmark = pytest.mark.usefixtures("steady")

FIELDS = "access_token", "refresh_token", "client_secret", "password"
JSON = {"content-type": "application/json"}
FORM = {"content-type": "application/x-www-form-urlencoded"}
GZIP = {"content-encoding": "gzip"}


def long(place):
    return f"Zq7x{place}-0123456789-0123456789-0123456789"


def short(place):
    """Too short to be searched for: only its place tells that it is a secret."""
    return f"Zq7x{sum(place.encode()) % 1000}"


def fields(secret, place):
    return {"note": CONTROL} | {name: secret(place + name) for name in FIELDS}


def multipart(values):
    part = '--b\r\ncontent-disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    return "".join(part % each for each in values.items()) + "--b--\r\n"


def requests(secret):
    """By name: the query, the body and the headers."""
    basic = b64encode(f"me:{secret('basic')}".encode()).decode()
    signed = {"X-Amz-Signature": secret("sig"), "X-Amz-Security-Token": secret("sts")}
    return {
        "bearer": ("", None, {"authorization": f"Bearer {secret('bearer')}"}),
        "basic": ("", None, {"authorization": f"Basic {basic}"}),
        "cookie": ("", None, {"cookie": f"a={secret('cookie')}", "x-api-key": secret("key")}),
        "signed": (urlencode(signed), None, {}),
        "query": (urlencode(fields(secret, "query")), None, {}),
        "link": ("", json.dumps({"url": f"https://me:{secret('in')}@example.invalid/"}), JSON),
        "json": ("", json.dumps({"inner": [fields(secret, "json")]}), JSON),
        "form": ("", urlencode(fields(secret, "form")), FORM),
        "bare": ("", urlencode(fields(secret, "bare")), {}),
        "parts": (
            "",
            multipart(fields(secret, "parts")),
            {"content-type": "multipart/form-data; boundary=b"},
        ),
        "gzip": ("", gzip.compress(json.dumps(fields(secret, "gzip")).encode()), JSON | GZIP),
    }


def answers(secret):
    """By name: the body and the headers."""
    url = "https://example.invalid/file"
    camel = {"accessToken": secret("camel"), "Password": secret("capital")}
    return {
        "json": (json.dumps(fields(secret, "ajson") | camel), JSON),
        "form": (urlencode(fields(secret, "aform")), FORM),
        "text": (urlencode(fields(secret, "atext")), {"content-type": "text/plain"}),
        "events": (
            f"data: {json.dumps(fields(secret, 'aevent'))}\n\n",
            {"content-type": "text/event-stream"},
        ),
        "gzip": (gzip.compress(json.dumps(fields(secret, "agzip")).encode()), JSON | GZIP),
        "unasked": (gzip.compress(json.dumps(fields(secret, "apacked")).encode()), JSON | GZIP),
        "cookie": ("", {"set-cookie": f"a={secret('set')}; Path=/", "x-auth-token": secret("h")}),
        "page": (f'<a href="{url}?a=1&amp;X-Goog-Signature={long("page")}%2B">', {}),
        "redirect": ("", {"location": f"{url}?sig={secret('to')}#access_token={secret('hash')}"}),
        "userinfo": ("", {"location": f"https://me:{secret('user')}@example.invalid/"}),
        "query": ("", {"location": f"{url}?{urlencode(fields(secret, 'aquery'))}"}),
    }


def leaks(data):
    """Also in what is stored as base64, packed or not."""
    data = data if isinstance(data, bytes) else data.encode()
    for word in re.findall(rb"[A-Za-z0-9+/]{12,}=*", data):
        with suppress(ValueError, OSError, EOFError):
            data += (decoded := b64decode(word))
            data += gzip.decompress(decoded)
    return set(re.findall(rb"Zq7x\w*", data))


@pytest.mark.parametrize("secret", [long, slow(short)])
def test_no_credential_is_written(shop, store, secret):
    for name, (body, headers) in answers(secret).items():
        content = body if isinstance(body, bytes) else body.encode()
        given = content, 200, headers.items()
        shop.routes[f"/answer/{name}"] = lambda handler, given=given: handler.reply(*given)

    def send_all(agent, prefix=""):
        return {
            agent.call(f"{prefix}/{name}?{query}", body, headers).status
            for name, (query, body, headers) in requests(secret).items()
        }

    printed = []
    for verb in (("record", "--name", "run"), ("replay", "run")):
        with proxied(shop, *verb) as agent:
            assert send_all(agent) == {200}
            for name in answers(secret):
                accepted = {"accept-encoding": "gzip"} if name == "gzip" else {}
                assert agent.call(f"/answer/{name}", headers=accepted).status == 200
            if verb[0] == "replay":
                assert send_all(agent, "/other") == {403}
            printed.append(agent.finish())
    with proxied(shop, "fork", "run", "--at", "0") as agent:
        assert send_all(agent, "/other") == {200, 403}
        printed.append(agent.finish())
    for verb, *options in EXPORTS:
        printed.append(command(verb, "run", *options).out)
    assert CONTROL in "".join(printed)
    assert leaks("\n".join(printed)) | leaks(stored()) == set()


@pytest.mark.whole
def test_a_login_in_a_url_is_not_written(shop, tmp_path):
    with Shop(tmp_path, tls=False) as plain, proxied(shop, "record", "--name", "run") as agent:
        login = b64encode(f"playhead:{agent.proxy.password}".encode()).decode()
        with socket.create_connection((agent.proxy.hostname, agent.proxy.port), 30) as link:
            line = f"GET http://me:{long('url')}@{plain.host}/{CONTROL} HTTP/1.1"
            link.sendall(f"{line}\r\nproxy-authorization: Basic {login}\r\n\r\n".encode())
            assert link.recv(12).endswith(b"200")
        summary = agent.finish()
    assert CONTROL.encode() in stored()
    assert leaks(summary) | leaks(stored()) == set()


@pytest.mark.parametrize("secret", [long, short])
@pytest.mark.whole
def test_a_refusal_quotes_no_credential(shop, cli, secret):
    def run(*verb, **body):
        tool = f"call('/login', {body!r})"
        return cli(*verb, "--", sys.executable, shop_agent.__file__, tool, "")

    run("record", "--name", "run", password=secret("old"), user="me")
    for body in (
        {"password": secret("new")},
        {"password": secret("old"), "more": fields(secret, "")},
    ):
        replay = run("replay", "run", user="me", **body)
        assert "differs at body." in replay.stderr
        assert leaks(replay.stderr) == set()


@pytest.mark.whole
def test_a_login_still_replays(shop):
    def login(handler):
        link = f"/file?X-Amz-Signature={long('link')}&X-Amz-Date=1"
        headers = [("set-cookie", f"csrf={long('csrf')}; Path=/"), ("x-csrf-token", long("header"))]
        handler.reply(
            {"access_token": long("t"), "refresh_token": long("r"), "link": link}, 200, headers
        )

    shop.routes["/login"] = login
    for verb in (("record", "--name", "run"), ("replay", "run")):
        with proxied(shop, *verb) as agent:
            answer = agent.call("/login", json.dumps({"password": long("mine")}), JSON)
            given = json.loads(answer.content)
            csrf = re.match("csrf=([^;]*)", answer.headers["set-cookie"])[1]
            form = {
                "a": csrf,
                "b": answer.headers["x-csrf-token"],
                "refresh_token": given["refresh_token"],
            }
            calls = [
                agent.call(given["link"]),
                agent.call(f"/me?access_token={quote(given['access_token'])}"),
                agent.call("/refresh", urlencode(form), FORM | {"cookie": f"csrf={csrf}"}),
            ]
            assert [call.status for call in calls] == [200] * 3
            agent.finish()
    assert len(shop.visits) == 4
    assert leaks(stored()) == set()
