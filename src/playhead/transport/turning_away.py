"""The answer to a request that cannot be taken, however it arrived."""

from playhead.model.errors import ApiError, TooLarge
from playhead.model.records import Response
from playhead.session.session import Session


def turned_away(session: Session, error: ApiError | TooLarge) -> Response:
    kind = (error.status, error.type) if isinstance(error, ApiError) else (413, "too_large")
    return session.turn_away(*kind, f"{error} It was not sent.")
