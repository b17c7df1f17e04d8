"""Which base-URL variables point at the gateway, and where each one forwards."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from playhead.model.errors import UsageError
from playhead.model.values import digest
from playhead.providers.registry import PROVIDERS, provider_named
from playhead.providers.routes import VERSION
from playhead.secrets.masker import VARIABLE_NAME

PLACEHOLDER = "playhead-placeholder-for-"
DIRECT = "the client's base URL"
"""In place of a variable, for a client that has an address of its own."""

_ENDS_IN_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?$")


class Upstream(NamedTuple):
    variable: str
    name: str
    """The provider's name, or else the variable's. A run stores this, and never the URL."""
    url: str
    """Empty if only the tape names the variable."""
    version: str = ""
    suffix: str = ""
    locate: Callable[[str], str] | None = None
    """From a path to the whole URL, where `url` does not serve every path."""

    @property
    def host(self) -> str:
        """With no password, and also where the URL is malformed, so that an error can name it."""
        return _host_of(self.url)

    def target(self, path: str) -> str:
        """The provider's URL for a path, with its query, that the agent asked the gateway for."""
        return self.locate(path) if self.locate else _below(self.url, self.version, path)


@lru_cache(maxsize=64)
def _host_of(url: str) -> str:
    host = re.split("[/?#]", url.split("://", 1)[-1])[0].rpartition("@")[2]
    # A password that holds a slash ends the address early, and stands where a port would.
    return host if re.search(r"(^[^:]*|:\d+|\])$", host) else ""


@lru_cache(maxsize=64)
def _below(base_url: str, version: str, path: str) -> str:
    base = urlsplit(base_url)
    path, _, query = path.partition("?")
    root = base.path.rstrip("/")
    if VERSION.match(path):
        root = _ENDS_IN_VERSION.sub("", root)
    elif not VERSION.search(f"{root}{path}/"):
        root += version
    query = "&".join(filter(None, (base.query, query)))
    return urlunsplit((base.scheme, base.netloc, root + path, query, ""))


def find_upstreams(
    environment: Mapping[str, str], extra: Mapping[str, str], recorded: Iterable[str] = ()
) -> dict[str, Upstream]:
    """By the path segment that leads to each. `recorded` are the variables that a tape names."""
    given = {**environment, **extra}
    found: dict[str, Upstream] = {}
    for provider in PROVIDERS:
        shared = next(filter(None, map(given.get, provider.variables)), provider.public_url)
        for index, variable in enumerate(provider.variables):
            own = given.get(variable, "")
            # The user's own value worked for their client as it is.
            literal = own and own.rstrip("/") != provider.public_url
            # A base URL that another of its variables gave already ends in the version.
            has_version = provider.suffix and shared != provider.public_url
            version = "" if literal or has_version else provider.version
            upstream = Upstream(variable, provider.name, own or shared, version, provider.suffix)
            found[variable if index else provider.name] = upstream
    covered = {upstream.variable for upstream in found.values()}
    clouds = [host.variable for provider in PROVIDERS for host in provider.cloud_hosts]
    for variable in dict.fromkeys([*filter(environment.get, clouds), *extra, *recorded]):
        if variable not in covered:
            found[variable] = Upstream(variable, variable, given.get(variable, ""))
    return found


def provider_name(upstream: Upstream, upstreams: Iterable[Upstream]) -> str:
    """What a run calls the provider behind an upstream. A variable's URL is never kept."""
    if upstream.variable == DIRECT:
        return address_name(upstream.url)
    same_address = (
        each for each in upstreams if (each.name, each.url) == (upstream.name, upstream.url)
    )
    return f"${next(same_address, upstream).variable}"


@lru_cache(maxsize=64)
def address_name(base_url: str) -> str:
    """The host. A path may tell two providers there apart, but may hold a key too."""
    host = _host_of(base_url).lower()
    path = _ENDS_IN_VERSION.sub("", re.sub(r"^[^/]*//[^/]*|/*([?#].*)?$", "", base_url))
    return f"{host}/~{digest(path.encode(errors='replace')).hex()[:6]}" if path else host


def real_key(header: str, environment: Mapping[str, str]) -> str | None:
    """The header's value with the key that its placeholder stands for, if it has both."""
    scheme, found, variable = header.partition(PLACEHOLDER)
    key = environment.get(variable) if found else None
    return scheme + key if key and not key.startswith(PLACEHOLDER) else None


def check_upstreams(extra: Mapping[str, str]) -> None:
    for variable, url in extra.items():
        if not VARIABLE_NAME.fullmatch(variable):
            raise UsageError(f"{variable!r} cannot be an environment variable's name.")
        check_url(variable, url)


def check_url(variable: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{variable} must be a URL that starts with http:// or https://.")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def stays_here(host: str) -> bool:
    """For a host that is connected to. Clients also use the address that a server listens on."""
    return is_loopback(host) or host in ("0.0.0.0", "::")


def proxy_for(upstream: Upstream, environment: Mapping[str, str]) -> str | None:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def setting(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    url = urlsplit(upstream.url)
    provider = provider_named(upstream.name)
    proxy = environment.get(provider.proxy_variable) if provider else None
    bypassed = proxy_bypass_environment(upstream.host, {"no": setting("no_proxy")})
    if stays_here(url.hostname or "") or (bypassed and not proxy):
        return None
    proxy = proxy or setting(f"{url.scheme}_proxy") or setting("all_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None
