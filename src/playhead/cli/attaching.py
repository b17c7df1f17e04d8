"""`playhead attach`."""

import gc
import os
import re
import threading
import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import AgentCommand, agent_command, argument
from playhead.cli.options import allow_writes_option, bypass_option
from playhead.model.errors import ApiError, PlayheadError, UsageError

if TYPE_CHECKING:
    from playhead.api.bodies import ReplayStatus
    from playhead.api.client import Client
    from playhead.runner.process import Process
    from playhead.session.status import Observations

_REPLAY = re.compile(r"(?:(https?://.+)/v1/replays/)?(rp_\w+)/?", re.ASCII)
_DENIED_TOLD = 10
_LOOK_EVERY_S = 1


@click.command(cls=AgentCommand)
@argument("replay", "REPLAY", "The replay's URL, or its id on the server at PLAYHEAD_URL.")
@bypass_option
@allow_writes_option
def attach(replay: str, bypass: list[str] | None, allow_writes: list[str] | None) -> None:
    """Run an agent against a replay or fork that a server holds.

    Its HTTP and MCP calls are served, refused or withheld as under `replay` and `fork`. The key is
    in PLAYHEAD_API_KEY. Exits 3 if a strict replay diverged or was left unfinished.

    \b
    playhead attach https://playhead.example.com/v1/replays/rp_1a2b -- python agent.py
    """
    # What loads before the agent starts is no garbage.
    gc.disable()
    from playhead.cli.launch import MISMATCH_STATUS, Signals
    from playhead.cli.terminal import say
    from playhead.runner.attachment import Attachment
    from playhead.runner.process import Process, exit_code
    from playhead.transport.tuning import allow_many_connections

    command, named = agent_command(), _REPLAY.fullmatch(replay)
    if named is None:
        raise UsageError(
            "REPLAY must be a replay's id, which starts with rp_, or a URL that ends in"
            " /v1/replays/ID. To replay a run by its name, use `playhead replay`."
        )
    server, key = named[1] or "", os.environ.get("PLAYHEAD_API_KEY", "").strip()
    attached = Attachment(
        server, key, named[2], os.environ, "cli", bypass or (), allow_writes or ()
    )
    for notice in attached.notices:
        say(notice, "yellow")
    signals, agent = Signals(), Process(command, attached.variables, spawn=attached.spawn)
    signals.pass_to(agent.child)
    attached.direct.watch.follow_agent(agent.child.pid, agent.mark)
    # Only now, so that the agent keeps the limit that it was given.
    allow_many_connections()
    attached.start()
    gc.freeze()
    gc.enable()
    seen = attached.session.seen
    watch = partial(_end_if_stuck, attached.client, named[2], agent, seen)
    threading.Thread(target=watch, daemon=True).start()
    code = exit_code(agent.child.wait())
    agent.release()
    # First, since a call that is still open is part of a fork, and of its status.
    attached.stop()
    for problem in (*seen.outages, *seen.problems):
        say(problem, "red")
    for notice in (*seen.login_notices, *map(str, seen.denied)):
        say(notice, "yellow")
    if unfiltered := attached.unfiltered:
        say(str(unfiltered), "yellow")
    if seen.ended:
        say("the agent only repeated a refused request, so it was ended.", "yellow")
    with attached.client:
        is_mismatch = _report(attached.client.replay_status(named[2]))
    if is_mismatch and not (signals.stopped and code):
        code = MISMATCH_STATUS
    raise SystemExit(code or int(bool(seen.problems)))


def _end_if_stuck(client: "Client", replay_id: str, agent: "Process", seen: "Observations") -> None:
    """Only the server sees the agent's model calls."""
    known = 0
    while True:
        time.sleep(_LOOK_EVERY_S)
        if agent.child.returncode is not None:
            return
        try:
            news = client.news(replay_id, known)
        except PlayheadError as error:
            if isinstance(error, ApiError) and error.status < 500:
                return
            continue
        if news.is_stuck:
            seen.ended = True
            agent.end()
            return
        known = news.known


def _report(status: "ReplayStatus") -> bool:
    """Returns whether a strict replay has failed."""
    from playhead.cli.terminal import count, say

    mismatch, outside = None if status.mode == "loose" else _mismatch(status), status.outside
    if mismatch:
        say(mismatch, "red")
    counts = Counter({"from the tape": outside.served, "live": outside.live})
    for denied in outside.denied:
        counts[denied.fate] += denied.times
    for denied in outside.denied[:_DENIED_TOLD]:
        say(f"{denied.fate} {denied.name}: {denied.reason}", "yellow")
    live = count(status.live.calls, "live call") if status.live else "no model call"
    calls = ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
    say(
        f"{'forked' if status.live else 'replayed'} {status.run}:"
        f" {count(status.served, 'model step')} served, {live}."
        + (calls and f" Outside calls: {calls}."),
        "yellow" if mismatch or outside.denied else "green",
    )
    return mismatch is not None


def _mismatch(status: "ReplayStatus") -> str | None:
    from playhead.model.figures import named_steps

    if status.diverged:
        return status.diverged.message
    if status.exhausted_calls:
        return f"the agent asked for more than {status.run} holds. If it should, record it again."
    if status.owed:
        return (
            f"the replay of {status.run} is unfinished: the agent never asked for"
            f" {named_steps(status.owed)}."
        )
    if writes := status.outside.unasked_writes:
        return (
            f"step {writes[0].step} of {status.run} never made its recorded write:"
            f" {writes[0].name}. If the tool is meant to leave it out, record it again."
        )
    return None
