"""A marked tool is answered only for the call that was recorded, and its own calls are known."""

import asyncio
import io
import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import pydantic
import pytest
import requests

import playhead
from tests.support.talk import Chat


class Account:
    def __init__(self, owner):
        self.owner, self.opened_at, self.lookups = owner, time.time(), 0

    @playhead.tool
    def balance(self) -> str:
        self.lookups += 1
        return f"{self.name}: 10"

    @property
    def name(self):
        return self.owner


class Page:
    def __init__(self, page_token):
        self.page_token = page_token

    def fetch(self):
        return self.page_token


class Bank:
    def __init__(self, customer):
        self.customer, self.http = customer, httpx.Client()

    def close(self):
        pass


@dataclass
class Letter:
    body: io.StringIO


class Ticket(pydantic.BaseModel):
    owner: str = pydantic.Field(exclude=True)


class Link:
    def __init__(self, to):
        self.to = to

    def close(self):
        pass


def mesh(who):
    links = [Link(who) for _ in range(20)]
    for each in links:
        each.near = links[:]
    return links[0]


class RunContext(SimpleNamespace):
    pass


def with_state(who):
    whose = playhead.tool(name="whose")(lambda runtime: runtime.state["user"])
    return whose(RunContext(context=None, state={"user": who}))


def closing_over(owner):
    return playhead.tool(name="whose")(lambda: owner)()


def with_argument(build):
    def call(who):
        return playhead.tool(name="look")(lambda value: next(ANSWERS))(build(who))

    return call


