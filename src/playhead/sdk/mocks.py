"""Working beside the libraries that mock HTTP. They see a call first, and with its own URL."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

from playhead import hooks
from playhead.hooks import routing


def without_vcr() -> AbstractContextManager[object]:
    """An open cassette replaces the classes that the hooks must wrap."""
    patch = sys.modules.get("vcr.patch")
    return patch.force_reset() if patch else nullcontext()


def is_respx_open() -> bool:
    """It mocks below the hook, so it sees no call that is answered in memory."""
    mocks = sys.modules.get("respx.mocks")
    return bool(mocks and mocks.HTTPCoreMocker.routers)


def follow_mocks(is_for_tape: Callable[[str, str, dict[str, str]], bool]) -> None:
    hooks.when_imported("vcr.cassette", lambda module: _wrap_cassette(module, is_for_tape))
    hooks.when_imported("vcr.stubs", _wrap_vcr_connection)
    hooks.when_imported("respx.mocks", _wrap_respx)


def _wrap_cassette(module: Any, is_for_tape: Callable[[str, str, dict[str, str]], bool]) -> None:
    """A cassette would answer any prompt, so it leaves model calls to the tape."""
    name = "_before_record_request"

    def get_filter(cassette: Any) -> Any:
        keep = vars(cassette)[name]
        # What the file holds goes through this filter too, and would be lost with the next save.
        if vars(cassette).get("playhead_is_loading"):
            return keep
        return lambda request: (
            None
            if is_for_tape(request.method, request.uri, routing.lower_case(request.headers.items()))
            else keep(request)
        )

    load = module.Cassette._load

    @wraps(load)
    def load_whole(self: Any) -> None:
        self.playhead_is_loading = True
        load(self)
        self.playhead_is_loading = False

    module.Cassette._load = load_whole
    # A property, because a cassette may be open already.
    setattr(module.Cassette, name, property(get_filter, lambda c, f: vars(c).update({name: f})))


def _wrap_vcr_connection(module: Any) -> None:
    """What vcrpy lets through goes by a connection that urllib3's hook has not seen."""
    connection = module.VCRConnection
    connect, get = connection.connect, connection.getresponse

    @wraps(connect)
    def connect_late(self: Any, *arguments: Any, **options: Any) -> Any:
        # The request may not be for this host. If it is, sending it connects.
        return None if routing.session_url() else connect(self, *arguments, **options)

    @wraps(get)
    def getresponse(self: Any, *arguments: Any, **options: Any) -> Any:
        self.real_connection.playhead_is_unrouted = True
        return get(self, *arguments, **options)

    connection.connect, connection.getresponse = connect_late, getresponse


def _wrap_respx(module: Any) -> None:
    convert = module.HTTPCoreMocker.to_httpx_request

    def to_httpx_request(**options: Any) -> Any:
        request = convert(**options)
        if asked := options["request"].extensions.get(routing.ASKED):
            request.url, request.headers = asked.url, asked.headers
        return request

    module.HTTPCoreMocker.to_httpx_request = staticmethod(to_httpx_request)
