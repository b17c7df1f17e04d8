"""What the operator decides: the store, the limits, and each project's providers."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from playhead.model.errors import UsageError
from playhead.model.limits import Limits, playground_max_usd
from playhead.model.names import DEFAULT_PROJECT
from playhead.providers.registry import PROVIDERS
from playhead.session.accounts import Account, account_at, accounts_in
from playhead.tape_files.locations import store_location


class _Entry(Struct, forbid_unknown_fields=True):
    url: str = ""
    key_env: str = ""


_Project = msgspec.defstruct(
    "_Project",
    [
        *((provider.name, _Entry | None, None) for provider in PROVIDERS),
        ("playground_max_usd", Annotated[float, Meta(ge=0)] | None, None),
    ],
    forbid_unknown_fields=True,
)


class ServerSettings(NamedTuple):
    store: str
    limits: Limits
    accounts: dict[str, dict[str, Account]]
    """By project, then by provider."""
    environment: Mapping[str, str]
    caps_usd: dict[str, float]
    default_cap_usd: float

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "ServerSettings":
        accounts, caps = {DEFAULT_PROJECT: accounts_in(environment, with_logins=False)}, {}
        if path := environment.get("PLAYHEAD_PROVIDERS"):
            for name, project in _read_projects(Path(path)).items():
                accounts[name] = accounts.get(name, {}) | _accounts(
                    name, project, path, environment
                )
                if project.playground_max_usd is not None:
                    caps[name] = project.playground_max_usd
        accounts = {
            project: {name: _without_variable(each) for name, each in held.items()}
            for project, held in accounts.items()
        }
        limits, default_cap = Limits.read(environment), playground_max_usd(environment)
        return cls(
            store_location(environment), limits, accounts, dict(environment), caps, default_cap
        )

    def provider_keys(self, project: str) -> dict[str, str]:
        """As variables for a `Masker`."""
        accounts = self.accounts.get(project, {}).items()
        keys = {f"{name}_KEY": each.key for name, each in accounts}
        return keys | {f"{name}_URL": each.upstream.url for name, each in accounts}


def _read_projects(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return msgspec.convert(tables, dict[str, _Project])  # type: ignore[valid-type]
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read PLAYHEAD_PROVIDERS, {path}: {getattr(error, 'strerror', None) or error}."
            " It holds tables such as [PROJECT.openai], each with `key_env` and perhaps `url`."
        ) from error


def _accounts(
    name: str, project: Struct, path: str, environment: Mapping[str, str]
) -> dict[str, Account]:
    accounts = {}
    for provider in PROVIDERS:
        if entry := getattr(project, provider.name):
            place = f"[{name}.{provider.name}] in {path}"
            if entry.key_env and not environment.get(entry.key_env):
                raise UsageError(f"The `key_env` of {place} names a variable that is not set.")
            key = environment.get(entry.key_env, "")
            accounts[provider.name] = account_at(
                provider.name, entry.url, key, f"The url of {place}"
            )
    return accounts


def _without_variable(account: Account) -> Account:
    # An error reaches a caller, who cannot change the server's variables.
    return account._replace(
        upstream=account.upstream._replace(variable="the server's setting for it")
    )
