"""`playhead.Client`: the HTTP API's client, which can also attach an agent to a replay."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from playhead import hooks
from playhead.api import bodies as api
from playhead.api import client
from playhead.hooks.routing import SessionRouting
from playhead.sdk.attached import filtered, routings
from playhead.session.environment import server_environment

if TYPE_CHECKING:
    from playhead.runner.attachment import Attachment


class _Attached(NamedTuple):
    attachment: Attachment
    made: api.ReplayMade
    before: dict[str, str | None]
    """What the variables that lead to its proxy held."""


# By its proxy's URL. An agent may go on after the client that made it is closed.
_attached: dict[str, _Attached] = {}
# The thread that serves them stays in the parent.
os.register_at_fork(after_in_child=_attached.clear)


class Client(client.Client):
    """Raises ApiError for an error reply. Waits out a short rate limit, or a busy server."""

    def environment(
        self,
        made: api.ReplayMade | api.RecordingMade,
        *,
        bypass: Iterable[str] = (),
        allow_writes: Iterable[str] = (),
    ) -> dict[str, str]:
        """The variables for an agent of a replay or a recording.

        A replay's outside calls go through this process, until the replay is deleted or expires.
        """
        _detach(None)
        # An earlier replay's proxy must not pass for the user's own.
        applied = _attached.get(os.environ.get(hooks.SESSION, ""))
        changes = dict(applied.before) if applied else {}
        own = {
            name: value for name, value in {**os.environ, **changes}.items() if value is not None
        }
        if isinstance(made, api.RecordingMade):
            base = f"{self.url}/v1/replays/{made.id}"
            changes |= server_environment(base, self._key).changes_to(own)
        else:
            changes |= self._attach(made, own, bypass, allow_writes)
        return {
            name: value or ""
            for name, value in changes.items()
            if value is not None or name in os.environ
        }

    def delete_replay(self, replay_id: str) -> None:
        _detach(replay_id)
        super().delete_replay(replay_id)

    def _attach(
        self,
        made: api.ReplayMade,
        own: dict[str, str],
        bypass: Iterable[str],
        allow_writes: Iterable[str],
    ) -> dict[str, str | None]:
        from playhead.runner.attachment import Attachment
        from playhead.runner.local_setup import listed
        from playhead.sdk import redirect
        from playhead.sdk.filtered_children import filter_children

        attachment = Attachment(
            self.url, self._key, made.id, own, "python", listed(bypass), listed(allow_writes)
        )
        attachment.start()
        capturing = attachment.capture_variables
        before = {name: own.get(name) for name in capturing}
        _attached[attachment.url] = _Attached(attachment, made, before)
        # For a caller that puts them in its own environment, where no hook is loaded at the start.
        routings[attachment.url] = SessionRouting(capturing)
        redirect.install()
        if attachment.is_filtered:
            filtered[attachment.url] = attachment.direct
            filter_children()
        return attachment.variables


def _detach(replay_id: str | None) -> None:
    """From that replay, and from any that has expired."""
    for url, (attachment, made, before) in list(_attached.items()):
        is_over = made.id == replay_id or made.expires_at_ns < time.time_ns()
        if is_over and _attached.pop(url, None) is not None:
            filtered.pop(url, None)
            attachment.stop()
            attachment.client.close()
            del routings[url]
            if os.environ.get(hooks.SESSION) == url:
                _restore(before)


def _restore(variables: dict[str, str | None]) -> None:
    """A closed proxy would refuse this process's every call from now on."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
