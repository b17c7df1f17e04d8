"""Which base-URL variables point at the gateway, and where each one forwards."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from playhead.model.errors import UsageError
from playhead.model.runs import RunInfo
from playhead.model.values import digest
from playhead.providers.routes import VERSION
from playhead.secrets.masker import VARIABLE_NAME

PLACEHOLDER = "playhead-placeholder-for-"
AZURE_VARIABLE = "AZURE_OPENAI_ENDPOINT"
DIRECT = "the client's base URL"
"""In place of a variable, for a client that has an address of its own."""

_ENDS_IN_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?$")


class Provider(NamedTuple):
    name: str
    variables: tuple[str, ...]
    public_url: str
    version: str
    """Added where neither the address nor the client gives one."""
    suffix: str = ""
    """What clients expect the base URL to end in."""


PROVIDERS = (
    Provider(
        "openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com", "/v1", "/v1"
    ),
    Provider(
        "anthropic",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        "https://api.anthropic.com",
        "/v1",
    ),
    Provider(
        "gemini",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        "https://generativelanguage.googleapis.com",
        "/v1beta",
    ),
)
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")
_OTHER_KEYS = (
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENAI_ADMIN_KEY",
)
# LangChain sends even loopback calls to these, so the gateway uses them in the agent's place.
_CLIENT_PROXIES = {"openai": "OPENAI_PROXY", "anthropic": "ANTHROPIC_PROXY"}
# Side traffic that ignores base URLs.
_OFFLINE = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


class Upstream(NamedTuple):
    variable: str
    name: str
    """What a run keeps of it."""
    url: str
    """Empty if only the tape names the variable."""
    version: str = ""
    suffix: str = ""

    @property
    def host(self) -> str:
        """With no password, and also where the URL is malformed, so that an error can name it."""
        host = re.split("[/?#]", self.url.split("://", 1)[-1])[0].rpartition("@")[2]
        # A password that holds a slash ends the address early, and stands where a port would.
        return host if re.search(r"(^[^:]*|:\d+|\])$", host) else ""

    def target(self, path: str) -> str:
        """The provider's URL for a path, with its query, that the agent asked the gateway for."""
        base = urlsplit(self.url)
        path, _, query = path.partition("?")
        root = base.path.rstrip("/")
        if VERSION.match(path):
            root = _ENDS_IN_VERSION.sub("", root)
        elif not VERSION.search(f"{root}{path}/"):
            root += self.version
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
            borrowed_openai = provider.suffix and shared != provider.public_url
            version = "" if literal or borrowed_openai else provider.version
            upstream = Upstream(variable, provider.name, own or shared, version, provider.suffix)
            found[variable if index else provider.name] = upstream
    covered = {upstream.variable for upstream in found.values()}
    azure = [AZURE_VARIABLE] if environment.get(AZURE_VARIABLE) else []
    for variable in dict.fromkeys([*azure, *extra, *recorded]):
        if variable not in covered:
            found[variable] = Upstream(variable, variable, given.get(variable, ""))
    return found


def provider_name(upstream: Upstream, upstreams: Iterable[Upstream]) -> str:
    """What a run calls the provider behind an upstream. A variable's URL is never kept."""
    if upstream.variable == DIRECT:
        return address_name(upstream.url)
    twins = (each for each in upstreams if (each.name, each.url) == (upstream.name, upstream.url))
    return f"${next(twins, upstream).variable}"


@lru_cache(maxsize=64)
def address_name(base_url: str) -> str:
    """The host. A path may tell two providers there apart, but may hold a key too."""
    host = Upstream("", "", base_url).host.lower()
    path = _ENDS_IN_VERSION.sub("", re.sub(r"^[^/]*//[^/]*|/*([?#].*)?$", "", base_url))
    return f"{host}/~{digest(path.encode(errors='replace')).hex()[:6]}" if path else host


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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(upstream: Upstream, environment: Mapping[str, str]) -> str | None:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def setting(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    url = urlsplit(upstream.url)
    proxy = environment.get(_CLIENT_PROXIES.get(upstream.name, ""))
    bypassed = proxy_bypass_environment(upstream.host, {"no": setting("no_proxy")})
    if is_loopback(url.hostname or "") or (bypassed and not proxy):
        return None
    proxy = proxy or setting(f"{url.scheme}_proxy") or setting("all_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def agent_variables(
    base: str,
    upstreams: Mapping[str, Upstream],
    environment: Mapping[str, str],
    offline_for: RunInfo | None,
) -> dict[str, str | None]:
    """What to change in the agent's environment; None removes a variable."""
    changes: dict[str, str | None] = {"PLAYHEAD_REPLAY_URL": base}
    for segment, upstream in upstreams.items():
        changes[upstream.variable] = f"{base}/{segment}{upstream.suffix}"
    changes |= dict.fromkeys(_CLIENT_PROXIES.values())
    for name, twin in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = environment.get(name) or environment.get(twin)
        changes[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, "127.0.0.1")))
    if offline_for:
        changes |= _OFFLINE
        changes |= {name: PLACEHOLDER + name for name in _key_names(offline_for, environment)}
    return changes


def server_variables(base: str, key: str, environment: Mapping[str, str]) -> dict[str, str]:
    """For an agent of a server's replay. No client may send the project's key anywhere else."""
    changes = {"PLAYHEAD_REPLAY_URL": base, "PLAYHEAD_API_KEY": key}
    for provider in PROVIDERS:
        changes |= dict.fromkeys(provider.variables, f"{base}/{provider.name}{provider.suffix}")
    # google-genai warns when it finds both of its variables.
    changes |= {name: key for name in _KEYS if name != "GOOGLE_API_KEY"}
    inherited = {AZURE_VARIABLE: f"{base}/openai"} | dict.fromkeys(_CLIENT_PROXIES.values(), "")
    inherited |= dict.fromkeys(("GOOGLE_API_KEY", *_OTHER_KEYS), key)
    return changes | {name: value for name, value in inherited.items() if environment.get(name)}


def _key_names(run: RunInfo, environment: Mapping[str, str]) -> set[str]:
    names = {*_KEYS, *run.keys}
    # google-genai warns when both are set, so the one that the agent did not use stays unset.
    google = {"GEMINI_API_KEY", "GOOGLE_API_KEY"}
    if google & set(run.keys):
        names -= google - set(run.keys)
    if AZURE_VARIABLE in run.upstreams:
        names.add("AZURE_OPENAI_API_KEY")
    return names | {name for name in (*_KEYS, *_OTHER_KEYS) if name in environment}
