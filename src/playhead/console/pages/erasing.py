"""Erasing a run with its forks, or removing it alone."""

from typing import NamedTuple

from litestar import get, post
from sqlalchemy import Connection

from playhead.console.pages.common import Html, Request, field, page, same_run
from playhead.model.errors import ApiError
from playhead.model.runs import RunInfo
from playhead.model.values import fingerprint
from playhead.server.routing import RunName, host_of, needs, runs_of
from playhead.store import listing, removal

_PATH = "/runs/{run:str}/erase"


class Doomed(NamedTuple):
    pk: int
    name: str
    golden: bool


class _Changed(Exception):
    pass


@get(_PATH, guards=needs("full"), sync_to_thread=True)
def erase_page(request: Request, run: RunName) -> Html:
    runs = runs_of(request)
    info = runs.find(run).info
    with runs.database.begin() as connection:
        doomed = _doomed(connection, runs.project, run)
    return _question(request, info, doomed)


@post(_PATH, guards=needs("full"), sync_to_thread=True)
def erase(request: Request, run: RunName) -> Html:
    runs, info = runs_of(request), same_run(request, run, "erased").info
    doomed, alone = list[Doomed](), field(request, "reach") == "alone"

    def is_as_shown(connection: Connection) -> None:
        doomed.extend(_doomed(connection, runs.project, run))
        if field(request, "alone" if alone else "all") != _seal(doomed, run if alone else None):
            raise _Changed

    try:
        if alone:
            runs.remove(run, is_as_shown)
        gone = [run] if alone else runs.erase_run(run, is_as_shown)
    except _Changed:
        message = (
            "Runs were made, removed or marked golden after that page was opened, so nothing was"
            " erased. This is what would go now."
        )
        return _question(request, info, doomed, ApiError(409, "changed", message))
    host_of(request).after_removal()
    golden = {each.name for each in doomed if each.golden}
    return page(request, "erased.html", gone=gone, golden=golden, alone=alone)


def _question(
    request: Request, info: RunInfo, doomed: list[Doomed], error: ApiError | None = None
) -> Html:
    seals = {"all": _seal(doomed, None), "alone": _seal(doomed, info.run)}
    return page(request, "erase.html", error, info=info, doomed=doomed, seals=seals)


def _doomed(connection: Connection, project: str, run: str) -> list[Doomed]:
    _, rows = removal.covered_by(connection, project, removal.ErasureSubject("session", run))
    return [
        Doomed(row.pk, row.name, listing.is_golden(connection, row.pk))
        for row in rows
        if not row.draft
    ]


def _seal(doomed: list[Doomed], only: str | None) -> str:
    """Stands for what the page said would go."""
    return fingerprint([tuple(each) for each in doomed if only in (None, each.name)]).hex()


ROUTES = (erase_page, erase)
