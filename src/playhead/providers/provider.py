"""What a provider's folder declares. Nothing outside the folder tests a provider's name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from playhead.model.messages import Part
from playhead.model.values import Json, JsonObject
from playhead.providers.dialect import Dialect
from playhead.providers.interception import Headers as Headers
from playhead.providers.interception import Interception
from playhead.providers.interception import OutboundRequest as OutboundRequest

Authenticate: TypeAlias = Callable[[str, OutboundRequest], Headers]
"""From a key and a request, the headers to add to that request."""


def bearer(key: str, request: OutboundRequest) -> Headers:
    return [(b"authorization", b"Bearer " + key.encode())]


def key_in_header(name: str) -> Authenticate:
    return lambda key, request: [(name.encode(), key.encode())]


class CloudHost(NamedTuple):
    """A cloud that serves a provider's API. Its variable is redirected only where it is set."""

    variable: str
    key: str
    authenticate: Authenticate
    base_url: re.Pattern[str]
    """Matches the URL of a call to it. Group 1 is what the variable would hold."""


class ConversationPaths(NamedTuple):
    """The routes of conversations that the provider holds."""

    creates: re.Pattern[str]
    names: re.Pattern[str]
    """Group 1 is the conversation's id."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Provider:
    name: str
    """In tapes, in a server's URLs and settings, and before the colon in `--model`."""
    label: str
    maker: str = ""
    """Its id in the price table, if that is not `name`."""

    # Where it is.
    variables: tuple[str, ...] = ()
    """Those in which its clients look for a base URL."""
    public_url: str = ""
    interception: Interception | None = None
    """In place of `variables`, `public_url` and `keys`."""
    version: str = ""
    """Added where neither the address nor the client gives one."""
    suffix: str = ""
    """What clients expect the base URL to end in."""
    cloud_hosts: tuple[CloudHost, ...] = ()
    proxy_variable: str = ""
    """A proxy for this provider alone. The gateway uses it in the agent's place."""
    offline_variables: Mapping[str, str] = field(default_factory=dict)
    """Set in a replay, to stop side traffic that ignores base URLs."""

    # Authentication.
    keys: tuple[str, ...] = ()
    """Variables for its key. The first that is set wins, and the last is the usual one."""
    other_keys: tuple[str, ...] = ()
    """Further credentials that its clients send if they find them."""
    key_headers: tuple[str, ...] = ()
    """Where its clients put a key, apart from `authorization`."""
    authenticate: Authenticate = bearer
    """For calls that Playhead makes with a key of its own."""
    sign_again: Callable[[OutboundRequest, Mapping[str, str]], Headers | None] | None = None
    """All the headers for a request that has changed since its client signed it. Gets the user's
    environment. Returns None if it has no signature of this kind, and may raise UsageError."""

    # Routes. A path is matched without its version or query.
    routes: Mapping[str, Dialect]
    """Its conversational APIs, by a pattern for the path of a POST. The first is the usual one."""
    opaque_routes: tuple[Dialect, ...] = ()
    """Other routes that need rules of their own. Each is found by its name."""
    model_in_path: re.Pattern[str] | None = None
    dialect_for: Callable[[str, Dialect], Dialect | None] = lambda model, asked: None
    """For a host of many makers' models: the API that takes one. None for another host's."""
    uncompared_parameters: tuple[str, ...] = ()
    """Of a query."""

    # Recognising its traffic at an address that no variable names. The strings are patterns.
    is_from_sdk: Callable[[str, Mapping[str, str]], bool] = lambda path, headers: False
    identifying_headers: tuple[str, ...] = ()
    """Request headers that no other provider's clients send."""
    unmistakable_paths: tuple[str, ...] = ()
    """Paths that only a model API has."""
    model_paths: tuple[str, ...] = ()
    """Paths that call a model, though another kind of service may have them too."""
    resources: tuple[str, ...] = ()
    """Path segments of what else an agent asks of it, such as files."""
    telemetry_paths: tuple[str, ...] = ()
    """Endings of paths that its SDK posts to in the background. They are not recorded."""

    # Headers.
    api_headers: tuple[str, ...] = ()
    """Request headers that select a version or a feature. They are stored."""
    forwarded_headers: tuple[str, ...] = ()
    """Prefixes of further request headers that a server passes on."""
    answer_headers: tuple[str, ...] = ()
    """Answer headers that its clients act on. They are stored."""

    # State that it holds.
    reference_fields: tuple[str, ...] = ()
    """Request fields, at any depth, that name something which only it holds."""
    held_history: Callable[[JsonObject], Json] = lambda parameters: None
    """From a request's parameters, the handle of any part of the prompt that it holds."""
    conversation_paths: ConversationPaths | None = None

    read_edit: Callable[[JsonObject], tuple[Part, ...] | None] = lambda value: None
    """Reads an answer that a user wrote in this provider's shape. None for any other shape."""
    output_limits: tuple[tuple[str, int], ...] = ()
    """The most tokens in an answer, by a pattern for the start of a model's name."""

    @property
    def usual_dialect(self) -> Dialect:
        return next(iter(self.routes.values()))
