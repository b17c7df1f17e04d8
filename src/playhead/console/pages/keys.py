"""A project's API keys."""

from typing import cast, get_args

from litestar import get, post

from playhead.console import sessions
from playhead.console.pages.common import Html, Request, field, page, redirect
from playhead.console.rendering import url
from playhead.model.errors import ApiError, UsageError
from playhead.server.routing import host_of, key_of, needs
from playhead.store.keys import LONGEST_KEY_NAME, Keys, Scope

_PATH = "/settings/api-keys"


@get(_PATH, sync_to_thread=True)
def keys_page(request: Request) -> Html:
    if key_of(request).scope != "full":
        message = "Only a full key can list, create and revoke keys. Sign in with one."
        raise ApiError(403, "forbidden", message)
    return _listing(request)


@post(_PATH, guards=needs("full"), sync_to_thread=True)
def create_key(request: Request) -> Html:
    scope = field(request, "scope")
    if scope not in get_args(Scope):
        raise UsageError("Choose the scope read, ingest or full.")
    form = field(request, "form")
    if form and not sessions.is_first_use(host_of(request).access.passes, form):
        message = (
            "That form was sent before, or is over a day old, so it made no key now. If it made one"
            " whose secret you did not get, revoke that one below."
        )
        return _listing(request, error=ApiError(409, "form_used", message))
    project, name = key_of(request).project, field(request, "name")
    return _listing(request, _keys(request).create(project, cast(Scope, scope), name))


@post(f"{_PATH}/{{key_id:str}}/revoke", guards=needs("full"), sync_to_thread=True)
def revoke_key(request: Request, key_id: str) -> Html:
    keys = _keys(request)
    if all(key.id != key_id for key in keys.all(key_of(request).project)):
        raise ApiError(404, "not_found", "This project has no such key.")
    keys.revoke(key_id)
    return redirect(url("settings", "api-keys"))


def _listing(request: Request, created: str = "", error: ApiError | None = None) -> Html:
    access, own = host_of(request).access, key_of(request)
    held, form = access.keys_of(own.project), sessions.new_form(access.passes, own)
    held.sort(key=lambda key: (key.revoked_ns is not None, -key.created_ns))
    return page(
        request, "keys.html", error, keys=held, form=form, created=created, longest=LONGEST_KEY_NAME
    )


def _keys(request: Request) -> Keys:
    return Keys(host_of(request).database)


ROUTES = (keys_page, create_key, revoke_key)