ANSWERS = map(str, range(1000))
CALLS = {
    "self": lambda who: Account(who).balance(),
    "closure": closing_over,
    "state": with_state,
    "bound-method": lambda who: playhead.tool(Page(who).fetch)(),
    "string-io": with_argument(io.StringIO),
    "bytes-io": with_argument(lambda who: io.BytesIO(who.encode())),
    "page-token": with_argument(Page),
    "own-client": with_argument(Bank),
    "inside-a-dataclass": with_argument(lambda who: Letter(io.StringIO(who))),
    "iterator": with_argument(lambda who: iter([who])),
    "partial": with_argument(lambda who: partial(print, who)),
    "long-text": with_argument(lambda who: Page("x" * 5000 + who)),
    "deep": with_argument(lambda who: reduce(lambda inner, _: Link(inner), range(50), who)),
    "field-not-in-json": with_argument(lambda who: Ticket(owner=who)),
    "mesh": with_argument(mesh),
    "image": with_argument(lambda who: pytest.importorskip("PIL.Image").new("L", (2, 2), len(who))),
    "own-context": with_argument(lambda who: RunContext(payer=who, run_id=time.time())),
    "dependencies": with_argument(lambda who: RunContext(deps=who, run_id=time.time())),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_call_gets_its_own_result(call):
    with playhead.record("both"):
        recorded = [call("alice"), call("bob")]
    with playhead.replay("both"):
        assert [call("bob"), call("alice")] == recorded[::-1]

    with playhead.record("one"):
        call("alice")
    with pytest.raises(playhead.TapeMismatch, match="differs at"), playhead.replay("one"):
        call("bob")


def test_what_a_tool_changes_or_never_reads_is_not_compared():
    for block in (playhead.record("run"), playhead.replay("run")):
        account = Account("alice")
        with block:
            assert [account.balance(), account.balance()] == ["alice: 10"] * 2

    assert account.lookups == 0


def test_refusal_names_the_way_to_leave_data_out():
    def agent(**options):
        started = time.time()
        return playhead.tool(name="age", **options)(lambda: bool(started))()

    with playhead.record("run"):
        agent()
    with pytest.raises(playhead.TapeMismatch, match=r"ignore=\['started'\]"), playhead.replay():
        agent()
    with playhead.replay():
        assert agent(ignore=["started"]) is True


def test_clients_and_scratch_folders_around_a_tool_do_not_stop_a_replay(steady, tmp_path_factory):
    def agent():
        client, folder = openai.OpenAI(), os.getcwd()
        return playhead.tool(name="where")(lambda: bool(client and folder))()

    with playhead.record("run"):
        agent()
    with pytest.MonkeyPatch.context() as patch, playhead.replay("run"):
        patch.chdir(tmp_path_factory.mktemp("clone"))
        assert agent() is True


@playhead.tool
def refund(order: str) -> str:
    return f"refunded {order}"


def test_marked_tool_that_is_never_called_fails_the_replay(steady):
    with playhead.record("run"):
        Chat(tools=False).ask()
        refund("o-1")

    expected = r"never asked for step 1 \(marked tools: refund\)"
    with pytest.raises(playhead.TapeMismatch, match=expected), playhead.replay("run"):
        Chat(tools=False).ask()


def test_call_that_only_overlapped_a_tool_must_still_be_asked_for(steady):
    started, asked = threading.Event(), threading.Event()

    @playhead.tool
    def wait() -> bool:
        started.set()
        return asked.wait(5)

    with playhead.record("run"), ThreadPoolExecutor() as pool:
        pool.submit(wait)
        started.wait(5)
        Chat(tools=False).ask()
        asked.set()

    with pytest.raises(playhead.TapeMismatch, match="step 1"), playhead.replay("run"):
        wait()


BODY = {"model": Chat.MODEL, "messages": [{"role": "user", "content": "Hi"}]}


def chat_url():
    return os.environ["OPENAI_BASE_URL"] + "/chat/completions"


def ask():
    openai.OpenAI().chat.completions.create(**BODY)


def in_thread():
    thread = threading.Thread(target=ask)
    thread.start()
    thread.join()


def in_subprocess():
    code = "from tests.support.talk import Chat; Chat(tools=False).ask()"
    subprocess.run([sys.executable, "-c", code], check=True)


POOL = ThreadPoolExecutor(1)
WAYS = {
    "sdk": ask,
    "async-sdk": lambda: asyncio.run(openai.AsyncOpenAI().chat.completions.create(**BODY)),
    "requests": lambda: requests.post(chat_url(), json=BODY),
    "urllib": lambda: urllib.request.urlopen(chat_url(), json.dumps(BODY).encode()).close(),
    "thread": in_thread,
    "pool": lambda: POOL.submit(ask).result(),
    "subprocess": in_subprocess,
}


@pytest.mark.parametrize("way", WAYS)
def test_call_that_a_tool_made_is_served_with_it_and_no_other(way, steady):
    @playhead.tool
    def consult(way: str) -> None:
        WAYS[way]()

    with playhead.record("run"):
        consult(way)
        POOL.submit(ask).result()

    with playhead.replay("run") as replay:
        consult(way)
        assert replay.remaining == 1
        ask()
    with pytest.raises(playhead.TapeMismatch, match="step 2"), playhead.replay("run"):
        consult(way)


class TestCancelledTool:
    @pytest.fixture
    def agent(self, steady):
        @playhead.tool
        async def slow() -> str:
            await asyncio.sleep(30)
            return "late"

        async def agent(patience):
            try:
                result = await asyncio.wait_for(slow(), patience)
            except TimeoutError:
                result = "timed out"
            return Chat(result, tools=False).ask().text

        with playhead.record("run"):
            asyncio.run(agent(0.05))
        return lambda patience: asyncio.run(agent(patience))

    def test_is_cancelled_again(self, agent):
        with playhead.replay("run"):
            assert agent(0.05) == "You said: timed out"

    def test_has_no_result_for_an_agent_that_waits_on(self, agent):
        with pytest.raises(playhead.TapeMismatch, match="was cancelled"), playhead.replay("run"):
            agent(20)

    def test_takes_one_in_a_fork(self, agent):
        with playhead.fork("run", at=0, tool_result="in time"):
            assert agent(0.05) == "You said: in time"


@pytest.mark.parametrize("starts_process", [False, True])
def test_tool_that_outlasts_the_recording_is_a_step(starts_process):
    started, ended = threading.Event(), threading.Event()

    @playhead.tool
    def linger() -> None:
        started.set()
        ended.wait(5)

    with ThreadPoolExecutor() as pool:
        with playhead.record("run") as recording:
            lingering = pool.submit(linger)
            started.wait(5)
            # A process may outlive the block, so the block's address then leads elsewhere.
            if starts_process:
                subprocess.Popen(["true"]).wait()
        ended.set()

    assert (recording.summary.steps, lingering.result()) == (1, None)


def test_tool_that_exits_the_program_does_so_again():
    @playhead.tool
    def finish():
        sys.exit(0)

    for block in (playhead.record("run"), playhead.replay("run")):
        with block, pytest.raises(SystemExit) as exited:
            finish()
        assert exited.value.code == 0


def test_next_is_answered_through_httpx_in_a_fork_that_is_not_live(steady):
    with playhead.record("run"):
        Chat().run()

    with playhead.fork("run", at=1, tool_result="sun", live=False) as block:
        Chat().run(lambda _: httpx.post(f"{block.url}/tools/next").json()["result"])

    assert playhead.diff("run", block.run).first_divergence.difference.got == "sun"


def test_tape_that_does_not_say_who_made_a_call_replays_and_says_so():
    class Shop:
        @playhead.tool
        def get_weather(self, city):
            raise AssertionError("it ran")

    tape = Path(__file__).with_name("marked_tool_format_1.jsonl")
    with pytest.warns(UserWarning, match="never asked for step 2"), playhead.replay(tape):
        assert Chat().run(Shop().get_weather) == "The weather: You said: Paris"
