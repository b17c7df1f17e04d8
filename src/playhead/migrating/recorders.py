"""Watches vcrpy and cassetter from inside a suite, and keeps them from recording.

Their loaded cassettes are read, not their files, so any serializer or persister works.
"""

import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from inspect import signature
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from playhead.hooks.routing import NO_CONNECTION, REFUSED
from playhead.importers.captured import Captured, CapturedMessage
from playhead.importers.vcr import read_interaction
from playhead.migrating.filtered import hidden_values, unfiltered
from playhead.migrating.observed import CassetteUse, Place
from playhead.providers.framing.event_stream import EVENT_STREAM
from playhead.providers.framing.ndjson import NDJSON

_NOT_THE_OPENER = re.compile(r"(vcr|cassetter|contextlib|wrapt|playhead)(\.|$)")
_ENCODING = re.compile(r"gzip|deflate|br|zstd", re.IGNORECASE)
_JSON_LINES = re.compile(rb"\{.*\}\r?\n\{")


class Recorders:
    def __init__(self, replace: Callable[[Any, str, Any], None]) -> None:
        """`replace` sets an attribute for as long as the suite runs."""
        self.test: str | None = None
        self.uses: list[CassetteUse] = []
        self.turns = count()
        self._open = 0
        if find_spec("vcr"):
            self._watch_vcrpy(replace)
        if find_spec("cassetter"):
            self._watch_cassetter(replace)

    def _opened(self, path: Any, recorded: list[Captured]) -> CassetteUse:
        frame = sys._getframe()
        while frame.f_back and _NOT_THE_OPENER.match(frame.f_globals.get("__name__", "")):
            frame = frame.f_back
        place = Place(os.path.abspath(frame.f_code.co_filename), frame.f_lineno)
        use = CassetteUse(os.path.abspath(path), self.test, place, unplayed=recorded)
        use.is_nested = self._open > 0
        self.uses.append(use)
        return use

    def _played(self, use: CassetteUse, *play: Any) -> None:
        use.spans_tests |= self.test != use.test
        use.played[next(self.turns)] = _as_played(use, *play)

    def _refused(self, use: CassetteUse, sent: Captured) -> None:
        """No cassette can hold a refused connection, but to a client this error is the same."""
        nothing = CapturedMessage({NO_CONNECTION: REFUSED})
        use.spans_tests |= self.test != use.test
        use.refused[next(self.turns)] = structs.replace(sent, status=None, response=nothing)

    def _watch_vcrpy(self, replace: Callable[[Any, str, Any], None]) -> None:
        from vcr.cassette import Cassette
        from vcr.cassette import CassetteContextDecorator as Block
        from vcr.errors import CannotOverwriteExistingCassetteException as Refusal
        from vcr.record_mode import RecordMode

        load, play, refuse = Cassette.load.__func__, Cassette.play_response, Refusal.__init__
        enter, leave = Block.__enter__, Block.__exit__
        harmless = {"record_mode": RecordMode.NONE, "drop_unused_requests": False}

        def watched_load(cls: type, /, **settings: Any) -> Any:
            cassette = load(cls, **{name: harmless.get(name, v) for name, v in settings.items()})
            recorded = [_from_vcrpy(str(at), *pair) for at, pair in enumerate(cassette.data)]
            use = self._opened(settings["path"], recorded)
            use.is_injected = cassette.inject
            cassette.playhead_refused = partial(self._refused, use)
            cassette.playhead_played = partial(self._played, use, recorded)
            return cassette

        def watched_play(cassette: Any, request: Any) -> Any:
            response = play(cassette, request)
            if played := getattr(cassette, "playhead_played", None):
                at = next(at for at, each in enumerate(cassette.responses) if each is response)
                filtered = cassette.filter_request(request)
                played(at, _from_vcrpy("", request, response), _from_vcrpy("", filtered, response))
            return response

        def watched_refuse(error: Any, *arguments: Any, **named: Any) -> None:
            refuse(error, *arguments, **named)
            if refused := getattr(error.cassette, "playhead_refused", None):
                refused(_from_vcrpy("", error.failed_request, {"status": 502, "body": b""}))

        def watched_enter(block: Any) -> Any:
            cassette = enter(block)
            self._open += 1
            return cassette

        def watched_leave(block: Any, *error: Any) -> Any:
            self._open -= 1
            return leave(block, *error)

        replace(Block, "__enter__", watched_enter)
        replace(Block, "__exit__", watched_leave)
        replace(Refusal, "__init__", watched_refuse)
        replace(Cassette, "load", classmethod(watched_load))
        replace(Cassette, "play_response", watched_play)

    def _watch_cassetter(self, replace: Callable[[Any, str, Any], None]) -> None:
        from cassetter import Cassette, RecordMode
        from cassetter._core import (
            HttpInteraction,
            HttpRequest,
            HttpResponse,
            process_body,
            scrub_interaction,
        )
        from cassetter.compare import body_to_bytes

        create, load, match = Cassette.__init__, Cassette.load, Cassette.match
        note = Cassette.note_sent_request
        harmless: dict[str, Any] = {"record_mode": RecordMode.NONE, "max_age": None}
        # A request as it was before the suite's hook, which runs between these two methods.
        unhooked: ContextVar[Any] = ContextVar("unhooked", default=None)

        def read(place: str, method: str, uri: str, headers: Any, body: Any, got: Any) -> Captured:
            answer = {"status": got.status, "headers": got.headers, "body": body_to_bytes(got.body)}
            request = {"method": method, "uri": uri, "headers": headers, "body": body}
            return repaired(read_interaction(place, {"request": request, "response": answer}))

        def watched_create(cassette: Any, *arguments: Any, **settings: Any) -> None:
            create(cassette, *arguments, **settings | harmless)

        def watched_load(cassette: Any) -> None:
            load(cassette)
            pairs = [(each.request, each.response) for each in cassette.interactions]
            recorded = [
                read(
                    str(at), asked.method, asked.uri, asked.headers, body_to_bytes(asked.body), got
                )
                for at, (asked, got) in enumerate(pairs)
            ]
            use = self._opened(cassette.path, recorded)
            cassette.playhead_played = partial(self._played, use, recorded)

        def watched_note(cassette: Any, method: str, uri: str, headers: Any, body: Any) -> None:
            note(cassette, method, uri, headers, body)
            unhooked.set((method, uri, deepcopy(headers), body))

        def watched_match(cassette: Any, *arguments: Any, **named: Any) -> Any:
            at, response = match(cassette, *arguments, **named)
            _, method, uri, headers, body = (
                signature(match).bind(cassette, *arguments, **named).args
            )
            first: tuple[str, str, Any, Any] = unhooked.get() or (method, uri, headers, body)
            sent = read("", *first, response)
            unhooked.set(None)
            parsed = process_body(body or b"", sent.request.content_type or None)
            probe = HttpInteraction(HttpRequest(method, uri, headers, parsed), HttpResponse(0), "")
            kept = scrub_interaction(probe, cassette._security_config).request
            if (scrubbed := body_to_bytes(kept.body)) != body_to_bytes(parsed):
                body = scrubbed
            cassette.playhead_played(at, sent, read("", method, kept.uri, headers, body, response))
            return at, response

        replace(Cassette, "__init__", watched_create)
        replace(Cassette, "load", watched_load)
        replace(Cassette, "note_sent_request", watched_note)
        replace(Cassette, "match", watched_match)


