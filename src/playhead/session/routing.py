"""Which provider a call is meant for, and with whose address and key it goes live."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from playhead.model.errors import ApiError
from playhead.model.records import Request
from playhead.providers.pricing import vendor_at
from playhead.replaying.provider_identity import Caller, ProviderMap
from playhead.session.accounts import Account
from playhead.session.upstreams import DIRECT, Upstream, address_name, is_loopback, provider_name

Headers = list[tuple[bytes, bytes]]


class Incoming(NamedTuple):
    upstream: Upstream
    method: str
    path: str
    """Below the upstream's base URL, with the query."""
    headers: Headers
    body: bytes
    content_type: str = ""
    retry: bool = False
    inside: int | None = None
    """The order of the marked tool that made the call."""
    account: Account | None = None
    """Whose credentials the call is to get, if it does not leave with the agent's own."""


class Routing(Protocol):
    @property
    def upstreams(self) -> dict[str, Upstream]:
        """By the path segment that leads to each."""

    @property
    def accounts(self) -> Mapping[str, Account]:
        """For the calls that are translated for another provider than the agent's."""

    def caller(self, incoming: Incoming, providers: ProviderMap) -> Caller: ...

    def outbound(self, incoming: Incoming, request: Request) -> Incoming | None:
        """The call as it leaves; None if the agent must make it by itself. May raise ApiError."""


class LocalRouting(NamedTuple):
    """A live call goes where the agent would have sent it, with the agent's own key."""

    upstreams: dict[str, Upstream]
    accounts: Mapping[str, Account]

    def caller(self, incoming: Incoming, providers: ProviderMap) -> Caller:
        upstream = incoming.upstream
        name = provider_name(upstream, [*self.upstreams.values()])
        known = providers.recorded
        is_new = upstream.variable == DIRECT and bool(known) and name not in known
        # The table of vendors is slow to load, and knows no host on this machine.
        is_new = is_new and not is_loopback(urlsplit(upstream.url).hostname or "")
        vendor = vendor_at(f"{upstream.url}/") if is_new else ""
        variable, address = f"${upstream.variable}", address_name(upstream.url)
        return Caller(name, variable, address, vendor, incoming.inside, incoming.retry)

    def outbound(self, incoming: Incoming, request: Request) -> Incoming:
        if not incoming.upstream.url:
            variable = incoming.upstream.variable
            message = f"This call is live, but {variable} is not set. Set it to the provider's URL."
            raise ApiError(502, "provider_unreachable", message)
        return incoming
