"""Turns captured HTTP traffic into the run that the gateway would have recorded."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from uuid import UUID

from msgspec import structs
from xxhash import xxh3_128

from playhead.importers.captured import Captured, CapturedMessage, UnreadableFile
from playhead.model.errors import TooLarge
from playhead.model.figures import count
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.records import Call, Envelope, Response
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import parse
from playhead.providers.credentials import is_credential_header, keys_in_url, secrets_within
from playhead.providers.headers import (
    API_HEADERS,
    RETRY_COUNT,
    UPLOAD_URL,
    api_headers,
    kept_headers,
)
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import vendor_at
from playhead.providers.reader import RequestReader
from playhead.providers.registry import PROVIDERS
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import VERSION
from playhead.secrets.masker import Masker, is_key_variable
from playhead.session.upstreams import (
    Upstream,
    address_name,
    find_upstreams,
    is_loopback,
)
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
# Only answers are compressed, and each request repeats them, so a real file grows far less.
_GROWTH = 20
_LATEST_US = 2**63 // 1000


class NoModelCall(UnreadableFile):
    """A file holds other traffic only."""


class _Call(NamedTuple):
    captured: Captured
    upstream: str
    base: str


class CapturedRuns:
    def __init__(
        self, environment: Mapping[str, str], upstreams: Mapping[str, str], secrets: dict[str, str]
    ) -> None:
        self._upstreams: list[Upstream] = list(find_upstreams(environment, upstreams).values())
        self._secrets = secrets
        self._limits = Limits.read(environment)

    def read(self, traffic: list[Captured], file_bytes: int) -> tuple[Tape, Masker]:
        """The run, as yet without a name, and the secrets that must not be stored with it."""
        calls = self._model_calls(traffic)
        if not calls:
            raise NoModelCall(
                f"it has {count(len(traffic), 'HTTP call')}, and none to a model provider. If yours"
                " has an unusual address, name it with --upstream VARIABLE=URL."
            )
        self._limits.check_steps(len(calls))
        builder = _Builder(self._limits, calls, file_bytes)
        for call in calls:
            try:
                builder.add(call)
            except ValueError as error:
                raise UnreadableFile(f"{call.captured.place}: {error}.") from error
        found = dict(_credentials(traffic))
        for record in builder.records:
            found |= record.request.envelope.credentials
        masker = Masker(self._secrets)
        for secret, source in found.items():
            masker.learn(source, secret)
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
        )
        return Tape(info, builder.records), masker

    def _model_calls(self, traffic: list[Captured]) -> list[_Call]:
        wanted = list(filter(_could_be_recorded, _after_redirects(traffic)))
        roots = [self._root(each) for each in wanted]
        known = dict.fromkeys(filter(None, roots))
        calls = []
        for each, root in zip(wanted, roots, strict=True):
            if root := root or next((it for it in known if _is_under(it[1], each.url)), None):
                calls.append(_Call(each, *root))
        return calls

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


class _Builder:
    def __init__(self, limits: Limits, calls: list[_Call], file_bytes: int) -> None:
        self.records: list[Call] = []
        starts = (call.captured.start_us for call in calls)
        self.start_us = next((start for start in starts if 0 < start < _LATEST_US), 0)
        self._limits = limits
        self._room = limits.max_import_mib * MIB
        self._unpacked = 0
        self._most_unpacked = max(2 * limits.max_body_mib * MIB, _GROWTH * file_bytes)
        self._most_values = limits.for_batch(2 * file_bytes)
        self._reader = RequestReader(ParseCache(), limits=limits)
        self._content = xxh3_128()

    @property
    def trace_id(self) -> str:
        """From the calls alone, so that the file's name, layout and headers do not change it."""
        number = UUID(bytes=self._content.digest(), version=4).int
        # Version 8 is for ids that an application derives in its own way.
        return str(UUID(int=number ^ (4 ^ 8) << 76))

    def add(self, call: _Call) -> None:
        """Raises ValueError, with the cause."""
        captured, upstream, base = call
        headers = captured.request.headers
        sent, got = self._body(captured.request), self._body(captured.response)
        check_values(got, self._most_values)
        if captured.request.is_partial and not _is_json(sent):
            raise ValueError(_lacks("request"))
        path = captured.url[len(base) :].partition("#")[0].encode(errors="replace").decode()
        request = self._reader.read(
            upstream, captured.method, path, sent, captured.request.content_type
        )
        if request.envelope.api.conversational and not sent:
            raise ValueError(_lacks("request"))
        # The provider's clock may step back, and a call's place in the file must not.
        earliest = self.records[-1].start_us if self.records else 0
        start_us = captured.start_us - self.start_us if captured.start_us < _LATEST_US else 0
        self.records.append(
            Call(
                order=len(self.records),
                start_us=min(max(start_us, earliest), 2**53),
                duration_us=captured.duration_us,
                request=request,
                response=_response(call, got, request.envelope),
                retry=headers.get(RETRY_COUNT, "0") != "0",
                provider=address_name(base),
                vendor="" if is_loopback(urlsplit(base).hostname or "") else _vendor(base),
                api_headers=api_headers(
                    (name.encode(), line.encode(errors="replace"))
                    for name, value in headers.items()
                    if name in API_HEADERS
                    for line in value.split("\n")
                ),
            )
        )
        route = urlsplit(captured.url).path
        head = (captured.method, route, captured.status, captured.start_us, len(sent), len(got))
        for piece in (ascii(head).encode(), sent, got):
            self._content.update(piece)

    def _body(self, side: CapturedMessage) -> bytes:
        limits = self._limits
        body = side.plain_body(limits.max_body_mib * MIB)
        if len(body) > limits.max_body_mib * MIB:
            raise TooLarge(
                f"a body is larger than {limits.max_body_mib} MiB. PLAYHEAD_MAX_BODY_MIB raises"
                " the limit."
            )
        self._unpacked += len(body)
        if self._unpacked > self._most_unpacked:
            raise TooLarge(
                f"its bodies unpack to more than {self._most_unpacked // MIB:,} MiB, and over "
                f"{_GROWTH} times its size. PLAYHEAD_MAX_BODY_MIB raises the limit."
            )
        self._room -= len(body)
        if self._room < 0:
            raise too_large_to_import(limits)
        return body


