"""A provider's address and key, for the calls that Playhead makes itself."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.providers.provider import Authenticate, Headers, OutboundRequest, bearer
from playhead.providers.registry import PROVIDERS, provider_named
from playhead.session.upstreams import DIRECT, PLACEHOLDER, Upstream, check_url, find_upstreams

_SIGNERS = [each.sign_again for each in PROVIDERS if each.sign_again]
# By upstream name.
_AUTHENTICATE: dict[str, Authenticate] = {each.name: each.authenticate for each in PROVIDERS} | {
    host.variable: host.authenticate for each in PROVIDERS for host in each.cloud_hosts
}


class Account(NamedTuple):
    upstream: Upstream
    key: str
    login: Callable[[OutboundRequest], Headers] | None = None
    """In place of a key."""

    def authenticated(self, method: str, path: str, headers: Headers, body: bytes) -> Headers:
        """`headers` with the credentials. These may sign the request, so it must be final."""
        if not (self.key or self.login):
            return headers
        request = OutboundRequest(method, self.upstream.target(path), headers, body)
        if self.login:
            return headers + self.login(request)
        return headers + _AUTHENTICATE.get(self.upstream.name, bearer)(self.key, request)


def signed_again(
    upstream: Upstream,
    method: str,
    path: str,
    headers: Headers,
    body: bytes,
    environment: Mapping[str, str],
    is_changed: bool,
) -> Headers:
    """The agent's headers, with a new signature where its own cannot hold. May raise UsageError."""
    authorization = next((value for name, value in headers if name == b"authorization"), None)
    if authorization is None or authorization.startswith(b"Bearer "):
        return headers
    must = is_changed or PLACEHOLDER.encode() in authorization
    # A client that has read a redirected variable has signed for the gateway's address.
    if must or upstream.variable != DIRECT:
        request = OutboundRequest(method, upstream.target(path), headers, body)
        with suppress(*(() if must else (UsageError,))):
            return next(filter(None, (sign(request, environment) for sign in _SIGNERS)), headers)
    return headers


def login_advice(name: str) -> str:
    """Completes "To call it, ..." for a provider. Empty for any other upstream."""
    if (provider := provider_named(name)) is None:
        return ""
    return (
        provider.interception.login_advice if provider.interception else f"set {provider.keys[-1]}"
    )


def json_headers(api_headers: Mapping[str, str]) -> Headers:
    """For a JSON request that Playhead has built itself."""
    given = [(name.encode(), value.encode()) for name, value in api_headers.items()]
    return [*given, (b"content-type", b"application/json")]


def account_at(provider: str, url: str, key: str, source: str) -> Account:
    """An empty `url` is the public API. `source` is where the user gave it."""
    if url:
        check_url(source, url)
    variable = next(
        (each.variables[0] for each in PROVIDERS if each.name == provider and each.variables), None
    )
    if variable is None:
        check_url(source, url)
        return Account(Upstream(source, provider, url), key.strip())
    return Account(find_upstreams({variable: url}, {})[provider], key.strip())


def accounts_in(
    environment: Mapping[str, str], extra: Iterable[str] = (), *, with_logins: bool = True
) -> dict[str, Account]:
    """By upstream name. The key for an `extra` variable such as X_BASE_URL is X_API_KEY.

    A server goes without logins: its machine's cloud credentials are not meant for its callers.
    """
    accounts = {}
    for provider in PROVIDERS:
        url = next(filter(None, map(environment.get, provider.variables)), "")
        key = next(filter(None, map(environment.get, provider.keys)), "")
        if url or key:
            accounts[provider.name] = account_at(provider.name, url, key, provider.variables[0])
        elif (
            with_logins
            and provider.interception
            and (login := provider.interception.login(environment))
        ):
            upstream = Upstream("its address", provider.name, login.url, locate=login.locate)
            accounts[provider.name] = Account(upstream, "", login.authenticate)
    for variable in extra:
        if url := environment.get(variable, ""):
            check_url(variable, url)
            stem = re.sub(r"_(BASE_URL|API_BASE|API_URL|ENDPOINT|URL)$", "", variable)
            accounts[variable] = Account(
                Upstream(variable, variable, url), environment.get(f"{stem}_API_KEY", "").strip()
            )
    return accounts
