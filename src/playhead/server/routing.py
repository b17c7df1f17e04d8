"""What the handlers of the management API have in common."""

from typing import Annotated, Any, Literal, TypeAlias, cast

import litestar
from litestar.connection import ASGIConnection
from litestar.params import Parameter
from litestar.types import Guard

from playhead.model.names import LONGEST_NAME
from playhead.model.records import Response
from playhead.server.access import require
from playhead.server.host import Host
from playhead.server.memory import PATIENCE_S
from playhead.store.keys import Key
from playhead.store.runs import Runs

Request: TypeAlias = litestar.Request[Any, Any, Any]
RunName = Annotated[str, Parameter(min_length=1, max_length=LONGEST_NAME)]


def needs(scope: Literal["read", "ingest", "full"]) -> list[Guard]:
    async def guard(connection: ASGIConnection[Any, Any, Any, Any], _: object) -> None:
        require(connection.state.key, scope)

    return [guard]


async def make_room(request: Request, *names: str, keep: bool = False) -> None:
    await host_of(request).make_room(cast(Any, request.scope), key_of(request), names, keep)


async def wait_for_room(connection: ASGIConnection[Any, Any, Any, Any], _: object = None) -> None:
    """A guard for a route that reads the whole of the runs, or the replay, that it is given."""
    if replay_id := connection.path_params.get("replay_id"):
        request, scope = cast(Request, connection), cast(Any, connection.scope)
        # An agent's tool would not send its call again.
        patience_s = None if scope["method"] == "POST" else PATIENCE_S
        await host_of(request).make_room_to_open(scope, key_of(request), replay_id, patience_s)
    given = {**connection.query_params, **connection.path_params}
    names = [given[each] for each in ("run", "a", "b", "result") if each in given]
    await make_room(cast(Request, connection), *names)


def reads_runs(scope: Literal["read", "ingest", "full"]) -> list[Guard]:
    return [*needs(scope), wait_for_room]


def host_of(request: Request) -> Host:
    host: Host = request.app.state.host
    return host


def key_of(request: Request) -> Key:
    key: Key = request.state.key
    return key


def runs_of(request: Request) -> Runs:
    return host_of(request).runs(key_of(request))


def passed_on(response: Response) -> litestar.Response[Any]:
    """A response that the gateway has already written out."""
    headers = {name: value for name, value in response.headers.items() if name != "content-type"}
    return litestar.Response(
        response.body, status_code=response.status, headers=headers, media_type="application/json"
    )
