"""A step answers only a call to its own provider, wherever that has moved."""

import httpx
import openai
import pytest

import playhead
from tests.support.provider import Provider
from tests.support.talk import post, says
from tests.support.tapes import as_version_1

MESSAGES = [{"role": "user", "content": "Who are you?"}]


def ask(url, question=MESSAGES):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    return client.chat.completions.create(model="m", messages=question).choices[0].message.content


@pytest.fixture
def hosts():
    with Provider() as a, Provider() as b:
        a.standing_reply, b.standing_reply = says("A"), says("B")
        yield a.url, b.url


ELSEWHERE = "http://127.0.0.1:9"


def test_two_hosts_keep_their_own_answers(hosts):
    with playhead.record("run"):
        [*map(ask, hosts)]

    with playhead.replay("run"):
        assert [*map(ask, hosts[::-1])] == ["B", "A"]
    with playhead.replay("run"):
        assert [ask(hosts[1]), ask(ELSEWHERE)] == ["B", "A"]


def test_question_for_one_host_is_not_answered_by_another(hosts):
    other = [{"role": "user", "content": "And you?"}]
    with playhead.record("run"):
        ask(hosts[0]), ask(hosts[1], other)

    with pytest.raises(playhead.TapeMismatch, match="differs at provider"), playhead.replay("run"):
        ask(hosts[1])


def test_provider_that_has_moved_replays_but_not_at_two_addresses(hosts):
    with playhead.record("run"):
        ask(hosts[0]), ask(hosts[0])

    with playhead.replay("run"):
        assert [ask(ELSEWHERE), ask(ELSEWHERE)] == ["A", "A"]
    with pytest.raises(playhead.TapeMismatch, match="differs at provider"), playhead.replay("run"):
        ask(hosts[0]), ask(ELSEWHERE)


def test_new_address_that_could_be_either_host_is_refused(hosts):
    with playhead.record("run"):
        [*map(ask, hosts)]

    with pytest.raises(playhead.TapeMismatch, match="several providers"), playhead.replay("run"):
        ask(ELSEWHERE)
    with playhead.replay("run", ignore=["provider"]):
        assert [ask(ELSEWHERE), ask(ELSEWHERE)] == ["A", "B"]


@pytest.mark.parametrize("variables", [("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("A_URL", "B_URL")])
def test_variables_tell_providers_apart_when_they_are_unset(variables, hosts):
    def through(variable):
        answer = post(variable, "/chat/completions", {"model": "m", "messages": MESSAGES})
        return answer["choices"][0]["message"]["content"]

    with playhead.record("run", upstreams=dict(zip(variables, hosts, strict=True))):
        [*map(through, variables)]

    with playhead.replay("run"):
        assert [*map(through, variables[::-1])] == ["B", "A"]


def test_well_known_host_is_not_another_that_has_moved(cli, tmp_path, hosts):
    with playhead.record("run"):
        ask(hosts[0])
    tape = as_version_1(cli("export", "run", "-o", "-").stdout)
    groq = '"provider":"api.groq.com","vendor":"groq"'
    path = tmp_path / "groq.jsonl"
    path.write_text(tape.replace(f'"provider":"{httpx.URL(hosts[0]).netloc.decode()}"', groq))

    with playhead.replay(path):
        assert ask("https://llm.example") == "A"
    with pytest.raises(playhead.TapeMismatch, match="differs at provider"), playhead.replay(path):
        ask("https://api.deepseek.com")
