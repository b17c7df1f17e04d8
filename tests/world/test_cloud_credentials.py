"""A cloud's credentials are never stored. The shop answers as its services do."""

import json
from xml.etree import ElementTree

import pytest
import requests

import playhead
from tests.faults.test_keys import stored
from tests.support.wire import command

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def secret(name):
    return f"Zq7x{name}/9fK2+mW4pL8sD3vB6nR1tY5="


def test_none_is_stored_and_each_answer_still_parses(shop):
    names = "SecretAccessKey", "Token", "SessionToken", "id_token", "SecretString", "privateKeyData"
    names += ("SecretBinary",)
    pem = f"-----BEGIN PRIVATE KEY-----\n{secret('pem')}\n-----END PRIVATE KEY-----\n"
    xml = "".join(f"<{name}>\n  {secret('x' + name)}\n</{name}>" for name in names[:3])
    answers = {
        "/role": {name: secret(name) for name in names} | {"private_key": pem},
        "/vault": {"SecretString": json.dumps({"password": secret("inner")})},
        "/sts": f"<R><Credentials>{xml}</Credentials><Key>photos/1.png</Key></R>".encode(),
        "/latest/api/token": secret("bare").encode(),
    }
    for path, content in answers.items():
        shop.routes[path] = lambda handler, content=content: handler.reply(content)

    def agent():
        return {path: requests.get(shop.url + path) for path in answers}

    with playhead.record("run"):
        assert all("Zq7x" in answer.text for answer in agent().values())
    with playhead.replay("run"):
        got = agent()
    assert ElementTree.fromstring(got["/sts"].text).findtext("Key") == "photos/1.png"
    assert list(json.loads(got["/vault"].json()["SecretString"])) == ["password"]
    assert [path for path, answer in got.items() if "Zq7x" in answer.text] == []
    assert "Zq7x" not in command("export", "run", "-o", "-").out
    assert b"Zq7x" not in stored()
