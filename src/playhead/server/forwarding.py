"""A server's live calls, which go to the project's providers with the operator's keys."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from playhead.model.errors import UsageError
from playhead.model.records import Request
from playhead.providers.headers import FORWARDED_HEADERS
from playhead.providers.pricing import vendor_at
from playhead.providers.registry import PROVIDERS
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import route
from playhead.providers.translation import target_of
from playhead.replaying.provider_identity import Caller, ProviderMap
from playhead.server.definitions import HostedSpec, provider_missing
from playhead.session.accounts import Account
from playhead.session.routing import Incoming
from playhead.session.upstreams import Upstream

_UPSTREAMS = {each.name: Upstream("", each.name, "", suffix=each.suffix) for each in PROVIDERS}


class ServerRouting(NamedTuple):
    project: str
    spec: HostedSpec
    accounts: Mapping[str, Account]
    upstreams: dict[str, Upstream] = _UPSTREAMS

    def caller(self, incoming: Incoming, providers: ProviderMap) -> Caller:
        """A server has one address for each API. Only `attach` knows which provider was meant."""
        caller = Caller(inside=incoming.inside, retry=incoming.retry).told_by(incoming.headers)
        if caller.address and caller.provider not in providers.recorded:
            return caller._replace(vendor=vendor_at(f"https://{caller.address}/"))
        return caller

    def outbound(self, incoming: Incoming, request: Request) -> Incoming | None:
        if not self.spec.forwards:
            return None
        account = self.accounts.get(incoming.upstream.name)
        if account is None and self._is_translated(request):
            return incoming
        if account is None:
            raise provider_missing(self.project, incoming.upstream.name)
        path = route(incoming.method, incoming.path).path
        if {".", ".."} & set(unquote(path.partition("?")[0]).replace("\\", "/").split("/")):
            raise UsageError("A path with '.' or '..' segments is not forwarded.")
        headers = [each for each in incoming.headers if each[0].startswith(FORWARDED_HEADERS)]
        return incoming._replace(
            upstream=account.upstream, path=path, headers=headers, account=account
        )

    def _is_translated(self, request: Request) -> bool:
        model, envelope = self.spec.overrides.model, request.envelope
        if model is None or envelope.blob or not envelope.api.conversational:
            return False
        return target_of(model, dialect_of(envelope), envelope.model).dialect is not envelope.api
