"""A provider's address and key, for the calls that Playhead makes itself."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from playhead.providers.provider import Authenticate, Headers, OutboundRequest, bearer
from playhead.providers.registry import PROVIDERS
from playhead.session.upstreams import Upstream, check_url, find_upstreams

KEY_VARIABLES = {provider.name: provider.keys for provider in PROVIDERS}
# By upstream name.
_AUTHENTICATE: dict[str, Authenticate] = {each.name: each.authenticate for each in PROVIDERS} | {
    host.variable: host.authenticate for each in PROVIDERS for host in each.cloud_hosts
}


class Account(NamedTuple):
    upstream: Upstream
    key: str

    def authenticated(self, method: str, path: str, headers: Headers, body: bytes) -> Headers:
        """`headers` with the credentials. These may sign the request, so it must be final."""
        if not self.key:
            return headers
        request = OutboundRequest(method, self.upstream.target(path), headers, body)
        return headers + _AUTHENTICATE.get(self.upstream.name, bearer)(self.key, request)


def json_headers(api_headers: Mapping[str, str]) -> Headers:
    """For a JSON request that Playhead has built itself."""
    given = [(name.encode(), value.encode()) for name, value in api_headers.items()]
    return [*given, (b"content-type", b"application/json")]


def account_at(provider: str, url: str, key: str, source: str) -> Account:
    """An empty `url` is the public API. `source` is where the user gave it."""
    if url:
        check_url(source, url)
    variable = next(each.variables[0] for each in PROVIDERS if each.name == provider)
    return Account(find_upstreams({variable: url}, {})[provider], key.strip())


def accounts_in(environment: Mapping[str, str], extra: Iterable[str] = ()) -> dict[str, Account]:
    """By upstream name. The key for an `extra` variable such as X_BASE_URL is X_API_KEY."""
    accounts = {}
    for provider in PROVIDERS:
        url = next(filter(None, map(environment.get, provider.variables)), "")
        key = next(filter(None, map(environment.get, provider.keys)), "")
        if url or key:
            accounts[provider.name] = account_at(provider.name, url, key, provider.variables[0])
    for variable in extra:
        if url := environment.get(variable, ""):
            check_url(variable, url)
            stem = re.sub(r"_(BASE_URL|API_BASE|API_URL|ENDPOINT|URL)$", "", variable)
            accounts[variable] = Account(
                Upstream(variable, variable, url), environment.get(f"{stem}_API_KEY", "").strip()
            )
    return accounts
