"""Runs an agent with a wrapper before each stdio MCP server that the agent itself lists.

A script that needs only the standard library. Its first argument is a profile's `Listing` as JSON.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

_CANNOT_START = 125


def _servers(plan: dict[str, Any], program: list[str]) -> dict[str, list[str]]:
    """The command of each, by its name."""
    # An agent that exits at once may not have written all of its output to a pipe.
    with tempfile.TemporaryFile() as output:
        subprocess.run(
            [*program, *plan["arguments"]],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            check=True,
        )
        output.seek(0)
        listed = json.load(output)
    listed = listed.get(plan["servers"], {}) if plan["servers"] else listed
    named = listed if isinstance(listed, dict) else {each["name"]: each for each in listed}
    commands = {name: _command(server, plan["command"]) for name, server in named.items()}
    return {name: command for name, command in commands.items() if command}


def _command(server: dict[str, Any], keys: list[str]) -> list[str]:
    words: list[str] = []
    for dotted in keys:
        value: Any = server
        for key in dotted.split("."):
            value = (value or {}).get(key)
        words += [value] if isinstance(value, str) else value or []
    return words


def main(plan_text: str, *words: str) -> None:
    plan, command = json.loads(plan_text), list(words)
    program, wrapper = command[: plan["program_length"]], plan["wrapper"]
    try:
        servers = _servers(plan, program)
        held = json.loads(os.environ.get(plan["set_in"]) or "{}")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        # To go on would let a replay call its servers for real.
        cause = getattr(error, "stderr", "").strip() or error
        print(f"playhead: cannot list the MCP servers of {program[-1]}: {cause}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    rest = command[len(program) :]
    end = len(program) + (rest.index("--") if "--" in rest else len(rest))
    for name, server in servers.items():
        values = {"program": wrapper, "arguments": [name, *server]}
        values = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
        command[end:end] = [each.format(name=name, **values) for each in plan["set_with"]]
        end += len(plan["set_with"])
        if plan["set_in"]:
            entry = held.setdefault(plan["servers"], {}).setdefault(name, {})
            entry |= plan["set_also"] | {plan["command"][0]: [wrapper, name, *server]}
            os.environ[plan["set_in"]] = json.dumps(held)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
