import zlib

import pytest

from playhead.model.encodings import decompress


@pytest.mark.parametrize("wbits", [15, -15], ids=["with-header", "bare"])
def test_deflate_is_read_whatever_it_starts_with(wbits):
    # The first two bytes of one bare stream in 31 pass a header's checksum.
    for body in (bytes([a, b, 63]) for a in range(32, 127) for b in range(32, 127)):
        assert decompress(zlib.compress(body, wbits=wbits), "deflate", 9) == body


def test_framed_snappy_packs_an_empty_export_as_nothing():
    assert decompress(b"", "x-snappy-framed", 9) == b""
