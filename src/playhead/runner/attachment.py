"""The part of a server's replay that must be on the agent's machine: the proxy and the hooks.

The server decides each outside call, as it does each model call. What may leave is sent from here,
so the server connects to no host that a caller names, and sees the call only masked.
"""

import os
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from operator import call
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
from playhead.runner.catalog import secrets_in
from playhead.runner.direct_calls import DirectCalls, cannot_prevent, may_filter, to_prevent
from playhead.runner.process import Spawn
from playhead.runner.project_settings import read_settings
from playhead.runner.unfiltered import Unfiltered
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

_LEFT_TO_CALLER = (
    "this fork leaves its live calls to a harness, so an unchanged agent stops at the live point."
    ' For such an agent, create the fork with "live": true, or use `playhead fork`.'
)


class Attachment:
    """Making one runs the checks that can refuse. It serves the agent from `start` to `stop`."""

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
        settings, self._limits = read_settings(Path()), Limits.read(environment)
        self._environment, self._token = dict(environment), secrets.token_urlsafe(18)
        self._id, self._key, self._shell = replay_id, key, shell
        self.client = Client(server_url, key)
        with self._closed_on_error():
            self._told = told = self.client.attachment(replay_id)
            if told.run.workspace:
                raise UsageError(
                    f"{told.run.run} changed files, so its agent must run in a private copy of"
                    " them, which a server's replay cannot give it. Use `playhead replay` or"
                    " `playhead fork`, with PLAYHEAD_URL set."
                )
            self._spec = RunSpec(
                volatile=told.volatile,
                bypass=(*settings.bypass, *bypass),
                allow_writes=(*settings.allow_writes, *allow_writes),
                live_after=told.fork.live_after if told.fork else None,
            )
            let_out = told.run.direct_calls if settings.seal is False else ()
            if not let_out and (calls := to_prevent(told.run, self._spec, is_block=False)):
                obstacle = "only `playhead replay` or `fork` can seal it"
                raise UsageError(cannot_prevent(calls, shell, obstacle))
        self.direct = DirectCalls(endpoint().port, let_out, self._started)
        self._has_started = threading.Event()
        self.is_filtered = may_filter(told.run, environment)
        self.spawn: Spawn = self.direct.spawn if self.is_filtered else call
        self._upstreams = find_upstreams(environment, {}, told.run.upstreams)
        base = f"{self.client.url}/v1/replays/{replay_id}"
        self._for_sdks = server_environment(base, key).changes_to(environment)
        self.url = f"{endpoint().url}/{self._token}"

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.client.close()
            raise

    @cached_property
    def _loaded(self) -> LoadedRun:
        run, parse_cache = self._told.run, ParseCache()
        if not self._told.outside_calls:
            return LoadedRun(Tape(run), parse_cache)
        # MCP needs the recorded servers, and what they said unasked.
        with self._closed_on_error():
            exported = self.client.export_replayed(self._id)
            return LoadedRun(parse_tape(exported, run.run, parse_cache), parse_cache)

    @property
    def notices(self) -> list[str]:
        """For before the agent starts."""
        if not self._spec.is_live:
            return []
        written = structs.replace(self._told.run, fork=self._told.fork)
        as_fork = structs.replace(self._spec, writes=written)
        notices = writes_ahead(self._loaded.tape, as_fork, self._shell)
        return notices if self._told.forwards else [*notices, _LEFT_TO_CALLER]

    @property
    def variables(self) -> dict[str, str | None]:
        """What to change for the agent; None removes a variable."""
        return {**self._for_sdks, **self.capture_variables}

    @cached_property
    def capture_variables(self) -> dict[str, str | None]:
        """Those that lead to the proxy."""
        environment, bypassed = self._environment, [*self._spec.bypass]
        proxy = proxy_variables(endpoint(), self._token, environment)
        watched = watched_pattern(tuple(self._upstreams.values()))
        if proxy_for(Upstream("", "", self.client.url), environment) is None:
            # Model calls go straight to the server, unless that takes the user's own proxy.
            bypassed.append(server := urlsplit(self.client.url).netloc.lower())
            proxy |= {name: f"{proxy[name]},{server}" for name in ("NO_PROXY", "no_proxy")}
            watched = rf"(?<![\s\S])(?!//{re.escape(server)}/)[\s\S]*?(?:{watched})"
        holds_writes = self._told.run.holds_writes
        return {
            **proxy,
            **startup_variables(environment),
            hooks.SESSION: self.url,
            hooks.WATCHED: watched,
            hooks.BYPASSED: " ".join(bypassed).lower() if holds_writes else EVERY_HOST,
        }

    def start(self) -> None:
        from playhead.runner.attached_app import NO_KEY, AttachedApp, Hosted

        environment, limits, loaded = self._environment, self._limits, self._loaded
        # An agent in this process may set further variables, as `load_dotenv` does.
        watched = os.environ if self._shell == "python" else None
        masker = Masker(secrets_in(environment), watched, agents_own=True)
        # A tool that sends one of these variables still asks what was recorded.
        holders = [name for name, value in self._for_sdks.items() if value == self._key]
        for value in (self._key, NO_KEY):
            masker.learn_variables(dict.fromkeys(holders, value))
        # It has no plan, so nothing here takes it for a recording and lets a call go unasked.
        self.session = Session(
            self._spec,
            loaded,
            log=MemoryEventLog(),
            routing=LocalRouting(self._upstreams, {}),
            reader=RequestReader(loaded.parse_cache, limits=limits),
            masker=masker,
            environment={**environment, "PLAYHEAD_URL": self.client.url},
            limits=limits,
            shell=self._shell,
        )
        hosted = Hosted(self.client, self._id, self._key, self._shell, self._told)
        app = AttachedApp(self.session, self.url, limits, hosted)
        app.has_process = self.direct.watch.is_new_child
        endpoint().serve(self._token, app)
        self._has_started.set()

    def _started(self) -> Session:
        self._has_started.wait()
        return self.session

    def stop(self) -> None:
        """An agent that still runs can then send nothing through the proxy."""
        endpoint().close(self._token)
        self.direct.end()

    @property
    def unfiltered(self) -> Unfiltered | None:
        return self.direct.only_watched(self._told.run, self._environment)
