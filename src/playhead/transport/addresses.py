"""Telling a call to a model provider from other traffic, and where its base URL ends."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit

from playhead.model.records import OutsideCall
from playhead.model.tape import Tape
from playhead.providers.registry import DEFAULT_PROVIDER, PROVIDERS
from playhead.providers.routes import VERSION, route
from playhead.session.upstreams import DIRECT, Upstream, address_name, is_loopback

TRACES = tuple(path for each in PROVIDERS for path in each.telemetry_paths)
OTLP = ("/v1/traces", "/v1/metrics", "/v1/logs")
UNMISTAKABLE = re.compile("|".join(path for each in PROVIDERS for path in each.unmistakable_paths))
MODEL_ROUTE = re.compile("|".join(path for each in PROVIDERS for path in each.model_paths))
_INTERCEPTED = {each.name: each.interception for each in PROVIDERS if each.interception}
_MCP_LINES = (
    r"^mcp-(session-id|protocol-version):",
    r"^accept:.*text/event-stream",
    # Where the old HTTP+SSE transport posts.
    r"/messages?/?$",
)
_SDK_HEADERS = ("x-stainless-lang", "x-goog-api-client")


@lru_cache(maxsize=16)
def watched_pattern(upstreams: tuple[Upstream, ...]) -> str:
    """Finds each request that may be a model call, an MCP request or telemetry, on any host.

    Hooks in Python and Node look for it in these lines: `//HOST/PATH`, the path, and each header.
    """
    bases = {base for _, base in _known_bases(upstreams)}
    below = sorted(re.sub(r"^[^/]*//([^/]*@)?|/*(\?.*)?$", "", base) for base in bases)
    headers = [*_SDK_HEADERS, *(name for each in PROVIDERS for name in each.identifying_headers)]
    return "|".join(
        [
            *(f"^//{re.escape(base)}/" for base in below),
            # JavaScript names its groups in another way.
            re.sub(r"\(\?P<\w+>", "(", UNMISTAKABLE.pattern),
            *(each.watched for each in _INTERCEPTED.values()),
            *(f"{path}$" for path in (*OTLP, *TRACES)),
            f"^({'|'.join(headers)}):",
            *_MCP_LINES,
        ]
    )


@lru_cache(maxsize=16)
def _known_bases(upstreams: tuple[Upstream, ...]) -> list[tuple[str, str]]:
    known = [(each.name, each.url.rstrip("/")) for each in upstreams if each.url]
    return known + [(each.name, each.public_url) for each in PROVIDERS if each.public_url]


def provider_root(
    upstreams: Iterable[Upstream], method: str, url: str, headers: Mapping[str, str]
) -> tuple[str, str] | None:
    """The upstream name and base URL, if this is a call to a model provider."""
    parts = urlsplit(url)
    for name, interception in _INTERCEPTED.items():
        if base := interception.base_url(parts, headers):
            return name, base
    under = [each for each in _known_bases(tuple(upstreams)) if url.startswith(f"{each[1]}/")]
    if under:
        # One host may serve several APIs, and the longest base URL may then be another API's.
        others = {provider.name for provider in PROVIDERS}
        others.remove(_provider_name(method, parts.path, headers))
        return max(under, key=lambda each: (each[0] not in others, len(each[1])))
    unmistakable = UNMISTAKABLE.search(parts.path) and not is_loopback(parts.hostname or "")
    if unmistakable or any(each.is_from_sdk(parts.path, headers) for each in PROVIDERS):
        return guess_root(method, url, headers)
    return None


def gateway_path(
    upstreams: dict[str, Upstream],
    method: str,
    url: SplitResult,
    headers: Mapping[str, str],
    is_expected: bool = False,
) -> str | None:
    """For a model call, the path below the session's URL. An address that is new gets a route."""
    whole = url.geturl()
    root = provider_root(upstreams.values(), method, whole, headers)
    if root is None and method == "POST" and UNMISTAKABLE.search(url.path):
        root = guess_root(method, whole, headers)
    if root is None and is_expected and MODEL_ROUTE.search(url.path):
        root = guess_root(method, whole, headers)
    if root is None:
        return None
    name, base = root
    # The variable's own route gives the path that a client which had read it would send.
    known = (s for s, each in upstreams.items() if (each.name, each.url.rstrip("/")) == root)
    if (segment := next(known, None)) is None:
        segment = f"direct-{len(upstreams)}"
        upstreams[segment] = Upstream(DIRECT, name, base)
    return f"/{segment}{upstreams[segment].suffix}{whole[len(base) :]}"


def was_model_call(tape: Tape, url: SplitResult) -> bool:
    """An import tells a model call by its body too, where a recording sees an outside call."""
    if not MODEL_ROUTE.search(url.path):
        return False
    place = url._replace(query="").geturl()
    provider = address_name(guess_root("POST", place, {})[1])
    outside = (each.request.address for each in tape.records if isinstance(each, OutsideCall))
    return place not in outside and any(s.call.provider == provider for s in tape.model_steps)


def is_provider_host(upstreams: Mapping[str, Upstream], host: str) -> bool:
    if any(re.fullmatch(each.hosts, host) for each in _INTERCEPTED.values()):
        return True
    return any(each.host.lower() == host for each in upstreams.values()) or any(
        urlsplit(provider.public_url).netloc == host for provider in PROVIDERS
    )


def fetches_credentials(tape: Tape, url: SplitResult) -> bool:
    """True if this is how a client logs in to a cloud whose models the run called."""
    place = f"{url.hostname}{url.path or '/'}"
    names = [name for name, each in _INTERCEPTED.items() if re.match(each.credential_urls, place)]
    return bool(names) and any(step.request.envelope.upstream in names for step in tape.model_steps)


def guess_root(method: str, url: str, headers: Mapping[str, str]) -> tuple[str, str]:
    """For an address that no variable names: its base is taken to end at the API's version."""
    parts = urlsplit(url)
    version = VERSION.search(parts.path)
    prefix = (
        parts.path[: version.end()] if version and not parts.path.startswith("/upload/") else ""
    )
    return _provider_name(method, parts.path, headers), f"{parts.scheme}://{parts.netloc}{prefix}"


def path_below(base: str, url: str) -> str:
    """With the query. An upload may go on at another host than the base URL's."""
    parts = urlsplit(url)
    path = parts.path.removeprefix(urlsplit(base).path.rstrip("/"))
    return f"{path}?{parts.query}" if parts.query else path


def _provider_name(method: str, path: str, headers: Mapping[str, str]) -> str:
    dialect = route(method, path).dialect
    for provider in PROVIDERS:
        # Other providers serve the default one's routes too, so those identify nobody.
        has_route = provider is not DEFAULT_PROVIDER and dialect in provider.routes.values()
        if has_route or any(name in headers for name in provider.identifying_headers):
            return provider.name
    return DEFAULT_PROVIDER.name
