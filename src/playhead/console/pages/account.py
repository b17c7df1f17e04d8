"""Signing in and out."""

import re

from litestar import get, post

from playhead.console import sessions
from playhead.console.pages.common import Html, Request, field, page, redirect
from playhead.console.rendering import ROOT, url
from playhead.model.errors import ApiError
from playhead.server.access import require
from playhead.server.routing import host_of
from playhead.store.keys import Key

_OUR_PAGE = re.compile(rf"{ROOT}([/?][!-~]*)?")


@get("/sign-in", public=True, sync_to_thread=True)
def sign_in_page(request: Request, next: str = "") -> Html:
    return page(request, "sign_in.html", next=next)


@post("/sign-in", public=True, sync_to_thread=True)
def sign_in(request: Request) -> Html:
    host, wanted = host_of(request), field(request, "next")
    onward = redirect(wanted if _OUR_PAGE.fullmatch(wanted) else ROOT)
    try:
        key = _offered(request)
    except ApiError as error:
        # Whoever follows the link a second time is usually still signed in from the first.
        if field(request, "link") and sessions.signed_in(host, request):
            return onward
        return page(request, "sign_in.html", error, next=wanted)
    request.state.key = key
    sessions.end(host.access.passes, request)
    secret = sessions.begin(host.access.passes, key)
    return _with_cookie(request, onward, secret, sessions.SESSION_SECONDS)


@post("/sign-out", public=True, sync_to_thread=True)
def sign_out(request: Request) -> Html:
    sessions.end(host_of(request).access.passes, request)
    return _with_cookie(request, redirect(url("sign-in")), "", 0)


def _offered(request: Request) -> Key:
    access = host_of(request).access
    if link := field(request, "link"):
        return sessions.redeem_link(access.passes, link, request.headers)
    try:
        key = access.check(field(request, "key").strip(), count=True)
    except ApiError as error:
        if error.status != 401:
            raise
        raise ApiError(403, "forbidden", "That key is unknown, or has been revoked.") from None
    require(key, "read")
    return key


def _with_cookie(request: Request, response: Html, secret: str, seconds: int) -> Html:
    # Lax, so that a link to a run works from a chat or a ticket. No GET changes a run.
    response.set_cookie(
        sessions.cookie_name(request),
        secret,
        max_age=seconds,
        path=ROOT,
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https",
    )
    return response


ROUTES = (sign_in_page, sign_in, sign_out)
