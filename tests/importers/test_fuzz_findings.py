import json

import pytest

from tests.importers.files import OPENAI, entry, har, imported, records
from tests.support import spans
from tests.support.wire import command


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({"sent": {"content-type": "\ud800"}, "request": {"postData": {"text": "x"}}}, "'?'"),
        ({"url": f"{OPENAI}?a=\ud800"}, "?a=?"),
    ],
)
def test_half_a_surrogate_pair_does_not_stop_an_import(tmp_path, changes, kept):
    imported(har(tmp_path / "run.har", entry(**changes)))
    assert kept in str(records()[0]["request"])


def test_log_records_alone_are_not_reported_as_a_stored_run(tmp_path):
    of = spans.span(spans.trace_id(), 0, {})
    path = tmp_path / "logs.json"
    path.write_text(json.dumps(spans.logs(spans.event(of, 1, "gen_ai.user.message", content="q"))))
    printed = command("import", path)
    assert printed.status != 0
    assert "Log records need their spans" in printed.err
