"""Telling a browser from other programs, and its own traffic from that of its pages."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult

BROWSER = "playhead.browser"
"""In the scope of a browser's request: whether it trusts Playhead's certificates."""

_PROGRAMS = re.compile(r"chrome\b|chromium|headless.shell|msedge|firefox", re.IGNORECASE)
# Updates, safe browsing, field trials, push messages and checks of the network.
_OWN_HOSTS = re.compile(
    "|".join(
        [
            r"(update|safebrowsing|clientservices|content-autofill|chromewebstore)\.googleapis\.com",
            r"(optimizationguide|safebrowsingohttpgateway|chromereporting)(-pa)?\.googleapis\.com",
            r"(clients2|android\.clients|sb-ssl|safebrowsing|(alt\d-)?mtalk)\.google\.com",
            r"[\w.-]+\.gvt[123]\.com",
            r"connectivitycheck\.gstatic\.com",
            r"edge\.microsoft\.com|config\.edge\.skype\.com|[\w.-]+\.smartscreen\.microsoft\.com",
            r"[\w.-]+\.(services\.mozilla\.com|cdn\.mozilla\.net|telemetry\.mozilla\.org)",
            r"detectportal\.firefox\.com|aus\d\.mozilla\.org",
        ]
    )
)
SHARED_HOSTS = ("accounts.google.com", "www.google.com", "www.gstatic.com", "www.googleapis.com")
"""Chromium calls these unasked, but so may a page. Only the requests would tell which it was."""


def is_browser(program: str, user_agent: bytes) -> bool:
    return bool(_PROGRAMS.search(program)) or user_agent.startswith(b"Mozilla/")


def is_browsers_own_host(host: str) -> bool:
    return _OWN_HOSTS.fullmatch(host) is not None


def is_browsers_own(url: SplitResult, headers: Mapping[str, str]) -> bool:
    """No page has asked for it, so it comes at no fixed time."""
    is_of_no_page = headers.get("sec-fetch-site") == "none"
    return (
        (is_of_no_page and headers.get("sec-fetch-mode") == "no-cors")
        or (url.path == "/favicon.ico" and headers.get("accept", "").startswith("image/"))
        or is_browsers_own_host(url.hostname or "")
    )
