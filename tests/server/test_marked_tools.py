"""A server compares a marked tool's globals, and is sent none of their values."""

import http.client
from contextlib import contextmanager

import pytest

import playhead

pytestmark = pytest.mark.filterwarnings("ignore:.*given a marker")

CUSTOMER = "zq7 Ann Smith, 4 Elm Road"
API_KEY = "zq7Xk29fLq0Xk29f"
LINK = ""


@playhead.tool
def login(who):
    return {"access_token": f"Xk29fLq0{who}"}


@playhead.tool
def look():
    return f"{len(CUSTOMER + LINK)} with {API_KEY}"


def ask(*users):
    global LINK
    tokens = {who: login(who)["access_token"] for who in ("al", "bob")}
    for who in users:
        LINK = f"/zq7/{tokens.get(who, who)}/orders"
        yield look().split()[0]


@pytest.mark.parametrize("recorder", ["server", pytest.param("here", marks=pytest.mark.whole)])
def test_no_value_of_a_global_is_sent(local, monkeypatch, recorder):
    sent, send = [], http.client.HTTPConnection.send

    @contextmanager
    def attached(made):
        with monkeypatch.context() as patch:
            patch.setattr(
                http.client.HTTPConnection, "send", lambda c, it: send(c, sent.append(it) or it)
            )
            for name, value in client.environment(made).items():
                patch.setenv(name, value)
            yield

    monkeypatch.setenv("PLAYHEAD_URL", local.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", local.key)
    with playhead.Client() as client:
        is_here = recorder == "here"
        with playhead.record("run") if is_here else attached(client.create_recording("run")):
            recorded = [*ask("guest", "al", "bob")]
        with attached(replay := client.create_replay("run")):
            assert [*ask("bob", "al", "guest")] == recorded[::-1]
        client.delete_replay(replay.id)
        monkeypatch.setitem(globals(), "API_KEY", "zq7-of-another-user")
        with attached(replay := client.create_replay("run")), pytest.raises(playhead.TapeMismatch):
            next(ask("guest"))
        client.delete_replay(replay.id)
    assert len(set(recorded)) == 3
    assert b"LINK" in b"".join(sent)
    assert b"zq7" not in b"".join(sent) + local.export("run")
