"""Lines to paste into a POSIX shell or a Python file. Recorded text in them stays text."""

import json
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import UNSET

from playhead.api.bodies import BaseUrls
from playhead.model.values import Json, encode
from playhead.session.accounts import KEY_VARIABLES
from playhead.session.forks import ForkRequest
from playhead.session.upstreams import PROVIDERS

_LABELS = {"openai": "OpenAI", "anthropic": "Anthropic", "gemini": "Gemini"}
_AGENT = "-- python agent.py"
_REDIRECTED = frozenset(variable for provider in PROVIDERS for variable in provider.variables)


class Snippet(NamedTuple):
    label: str
    text: str


def replay_snippets(origin: str, replay_id: str, ticket: str) -> list[Snippet]:
    """The first covers every SDK, so that the obvious choice leaves none calling its provider."""
    urls = BaseUrls.of(replay_id)
    # Without these, functions marked with `@playhead.tool` would run.
    tools = {"PLAYHEAD_REPLAY_URL": f"{origin}/v1/replays/{replay_id}", "PLAYHEAD_API_KEY": ticket}
    each = {
        _LABELS[provider.name]: dict.fromkeys(
            provider.variables, origin + getattr(urls, provider.name)
        )
        | dict.fromkeys(KEY_VARIABLES[provider.name], ticket)
        for provider in PROVIDERS
    }
    every = {name: value for variables in each.values() for name, value in variables.items()}
    return [
        Snippet("All SDKs", _exports(every | tools)),
        *(Snippet(label, _exports(variables | tools)) for label, variables in each.items()),
        Snippet("Python", _python(every | tools)),
    ]


def not_redirected(upstreams: tuple[str, ...]) -> list[str]:
    """A run's base-URL variables that a server's replay has no address for."""
    return [name for name in upstreams if name not in _REDIRECTED]


def replay_command(run: str, loose: bool, volatile: Iterable[str]) -> str:
    flags = ["--loose"] * loose + [f"--volatile={kind}" for kind in volatile]
    return f"{shlex.join(['playhead', 'replay', run, *flags])} {_AGENT}"


def fork_command(run: str, asked: ForkRequest) -> str:
    words = ["playhead", "fork", run, "--at", str(asked.at)]
    for flag, value in (("--response", asked.response), ("--tool-result", asked.tool_result)):
        if value is not UNSET:
            words += [flag, _json_line(value)]
    if asked.model:
        words += ["--model", asked.model]
    return f"{shlex.join(words)}{' --no-live' * (not asked.live)} {_AGENT}"


def _json_line(value: Json) -> str:
    """A terminal acts on control characters as they are pasted, even between quotes."""
    text = encode(value).decode()
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _exports(variables: dict[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def _python(variables: dict[str, str]) -> str:
    return (
        "import os\n\n# Run this before the agent makes its clients.\n"
        f"os.environ.update({json.dumps(variables, indent=4)})"
    )
