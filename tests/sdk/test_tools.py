import asyncio
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel, Field

import playhead
from tests.support.talk import Chat, Refused, calls, post, weather_call


@dataclass
class Receipt:
    order: str
    day: date


class Sky(Enum):
    SUN = "sun"


class Forecast(BaseModel):
    sky: Sky
    wind_speed: float = Field(serialization_alias="windSpeed")


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


@pytest.fixture
def ran():
    return []


@pytest.fixture
def get_weather(ran):
    @playhead.tool
    def get_weather(city: str) -> str:
        ran.append(city)
        return f"rain in {city}"

    return get_weather


@pytest.fixture
def parent(steady, get_weather, ran):
    """Steps: 0 asks, 1 and 2 are the tool for Paris and Oslo, 3 answers."""
    with playhead.record("parent"):
        Chat("Paris, Oslo").run(get_weather)
    ran.clear()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, '{"looks": "like JSON"}'),
        (None, None),
        (float, 2.0),
        (float, float("inf")),
        (dict, {"z": 1, "a": [True, None]}),
        pytest.param(dict, {"celsius": 12.0}, id="whole-float"),
        (dict[int, date], {1: date(2026, 1, 2)}),
        (tuple[int, str], (1, "a")),
        (set[int], {1, 2}),
        (bytes, b"\x89PNG\xff"),
        (Decimal, Decimal("1.10")),
        (Receipt, Receipt("o-1", date(2026, 1, 2))),
        ("list[Receipt] | None", [Receipt("o-1", date(2026, 1, 2))]),
        (Forecast, Forecast(sky=Sky.SUN, wind_speed=3)),
    ],
)
def test_result_comes_back_typed_without_running(annotation, value, ran):
    def look_up(key):
        ran.append(key)
        return value

    look_up.__annotations__["return"] = annotation
    marked = playhead.tool(look_up)

    with playhead.record("run"):
        assert marked(value) is value
    with playhead.replay("run"):
        assert repr(marked(key=value)) == repr(value)

    assert len(ran) == 1


def test_recording_leaves_iterators_unread():
    @playhead.tool
    def total(numbers) -> int:
        return sum(numbers)

    with playhead.record("run"):
        assert total(iter([1, 2])) == 3


def test_value_that_is_not_json_does_not_break_a_recording():
    loop = []
    loop.append(loop)

    with playhead.record("run"):
        assert playhead.tool(lambda value: value)(loop) is loop


@pytest.mark.parametrize(
    "error",
    [
        ValueError("no such city"),
        KeyError("city"),
        FileNotFoundError(2, "No such file", "a.txt"),
        Declined(code=51),
        subprocess.CalledProcessError(1, "ls"),
        json.JSONDecodeError("Expecting value", "", 0),
    ],
    ids=lambda error: type(error).__name__,
)
def test_exception_is_raised_again_with_its_class_and_text(error, ran):
    @playhead.tool
    def fail():
        ran.append(1)
        raise error

    for block in (playhead.record("run"), playhead.replay("run")):
        with block, pytest.raises(type(error)) as raised:
            fail()
        assert str(raised.value) == str(error)

    assert ran == [1]


def test_exception_of_an_unknown_class_keeps_its_text():
    class Local(Exception):
        pass

    @playhead.tool
    def fail():
        raise Local("gone")

    with playhead.record("run"), pytest.raises(Local):
        fail()
    with playhead.replay("run"), pytest.raises(playhead.RecordedToolError, match="gone"):
        fail()


def test_parallel_async_tools_cannot_swap(ran):
    @playhead.tool
    async def double(number: int) -> int:
        await asyncio.sleep(0.01 / number)
        ran.append(number)
        return 2 * number

    async def agent(*numbers):
        return await asyncio.gather(*map(double, numbers))

    with playhead.record("run"):
        asyncio.run(agent(1, 2, 3))
    with playhead.replay("run"):
        assert asyncio.run(agent(3, 1, 2)) == [6, 2, 4]

    assert sorted(ran) == [1, 2, 3]


def test_equal_calls_are_answered_in_recorded_order():
    tickets = iter(range(9))
    take = playhead.tool(name="take")(lambda: next(tickets))

    for block in (playhead.record("run"), playhead.replay("run")):
        with block:
            assert [take(), take()] == [0, 1]


