"""Code in a block sees its own base URLs, and still makes no live call in a replay."""

import ctypes
import os
import subprocess

import anthropic
import openai
import pytest
from google import genai

import playhead
from tests.support.wire import CHAT, chat, record, send, steps

Q = chat("q")


def base_urls():
    clients = openai.OpenAI(), openai.AsyncOpenAI(), anthropic.Anthropic()
    variables = {name: url for name, url in os.environ.items() if "_BASE" in name}
    gemini = genai.Client()._api_client._http_options.base_url
    return [*(str(each.base_url) for each in clients), gemini, variables]


@pytest.mark.parametrize("is_set", [True, False])
def test_a_client_has_the_base_url_that_it_has_without_playhead(upstream, monkeypatch, is_set):
    usual = base_urls()
    with playhead.record("run"):
        assert base_urls() == usual
        recorded = openai.OpenAI().chat.completions.create(**Q)
    if not is_set:
        for name in usual[-1]:
            monkeypatch.delenv(name)
        usual = base_urls()
    with playhead.replay("run"):
        assert base_urls() == usual
        assert openai.OpenAI().chat.completions.create(**Q) == recorded
    assert len(upstream.requests) == 1


def test_a_variable_that_only_the_tape_names_serves_later_replays_too(provider):
    with playhead.record("run", upstreams={"OWN_URL": f"{provider.url}/v1"}):
        assert os.environ["OWN_URL"] == f"{provider.url}/v1"
        recorded = send(Q, base=os.environ["OWN_URL"]).text
    client = None
    for _ in range(2):
        with playhead.replay("run"):
            client = client or openai.OpenAI(base_url=os.environ["OWN_URL"], api_key="k")
            assert client.chat.completions.create(**Q).choices[0].message.content == recorded
    assert ([step["path"] for step in steps()], len(provider.requests)) == ([CHAT], 1)
    assert "OWN_URL" not in os.environ


def test_other_programs_and_native_code_get_the_gateway(upstream, capfd):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    echo = ["sh", "-c", "echo $OPENAI_BASE_URL"]
    record(Q)
    with playhead.replay("run") as block:
        send(Q)
        subprocess.run(echo, check=True)
        subprocess.run(echo, env=dict(os.environ), check=True)
        os.system(echo[-1])
        os.waitpid(os.posix_spawnp("sh", echo, os.environ), 0)
        print(getenv(b"OPENAI_BASE_URL").decode())
    assert capfd.readouterr().out.split() == [f"{block.url}/openai/v1"] * 5
    assert getenv(b"OPENAI_BASE_URL").decode() == upstream.env["OPENAI_BASE_URL"]
