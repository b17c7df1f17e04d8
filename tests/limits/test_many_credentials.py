"""A body with thousands of credentials costs a bounded number of slow hashes."""

import json
import re

import pytest

import playhead
from playhead.compare.tool_context import NOT_COMPARED
from playhead.secrets.masker import Masker
from tests.support.wire import chat, everything_stored, says, send

pytestmark = pytest.mark.timeout(60)

CHECKED = re.compile(r"\[playhead-secret:found\.password:[0-9a-f]{8}\]")


def accounts(count, word="hunter"):
    return [{"password": f"{word}{number}!x"} for number in range(count)]


def hidden(masker, body):
    return [each["password"] for each in masker.hide_credentials(body)]


def test_only_the_first_values_get_a_check_and_no_marker_matches_a_wrong_value():
    masker, body = Masker({}), accounts(3000)
    markers = hidden(masker, body)
    assert [bool(CHECKED.fullmatch(each)) for each in markers] == [True] * 32 + [False] * 2968
    assert len(set(markers)) == 3000
    assert hidden(masker, body) == markers
    # The same values are masked alike in other text, long or short.
    for count in (40, 3000):
        masked = json.loads(masker.mask_json(json.dumps(body[-count:]).encode()))
        assert [each["password"] for each in masked] == markers[-count:]

    replaying = Masker({"PASSWORD": "another-1!x"})
    assert replaying.matches(markers[0], "hunter0!x")
    for wrong in ("hunter0!x", "another-1!x", markers[-2], "[playhead-secret:found.password]"):
        assert not replaying.matches(markers[-1], wrong)

    # A later body with a few credentials is checked again, and the rest differ between maskers.
    later = hidden(masker, accounts(5, "later"))
    assert [bool(CHECKED.fullmatch(each)) for each in later] == [True] * 4 + [False]
    assert hidden(Masker({}), accounts(33, "other"))[32] != markers[32]


def test_a_run_whose_tool_returns_many_passwords_replays(upstream):
    @playhead.tool
    def list_accounts():
        return accounts(300)

    upstream.script(says("Done"))
    with playhead.record("run"):
        send(chat(json.dumps(list_accounts())))
    assert b"hunter" not in everything_stored()
    with pytest.warns(UserWarning, match=r"hold: found\.password\. "), playhead.replay("run"):
        assert send(chat(json.dumps(list_accounts()))).text == "Done"


def test_a_value_that_is_not_compared_is_no_credential():
    masker = Masker({})
    body = {"password": NOT_COMPARED, "cookies": {"id": NOT_COMPARED}, "token": [NOT_COMPARED]}
    assert masker.hide_credentials(body) == body
    assert masker.mask_text(NOT_COMPARED) == NOT_COMPARED
