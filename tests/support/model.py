"""The small model behind every wire format."""

import hashlib
import json
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

CITIES = ("Paris", "Oslo", "Rome")
THOUGHT = "Let me work out what is being asked."


class UserText(NamedTuple):
    text: str


class ToolResult(NamedTuple):
    text: str


class Call(NamedTuple):
    tool: str
    arguments: dict


@dataclass
class Answer:
    text: str = ""
    calls: list[Call] = field(default_factory=list)


@dataclass
class Model:
    sampling: bool
    length: int = 0
    """In tokens, to which a text is padded."""

    def answer(self, turns, tools):
        """Answer a conversation of `UserText` and `ToolResult`, given the tools' names."""
        question, results = "", []
        for turn in turns:
            if isinstance(turn, UserText):
                question, results = turn.text, []
            else:
                results.append(turn.text)
        if results:
            return self._say(f"The weather: {'; '.join(results)}")
        if tools:
            cities = sorted((city for city in CITIES if city in question), key=question.index)
            return Answer(calls=[Call(tools[0], {"city": city}) for city in cities or ["Paris"]])
        return self._say(f"You said: {question}")

    def _say(self, text):
        text += " and" * (self.length - count_tokens(text))
        return Answer(f"{text} {_random_word()}" if self.sampling else text)


def _random_word():
    return "".join(secrets.choice("bdfgklmnprstvz") + secrets.choice("aeiou") for _ in range(5))


def fresh_id(prefix):
    return prefix + secrets.token_hex(12)


def count_tokens(value):
    return len(json.dumps(value)) // 4 + 1


def digest(*values):
    """Bind a signature to `values`. It needs no state, so it outlives the provider that made it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()


def embed(value):
    # Multiples of 1/128 are exact in 32 bits, so base64 and JSON vectors are equal.
    return [byte / 128 - 1 for byte in digest(value)[:8]]
