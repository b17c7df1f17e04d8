"""Turns captured HTTP traffic into the run that the gateway would have recorded."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from msgspec import structs

from playhead.importers.captured import Captured, UnreadableFile
from playhead.importers.captured_records import ModelCall, RecordBuilder
from playhead.importers.outside_calls import is_outside_call
from playhead.model.figures import count
from playhead.model.limits import Limits
from playhead.model.records import renumbered
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.providers.credentials import is_credential_header, keys_in_url, secrets_within
from playhead.providers.registry import PROVIDERS
from playhead.providers.routes import VERSION
from playhead.secrets.masker import Masker, is_key_variable
from playhead.secrets.shown import CredentialFinder
from playhead.session.upstreams import Upstream, find_upstreams
from playhead.transport import addresses

_SUFFIXES = {provider.name: provider.suffix for provider in PROVIDERS}
_PUBLIC_URLS = {provider.public_url for provider in PROVIDERS}
_CLOUD_HOSTS = [host for provider in PROVIDERS for host in provider.cloud_hosts]
_NAMES_MODEL = re.compile(rb'"model"\s*:\s*"')
# What else an agent asks of a provider. Under an address that only its model calls gave away,
# the rest may be an application's own API.
_RESOURCES = "|".join(name for provider in PROVIDERS for name in provider.resources)
_PROVIDER_ROUTE = re.compile(rf"/({_RESOURCES})\b")
# Such as a time zone, which a cookie of some web page holds and an answer may mention.
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+[-_/ .]?+)++")


class NoModelCall(UnreadableFile):
    """A file holds nothing that a run would."""


class CapturedRun(NamedTuple):
    tape: Tape
    """As yet without a name."""
    masker: Masker
    """Knows the secrets that must not be stored with it."""
    remark: str


class CapturedRuns:
    def __init__(
        self, environment: Mapping[str, str], upstreams: Mapping[str, str], secrets: dict[str, str]
    ) -> None:
        self._upstreams: list[Upstream] = list(find_upstreams(environment, upstreams).values())
        self._secrets = secrets
        self._limits = Limits.read(environment)

    def read(self, traffic: list[Captured], file_bytes: int) -> CapturedRun:
        calls, others = self._by_kind(traffic)
        if not calls and not others:
            raise NoModelCall(_no_model(traffic))
        self._limits.check_steps(len(calls) + len(others))
        builder = RecordBuilder(self._limits, traffic, calls, others, file_bytes)
        found = dict(_credentials(traffic))
        for call in calls:
            try:
                found |= builder.add(call).request.envelope.credentials
            except ValueError as error:
                raise UnreadableFile(f"{call.captured.place}: {error}.") from error
        # The variables are the user's own, so their forms may be kept from file to file.
        masker = Masker(self._secrets, agents_own=True)
        for secret, source in found.items():
            masker.learn(source, secret)
        CredentialFinder(masker).learn_from(builder.records)
        lacking = []
        for other in others:
            try:
                builder.add_outside(other, masker)
            except ValueError:
                lacking.append(other.place)
        remarks = [] if calls else [_no_model(traffic)]
        if lacking:
            remarks.append(
                f"{count(len(lacking), 'outside call')} had no whole body, the first in"
                f" {lacking[0]}. Such a call is left out, and a replay refuses it."
            )
        if not builder.records:
            raise NoModelCall(" ".join(remarks))
        info = RunInfo(
            "",
            builder.trace_id,
            builder.start_us * 1000,
            upstreams=tuple(sorted({call.upstream for call in calls} - _SUFFIXES.keys())),
            keys=tuple(
                name
                for name, value in sorted(self._secrets.items())
                if value in found and is_key_variable(name)
            ),
            captures_outside=True,
        )
        return CapturedRun(Tape(info, renumbered(builder.in_order)), masker, " ".join(remarks))

    def _by_kind(self, traffic: list[Captured]) -> tuple[list[ModelCall], list[Captured]]:
        """The model calls, and the outside calls."""
        wanted = [each for each in _after_redirects(traffic) if _could_be_recorded(each[0])]
        roots = [self._root(each) for each, _ in wanted]
        known = dict.fromkeys(filter(None, roots))
        calls, taken = [], set()
        for (each, places), root in zip(wanted, roots, strict=True):
            if root := root or next((it for it in known if _is_under(it[1], each.url)), None):
                calls.append(ModelCall(each, *root))
                taken.update(places)
        others = [each for each in traffic if each.place not in taken and is_outside_call(each)]
        return calls, others

    def _root(self, call: Captured) -> tuple[str, str] | None:
        """The upstream's name, and the base URL that its variable would have held."""
        method, url, headers = call.method, call.url, call.request.headers
        root = addresses.provider_root(self._upstreams, method, url, headers)
        if root is None and not _asks_a_model(call):
            return None
        name, base = root or addresses.guess_root(method, url, headers)
        suffix = _SUFFIXES.get(name, "")
        if base in _PUBLIC_URLS:
            # A provider's web console calls other routes of the same host.
            if not VERSION.search(url, len(base)):
                return None
            return name, base + suffix if url.startswith(f"{base}{suffix}/") else base
        if any(each.url.rstrip("/") == base for each in self._upstreams):
            return name, base
        for host in _CLOUD_HOSTS:
            if found := host.base_url.match(url):
                return host.variable, found[1]
        # Only the clients of a provider with a suffix expect the version in their base URL.
        return name, base if suffix or not VERSION.search(f"{base}/") else base.rpartition("/")[0]


