"""The state of a session of Google's ADK, which is copied from one turn to the next."""

from collections.abc import Iterator, Mapping
from typing import Any

from playhead.sdk.data_text import DataText


class SessionState(Mapping[str, object]):
    """One live view for all the copies, since a tool's changes are noted by id."""

    latest: dict[str, object]

    def __getitem__(self, name: str) -> object:
        # As text, a copy is still known as what a tool left.
        return value if type(value := self.latest[name]) is str else DataText().of(value)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.latest])

    def __len__(self) -> int:
        return len(self.latest)


_views: dict[tuple[str, str], SessionState] = {}


def state_of(session: Any) -> SessionState:
    view = _views.setdefault((session.user_id, session.id), SessionState())
    view.latest = session.state
    return view
