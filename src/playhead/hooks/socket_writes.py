"""Shows `unhooked.py` what a client writes to a connection, before it leaves or TLS hides it.

Only what is written tells HTTP from another protocol, and from a check that a port is open. An
audit hook would see only `connect`, and halves the speed of such code as `copy.deepcopy`.

On Linux each such socket gets a flag that means nothing to it, and that another process can read.
One with no flag is native code's.
"""

from __future__ import annotations

import _socket
from errno import EINTR, ENOTCONN
from fcntl import F_GETFL, F_SETFL, fcntl
from functools import wraps
from weakref import WeakValueDictionary, ref

from playhead.hooks import SOCKET_MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from playhead.hooks.unhooked import Connection

    Ends = tuple[Any, str | bytes | None] | None
    """The socket, and with TLS the name that was asked for. None if that is not known yet."""

_TLS = 0x16
# How a request, TLS and SOCKS begin. Anything else is left alone without loading more.
_FIRST_BYTES = {*b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", _TLS, 4, 5}
_HEAD_BYTES = 16384
_RANDOM = slice(11, 43)
"""Of a TLS greeting."""

_connections: dict[ref[Any], Connection | None] = {}
"""By what is written to. None is left alone."""
_greeters: WeakValueDictionary[bytes, Any] = WeakValueDictionary()
"""TLS in memory knows no socket. Its greeting shows which one carries it."""


def wrap(module: Any) -> None:
    try:
        _watch_library(module)
    except AttributeError:
        return  # Another version must still import.


def _watch_library(module: Any) -> None:
    name = module.__name__
    if name == "socket":
        # A test tool may have put a class of its own in the module.
        kinds = (kind for kind in _socket.socket.__subclasses__() if kind.__module__ == name)
        kind: Any = [*kinds][-1]
        _watch(kind, "send sendall sendmsg", _plain)
        _mark_new(kind)
        if SOCKET_MARK:
            kind.connect, kind.connect_ex = map(_despite_signals, (kind.connect, kind.connect_ex))
    elif name == "trio":
        # It keeps the method of `socket` that it found as it was imported.
        _watch(module._socket._SocketType, "send", _plain, lambda link: link._sock)
    elif name == "gevent.socket":
        _watch(module.socket, "send sendall", _plain)
        _mark_new(module.socket)
    elif name in ("ssl", "gevent.ssl"):
        _watch(module.SSLSocket, "send write", lambda link: (link, link.server_hostname or ""))
        if name == "ssl":
            _watch_tls_in_memory(module)
    elif name == "OpenSSL.SSL":
        _watch_pyopenssl(module.Connection)
    else:
        _watch_uvloop(module.Loop)


def _mark_new(kind: Any) -> None:
    make = kind.__init__

    @wraps(make)
    def make_marked(self: Any, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        _mark_unless_unix(self)

    if SOCKET_MARK:
        kind.__init__ = make_marked


def _mark_unless_unix(link: Any) -> None:
    if SOCKET_MARK and getattr(link, "family", _socket.AF_UNIX) != _socket.AF_UNIX:
        _mark(link)


def _mark(link: Any) -> None:
    try:
        fcntl(link.fileno(), F_SETFL, fcntl(link.fileno(), F_GETFL) | SOCKET_MARK)
    except (OSError, ValueError, TypeError, AttributeError):
        return  # It is closed, or a test tool's stand-in.


def _despite_signals(connect: Any) -> Any:
    """A signal may end a `connect` that a filter holds. Python then takes it to have begun."""

    @wraps(connect)
    def connect_again(self: Any, *arguments: Any, **options: Any) -> Any:
        while True:
            before = _ends(self)
            try:
                error = connect(self, *arguments, **options)
            except InterruptedError:
                if before and _ends(self) == before:
                    continue
                raise
            if not (error in (None, 0, EINTR) and before and _ends(self) == before):
                return error

    return connect_again


def _ends(link: Any) -> Any:
    """What a `connect` that has begun would change. None for one that has a peer."""
    try:
        _socket.socket.getpeername(link)
    except OSError as error:
        return error.errno == ENOTCONN and [_socket.socket.getsockname(link)]
    except TypeError:
        return None
    return None


def _plain(link: Any) -> Ends:
    return link, None


def _watch(
    kind: Any,
    methods: str,
    ends_of: Callable[[Any], Ends],
    inner: Callable[[Any], Any] | None = None,
) -> None:
    def watched(write: Any) -> Any:
        takes_pieces = write.__name__ == "sendmsg"

        @wraps(write)
        def write_watched(self: Any, *arguments: Any, **options: Any) -> Any:
            writer = inner(self) if inner else self
            if _connections.get(ref(writer), True):
                data = arguments[0] if arguments else next(iter(options.values()), b"")
                if takes_pieces and arguments:
                    arguments = ([*data], *arguments[1:])
                    data = b"".join(map(_head_of, arguments[0][:64]))
                _show(writer, _head_of(data), ends_of)
            return write(self, *arguments, **options)

        return write_watched

    for name in methods.split():
        setattr(kind, name, watched(getattr(kind, name)))


def _head_of(data: Any) -> bytes:
    try:
        return bytes(memoryview(data).cast("B")[:_HEAD_BYTES])
    except TypeError:
        return b""


def _show(writer: Any, head: bytes, ends_of: Callable[[Any], Ends]) -> None:
    if not head:
        return
    connection = _connections.get(ref(writer))
    if connection is None:
        if (ends := ends_of(writer)) is None:
            return
        # It may be older than the hooks.
        _mark_unless_unix(ends[0])
        if head[0] in _FIRST_BYTES:
            from playhead.hooks.unhooked import connection_of

            connection = connection_of(*ends)
        _keep(writer, connection)
    if connection is None:
        return
    if head[0] == _TLS and (greeter := _greeters.pop(head[_RANDOM], None)):
        connection.begin_tls(head)
        _keep(greeter, connection)
        _keep(writer, None)
    elif not connection.admit(head):
        _keep(writer, None)


def _keep(writer: Any, connection: Connection | None) -> None:
    _connections[ref(writer, _connections.pop)] = connection


def _note_greeting(greeter: Any, sent: bytes) -> None:
    if len(sent) > _RANDOM.stop and (sent[0], sent[5]) == (_TLS, 1):
        _greeters[sent[_RANDOM]] = greeter


def _watch_tls_in_memory(ssl: Any) -> None:
    """As asyncio, AnyIO and Trio use it."""
    make, shake_hands = ssl.SSLContext.wrap_bio, ssl.SSLObject.do_handshake

    @wraps(make)
    def wrap_bio(self: Any, incoming: Any, outgoing: Any, *arguments: Any, **options: Any) -> Any:
        made = make(self, incoming, outgoing, *arguments, **options)
        made.playhead_outgoing = outgoing
        return made

    @wraps(shake_hands)
    def do_handshake(self: Any) -> None:
        try:
            shake_hands(self)
        finally:
            if outgoing := vars(self).pop("playhead_outgoing", None):
                outgoing.write(sent := outgoing.read())
                _note_greeting(self, sent)

    ssl.SSLContext.wrap_bio, ssl.SSLObject.do_handshake = wrap_bio, do_handshake
    _watch(ssl.SSLObject, "write", lambda _: None)


def _watch_pyopenssl(kind: Any) -> None:
    """Twisted uses it in memory."""
    read = kind.bio_read

    @wraps(read)
    def bio_read(self: Any, bufsiz: int) -> Any:
        _note_greeting(self, sent := read(self, bufsiz))
        return sent

    kind.bio_read = bio_read
    _watch(
        kind, "send sendall write", lambda t: t._socket and (t._socket, t.get_servername() or "")
    )


def _watch_uvloop(loop: Any) -> None:
    """Its transports are native and cannot be changed, so a client with no hook gets a stand-in."""
    from asyncio import Protocol

    class Transport:
        def __init__(self, native: Any) -> None:
            self.native = native

        def __getattr__(self, name: str) -> Any:
            return getattr(self.native, name)

        def write(self, data: Any) -> None:
            try:
                if _connections.get(ref(self), True):
                    _show(self, _head_of(data), ends_of)
            except ConnectionRefusedError:
                # No protocol expects an error here, and one in `connection_made` would hang.
                self.native.abort()
            else:
                self.native.write(data)

        def writelines(self, pieces: Any) -> None:
            self.write(b"".join(pieces))

    class Opening(Protocol):
        def __init__(self, protocol: Any) -> None:
            self.protocol = protocol

        def connection_made(self, transport: Any) -> None:
            self.transport = Transport(transport)
            transport.set_protocol(self.protocol)
            self.protocol.connection_made(self.transport)

    def ends_of(transport: Any) -> Ends:
        tls = transport.get_extra_info("ssl_object")
        return transport.get_extra_info("socket"), tls and (tls.server_hostname or "")

    connect, start = loop.create_connection, loop.start_tls

    @wraps(connect)
    async def create_connection(
        self: Any, protocol_factory: Any, *arguments: Any, **options: Any
    ) -> Any:
        from playhead.hooks.unhooked import is_ours

        factory = protocol_factory if is_ours() else lambda: Opening(protocol_factory())
        # Its socket cannot be marked until it has connected. A marked Unix one stands for it.
        _mark(sign := _socket.socket(_socket.AF_UNIX))
        try:
            transport, opened = await connect(self, factory, *arguments, **options)
            _mark(transport.get_extra_info("socket"))
        finally:
            sign.close()
        if isinstance(opened, Opening):
            return opened.transport, opened.protocol
        return transport, opened

    @wraps(start)
    async def start_tls(self: Any, transport: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(transport, Transport):
            return await start(self, transport, *arguments, **options)
        return Transport(await start(self, transport.native, *arguments, **options))

    loop.create_connection, loop.start_tls = create_connection, start_tls
