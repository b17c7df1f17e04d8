"""A long stream is condensed before it is searched. That must never hide a secret."""

import json
from random import Random

import pytest

from playhead.model.records import Response
from playhead.secrets.masker import Masker
from playhead.tape_files.wire import encode_response

KEY = "Zq8vT3mK0xW7pL2nR5bY9cD4"
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
WORDS = ["a", "a", " the", "", '"', "\\", "\n", "é", '"}', "1", " Zq8", "x" * 20]


def chat(name, index, text, count):
    delta = {"choices": [{"index": index, "delta": {name: text}}], "obfuscation": "p" * (count % 5)}
    return "data: %s\n\n", {"id": "chatcmpl-0123456789abcdefghij", **delta}


def named(name, index, text, count):
    event = {"type": "delta", "sequence_number": count, "index": index, name: text}
    return "event: delta\ndata: %s\n\n", event


def index_last(name, index, text, count):
    event = {"candidates": [{"parts": [{name: text}], "index": index}], "tokens": count}
    return "data: %s\r\n\r\n", event


def lines(name, index, text, count):
    return "%s\n", {"at": f"12:00:{count}", name: text, "index": index, "done": False}


def stream(random, shape, secret):
    """`secret` comes in pieces of one string, among the pieces of that and of others."""
    strings = [("content", 0), ("content", 1), ("thinking", 0)]
    cuts = sorted(random.sample(range(1, 24), random.choice([0, 1, 3, 23])))
    pieces = [secret[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    own, mixing = random.choice(strings), random.choice([0, 0.02, 0.5])
    ours = [random.choice(WORDS) for _ in range(200)]
    at = random.choice([0, 99, 200, random.randrange(200)])
    ours[at:at] = [" " if cuts else "word", *pieces, " "]
    events = []
    for text in ours:
        while random.random() < mixing:
            events.append((*random.choice([s for s in strings if s != own]), random.choice(WORDS)))
        events.append((*own, text))
    spacing = random.choice([(",", ":"), (", ", ": ")])
    made = (shape(*event, count) for count, event in enumerate(events))
    return "".join(frame % json.dumps(event, separators=spacing) for frame, event in made).encode()


@pytest.mark.parametrize("shape", [chat, named, index_last, lines])
@pytest.mark.parametrize("secret", [KEY, TOKEN])
def test_a_secret_is_masked_wherever_it_lies(shape, secret):
    random, headers = Random(shape.__name__), {"content-type": "text/event-stream"}
    for _ in range(40):
        body = stream(random, shape, secret)
        stored = encode_response(Response(200, headers, body), Masker({"API_KEY": KEY}))["text"]
        assert stored.count("[playhead-secret:") == 1, body


@pytest.mark.parametrize("shape", [chat, named, index_last, lines])
def test_a_stream_with_no_secret_is_seldom_searched_whole(shape):
    random, masker = Random(0), Masker({"API_KEY": KEY})
    bodies = [stream(random, shape, KEY.lower()) for _ in range(10)]
    assert sum(map(masker.may_be_in_stream, bodies)) < 3
