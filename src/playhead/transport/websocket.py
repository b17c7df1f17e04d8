"""A WebSocket that is passed on unread, or refused. Those of the Responses API are model calls."""

import asyncio
import ssl
from contextlib import ExitStack
from functools import partial
from urllib.parse import SplitResult

from playhead.model.records import OutsideRequest
from playhead.secrets.sent_markers import Outgoing
from playhead.session.logins import Made
from playhead.transport.asgi import HANG_UP, Scope, Send
from playhead.transport.framing import head_of
from playhead.transport.gateway import Gateway
from playhead.transport.http_client import parse_url
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.playback import send_whole
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.provider_client import FAILURES
from playhead.transport.standing import standing
from playhead.transport.streams import Streams
from playhead.transport.unreadable import admit_unreadable, is_left_alone

_CAUSE = "Playhead records no WebSocket but that of the Responses API"
_NOT_FORWARDED = (b"host", b"proxy-authorization", b"proxy-connection")


def take_over(scope: Scope) -> Streams:
    return Streams.over(*scope["extensions"][TAKE_OVER]["take"]())


async def pass_or_refuse(
    app: Gateway, relay: OutsideRelay, url: SplitResult, is_model: bool, scope: Scope, send: Send
) -> None:
    origin, target, _ = parse_url(url.geturl())
    # The path may hold a key, as a webhook's does.
    name = f"{url.scheme.replace('http', 'ws')}://{origin.authority().decode()}"
    if refusal := admit_unreadable(app, origin, name, _CAUSE, is_model):
        await send_whole(refusal, send)
        return
    outgoing = Outgoing(b"", url.geturl(), scope["headers"])
    if not is_left_alone(app, origin, is_model) and app.outside.logins.are_needed_by(outgoing):
        asked = OutsideRequest("http", url.netloc, "CONNECT", name, writes=True)
        if denial := await app.outside.clear(Made(asked, outgoing, partial(relay.fetch, "GET"))):
            await send_whole(denial.response, send)
            return
        url, scope, _ = relay.filled(url, scope, b"")
        target = parse_url(url.geturl()).target
    lines = [line for line in scope["headers"] if line[0] not in _NOT_FORWARDED]
    try:
        line = b"%b %b HTTP/1.1" % (scope["method"].encode(), target)
        head = head_of(line, [(b"host", origin.authority()), *lines])
        host = await relay.client.open_streams(origin, relay.proxy_for(url.scheme, url.netloc))
    except ssl.SSLCertVerificationError as error:
        await send_whole(relay.distrust(origin, error), send)
        return
    except FAILURES:
        await send(HANG_UP)
        return
    with ExitStack() as stack:
        try:
            transport, early = scope["extensions"][TAKE_OVER]["take"]()
            agent = Streams.over(transport, early)
            if app.outside.is_idle and not is_left_alone(app, origin, is_model):
                stack.enter_context(standing.until_next_block(app, transport))
        except ConnectionError:
            host.close()
            return
        host.write(head)
        await asyncio.gather(agent.copy_to(host), host.copy_to(agent))
