"""What a client may change by sending a stored step again.

A recorder does so when it has learnt of a secret, and when a stream went on after its last event.
"""

import re
from typing import assert_never

from msgspec import structs

from playhead.model.records import Call, OutsideCall, Record, Response, Snapshot, ToolRun
from playhead.secrets.markers import without_number_quotes
from playhead.secrets.masker import MARKER_START
from playhead.tape_files.codec import Encoder

_MARKER = re.compile(re.escape(MARKER_START.encode()) + rb'[^]\s"]+\]')
_NO_ANSWER = Response(None)


def is_same_step(stored: Record, sent: Record) -> bool:
    """True if `sent` only hides parts of `stored` behind markers, or has more of its stream."""
    match stored:
        case Call():
            return isinstance(sent, Call) and _is_same_call(stored, sent)
        case ToolRun() | OutsideCall() | Snapshot():
            return _is_masked(Encoder().line(stored), Encoder().line(sent))
        case _:
            assert_never(stored)


def _is_same_call(stored: Call, sent: Call) -> bool:
    return (
        all(map(_is_masked, _questions(stored), _questions(sent)))
        and _is_same_answer(stored.response, sent.response)
        and _is_same_answer(
            stored.provider_response or _NO_ANSWER, sent.provider_response or _NO_ANSWER
        )
    )


def _questions(call: Call) -> list[bytes]:
    """Each request is written in full, since masking can change what a line refers to."""
    bare = structs.replace(call, response=_NO_ANSWER, provider_request=None, provider_response=None)
    return [
        Encoder().line(structs.replace(bare, request=request))
        for request in (call.request, call.provider_request or call.request)
    ]


def _is_same_answer(stored: Response, sent: Response) -> bool:
    if stored.status != sent.status or stored.headers.keys() != sent.headers.keys():
        return False
    headers = stored.headers.items()
    if not all(_is_masked(value.encode(), sent.headers[name].encode()) for name, value in headers):
        return False
    if stored.chunks:
        return bool(sent.chunks) and _is_same_stream(stored.body, sent.body)
    return stored.cut == sent.cut and not sent.chunks and _is_masked(stored.body, sent.body)


def _is_same_stream(stored: bytes, sent: bytes) -> bool:
    if sent.startswith(stored):
        return True
    # A secret that was split over events leaves a marker in the first, and nothing in the rest.
    old, new = stored.rstrip(b"\n").split(b"\n"), sent.split(b"\n")
    return (
        len(new) >= len(old)
        and any(_MARKER.search(b) for a, b in zip(old, new, strict=False) if a != b)
        and all(a == b or _is_shortened(a, b) for a, b in zip(old, new, strict=False))
    )


def _is_shortened(stored: bytes, sent: bytes) -> bool:
    left = iter(stored)
    return all(byte in left for byte in b"".join(_around_markers(sent)))


def _around_markers(sent: bytes) -> list[bytes]:
    return _MARKER.split(without_number_quotes(sent.decode("latin-1")).encode("latin-1"))


def _is_masked(stored: bytes, sent: bytes) -> bool:
    """True if they differ only where `sent` has a marker."""
    first, *rest = _around_markers(sent)
    if not rest:
        return stored == sent
    at = len(first)
    for piece in rest[:-1]:
        at = stored.find(piece, at)
        if at < 0:
            return False
        at += len(piece)
    return stored.startswith(first) and stored.endswith(rest[-1], at)
