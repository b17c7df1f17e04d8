import re

import pytest

from tests.store.fixtures import HERE
from tests.support.wire import command


@pytest.mark.parametrize("mode", [-1, 2**53])
def test_a_file_mode_that_no_file_has_is_refused(tmp_path, mode):
    tape = (HERE / "format_3/restock.jsonl").read_text().replace("[33188,", f"[{mode},")
    (file := tmp_path / "odd.jsonl").write_text(re.sub(r'"check":"\w+"', '"check":null', tape))
    refused = command("diff", file, file)
    assert (refused.status, "the tape is damaged" in refused.err) == (1, True)