@pytest.mark.parametrize("offered", ["sky-get_weather", "sky__get_weather", "Get Weather"])
def test_a_framework_may_offer_it_under_a_longer_name(offered, steady, get_weather, ran):
    asking = calls("Paris")
    asking.body = asking.body.replace(b"get_weather", offered.encode())
    steady.script(asking)
    with playhead.record("run"):
        Chat().run(get_weather)
    with playhead.fork("run", at=1, tool_result="sun"):
        assert Chat().run(get_weather) == "The weather: sun"
    assert (playhead.diff("run", "run").a.steps, ran) == (3, ["Paris"])


@pytest.mark.parametrize(
    ("change", "answer", "is_run"),
    [
        ({"at": 1, "tool_result": "sun"}, "sun", False),
        ({"at": 2, "tool_result": "sun"}, "SUN", False),
        ({"at": 2}, "HAIL", True),
    ],
    ids=["outer-edit", "inner-edit", "rewind"],
)
def test_a_fork_of_a_tool_that_calls_a_marked_function(change, answer, is_run, steady):
    skies = ["hail", "rain"]

    @playhead.tool(ignore=["skies"])
    def look_up(city: str) -> str:
        return skies.pop()

    with playhead.record("run"):
        Chat().run(lambda city: look_up(city).upper())
    for block in (playhead.fork("run", name="fork", **change), playhead.replay("fork")):
        with block:
            assert Chat().run(lambda city: look_up(city).upper()) == f"The weather: {answer}"
    assert skies == ["hail"] * (not is_run)


def test_outside_playhead_it_just_runs(get_weather, ran):
    assert (get_weather("Rome"), ran) == ("rain in Rome", ["Rome"])


def test_generator_is_refused():
    with pytest.raises(playhead.UsageError, match="Return a list"):
        playhead.tool(lambda: (yield))


@pytest.mark.usefixtures("parent")
class TestBesideAModel:
    def test_record_merges_into_the_call_that_asked_for_it(self, get_weather, ran):
        with playhead.replay("parent"), ThreadPoolExecutor() as pool:
            talk = Chat("Paris, Oslo").ask()
            oslo, paris = pool.map(get_weather, ["Oslo", "Paris"])
            talk.answer(paris, oslo).ask()

        assert (playhead.diff("parent", "parent").a.steps, ran) == (4, [])

    @pytest.mark.parametrize(
        "block",
        [
            lambda: playhead.replay("parent"),
            lambda: playhead.fork("parent", at=3),
            lambda: playhead.fork("parent", at=1, tool_result="sun"),
        ],
        ids=["replay", "before-the-live-point", "at-the-edit"],
    )
    @pytest.mark.filterwarnings("ignore:no live request carried")
    def test_call_with_no_match_is_a_divergence_and_does_not_run(self, block, get_weather, ran):
        with pytest.raises(playhead.TapeMismatch, match="Rome") as mismatch, block():
            Chat("Paris, Oslo").run(lambda city: get_weather("Rome"))

        assert (mismatch.value.step, ran) == (1, [])

    @pytest.mark.parametrize(
        ("change", "answer", "expected"),
        [
            ({"at": 1, "tool_result": "sun"}, "sun; rain in Oslo", ["Oslo"]),
            ({"at": 2, "tool_result": {"a": 1}}, 'rain in Paris; {"a":1}', []),
            ({"at": 1}, "rain in Paris; rain in Oslo", ["Paris", "Oslo"]),
            ({"at": 3}, "rain in Paris; rain in Oslo", []),
            ({"at": 0, "response": weather_call("Rome")}, "rain in Rome", ["Rome"]),
        ],
    )
    def test_it_runs_only_past_the_live_point(self, change, answer, expected, get_weather, ran):
        for block in (playhead.fork("parent", name="fork", **change), playhead.replay("fork")):
            with block:
                assert Chat("Paris, Oslo").run(get_weather) == f"The weather: {answer}"

        assert ran == expected

    def test_next_has_a_cursor_of_its_own(self, get_weather):
        with playhead.fork("parent", at=2, tool_result=[1]):
            first = post("PLAYHEAD_REPLAY_URL", "/tools/next", {})
            Chat("Paris, Oslo").run(get_weather)
            second = post("PLAYHEAD_REPLAY_URL", "/tools/next", {"tool": "get_weather"})
            with pytest.raises(Refused) as refused:
                post("PLAYHEAD_REPLAY_URL", "/tools/next", {})

        fields = ("step", "tool", "arguments", "result", "edited")
        assert [[each[name] for name in fields] for each in (first, second)] == [
            [1, "get_weather", {"city": "Paris"}, "rain in Paris", False],
            [2, "get_weather", {"city": "Oslo"}, [1], True],
        ]
        assert (refused.value.status, refused.value.error["type"]) == (409, "replay_live")


