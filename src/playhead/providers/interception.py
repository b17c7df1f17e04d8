"""What a provider declares whose clients are not pointed at the gateway.

Its address depends on a region, or is covered by a signature. So its clients call it as they
would without Playhead, and the proxy or a hook catches the call.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias
from urllib.parse import SplitResult

from playhead.model.records import Call

Headers: TypeAlias = list[tuple[bytes, bytes]]


class OutboundRequest(NamedTuple):
    """A request as the provider will receive it, after any change by a fork."""

    method: str
    url: str
    headers: Headers
    body: bytes


class Login(NamedTuple):
    """How Playhead calls the provider by itself."""

    url: str
    authenticate: Callable[[OutboundRequest], Headers]
    locate: Callable[[str], str] | None = None
    """From a path to the whole URL, where one base URL does not serve every path."""


class OfflineAgent(NamedTuple):
    """An agent that is about to be replayed with no live call."""

    call: Call
    """Its first recorded call to the provider."""
    environment: Mapping[str, str]
    placeholder: str
    """Goes before a variable's name, as its value."""
    token_url: str
    """Answers any OAuth token request with a placeholder."""
    write_file: Callable[[bytes], str]
    """Returns the path of a file that the agent can read."""


class Interception(NamedTuple):
    """Its patterns are strings, so that no command waits for them to be compiled."""

    base_url: Callable[[SplitResult, Mapping[str, str]], str | None]
    """From a call's URL and headers, its base URL. None if it is not a call to this provider."""
    watched: str
    """A pattern, for Python and JavaScript, that finds at least those calls. It is looked for in
    these lines: `//HOST/PATH`, the path, and each header."""
    login: Callable[[Mapping[str, str]], Login | None]
    """From the user's environment."""
    login_advice: str = ""
    """Completes "To call it, ..."."""
    hosts: str = "(?!)"
    credential_urls: str = "(?!)"
    """The hosts and paths at which its clients fetch credentials. A fork needs fresh ones."""
    replay_variables: Callable[[OfflineAgent], Mapping[str, str | None]] = lambda agent: {}
    """What keeps its clients from looking for credentials. None removes a variable."""


def first_set(environment: Mapping[str, str], names: tuple[str, ...]) -> str:
    return next(filter(None, map(environment.get, names)), "")
