"""Lines to paste into a POSIX shell or a Python file. Recorded text in them stays text."""

import json
import shlex
from itertools import chain
from typing import NamedTuple

from msgspec import UNSET

from playhead.console.matching import FORK_RESULTS, Matching, replay_results
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import Json, encode
from playhead.providers.registry import PROVIDERS
from playhead.session.environment import AgentEnvironment, server_environment
from playhead.session.forks import ForkRequest
from playhead.session.upstreams import Upstream

_AGENT = "-- python agent.py"
# As a run names a call's provider. A trace, or a run that a server recorded, names none.
_REDIRECTED = {
    "",
    *(f"${variable}" for provider in PROVIDERS for variable in provider.variables),
    *(Upstream("", "", provider.public_url).host for provider in PROVIDERS),
}
_WITHOUT_VARIABLE = [provider.name for provider in PROVIDERS if not provider.variables]

# The lines overwrite the user's addresses and keys, which a later `playhead fork` in that shell
# needs. So they are kept in variables that no agent inherits, and the command alone gets them back.
# There is no comment in them, since an interactive zsh would run it.
_KEEP_OWN = rf"""
playhead_names() {{ echo {" ".join(chain(*server_environment("", "")))}; }}
playhead_is_own() {{
  case $(printenv "$1") in ''|ph_replay_*|*/v1/replays/rp_*) return 1 ;; esac
}}
for playhead_name in $(playhead_names); do
  if playhead_is_own $playhead_name; then eval "playhead_own_$playhead_name=\$$playhead_name"; fi
done
""".strip()
# Where `playhead` is an alias, a function of that name is a syntax error, and zsh would drop the
# whole paste.
_USE_OWN = r"""
playhead_with_own() (
  for playhead_name in $(playhead_names); do
    playhead_is_own $playhead_name && continue
    unset $playhead_name
    eval "playhead_value=\${playhead_own_$playhead_name-}"
    [ -z "$playhead_value" ] || export "$playhead_name=$playhead_value"
  done
  command playhead "$@"
)
alias playhead >/dev/null 2>&1 || eval 'playhead() { playhead_with_own "$@"; }'
""".strip()


class Snippet(NamedTuple):
    label: str
    text: str


def attach_command(origin: str, replay_id: str, ticket: str) -> str:
    url = shlex.quote(f"{origin}/v1/replays/{replay_id}")
    # `env` goes round the shell function that earlier lines may have defined.
    return f"env PLAYHEAD_API_KEY={ticket} playhead attach {url} {_AGENT}"


def replay_snippets(origin: str, replay_id: str, ticket: str) -> list[Snippet]:
    """For a machine without Playhead. They cover every SDK, but hold back no tool."""
    every = server_environment(f"{origin}/v1/replays/{replay_id}", ticket)
    return [Snippet("Shell", _exports(every)), Snippet("Python", _python(every))]


def lines_suffice(tape: Tape) -> bool:
    """Otherwise an agent with only the lines would call a provider, or repeat an outside call."""
    calls = (step.call for step in tape.model_steps)
    return not tape.outside and all(
        call.provider in _REDIRECTED
        and call.request.envelope.upstream not in (*tape.info.upstreams, *_WITHOUT_VARIABLE)
        for call in calls
    )


def replay_command(info: RunInfo, matching: Matching) -> str:
    words = ["playhead", "replay", info.run, *matching.flags(replay_results(info))]
    return f"{shlex.join(words)} {_AGENT}"


def fork_command(run: str, asked: ForkRequest, matching: Matching, name: str | None) -> str:
    words = ["playhead", "fork", run, "--at", str(asked.at)]
    for flag, value in (("--response", asked.response), ("--tool-result", asked.tool_result)):
        if value is not UNSET:
            words += [flag, _json_line(value)]
    if asked.model:
        words += ["--model", asked.model]
    words += [*matching.flags(FORK_RESULTS), *(["--name", name] if name else [])]
    return f"{shlex.join(words)}{' --no-live' * (not asked.live)} {_AGENT}"


def _json_line(value: Json) -> str:
    """A terminal acts on control characters as they are pasted, even between quotes."""
    text = encode(value).decode()
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _exports(variables: AgentEnvironment) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.always.items()]
    lines += [
        f'[ -z "${{{name}-}}" ] || export {name}={shlex.quote(value)}'
        for name, value in variables.if_set.items()
    ]
    return "\n\n".join([_KEEP_OWN, "\n".join(lines), _USE_OWN])


def _python(variables: AgentEnvironment) -> str:
    return (
        "import os\n\n# Run this before the agent makes its clients.\n"
        f"os.environ.update({json.dumps(variables.always, indent=4)})\n"
        f"for name, value in {json.dumps(variables.if_set, indent=4)}.items():\n"
        "    if os.environ.get(name):\n"
        "        os.environ[name] = value"
    )
