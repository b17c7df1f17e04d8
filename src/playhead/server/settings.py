"""What the operator decides: the store, the limits, and each project's providers."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from playhead.core.errors import UsageError
from playhead.core.limits import Limits
from playhead.core.names import DEFAULT_PROJECT
from playhead.gateway.upstreams import PROVIDERS, Upstream, check_url, find_upstreams
from playhead.store.database import store_location

_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}


class Account(NamedTuple):
    upstream: Upstream
    key: str

    @property
    def credentials(self) -> list[tuple[bytes, bytes]]:
        if not self.key:
            return []
        key = self.key.encode()
        header = {"anthropic": b"x-api-key", "gemini": b"x-goog-api-key"}.get(self.upstream.name)
        return [(header, key) if header else (b"authorization", b"Bearer " + key)]


class _Entry(Struct, forbid_unknown_fields=True):
    url: str = ""
    key_env: str = ""


class Settings(NamedTuple):
    store: str
    limits: Limits
    accounts: dict[str, dict[str, Account]]
    """By project, then by provider."""
    environment: Mapping[str, str]

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Settings":
        accounts = {DEFAULT_PROJECT: _from_environment(environment)}
        if path := environment.get("PLAYHEAD_PROVIDERS"):
            for project, named in _from_file(Path(path), environment).items():
                accounts[project] = accounts.get(project, {}) | named
        return cls(
            store_location(environment), Limits.read(environment), accounts, dict(environment)
        )


def _from_environment(environment: Mapping[str, str]) -> dict[str, Account]:
    accounts = {}
    for provider in PROVIDERS:
        url = next(filter(None, map(environment.get, provider.variables)), "")
        key = next(filter(None, map(environment.get, _KEY_VARIABLES[provider.name])), "")
        if url or key:
            accounts[provider.name] = _account(provider.name, url, key, provider.variables[0])
    return accounts


def _from_file(path: Path, environment: Mapping[str, str]) -> dict[str, dict[str, Account]]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        projects = msgspec.convert(
            table, dict[str, dict[Literal["openai", "anthropic", "gemini"], _Entry]]
        )
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read PLAYHEAD_PROVIDERS, {path}: {getattr(error, 'strerror', None) or error}."
            " It holds tables such as [PROJECT.openai], each with `key_env` and perhaps `url`."
        ) from error
    accounts: dict[str, dict[str, Account]] = {}
    for project, providers in projects.items():
        for name, entry in providers.items():
            place = f"[{project}.{name}] in {path}"
            if entry.key_env and not environment.get(entry.key_env):
                raise UsageError(f"The `key_env` of {place} names a variable that is not set.")
            key = environment.get(entry.key_env, "")
            accounts.setdefault(project, {})[name] = _account(
                name, entry.url, key, f"The url of {place}"
            )
    return accounts


def _account(provider: str, url: str, key: str, source: str) -> Account:
    if url:
        check_url(source, url)
    variable = next(each.variables[0] for each in PROVIDERS if each.name == provider)
    upstream = find_upstreams({variable: url}, {})[provider]
    return Account(upstream._replace(variable="the server's setting for it"), key.strip())
