"""Signing in, by a key or by the link that `playhead serve` prints, and staying signed in."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from playhead.model.errors import ApiError
from playhead.store.database import Database
from playhead.store.keys import Key, Keys, Passes

if TYPE_CHECKING:
    from playhead.server.host import Host
    from playhead.server.routing import Request

SESSION_SECONDS = 7 * 24 * 3600
_LINK_SECONDS = 3600
_FORM_SECONDS = 24 * 3600


def new_link(database: Database) -> str:
    """A path. Browsers keep its fragment out of requests and referrers, and so out of logs."""
    token = _grant(Passes(database), "link", Keys(database).default_full(), _LINK_SECONDS)
    return f"/dashboard/sign-in#{token}"


def redeem_link(passes: Passes, token: str, headers: Mapping[str, str]) -> Key:
    # A service's output goes to a log, and its readers reach the service through a proxy.
    if any(name.startswith(("forwarded", "x-forwarded-", "x-real-ip")) for name in headers):
        message = "A sign-in link does not work through a proxy. Sign in with a key."
        raise ApiError(403, "forbidden", message)
    key = passes.take(token, "link")
    if key is None:
        message = (
            "This link has been used, or is over an hour old. Sign in with a key, or start"
            " `playhead serve` again for a new link."
        )
        raise ApiError(403, "forbidden", message)
    return key


def begin(passes: Passes, key: Key) -> str:
    return _grant(passes, "session", key, SESSION_SECONDS)


def end(passes: Passes, request: Request) -> None:
    passes.take(secret_of(request), "session")


def new_form(passes: Passes, key: Key) -> str:
    """For a form that must act only once, however often a browser sends it."""
    return _grant(passes, "form", key, _FORM_SECONDS)


def is_first_use(passes: Passes, form: str) -> bool:
    return passes.take(form, "form") is not None


def signed_in(host: Host, request: Request) -> Key | None:
    """Counts the request against the key's rate limits, as the API does."""
    secret = secret_of(request)
    key = host.access.passes.find(secret, "session") if secret else None
    if key:
        host.access.count(key)
    return key


def secret_of(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def cookie_name(request: Request) -> str:
    """Cookies ignore ports, and a laptop may serve several stores at once."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"playhead_{port}" if port.isascii() and port.isdecimal() else "playhead"


def refuse_cross_site(headers: Mapping[str, str]) -> None:
    """SameSite alone would let in a page on another port or a sibling domain."""
    if site := headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    else:
        # Browsers send that header only over HTTPS and to localhost.
        ours = headers.get("origin", "").partition("://")[2] == headers.get("host", "?")
    if not ours:
        message = "This form was not sent from the console's own page, so nothing was done."
        raise ApiError(403, "forbidden", message)


def refuse_other_project(request: Request) -> None:
    """All tabs share the cookie, so each names the project that its page was made for."""
    named = request.state.get("form", {}).get("project", [""])[0]
    meant, now = named or request.headers.get("x-playhead-project"), request.state.key.project
    if meant and meant != now:
        message = (
            f"That page is of the project {meant[:64]}, and this browser has since signed in to"
            f" {now}, so nothing was done. Sign in to {meant[:64]} again, or reload the page."
        )
        raise ApiError(409, "other_project", message)


def _grant(passes: Passes, purpose: str, key: Key, seconds: int) -> str:
    secret = secrets.token_hex(20)
    passes.grant(secret, purpose, key, time.time_ns() + seconds * 10**9)
    return secret
