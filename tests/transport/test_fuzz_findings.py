import zlib

import pytest

from fuzz.transports import replayed_mcp
from playhead.model.encodings import decompress
from playhead.model.values import parse


@pytest.mark.parametrize("wbits", [15, -15], ids=["with-header", "bare"])
def test_deflate_is_read_whatever_it_starts_with(wbits):
    # The first two bytes of one bare stream in 31 pass a header's checksum.
    for body in (bytes([a, b, 63]) for a in range(32, 127) for b in range(32, 127)):
        assert decompress(zlib.compress(body, wbits=wbits), "deflate", 9) == body


def test_framed_snappy_packs_an_empty_export_as_nothing():
    assert decompress(b"", "x-snappy-framed", 9) == b""


def test_a_capital_u_is_no_escape_beside_half_a_pair():
    with pytest.raises(ValueError, match="escape"):
        parse(rb'["\Ud800", "\ud800"]')


def test_a_notification_that_is_too_deep_once_stored_fails_only_its_call():
    deep = b"[" * 198 + b"]" * 198
    lines = [
        b'c{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"a"}}',
        b's{"jsonrpc":"2.0","method":"notifications/message","params":{"data":%b}}' % deep,
        b's{"jsonrpc":"2.0","id":3,"result":{}}',
    ]
    assert b"cannot be read" in b"".join(replayed_mcp(b"\n".join(lines)))
