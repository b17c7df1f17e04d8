import sys
from pathlib import Path

import pytest

import playhead
from tests.support.exchange import json_reply
from tests.support.provider import Provider
from tests.support.talk import Chat

AGENT = "--", sys.executable, "-IS", Path(__file__).with_name("agent.py")
USAGE = {"prompt_tokens": 10_000, "completion_tokens": 1000, "total_tokens": 11_000}
CALL_USD = 0.0021


def answer(text, model="gpt-4o-mini", usage=USAGE):
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json_reply({"id": "c", "model": model, "choices": [choice], "usage": usage})


class Player(Provider):
    """`play` is given the number of the turn, and returns a text or a whole reply."""

    def __init__(self):
        super().__init__()
        self.play = lambda turn: "right"

    def _dispatch(self, request):
        said = self.play(sum(each["role"] == "assistant" for each in request.json["messages"]))
        return answer(said, request.json["model"]) if isinstance(said, str) else said

    def record(self, *answers, name="bad", **fields):
        """What the agent would have recorded, without starting it."""
        play, self.play = self.play, answers.__getitem__
        with playhead.record(name):
            chat = Chat("Go on.", tools=False, **fields)
            for _ in answers:
                chat.ask().say("Go on.")
        self.play = play
        self.requests.clear()


@pytest.fixture
def player(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Player() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def bad(player):
    """The run `bad`, whose step 1 is guilty."""
    player.record("right", "wrong", "right")
    return player
