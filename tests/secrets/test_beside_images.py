from base64 import b64encode
from random import Random

import pytest

from playhead.secrets.masker import Masker

KEY = "q7zk29xw41mv83np56rt"
ISSUED = "ghp_" + "aB3dE5gH7jK9" * 3


@pytest.mark.parametrize("shift", range(8))
def test_secrets_are_masked_in_a_line_that_is_mostly_an_image(shift):
    image = b64encode(Random(0).randbytes(30_000)).decode()
    line = f'["{" " * shift}{KEY}","{image}","a\\n{ISSUED}"]'
    masked = Masker({"SHOP_API_KEY": KEY}).mask_json(line.encode()).decode()
    assert (image in masked, KEY in masked, ISSUED in masked) == (True, False, False)
