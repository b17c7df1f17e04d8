"""A provider's address and key, for the calls that Playhead makes itself."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from playhead.session.upstreams import (
    AZURE_VARIABLE,
    PROVIDERS,
    Upstream,
    check_url,
    find_upstreams,
)

KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
_KEY_HEADERS = {"anthropic": b"x-api-key", "gemini": b"x-goog-api-key", AZURE_VARIABLE: b"api-key"}


class Account(NamedTuple):
    upstream: Upstream
    key: str

    @property
    def credentials(self) -> list[tuple[bytes, bytes]]:
        if not self.key:
            return []
        key, header = self.key.encode(), _KEY_HEADERS.get(self.upstream.name)
        return [(header, key) if header else (b"authorization", b"Bearer " + key)]

    def headers(self, api_headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
        """For a JSON request that Playhead has built itself."""
        given = [(name.encode(), value.encode()) for name, value in api_headers.items()]
        return [*given, (b"content-type", b"application/json"), *self.credentials]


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
        key = next(filter(None, map(environment.get, KEY_VARIABLES[provider.name])), "")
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
