"""The Responses API over a WebSocket is made of model steps. No other WebSocket is recorded."""

import asyncio
import json
import os
import ssl
import sys

import agents
import httpx
import openai
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import playhead
from tests.support.far_host import outside_address
from tests.support.sockets import SocketProvider
from tests.support.wire import command, steps
from tests.tape_tests.conftest import Project
from tests.world import socket_agent
from tests.world.socket_agent import talk, talk_async

pytestmark = pytest.mark.filterwarnings("ignore:(the calls to|refused|withheld|the fork made no)")

KEY = "made-up-openai-key-0123456789abcdef"


@pytest.fixture
def model(tmp_path, monkeypatch):
    with SocketProvider(tmp_path) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield model


@pytest.fixture
def far(tmp_path, monkeypatch):
    with SocketProvider(tmp_path, outside_address(), tls=True) as far:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("SSL_CERT_FILE", far.env["SSL_CERT_FILE"])
        yield far


def recorded(model, **fields):
    with playhead.record("run"):
        said = talk(openai.OpenAI(), **fields)
    assert said.startswith("The weather: sunny")
    model.handshakes.clear()
    model.messages.clear()
    return said


def echoed(url, **options):
    with connect(url, **options) as connection:
        connection.send("hello")
        return connection.recv(20)


def test_each_response_is_a_step_and_a_replay_connects_to_nothing(model):
    said = recorded(model, stream_id="first", instructions=f"The key is {KEY}.")
    assert [step["status"] for step in steps()] == ["ok"] * 3
    tape = command("export", "run", "-o", "-").out
    assert "The key is" in tape
    assert KEY not in tape
    with playhead.replay("run"):
        assert talk(openai.OpenAI(), stream_id="other", instructions=f"The key is {KEY}.") == said
    assert model.handshakes == []


def test_a_request_with_half_a_surrogate_pair_is_a_step(model):
    asked = {"type": "response.create", "stream_id": "a", "model": "gpt-4o", "input": "Hello"}

    def last_event():
        with connect(f"{model.url.replace('http', 'ws')}/responses") as connection:
            connection.send(json.dumps(asked | {"instructions": "Cut \ud83d"}))
            ends = ("response.completed", "error")
            return next(each for each in map(json.loads, connection) if each["type"] in ends)

    with playhead.record("run"):
        said = last_event()
    assert [step["status"] for step in steps()] == ["ok"]
    with playhead.replay("run"):
        assert last_event() == said


def test_a_step_is_stored_before_its_last_event(model):
    with playhead.record("run"), openai.OpenAI().responses.connect() as connection:
        connection.response.create(model="gpt-4o", input="Hello")
        next(event for event in connection if event.type == "response.completed")
        assert [step["status"] for step in steps()] == ["ok"]
    assert model.handshakes[0].headers["authorization"] == f"Bearer {KEY}"
    assert "stream" not in json.loads(model.messages[0])


def test_another_question_gets_an_error_event_and_fails_the_run(model):
    recorded(model)
    with pytest.raises(playhead.TapeMismatch), playhead.replay("run"):
        said = talk(openai.OpenAI(), "Rome?")
    assert said.startswith("replay_divergence: step 0")
    assert model.handshakes == []


def test_a_client_that_was_made_before_the_block(far):
    client, later = openai.OpenAI(base_url=far.url), openai.AsyncOpenAI(base_url=far.url)
    with playhead.record("run"):
        said = talk(client)
    with playhead.replay("run"):
        assert asyncio.run(talk_async(later)) == said
    assert len(far.handshakes) == 1
    assert talk(client) != said


@pytest.mark.whole
def test_a_hard_coded_url_through_the_proxy(far, cli):
    # With -E, Python loads no hook.
    agent = "--", sys.executable, "-E", socket_agent.__file__, far.url
    recording = cli("record", "--name", "run", *agent, "Paris?")
    assert (recording.returncode, len(steps())) == (0, 3), recording.stderr
    replay = cli("replay", "run", *agent, "Paris?")
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert len(far.handshakes) == 1


