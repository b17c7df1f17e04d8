"""Turns captured HTTP traffic into the run that the gateway would have recorded."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter
from typing import Literal, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from uuid import UUID

from msgspec import structs
from xxhash import xxh3_128

from playhead.importers.captured import Captured, CapturedMessage, UnreadableFile
from playhead.importers.outside_calls import is_outside_call, stored_call
from playhead.model.errors import TooLarge
from playhead.model.figures import count
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.records import Call, Envelope, OutsideCall, Record, Response, renumbered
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
from playhead.transport.mcp_captured import CapturedMcp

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
    """A file holds nothing that a run would."""


class _Call(NamedTuple):
    captured: Captured
    upstream: str
    base: str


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
        calls, others = self._sorted(traffic)
        no_model = (
            f"it has {count(len(traffic), 'HTTP call')}, and none to a model provider. If yours"
            " has an unusual address, name it with --upstream VARIABLE=URL."
        )
        if not calls and not others:
            raise NoModelCall(no_model)
        self._limits.check_steps(len(calls) + len(others))
        builder = _Builder(self._limits, traffic, calls, others, file_bytes)
        found = dict(_credentials(traffic))
        for call in calls:
            try:
                found |= builder.add(call).request.envelope.credentials
            except ValueError as error:
                raise UnreadableFile(f"{call.captured.place}: {error}.") from error
        masker = Masker(self._secrets)
        for secret, source in found.items():
            masker.learn(source, secret)
        lacking = []
        for other in others:
            try:
                builder.add_outside(other, masker)
            except ValueError:
                lacking.append(other.place)
        remarks = [] if calls else [no_model]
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

    def _sorted(self, traffic: list[Captured]) -> tuple[list[_Call], list[Captured]]:
        """The model calls, and the outside calls."""
        wanted = [each for each in _after_redirects(traffic) if _could_be_recorded(each[0])]
        roots = [self._root(each) for each, _ in wanted]
        known = dict.fromkeys(filter(None, roots))
        calls, taken = [], set()
        for (each, places), root in zip(wanted, roots, strict=True):
            if root := root or next((it for it in known if _is_under(it[1], each.url)), None):
                calls.append(_Call(each, *root))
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


class _Builder:
    def __init__(
        self,
        limits: Limits,
        traffic: list[Captured],
        calls: list[_Call],
        others: list[Captured],
        file_bytes: int,
    ) -> None:
        self.records: list[Record] = []
        self._orders = {each.place: order for order, each in enumerate(traffic)}
        # A cassette's only clock is each answer's date, which a cache may have kept for long.
        timed = [each for each in others if each.duration_us or not calls]
        kept = sorted([*(call.captured for call in calls), *timed], key=self._order_of)
        self.start_us = next((each.start_us for each in kept if 0 < each.start_us < _LATEST_US), 0)
        self._has_model_calls = bool(calls)
        self._limits = limits
        self._room = limits.max_import_mib * MIB
        self._unpacked = 0
        self._most_unpacked = max(2 * limits.max_body_mib * MIB, _GROWTH * file_bytes)
        self._most_values = limits.for_batch(2 * file_bytes)
        self._reader = RequestReader(ParseCache(), limits=limits)
        self._content = xxh3_128()
        self._mcp = CapturedMcp()

    @property
    def in_order(self) -> list[Record]:
        """A server's clock may step back, and a call's place in the file must not."""
        records = sorted(self.records, key=attrgetter("order"))
        starts = accumulate((record.start_us for record in records), max)
        return [structs.replace(r, start_us=s) for r, s in zip(records, starts, strict=True)]

    @property
    def trace_id(self) -> str:
        """From the calls alone, so that the file's name, layout and headers do not change it."""
        number = UUID(bytes=self._content.digest(), version=4).int
        # Version 8 is for ids that an application derives in its own way.
        return str(UUID(int=number ^ (4 ^ 8) << 76))

    def add(self, call: _Call) -> Call:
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
        record = Call(
            order=self._order_of(captured),
            start_us=self._start_of(captured),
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
        self.records.append(record)
        self._identify(captured, urlsplit(captured.url).path, sent, got)
        return record

    def add_outside(self, captured: Captured, masker: Masker) -> None:
        """Raises ValueError if the file does not hold all of it."""
        most = self._limits.max_download_mib * MIB
        sent, got = self._body(captured.request), captured.response.plain_body(most)
        self._count(got)
        is_too_large = len(got) > most
        for body in (sent, b"" if is_too_large else got):
            if body.lstrip()[:1] in b"{[":
                check_values(body, self._most_values)
        is_whole = is_too_large or captured.broken_by or captured.method == "HEAD"
        if (captured.request.is_partial and not _is_json(sent)) or (
            captured.response.is_partial and not (is_whole or _is_json(got))
        ):
            raise ValueError("the file lacks a body")
        stored = stored_call(captured, sent, b"" if is_too_large else got, masker, self._mcp)
        if stored is None:
            return
        self.records.append(
            OutsideCall(
                order=self._order_of(captured),
                start_us=self._start_of(captured),
                duration_us=captured.duration_us,
                request=stored[0],
                response=stored[1],
                fate="too_large" if is_too_large else "answered",
            )
        )
        # An erased run is known by its id, so that comes from the model calls where there are any.
        if not self._has_model_calls:
            self._identify(captured, captured.url, sent, got)

    def _order_of(self, captured: Captured) -> int:
        return self._orders[captured.place]

    def _start_of(self, captured: Captured) -> int:
        start_us = captured.start_us - self.start_us if captured.start_us < _LATEST_US else 0
        return min(max(start_us, 0), 2**53)

    def _identify(self, captured: Captured, route: str, sent: bytes, got: bytes) -> None:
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
        self._count(body)
        return body

    def _count(self, body: bytes) -> None:
        self._unpacked += len(body)
        if self._unpacked > self._most_unpacked:
            raise TooLarge(
                f"its bodies unpack to more than {self._most_unpacked // MIB:,} MiB, and over "
                f"{_GROWTH} times its size. PLAYHEAD_MAX_BODY_MIB raises the limit."
            )
        self._room -= len(body)
        if self._room < 0:
            raise too_large_to_import(self._limits)


def too_large_to_import(limits: Limits) -> TooLarge:
    return TooLarge(
        f"it holds more than {limits.max_import_mib:,} MiB. Split it, or raise "
        "PLAYHEAD_MAX_IMPORT_MIB."
    )


def _response(call: _Call, body: bytes, asked: Envelope) -> Response:
    captured = call.captured
    if captured.status is None:
        return captured.failure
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
