"""Real provider traffic, which is kept beside the repository and not in it."""

import gzip
import json
import math
import random
from functools import cache
from pathlib import Path

from .exchange import Reply
from .needs import SEED, UNSAMPLED, need
from .wire import send

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "traffic"
APIS = (
    "anthropic-count-tokens",
    "anthropic-messages",
    "gemini",
    "openai-chat",
    "openai-completions",
    "openai-embeddings",
    "openai-responses",
)
_PROMPT_FIELDS = ("messages", "contents", "input", "prompt", "instructions")
_TEXT_FIELDS = ("content", "text", "output", "input", "prompt", "instructions")


@cache
def runs(api):
    need(FOLDER.is_dir(), f"there is no recorded traffic in {FOLDER}")
    with gzip.open(FOLDER / f"{api}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def sample(items, one_in=5):
    """A seeded part of them."""
    items = list(items)
    count = math.ceil(len(items) / one_in)
    return items if UNSAMPLED else random.Random(SEED).sample(items, count)


def calls_from(api, source_ending):
    return next(run["calls"] for run in runs(api) if run["source"].endswith(source_ending))


def reply_to(call):
    return Reply(call["response"].encode(), call["status"], call["content_type"])


def ask(block, call, request=None):
    provider = call["api"].partition("-")[0]
    body = (request or call["request"]).encode()
    return send(body, call["path"], base=f"{block.url}/{provider}")


def with_one_character_changed(request):
    """In the last text of the prompt; where it has no text, in the model's name."""
    body = json.loads(request)
    places = prompt_texts(body)
    holder, key = places[-1] if places else (body, "model")
    text = holder[key]
    holder[key] = text[:-1] + ("¿" if text[-1:] != "¿" else "?")
    return json.dumps(body)


def prompt_texts(body):
    """Where each text stands: its holder, and its key there."""
    return [place for name in _PROMPT_FIELDS if name in body for place in _texts(body, name)]


def _texts(holder, key, name=None):
    value, name = holder[key], key if isinstance(key, str) else name
    if isinstance(value, str) and name in _TEXT_FIELDS:
        yield holder, key
    elif isinstance(value, dict | list):
        for inner in value if isinstance(value, dict) else range(len(value)):
            yield from _texts(value, inner, name)
