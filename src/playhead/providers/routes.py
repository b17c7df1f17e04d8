"""Which dialect a URL speaks, and what of the URL is compared."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

from playhead.model.records import Delivery
from playhead.providers import opaque
from playhead.providers.dialect import Dialect, Query
from playhead.providers.registry import PROVIDERS

_ROUTES = [(re.compile(path), api) for each in PROVIDERS for path, api in each.routes.items()]
_OPAQUE = {api.name: api for each in PROVIDERS for api in each.opaque_routes}
_MODELS_IN_PATH = [each.model_in_path for each in PROVIDERS if each.model_in_path]
_UNCOMPARED = {name for each in PROVIDERS for name in each.uncompared_parameters}
CONVERSATIONAL = tuple(dict.fromkeys(api for _, api in _ROUTES))

VERSION = re.compile(r"(?<!/deployments)(?<!/models)/v\d+(?:(?:alpha|beta)\d*)?(?=/)")

# A bare pattern for "token" would take in the cursors of paged lists, such as `page_token`.
_KEY_PARAMETER = re.compile(
    r"(x-)?(goog-)?((api|access|auth|client|subscription)[-_]?)?(key|token|secret|password)",
    re.IGNORECASE,
)


class Route(NamedTuple):
    dialect: Dialect
    path: str
    """Without keys."""
    compared_path: str
    model: str = ""
    """Where the URL names it."""
    delivery: Delivery | None = None
    """Where the URL decides it."""
    keys: tuple[tuple[str, str], ...] = ()


@lru_cache(maxsize=1024)
def route(method: str, target: str) -> Route:
    path, _, query = target.partition("?")
    parameters = parse_qsl(query, keep_blank_values=True)
    keys = tuple((name, value) for name, value in parameters if _KEY_PARAMETER.fullmatch(name))
    if keys:
        parameters = [each for each in parameters if each not in keys]
        target = _join(path, parameters)
    parameters = sorted(
        (each for each in parameters if each[0] not in _UNCOMPARED), key=lambda each: each[0]
    )
    bare = VERSION.sub("", path).rstrip("/")
    dialect, model, delivery = _dialect(method, bare), "", None
    for pattern in _MODELS_IN_PATH:
        if named := pattern.search(bare):
            model, bare = unquote(named[0]), pattern.sub("*", bare)
            break
    if dialect.read_url:
        bare, parameters, delivery = dialect.read_url(bare, parameters)
    # A secret's marker keeps its spelling, or it would match nothing.
    return Route(dialect, target, _join(bare, parameters, safe="[]:,"), model, delivery, keys)


def _dialect(method: str, path: str) -> Dialect:
    if method == "POST":
        for pattern, dialect in _ROUTES:
            if pattern.search(path):
                return dialect
    if action := re.search(r":(\w+)$", path):
        return _opaque(action[1])
    nested = next((name for name in _OPAQUE if "/" in name and path.endswith(f"/{name}")), None)
    below_host = re.sub(r"^(/api|/openai|/upload|/deployments/[^/]+)+(?=/)", "", path)
    return _opaque(nested or below_host.lstrip("/").partition("/")[0] or "/")


@lru_cache(maxsize=256)
def _opaque(name: str) -> Dialect:
    return _OPAQUE.get(name) or Dialect(name, opaque, opaque)


def _join(path: str, parameters: Query, safe: str = "") -> str:
    return f"{path}?{urlencode(parameters, safe=safe)}" if parameters else path
