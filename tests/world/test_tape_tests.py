"""Outside calls under `playhead test`, `accept` and `doctor`."""

import json

import pytest
import requests
from msgspec import structs

import playhead
from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.tape_files.files import read_tape
from playhead.tape_files.stable import write_stable_tape
from tests.support.wire import command

REFUND = "call('/refund', {'cents': 500}) and 'done'"


@pytest.mark.whole
def test_a_changed_or_missing_write_fails_until_it_is_updated(agent, shop):
    agent("record", "--name", "run", tool=REFUND)

    changed = agent("test", "run", tool=REFUND.replace("500", "900"))
    assert changed.returncode == 3
    assert f"an outside call differs at body.cents: POST {shop.url}/refund" in changed.stdout
    assert "answered from the tapes, or refused. Not held back: what" in changed.stderr
    assert command("accept").status == 2

    missing = agent("test", "run", "--json", tool="'done'")
    assert missing.returncode == 3
    (cause,) = json.loads(missing.stdout)["causes"]
    assert cause["title"] == f"act never made its recorded write: POST {shop.url}/refund"
    assert agent("test", "run", "--results", "recorded", tool="'done'").returncode == 0

    new_write = agent("test", "run", "--update", tool=REFUND.replace("500", "900"))
    assert (new_write.returncode, "allow-writes" in new_write.stdout) == (1, True), new_write.stdout
    assert "--update sends any other" in agent("test", "run", "--update", tool="'done'").stderr
    after = agent("test", "run", tool="'done'", before="call('/news')")
    assert (after.returncode, f"refused GET {shop.url}/news" in after.stdout) == (0, True)
    assert len(shop.visits) == 1


@pytest.mark.whole
def test_the_error_of_a_refused_call_is_not_accepted_into_a_prompt(agent):
    before = "os.environ.update(QUESTION=call('/prompt'))"
    agent("record", "--name", "run", tool="1", before=before)
    failed = agent("test", "run", tool="1", before=before.replace("/prompt", "/other"))
    assert (failed.returncode, command("accept").status) == (3, 2)


@pytest.mark.whole
def test_doctor_finds_a_value_that_varies_in_an_outside_call(agent, shop):
    tool = "call('/refund', {'key': str(__import__('uuid').uuid4())})"
    agent("record", "--name", "run", tool=tool)
    doctor = agent("doctor", "run", tool=tool)
    assert (doctor.returncode, 'volatile = ["uuid"]' in doctor.stdout) == (0, True), doctor.stdout
    assert len(shop.visits) == 1


def test_a_denied_call_whose_answer_was_edited_is_still_denied(tmp_path, shop):
    request = OutsideRequest("http", shop.host, "GET", f"{shop.url}/")
    call = OutsideCall(
        order=0,
        start_us=0,
        duration_us=9,
        request=request,
        response=Response(403, {}, b"No."),
        fate="refused",
    )
    path, info = tmp_path / "a.jsonl", structs.replace(new_run("a"), captures_outside=True)
    write_stable_tape(Tape(info, [call]), None, path)
    with playhead.replay(path):
        assert requests.get(shop.url).text == "No."
    assert shop.visits == []


def test_a_new_date_alone_does_not_rewrite_a_tape(tmp_path):
    def writes(**headers):
        request = OutsideRequest("http", "shop.test", "GET", "https://shop.test/")
        response = Response(200, headers)
        call = OutsideCall(order=0, start_us=0, duration_us=9, request=request, response=response)
        path, info = tmp_path / "a.jsonl", structs.replace(new_run("a"), captures_outside=True)
        previous = read_tape(path, ParseCache()) if path.exists() else None
        return write_stable_tape(Tape(info, [call]), previous, path)

    assert writes(date="Monday", link="a")
    assert not writes(date="Tuesday", link="a")
    assert writes(date="Tuesday", link="b")
