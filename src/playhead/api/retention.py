"""The bodies of the routes for old runs."""

from typing import Annotated

from msgspec import Meta, Struct

from playhead.api.bodies import Body, Name

# A hundred years. In nanoseconds it still fits a column.
LONGEST_AGE_S = 36_500 * 86_400
MOST_REMOVED = 1000

Age = Annotated[int, Meta(ge=1, le=LONGEST_AGE_S)]


class RetentionSetting(Struct, frozen=True, forbid_unknown_fields=True):
    seconds: Age | None
    """How long a run is kept after the server last took a step of it. None is for ever."""


class NewRemoval(Body, frozen=True):
    older_than_seconds: Age
    runs: Annotated[list[Name], Meta(max_length=MOST_REMOVED)]


class Removal(Struct, frozen=True):
    runs: list[str]
