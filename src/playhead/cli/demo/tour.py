"""Runs the real commands, one after another, and leaves their runs in the local store."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import chain
from itertools import count as count_from
from pathlib import Path
from typing import NamedTuple

from playhead.cli.demo.model import StandInModel
from playhead.cli.terminal import count, emit, say
from playhead.cli.text import Text
from playhead.store.database import Database
from playhead.store.runs import Runs
from playhead.tape_files.locations import store_location


class _Stop(NamedTuple):
    title: str
    command: str
    status: int = 0


_AGENT = "-- python agent.py"
_SUN = '{"forecast": "sun", "celsius": 24}'
_TOUR = (
    _Stop("Record an agent that issues a refund.", f"record --name WEATHER {_AGENT}"),
    _Stop("See its steps.", "show WEATHER"),
    _Stop(
        "Replay it: the same answer, no model call, and no second refund.",
        f"replay WEATHER {_AGENT}",
    ),
    _Stop(
        "Change the prompt: the replay refuses.",
        f"replay WEATHER {_AGENT} 'If it rains in Rome, refund my tour.'",
        3,
    ),
    _Stop(
        "Fork it: what if the tool had said sun?",
        f"fork WEATHER --at 1 --tool-result '{_SUN}' --name SUNNY {_AGENT}",
    ),
    _Stop("Compare the two runs.", "diff WEATHER SUNNY", 1),
)


def run_tour() -> int:
    emit(
        [
            "The model and the shop here are local stand-ins. No key or network is used, and"
            " nothing is spent."
        ]
    )
    store = store_location(os.environ)
    weather, sunny = _free_names(store)
    with tempfile.TemporaryDirectory() as folder, StandInModel() as model:
        shutil.copy(Path(__file__).with_name("agent.py"), folder)
        environment = os.environ | {
            "PLAYHEAD_STORE": store
            if "://" in store
            else os.path.abspath(os.path.expanduser(store)),
            "PLAYHEAD_URL": "",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            **dict.fromkeys(["http_proxy", "HTTP_PROXY"], model.url),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], ""),
        }
        for number, stop in enumerate(_TOUR, 1):
            command = stop.command.replace("WEATHER", weather).replace("SUNNY", sunny)
            title = Text(f"{number}. {stop.title}", "bold")
            emit(["", title, Text(f"$ playhead {command}", "cyan")])
            # The command writes to the same output.
            print(end="", flush=True)
            words = [sys.executable if word == "python" else word for word in shlex.split(command)]
            before = model.calls
            status = subprocess.call(
                [sys.executable, "-m", "playhead", *words], cwd=folder, env=environment
            )
            if _AGENT in stop.command:
                calls = count(model.calls - before, "call")
                paid = f"the shop has paid {count(model.refunds, 'refund')} in all"
                emit([Text(f"(exit status {status}; the model got {calls}; {paid})", "dim")])
            if status != stop.status:
                say(f"the demo expected exit status {stop.status} here, and got {status}.", "red")
                return 1
        model.shutdown()
    emit(
        [
            "",
            f"The runs {weather} and {sunny} stay in the store.",
            "See them in a browser: playhead serve",
            "Record your own agent: playhead record -- python agent.py",
        ]
    )
    return 0


def _free_names(store: str) -> tuple[str, str]:
    with closing(Runs(Database(store, create=False))) as runs:
        taken = {each.run for each in runs.page("demo").runs}
    endings = chain([""], (f"-{number}" for number in count_from(2)))
    pairs = ((f"demo-weather{ending}", f"demo-sunny{ending}") for ending in endings)
    return next(pair for pair in pairs if taken.isdisjoint(pair))