def _from_vcrpy(place: str, request: Any, response: Any) -> Captured:
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
    elif hasattr(body, "__next__"):
        body = list(body)
    elif isinstance(body, bytearray):
        body = bytes(body)
    elif not isinstance(body, str | bytes | list | dict):
        # Such as a form of aiohttp, which is encoded only on its way out.
        body = None
    asked = {
        "method": request.method,
        "uri": str(request.uri),
        "headers": dict(request.headers),
        "body": body,
    }
    response = {**response, "headers": dict(response.get("headers") or {})}
    return repaired(read_interaction(place, {"request": asked, "response": response}))


def repaired(call: Captured) -> Captured:
    """Some suites blank every header, also those that say how to read the answer."""
    headers, body = call.response.headers, call.response.body
    if not _ENCODING.match(headers.get("content-encoding", "gzip")):
        headers["content-encoding"] = "gzip" if body.startswith(b"\x1f\x8b") else ""
    if "/" not in headers.get("content-type", ""):
        start = _start_of(call.response)
        if start.startswith((b"data:", b"event:")):
            headers["content-type"] = "text/event-stream"
        elif b":event-type" in start:
            headers["content-type"] = EVENT_STREAM.content_type
        elif _JSON_LINES.match(start):
            headers["content-type"] = NDJSON.content_type
        elif start.startswith((b"{", b"[")):
            headers["content-type"] = "application/json"
    return call


def _start_of(message: CapturedMessage) -> bytes:
    try:
        return message.plain_body(1024)[:1024].lstrip()
    except ValueError:
        return b""


def _as_played(
    use: CassetteUse, recorded: list[Captured], at: int, sent: Captured, filtered: Captured
) -> Captured:
    """The question stays the recorded one, so that a stale answer is found out.

    Only what the suite's own filters took from the cassette comes from the request as it was sent.
    """
    old = recorded[at]
    body, url = old.request.body, sent.url
    if filtered.request.body != sent.request.body:
        body = unfiltered(body, sent.request.body, filtered.request.body)
        use.was_filtered |= body != old.request.body
    use.hidden |= hidden_values(sent, filtered)
    if old.url != filtered.url and "://" in old.url:
        origin = urlsplit(sent.url)
        url = urlsplit(old.url)._replace(scheme=origin.scheme, netloc=origin.netloc).geturl()
    headers = dict(sent.request.headers)
    # A form's boundary is in its type.
    if body != sent.request.body and "/" in old.request.content_type:
        headers["content-type"] = old.request.content_type
    use.unplayed = [each for each in use.unplayed if each is not old]
    return structs.replace(old, url=url, request=CapturedMessage(headers, body))
