"""A body with thousands of credentials is masked whole, with a bounded number of slow hashes."""

import json
from urllib.parse import quote

import pytest

import playhead
from playhead.compare.tool_context import NOT_COMPARED
from playhead.secrets.masker import Masker
from tests.support.wire import chat, everything_stored, record, replaying, says, send

pytestmark = pytest.mark.timeout(60)


def accounts(count, word="hunter"):
    return [{"password": f"{word}{number}!x"} for number in range(count)]


@pytest.mark.parametrize("count", [2100, pytest.param(20_000, marks=pytest.mark.whole)])
def test_no_credential_of_a_large_table_is_stored(upstream, count):
    table = [
        {"password": f'zq7-{n}"é/%41' if n % 50 == 0 else f"zq7-Pass-{n}"} for n in range(count)
    ]
    elsewhere = f"Now {quote(table[-50]['password'])} and {table[-1]['password']}."
    upstream.script(says("Done"))
    record(asked := chat(json.dumps(table), elsewhere))

    assert b"zq7" not in everything_stored()
    with replaying():
        assert send(asked).text == "Done"


def test_a_very_long_key_is_not_stored(upstream):
    upstream.script(says("Done"))
    record(chat(json.dumps({"api_key": "zq7" + "Ab1" * 3000, "password": "zq7" + "Cd2" * 99})))
    assert b"zq7" not in everything_stored()


@pytest.mark.usefixtures("quick_hashes")
def test_an_agent_that_sends_many_passwords_replays(upstream):
    @playhead.tool
    def add_accounts(rows):
        return len(rows)

    with playhead.record("run"):
        add_accounts(accounts(40))
    assert b"hunter" not in everything_stored()
    with playhead.replay("run"):
        assert add_accounts(accounts(40)) == 40


@pytest.mark.whole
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