def _no_model(traffic: list[Captured]) -> str:
    return (
        f"it has {count(len(traffic), 'HTTP call')}, and none to a model provider. If yours has an"
        " unusual address, name it with --upstream VARIABLE=URL."
    )


def _after_redirects(traffic: list[Captured]) -> Iterator[tuple[Captured, list[str]]]:
    """The gateway follows a redirect itself, and records the first request with the last answer.

    Each call comes with the places of all its requests.
    """
    sent_on: dict[str, tuple[Captured, list[str]]] = {}
    for each in traffic:
        first, places = sent_on.pop(each.url, (each, []))
        places.append(each.place)
        location = each.response.headers.get("location")
        if location and each.status in (301, 302, 303, 307, 308):
            with suppress(ValueError):
                sent_on[urljoin(each.url, location)] = first, places
        elif first is each:
            yield each, places
        else:
            yield (
                structs.replace(each, method=first.method, url=first.url, request=first.request),
                places,
            )


def _could_be_recorded(call: Captured) -> bool:
    """Not a browser's preflight or an SDK's telemetry."""
    try:
        parts = urlsplit(call.url)
    except ValueError:
        return False
    return (
        parts.scheme in ("http", "https")
        and call.is_plain_call
        and call.method != "OPTIONS"
        and not parts.path.endswith(addresses.TRACES)
    )


def _asks_a_model(call: Captured) -> bool:
    """For a call whose headers were filtered out, or that no SDK made."""
    path = call.url.partition("?")[0]
    if call.method != "POST":
        return False
    if addresses.UNMISTAKABLE.search(path):
        return True
    is_route = addresses.MODEL_ROUTE.search(path)
    return bool(is_route and ("/models/" in path or _NAMES_MODEL.search(call.request.body)))


def _is_under(base: str, url: str) -> bool:
    if not url.startswith(f"{base}/"):
        return False
    return _PROVIDER_ROUTE.match(VERSION.sub("", url[len(base) :])) is not None


def _credentials(traffic: list[Captured]) -> Iterator[tuple[str, str]]:
    """Each value with its source. Other traffic counts too: a tool's token may be in a prompt."""
    for each in traffic:
        if "?" in each.url or "@" in each.url:
            yield from keys_in_url(each.url).items()
        for side in (each.request, each.response):
            for name in filter(is_credential_header, side.headers):
                for value in side.headers[name].split("\n"):
                    for secret in secrets_within(name, value):
                        if "cookie" not in name:
                            yield secret, name
                        elif not _WORDS.fullmatch(unquote(secret)):
                            yield secret, name
                            yield unquote(secret), name