def test_a_fork_connects_when_it_goes_live_and_rebuilds_the_state(model):
    recorded(model)
    with playhead.fork("run", at=2, response="Edited."):
        assert talk(openai.OpenAI()) == "Edited."
    assert model.handshakes == []
    with playhead.fork("run", at=1, tool_result="hail", name="fork"):
        said = talk(openai.OpenAI(), stream_id="lane")
    assert said.startswith("The weather: hail")
    with playhead.replay("fork"):
        assert talk(openai.OpenAI()) == said
    assert (len(model.handshakes), len(model.messages)) == (1, 1)
    with playhead.fork("run", at=0, system="Be brief."):
        assert talk(openai.OpenAI()).startswith("The weather: sunny")
    assert "previous_response_id" in json.loads(model.messages[-1])


@pytest.mark.whole
def test_a_tape_test(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project = Project(tmp_path)
    project.write(
        "test_on_a_socket.py",
        """
        import openai
        from tests.world.socket_agent import talk
        client = openai.OpenAI()

        @pytest.mark.tape
        def test_it():
            assert "sunny" in talk(client)
        """,
    )
    for options in (["--tape=new"], []):
        ran = project.pytest(*options)
        assert ran.outcomes == {"test_it": "passed"}, ran.out
    assert len(model.handshakes) == 1


@pytest.mark.whole
def test_a_cap_holds(model, cli):
    agent = "--", sys.executable, socket_agent.__file__, model.url, "Paris?"
    # The agent then makes more calls than the recording leads one to expect.
    with playhead.record("run"), openai.OpenAI().responses.connect() as connection:
        connection.response.create(model="gpt-4o", input="Paris?")
        next(event for event in connection if event.type == "response.completed")
    model.messages.clear()
    capped = "--samples", "2", "--max-calls", "1", "--check", "true", "--jobs", "1", "--yes"
    fork = cli("fork", "run", "--at", "0", "--system", "Be brief.", *capped, *agent)
    assert len(model.messages) == 1, fork.stderr


def test_the_agents_sdk(model):
    async def run():
        provider = agents.OpenAIProvider(use_responses_websocket=True)
        tool = agents.function_tool(lambda: "sunny", name_override="weather")
        agent = agents.Agent(name="forecaster", model="gpt-4o", tools=[tool])
        config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
        result = await agents.Runner.run(agent, "Paris?", run_config=config)
        await provider.aclose()
        return result.final_output

    with playhead.record("run"):
        said = asyncio.run(run())
    with playhead.replay("run"):
        assert asyncio.run(run()) == said
    assert (len(model.handshakes), len(steps())) == (1, 3)


def test_lanes_overlap(model):
    def ask():
        with openai.OpenAI().responses.connect() as connection:
            for lane, question in ["a1", "b2", "a3"]:
                connection.response.create(model="gpt-4o", input=question, stream_id=lane)
            ends = (event for event in connection if event.type == "response.completed")
            answers = [next(ends) for _ in range(3)]
        return sorted((each.stream_id, each.response.output_text) for each in answers)

    with playhead.record("run"):
        answers = ask()
    assert [lane + text.split()[2] for lane, text in answers] == ["a1", "a3", "b2"]
    with playhead.replay("run"):
        assert ask() == answers


def test_a_providers_error_replays(model):
    fields = {"conversation": "conv_unknown"}
    with playhead.record("run"):
        assert "not found" in (said := talk(openai.OpenAI(), **fields))
    with playhead.replay("run"):
        assert talk(openai.OpenAI(), **fields) == said


@pytest.mark.parametrize(
    ("fault", "value", "error"),
    [
        ("events_before_cut", 0, ConnectionClosedError),
        ("events_before_cut", 2, ConnectionClosedError),
        ("status", 426, InvalidStatus),
    ],
)
def test_a_failed_connection_fails_alike_in_a_replay(model, fault, value, error):
    setattr(model, fault, value)
    for block in (playhead.record, playhead.replay):
        with block("run"), pytest.raises(error, match=r"1011|426"):
            talk(openai.OpenAI())
    assert len(model.handshakes) == 1


def steer():
    with openai.OpenAI().responses.connect() as connection:
        connection.send({"type": "response.steer", "input": "Stop.", "previous_response_id": "r"})
        return json.loads(connection.recv_bytes())["type"] == "response.steer"


def realtime():
    try:
        return echoed(os.environ["OPENAI_BASE_URL"].replace("http", "ws", 1) + "/realtime")
    except InvalidStatus:
        return False


@pytest.mark.parametrize("other", [steer, realtime])
def test_other_traffic_to_a_model_is_passed_on_and_fails_a_replay(model, other):
    with playhead.record("run"):
        assert other()
        talk(openai.OpenAI())
    model.handshakes.clear()
    with pytest.raises(playhead.PlayheadError, match="was not sent"), playhead.replay("run"):
        passed = talk(openai.OpenAI()) and other()
    assert (passed, model.handshakes) == (False, [])


@pytest.mark.whole
def test_any_other_websocket(agent, shop, far, tmp_path):
    echo = (
        "[c.send('hello') or c.recv(20) + str(c.close()) for c in"
        " [__import__('websockets.sync.client').sync.client.connect(%r).__enter__()]]"
    )
    recording = agent("record", "--name", "run", tool=echo % far.echo_url)
    assert "hello" in recording.stdout, recording.stderr
    assert f"the calls to wss://{far.host} were not recorded" in " ".join(recording.stderr.split())
    for verb in (["replay", "run"], ["fork", "run", "--at", "0"]):
        said = " ".join(agent(*verb, tool=echo % far.echo_url).stderr.split())
        assert "HTTP 403" in said
        assert f"such a connection. To leave it alone, use `--bypass {far.host}`" in said
    assert len(far.handshakes) == 1


def test_a_fork_opens_no_websocket_with_a_marker(model, shop, tmp_path):
    tokens = iter(f"zq7-token-{n}-83c1f7a09be24d56" for n in range(2))
    shop.routes["/login"] = lambda handler: handler.reply({"access_token": next(tokens)})

    def agent():
        token = httpx.post(f"{shop.url}/login").json()["access_token"]
        talk(openai.OpenAI())
        return echoed(far.echo_url, additional_headers={"authorization": f"Bearer {token}"})

    with SocketProvider(tmp_path, outside_address()) as far:
        with playhead.record("run"):
            agent()
        far.handshakes.clear()
        with pytest.raises(InvalidStatus), playhead.fork("run", at=0, allow_writes=[far.host]):
            agent()
        assert far.handshakes == []
        told = pytest.warns(UserWarning, match="/login again")
        with told, playhead.fork("run", at=0, allow_writes=["all"]):
            assert agent() == "hello"
    assert [each.headers["authorization"][:18] for each in far.handshakes] == ["Bearer zq7-token-1"]


def test_loopback_and_bypassed_hosts_are_untouched(model, far, tmp_path):
    recorded(model)
    with SocketProvider(tmp_path) as own, playhead.replay("run", bypass=[far.host]):
        talk(openai.OpenAI())
        assert echoed(own.echo_url) == echoed(far.echo_url) == "hello"


def test_a_host_that_only_the_client_trusts_works_in_a_recording(model, far, monkeypatch):
    context = ssl.create_default_context()
    monkeypatch.delenv("SSL_CERT_FILE")
    with playhead.record("run"):
        talk(openai.OpenAI())
        assert echoed(far.echo_url, ssl=context) == "hello"
    with playhead.replay("run"):
        talk(openai.OpenAI())
        with pytest.raises(InvalidStatus):
            echoed(far.echo_url, ssl=context)
    assert len(far.handshakes) == 1
