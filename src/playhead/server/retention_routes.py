"""Old runs, and a project's retention."""

from typing import Annotated

from litestar import get, post, put
from litestar.params import Parameter

from playhead.api.retention import LONGEST_AGE_S, NewRemoval, Removal, RetentionSetting
from playhead.server.routing import Request, host_of, needs, runs_of
from playhead.server.run_routes import Cursor, Limit
from playhead.store.retention import Retention
from playhead.views.summary import Page


@get("/v1/old-runs", guards=needs("read"), sync_to_thread=True)
def list_old_runs(
    request: Request,
    older_than_seconds: Annotated[int, Parameter(ge=1, le=LONGEST_AGE_S)],
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page:
    """The runs that have gained nothing for that long, but for golden ones and those in use."""
    return Retention(runs_of(request)).old_runs(older_than_seconds, limit, cursor)


@post("/v1/removals", guards=needs("full"), status_code=200, sync_to_thread=True)
def remove_old_runs(request: Request, data: NewRemoval) -> Removal:
    """Remove those of `runs` that /v1/old-runs would still list."""
    gone = Retention(runs_of(request)).remove_old_runs(data.older_than_seconds, data.runs)
    host_of(request).after_removal()
    return Removal(gone)


@get("/v1/retention", guards=needs("read"), sync_to_thread=True)
def get_retention(request: Request) -> RetentionSetting:
    """How long the project's runs are kept."""
    return RetentionSetting(Retention(runs_of(request)).retention())


@put("/v1/retention", operation_id="SetRetention", guards=needs("full"), sync_to_thread=True)
def set_retention(request: Request, data: RetentionSetting) -> RetentionSetting:
    """From now on, remove the project's runs when they are that old."""
    Retention(runs_of(request)).set_retention(data.seconds)
    return data


ROUTES = (list_old_runs, remove_old_runs, get_retention, set_retention)
