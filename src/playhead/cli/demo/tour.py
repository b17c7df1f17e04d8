"""Runs the real commands, one after another, in a store that is thrown away."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from playhead.cli.demo.model import StandInModel
from playhead.cli.terminal import console, count, say


class _Stop(NamedTuple):
    title: str
    command: str
    status: int = 0


_AGENT = "-- python agent.py"
_SUN = '{"forecast": "sun", "celsius": 24}'
_TOUR = (
    _Stop("Record an agent.", f"record --name weather {_AGENT}"),
    _Stop("See its steps.", "show weather"),
    _Stop("Replay it: the same answer, and no model call.", f"replay weather {_AGENT}"),
    _Stop(
        "Change the prompt: the replay refuses.",
        f"replay weather {_AGENT} 'What should I wear in Rome?'",
        3,
    ),
    _Stop(
        "Fork it: what if the tool had said sun?",
        f"fork weather --at 1 --tool-result '{_SUN}' --name sunny {_AGENT}",
    ),
    _Stop("Compare the two runs.", "diff weather sunny", 1),
)


def run_tour() -> int:
    out = console()
    out.print(
        "The model here is a local stand-in that answers as gpt-4o-mini. No key is used and nothing"
        " is spent."
    )
    with tempfile.TemporaryDirectory() as folder, StandInModel() as model:
        shutil.copy(Path(__file__).with_name("agent.py"), folder)
        environment = os.environ | {
            "PLAYHEAD_STORE": f"{folder}/store",
            "OPENAI_BASE_URL": model.url,
        }
        for number, stop in enumerate(_TOUR, 1):
            out.print(
                Text.assemble(
                    (f"\n{number}. {stop.title}\n", "bold"), (f"$ playhead {stop.command}", "cyan")
                )
            )
            words = [
                sys.executable if word == "python" else word for word in shlex.split(stop.command)
            ]
            before = model.calls
            status = subprocess.call(
                [sys.executable, "-m", "playhead", *words], cwd=folder, env=environment
            )
            if _AGENT in stop.command:
                out.print(
                    Text(
                        f"(exit status {status}; the stand-in model got"
                        f" {count(model.calls - before, 'call')})",
                        "dim",
                    )
                )
            if status != stop.status:
                say(f"the demo expected exit status {stop.status} here, and got {status}.", "red")
                return 1
        model.shutdown()
    out.print("\nNow try your own agent: playhead record -- python agent.py")
    return 0
