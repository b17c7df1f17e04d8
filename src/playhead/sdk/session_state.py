"""The state of a session of Agno or Google's ADK, which is copied from one turn to the next."""

from collections.abc import Iterator, Mapping

from playhead.sdk.data_text import DataText

_OF_THE_TURN = ("current_run_id", "current_session_id")


class SessionState(Mapping[str, object]):
    """One live view for all the copies, since a tool's changes are noted by id."""

    latest: Mapping[str, object]

    def __getitem__(self, name: str) -> object:
        # As text, a copy is still known as what a tool left.
        return value if type(value := self.latest[name]) is str else DataText().of(value)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self.latest if name not in _OF_THE_TURN])

    def __len__(self) -> int:
        return len([*iter(self)])


_views: dict[tuple[str, str], SessionState] = {}


def state_of(user: str, session: str, state: Mapping[str, object]) -> SessionState:
    view = _views.setdefault((user, session), SessionState())
    view.latest = state
    return view
