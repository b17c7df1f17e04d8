"""What the console's handlers have in common."""

from typing import Annotated, Any, TypeAlias

import litestar
from litestar.params import Parameter

from playhead.console.rendering import environment
from playhead.model.errors import ApiError, RunErased, UsageError
from playhead.model.names import LONGEST_NAME
from playhead.model.tape import Step, Tape
from playhead.server.routing import Request as Request
from playhead.server.routing import host_of, key_of, runs_of
from playhead.store.listing import Filter, Listed
from playhead.store.runs import StoredRun

Html: TypeAlias = litestar.Response[Any]
Typed = Annotated[str, Parameter(max_length=5 * LONGEST_NAME)]
"""A run's name or a search, as it comes from a field that may be empty."""

_RECENT = 30


def page(request: Request, template: str, error: ApiError | None = None, **context: Any) -> Html:
    key = request.state.get("key")
    html = environment().get_template(template).render(key=key, error=error, **context)
    wait = {"retry-after": str(error.retry_after)} if error and error.retry_after else {}
    status = error.status if error else 200
    return litestar.Response(html, status_code=status, headers=wait, media_type="text/html")


def redirect(location: str) -> Html:
    return litestar.Response("", status_code=303, headers={"location": location})


def field(request: Request, name: str) -> str:
    value: str = request.state.form.get(name, [""])[0]
    return value


def whole_number(request: Request, name: str, label: str) -> int | None:
    text = field(request, name).strip()
    if text and not (text.isdecimal() and len(text) < 10):
        raise UsageError(f"{label} must be a whole number.")
    return int(text) if text else None


def tape_named(request: Request, run: str) -> Tape:
    return host_of(request).tapes.named(runs_of(request), run)


def same_run(request: Request, run: str, done: str) -> StoredRun:
    """The run that the form was made for, and not a later one of its name."""
    found = runs_of(request).find(run)
    if found.info.trace_id != field(request, "trace_id"):
        raise RunErased(f"That run is gone already, and another has its name. Nothing was {done}.")
    return found


def step_of(tape: Tape, index: int) -> Step:
    if not 0 <= index < len(tape.steps):
        raise ApiError(404, "not_found", f"There is no step {index}: the run has {tape.extent}.")
    return tape.steps[index]


def recent_runs(request: Request) -> list[Listed]:
    return runs_of(request).search(Filter(trials=False, tries=False), _RECENT).rows


def origin_of(request: Request) -> str:
    """The server's address as the browser knows it."""
    return f"{request.scope['scheme']}://{request.headers.get('host', '')}"


def has_provider(request: Request) -> bool:
    return bool(host_of(request).settings.accounts.get(key_of(request).project))