def too_large_to_import(limits: Limits) -> TooLarge:
    return TooLarge(
        f"it holds more than {limits.max_import_mib:,} MiB. Split it, or raise "
        "PLAYHEAD_MAX_IMPORT_MIB."
    )


def _response(call: _Call, body: bytes, asked: Envelope) -> Response:
    captured = call.captured
    if captured.status is None:
        return Response(None, cut=captured.broken_by or "provider")
    headers = kept_headers(
        (name, value.partition("\n")[0]) for name, value in captured.response.headers.items()
    )
    if UPLOAD_URL in headers:
        headers[UPLOAD_URL] = addresses.path_below(call.base, headers[UPLOAD_URL])
    status = captured.status if 200 <= captured.status < 600 else 502
    cut: Literal["agent", "provider"] | None = None
    is_missing = not body and status == 200 and captured.method == "POST" and bool(asked.model)
    # A size may be that of a text before someone edited it, and a client may hang up at the end.
    if is_missing or captured.response.is_partial or captured.broken_by:
        is_stream = dialect_of(asked).framing.is_used_by(headers)
        if not (dialect_of(asked).answers.STREAM_END.search(body) if is_stream else _is_json(body)):
            cut = captured.broken_by
            if cut is None:
                raise ValueError(_lacks("answer"))
    # As one chunk, by which the store tells a stream.
    is_stream = dialect_of(asked).framing.is_used_by(headers) or asked.delivery != "whole"
    chunks = ((captured.duration_us // 1000, len(body)),) if is_stream and body else ()
    return Response(status, headers, body, chunks, cut)


def _lacks(what: str) -> str:
    return (
        f"the file lacks all or part of this model call's {what}. Capture it again with bodies "
        "kept in full"
    )


def _is_json(body: bytes) -> bool:
    try:
        parse(body)
    except ValueError:
        return False
    return True


def _vendor(base: str) -> str:
    parts = urlsplit(base)
    return vendor_at(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}/")


def _after_redirects(traffic: list[Captured]) -> Iterator[Captured]:
    """The gateway follows a redirect itself, and records the first request with the last answer."""
    sent_on: dict[str, Captured] = {}
    for each in traffic:
        first = sent_on.pop(each.url, each)
        location = each.response.headers.get("location")
        if location and each.status in (301, 302, 303, 307, 308):
            with suppress(ValueError):
                sent_on[urljoin(each.url, location)] = first
        elif first is each:
            yield each
        else:
            yield structs.replace(each, method=first.method, url=first.url, request=first.request)


def _could_be_recorded(call: Captured) -> bool:
    """Not a browser's preflight, page or image, a WebSocket or an SDK's telemetry."""
    try:
        parts = urlsplit(call.url)
    except ValueError:
        return False
    return (
        parts.scheme in ("http", "https")
        and call.method not in ("OPTIONS", "CONNECT")
        and call.status != 101
        and call.request.headers.get("sec-fetch-dest", "empty") == "empty"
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
