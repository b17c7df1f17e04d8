"""`playhead.Client`: the HTTP API's client, which can also attach an agent to a replay."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from playhead.api import bodies as api
from playhead.api import client
from playhead.session.environment import server_environment

if TYPE_CHECKING:
    from playhead.runner.attachment import Attachment

# With its replay's id and expiry. An agent may go on after the client that made it is closed.
_attached: dict[Attachment, tuple[str, int]] = {}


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
        if isinstance(made, api.RecordingMade):
            base = f"{self.url}/v1/replays/{made.id}"
            return server_environment(base, self._key).changes_to(os.environ)
        from playhead.runner.attachment import Attachment
        from playhead.runner.local_setup import listed

        _detach(None)
        attachment = Attachment(
            self.url, self._key, made.id, os.environ, "python", listed(bypass), listed(allow_writes)
        )
        _attached[attachment] = made.id, made.expires_at_ns
        changes = attachment.variables.items()
        return {
            name: value or "" for name, value in changes if value is not None or name in os.environ
        }

    def delete_replay(self, replay_id: str) -> None:
        _detach(replay_id)
        super().delete_replay(replay_id)


def _detach(replay_id: str | None) -> None:
    """From that replay, and from any that has expired."""
    for attachment, (each, expires_ns) in list(_attached.items()):
        is_over = each == replay_id or expires_ns < time.time_ns()
        if is_over and _attached.pop(attachment, None) is not None:
            attachment.close()
