"""The credentials that a marked tool is given or returns."""

import json
import re
from dataclasses import dataclass

import pytest

import playhead
from playhead.model.records import Response
from playhead.secrets.markers import MARKER
from playhead.secrets.masker import Masker
from playhead.secrets.outside import hidden_response
from tests.support.wire import chat, exported, record, says, send, steps

pytestmark = pytest.mark.usefixtures("quick_hashes")

ALICE, BOB = "zq7alice-01", "zq7bob-0002"


@dataclass
class Settings:
    region: str
    api_key: str


@playhead.tool
def fetch(**arguments):
    return "fetched"


@playhead.tool
def echo(name):
    return HARMLESS[name]


SHAPES = {
    "argument": lambda key: {"api_key": key},
    "header": lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
    "header-pairs": lambda key: {"headers": [["X-Api-Key", key]]},
    "dataclass": lambda key: {"settings": Settings("eu", key)},
    "nested": lambda key: {"a": [{"clientSecret": key}]},
    "cookie": lambda key: {"headers": {"Cookie": f"session={key}"}},
    "cookies": lambda key: {"cookies": {"session": key}},
    "url": lambda key: {"url": f"https://h/a?access_token={key}&b=1"},
    "url-password": lambda key: {"url": f"postgres://me:{key}@db/app"},
    "json-text": lambda key: {"body": json.dumps({"refresh_token": key})},
    "short-password": lambda key: {"password": key[:5]},
    "short-in-url": lambda key: {"url": f"postgres://me:{key[:4]}@db/app"},
}


def test_a_password_that_is_a_number(upstream):
    with playhead.record("run"):
        fetch(password=98127364, has_password=1)
    assert "98127364" not in exported()
    assert '"has_password":1' in exported()
    with playhead.replay("run"):
        assert fetch(password=98127364, has_password=1) == "fetched"
    with pytest.raises(Exception, match="diverge") as refused, playhead.replay("run"):
        fetch(password=98127365, has_password=1)
    assert "9812736" not in str(refused.value)


def test_a_numeric_password_in_a_tool_calls_arguments(upstream, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "98127364")
    call = {"id": "c", "function": {"name": "f", "arguments": '{"password": 98127364}'}}
    asked = chat("q", {"role": "assistant", "tool_calls": [call]})
    upstream.script(says("Done."))
    record(asked)
    assert "98127364" not in exported()
    with playhead.replay("run"):
        assert send(asked).status == 200


def test_a_short_password_in_a_page():
    masker = Masker({})
    page = b"<p>Use db://me:4815@h or /in?password=77, as in db://user:pass@h. Room 4815, row 77."
    stored = masker.mask_bytes(hidden_response(Response(200, {}, page), masker).body)
    assert re.sub(MARKER.encode(), b"*", stored) == (
        b"<p>Use db://me:*@h or /in?password=*, as in db://user:pass@h. Room 4815, row 77."
    )


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_credential_is_compared_but_not_stored(upstream, shape):
    with playhead.record("run"):
        fetch(**shape(ALICE))
    assert "zq7" not in exported()
    with playhead.replay("run"):
        assert fetch(**shape(ALICE)) == "fetched"
    with pytest.raises(Exception, match="diverge") as refused, playhead.replay("run"):
        fetch(**shape(BOB))
    assert "zq7" not in str(refused.value)


def test_a_credential_follows_the_variable_that_it_came_from(upstream, monkeypatch):
    monkeypatch.setenv("CRM_KEY", ALICE)
    with playhead.record("run"):
        fetch(api_key=ALICE)
    monkeypatch.setenv("CRM_KEY", "dummy")
    with playhead.replay("run"):
        assert fetch(api_key="dummy") == "fetched"


HARMLESS = {
    "cursors": {"page_token": ALICE, "nextToken": ALICE, "max_tokens": "100", "key": ALICE},
    "words": {"token": "ETH", "authorization": "approved", "cookie": "Chocolate chip"},
    "columns": ["password", "email"],
    "schema": {"properties": {"password": {"type": "string"}}},
    "link": f"https://h/a?page_token={ALICE}",
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_no_credential_comes_back_as_it_was(upstream, name):
    with playhead.record("run"):
        echo(name)
    with playhead.replay("run"):
        assert echo(name) == HARMLESS[name]


@pytest.mark.parametrize("token", [ALICE, "t1"], ids=["long", "short"])
def test_a_login_replays(upstream, token, tmp_path):
    # From a closure, the agent would have the token itself, and so get it back.
    (issued := tmp_path / "issued").write_text(token)

    @playhead.tool
    def login():
        return {"access_token": issued.read_text()}

    def agent():
        session = login()
        fetch(headers={"Authorization": f"Bearer {session['access_token']}"})
        return send(chat(json.dumps(session))).status

    with playhead.record("run"):
        agent()
    assert "zq7" not in exported()
    assert token not in json.dumps(steps()[0]["response"])
    with pytest.warns(UserWarning, match="given a marker.*access_token"), playhead.replay("run"):
        assert agent() == 200