@pytest.mark.parametrize(
    ("body", "status", "kind"),
    [
        ({}, 409, "tool_unreadable"),
        ({"tool": "other"}, 410, "replay_exhausted"),
        ({"tool": 1}, 400, "invalid_request"),
    ],
)
def test_next_refuses(body, status, kind, steady):
    with playhead.record("run"):
        Chat().ask()

    with playhead.replay("run", loose=True):
        Chat().ask()
        with pytest.raises(Refused) as refused:
            post("PLAYHEAD_REPLAY_URL", "/tools/next", body)

    assert (refused.value.status, refused.value.error["type"]) == (status, kind)


@pytest.mark.filterwarnings("ignore:the fork made no live call")
def test_edit_that_does_not_fit_the_annotation_is_explained():
    @playhead.tool
    def refund() -> Receipt:
        return Receipt("o-1", date(2026, 1, 2))

    with playhead.record("run"):
        refund()
    with (
        playhead.fork("run", at=0, tool_result={"order": 1}),
        pytest.raises(playhead.UsageError, match="step 0 does not fit what refund returns"),
    ):
        refund()


class TestWorkInsideATool:
    """Steps: 0 asks, 1 is the tool, 2 its model call, 3 its own tool, 4 answers."""

    @pytest.fixture
    def agent(self, steady, ran):
        @playhead.tool
        def shout(text: str) -> str:
            ran.append("shout")
            return text.upper()

        @playhead.tool
        def get_weather(city: str) -> str:
            ran.append("get_weather")
            return shout(Chat(city, tools=False).ask().text)

        with playhead.record("parent"):
            Chat().run(get_weather)
        ran.clear()
        return lambda: Chat().run(get_weather)

    def test_counts_as_served_with_it(self, agent, ran):
        with playhead.replay("parent") as replay:
            assert agent() == "The weather: YOU SAID: PARIS"

        assert (replay.remaining, ran) == (0, [])

    def test_is_kept_by_a_fork(self, agent, ran):
        with playhead.fork("parent", at=4) as fork:
            agent()

        assert (playhead.diff("parent", fork.run).first_divergence, ran) == (None, [])

    def test_edit_there_is_not_passed_over_in_silence(self, agent, ran):
        with (
            pytest.warns(UserWarning, match="inside the tool get_weather"),
            pytest.raises(playhead.TapeMismatch, match="never asked for step 2"),
            playhead.fork("parent", at=2, response="sun"),
        ):
            agent()

        assert ran == []


@pytest.mark.parametrize("at", [1, 2], ids=["live", "served"])
def test_call_that_only_overlapped_a_tool_is_kept_once(at, steady):
    started, asked = threading.Event(), threading.Event()

    @playhead.tool
    def wait() -> bool:
        started.set()
        return asked.wait(5)

    with playhead.record("parent"), ThreadPoolExecutor() as pool:
        pool.submit(wait)
        started.wait(5)
        Chat("a", tools=False).ask()
        asked.set()
        pool.shutdown()
        Chat("b", tools=False).ask()
    with playhead.fork("parent", at=at) as fork:
        wait()
        Chat("a", tools=False).ask()
        Chat("b", tools=False).ask()

    assert playhead.diff("parent", fork.run).first_divergence is None
    assert len(steady.requests) == 5 - at


class Order:
    def __init__(self, number):
        self.number = number


class SlottedOrder:
    __slots__ = ("_number",)

    def __init__(self, number):
        self._number = number


class Shop:
    def __init__(self, address):
        self.address = address

    def close(self):
        pass


@pytest.mark.parametrize(
    "build",
    [Order, SlottedOrder, lambda n: Order([Order(n)]), lambda n: {Order(n + i) for i in range(9)}],
    ids=["attributes", "slots", "nested", "set"],
)
def test_plain_object_is_compared_by_its_state(build):
    totals = iter([10, 20])
    total = playhead.tool(name="total")(lambda order: next(totals))

    with playhead.record("run"):
        total(build(1)), total(build(2))
    with playhead.replay("run"):
        assert [total(build(2)), total(build(1))] == [20, 10]


def test_handles_and_credentials_are_not_stored():
    order = Order(1)
    order.api_key = "hunter2"

    with playhead.record("run"):
        playhead.tool(lambda *values: None)(order, Shop("a"), Order(threading.Lock()))
    with playhead.replay("run"):
        arguments = post("PLAYHEAD_REPLAY_URL", "/tools/next", {})["arguments"]

    assert arguments == {"values": ["Order(number=1)", "<Shop>", "<Order>"]}
