"""The part of a server's replay that must be on the agent's machine: the proxy and the hooks.

The server decides each outside call, as it does each model call. What may leave is sent from here,
so the server connects to no host that a caller names, and sees the call only masked.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import structs

from playhead import hooks
from playhead.api.client import Client
from playhead.hooks.routing import EVERY_HOST
from playhead.model.errors import UsageError
from playhead.model.limits import Limits
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.runner.attached_app import AttachedApp, Hosted
from playhead.runner.catalog import secrets_in
from playhead.runner.project_settings import read_settings
from playhead.runner.writes_ahead import writes_ahead
from playhead.secrets.masker import Masker
from playhead.session.environment import server_environment
from playhead.session.event_log import MemoryEventLog
from playhead.session.routing import LocalRouting
from playhead.session.session import LoadedRun, Session
from playhead.session.spec import RunSpec
from playhead.session.upstreams import Upstream, find_upstreams, proxy_for
from playhead.tape_files.files import parse_tape
from playhead.transport.addresses import watched_pattern
from playhead.transport.endpoint import endpoint
from playhead.transport.trust import proxy_variables, startup_variables


class Attachment:
    """It serves the agent from when it is made until it is closed, or this process ends."""

    def __init__(
        self,
        server_url: str,
        key: str,
        replay_id: str,
        environment: Mapping[str, str],
        shell: Literal["cli", "python"],
        bypass: Iterable[str] = (),
        allow_writes: Iterable[str] = (),
    ) -> None:
        settings, limits = read_settings(Path()), Limits.read(environment)
        self._environment, self._token = dict(environment), secrets.token_urlsafe(18)
        self.client = client = Client(server_url, key)
        try:
            told, parse_cache = client.attachment(replay_id), ParseCache()
            if told.run.workspace:
                raise UsageError(
                    f"{told.run.run} changed files, so its agent must run in a private copy of"
                    " them, which a server's replay cannot give it. Use `playhead replay` or"
                    " `playhead fork`, with PLAYHEAD_URL set."
                )
            # MCP needs the recorded servers, and what they said unasked.
            tape = (
                parse_tape(client.export_replayed(replay_id), told.run.run, parse_cache)
                if told.outside_calls
                else Tape(told.run)
            )
        except BaseException:
            client.close()
            raise
        spec = RunSpec(
            volatile=told.volatile,
            bypass=(*settings.bypass, *bypass),
            allow_writes=(*settings.allow_writes, *allow_writes),
            live_after=told.fork.live_after if told.fork else None,
        )
        as_fork = structs.replace(spec, writes=structs.replace(tape.info, fork=told.fork))
        self.notices = writes_ahead(tape, as_fork, shell)
        """For before the agent starts."""
        self._hosted = Hosted(client, replay_id, key, shell, told.forwards)
        # It has no plan, so nothing here takes it for a recording and lets a call go unasked.
        self.session = Session(
            spec,
            LoadedRun(tape, parse_cache),
            log=MemoryEventLog(),
            routing=LocalRouting(find_upstreams(environment, {}, tape.info.upstreams), {}),
            reader=RequestReader(parse_cache, limits=limits),
            masker=Masker(secrets_in(environment) | {"PLAYHEAD_API_KEY": key}, agents_own=True),
            environment={**environment, "PLAYHEAD_URL": client.url},
            limits=limits,
            shell=shell,
        )
        self._url = f"{endpoint().url}/{self._token}"
        endpoint().serve(self._token, AttachedApp(self.session, self._url, limits, self._hosted))

    @property
    def variables(self) -> dict[str, str | None]:
        """What to change for the agent; None removes a variable."""
        environment, session, hosted = self._environment, self.session, self._hosted
        server = urlsplit(self.client.url).netloc.lower()
        proxy = proxy_variables(endpoint(), self._token, environment)
        watched = watched_pattern(tuple(session.routing.upstreams.values()))
        if proxy_for(Upstream("", "", self.client.url), environment) is None:
            # Model calls go straight to the server, unless that takes the user's own proxy.
            proxy |= {name: f"{proxy[name]},{server}" for name in ("NO_PROXY", "no_proxy")}
            watched = rf"(?<![\s\S])(?!//{re.escape(server)}/)[\s\S]*?(?:{watched})"
            bypassed = [*session.spec.bypass, server]
        else:
            bypassed = [*session.spec.bypass]
        holds_writes = session.replay.tape.info.holds_writes
        return {
            **server_environment(hosted.url, hosted.key).changes_to(environment),
            **proxy,
            **startup_variables(environment),
            hooks.SESSION: self._url,
            hooks.WATCHED: watched,
            hooks.BYPASSED: " ".join(bypassed).lower() if holds_writes else EVERY_HOST,
        }

    def close(self) -> None:
        """An agent that still runs can then send nothing through the proxy."""
        endpoint().close(self._token)
        self.client.close()
