"""What a store does, on SQLite and on PostgreSQL."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from uuid import uuid4

import pytest
from sqlalchemy import event, select

from playhead.model.errors import ApiError, NameTaken, RunErased, RunNotFound, TooLarge
from playhead.model.limits import MIB, Limits
from playhead.model.runs import RunInfo
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.replaying.events import Began
from playhead.store import schema
from playhead.store.database import Database
from playhead.store.keys import Keys, key_digest
from playhead.store.rate_limits import take_request
from playhead.store.replays import ReplayRow, Replays
from playhead.store.runs import OpenRun, Runs
from playhead.tape_files.files import parse_tape
from tests.support.postgres import DATABASES, empty_store
from tests.support.wire import chat


@pytest.fixture(params=DATABASES)
def location(request, tmp_path):
    with empty_store(request.param, tmp_path) as location:
        yield location


@pytest.fixture
def database(location):
    with closing(Database(location, create=True)) as database:
        yield database


@pytest.fixture
def runs(database):
    return Runs(database)


def line(number, question):
    request = {"upstream": "openai", "path": "/chat/completions"}
    request["messages"] = chat(question)["messages"]
    response = {"status": 200, "json": {"choices": []}}
    return encode({"n": number, "time_us": [number, 1], "request": request, "response": response})


def tape(name, *questions, parent=None):
    header = {"playhead": 1, "records": len(questions), "run": name, "trace_id": uuid4()}
    header |= {"start_ns": 1, "outcome": "success"}
    if parent:
        header["fork"] = {"id": "fork", "parent": parent.info.run, "step": 0, "live_after": 0}
        header["fork"]["ancestors"] = [[parent.info.run, parent.info.trace_id]]
    lines = [line(number, question) for number, question in enumerate(questions)]
    return parse_tape(b"\n".join([encode(header), *lines]), name, ParseCache())


def names(runs, words=""):
    return [each.run for each in runs.page(words).runs]


def hold(replays, database, project="a", seconds=100, mib=0, reads_pk=None):
    expires_ns = time.time_ns() + seconds * 10**9
    row = ReplayRow(uuid4().hex, project, "live", expires_ns, reads_pk, None, mib * MIB, 1, b"")
    with database.alone() as connection:
        replays.insert(connection, row)
    return replays.find(row.id)


def overlap(database, statement, first, second):
    """Run `second` while `first` is paused after `statement`, or as soon as it is let in."""
    with ThreadPoolExecutor(1) as pool:
        started = []

        def pause(connection, cursor, text, *_):
            if text.startswith(statement) and not started:
                started.append(None)
                started[0] = pool.submit(second)
                wait(started, timeout=0.3)

        event.listen(database.engine, "after_cursor_execute", pause)
        first()
        return started[0].result()


def test_many_open_an_empty_store_at_once(location):
    def first_key(_):
        with closing(Database(location, create=True)) as database:
            return Keys(database).create_first()

    with ThreadPoolExecutor(6) as pool:
        assert len(list(filter(None, pool.map(first_key, range(6))))) == 1


def test_a_store_that_appears_while_it_is_opened_is_writable(tmp_path, monkeypatch):
    access, file = os.access, tmp_path / "store.db"

    def then_created(path, mode):
        answer = access(path, mode)
        if path == file:
            file.touch()
        return answer

    monkeypatch.setattr(os, "access", then_created)
    with closing(Database(str(tmp_path), create=True)) as database:
        assert Keys(database).create_first()


def test_a_name_belongs_to_one_run_of_a_project(database, runs):
    runs.add(tape("run", "a", "b"))
    Runs(database, "other").add(tape("run", "c"))
    with pytest.raises(NameTaken):
        runs.add(tape("run"))
    assert len(runs.load("run", ParseCache()).steps) == 2
    runs.remove("run")
    with pytest.raises(RunNotFound):
        runs.load("run", ParseCache())
    assert names(Runs(database, "other")) == ["run"]


def test_search(runs):
    runs.add(tape("plain", "Refund order_1234, O'Brien"))
    runs.add(tape("scripts", "Straße 東京の天気 \x00"))
    runs.add(tape("long", " ".join(f"w{number}x" for number in range(12_000))))
    queries = {
        "REFUND": ["plain"],
        "ref 1234": ["plain"],
        "o'brien": ["plain"],
        "refund strasse": [],
        "strasse": ["scripts"],
        "天気": ["scripts"],
        "w0x w9999x": ["long"],
        "* & | ! :": [],
        "refund OR NOT": [],
    }
    assert {query: names(runs, query) for query in queries} == queries


def test_a_key_is_stored_as_a_digest(database):
    keys = Keys(database)
    secret = keys.create("shop", "read")
    with database.begin() as connection:
        assert secret[14:] not in repr(connection.execute(select(schema.keys)).all())
    assert keys.find(key_digest(secret)).revoked_ns is None
    keys.revoke(secret)
    assert keys.find(key_digest(secret)).revoked_ns
    assert keys.create_first() is None


def test_a_refused_request_counts_against_no_bucket(database):
    take_request(database, {"key a": 1, "project": 2})
    with pytest.raises(ApiError) as raised:
        take_request(database, {"key a": 1, "project": 2})
    assert raised.value.retry_after in range(55, 61)
    take_request(database, {"key b": 1, "project": 2})


@pytest.mark.parametrize(
    ("limit", "project", "mib", "seconds"),
    [
        ({"project_replays": 2}, "a", 0, 100),
        ({"project_replays": 2}, "b", 0, None),
        ({"server_replays": 2}, "b", 0, 100),
        ({"project_replay_mib": 8}, "a", 1, 100),
        ({"project_replay_mib": 8}, "a", 5, 200),
        ({"project_replay_mib": 8}, "b", 5, None),
        ({"server_replay_mib": 8}, "b", 5, 200),
        pytest.param({"project_replay_mib": 8}, "a", 4, None, id="a-shared-tape-counts-once"),
    ],
)
def test_retry_after_is_when_there_will_be_room(database, limit, project, mib, seconds):
    replays = Replays(database, Limits(**limit))
    hold(replays, database, seconds=-1, mib=7)
    hold(replays, database, seconds=100, mib=3)
    hold(replays, database, seconds=200, mib=4)
    if seconds is None:
        hold(replays, database, project, mib=mib)
        return
    with pytest.raises(ApiError) as raised:
        hold(replays, database, project, mib=mib)
    assert raised.value.type == "replay_limit"
    assert seconds - 5 < raised.value.retry_after <= seconds


def test_a_replay_that_could_never_fit_is_not_told_to_wait(database):
    with pytest.raises(TooLarge, match="PLAYHEAD_PROJECT_REPLAY_MIB"):
        hold(Replays(database, Limits()), database, mib=65)


def test_a_sweep_takes_only_what_has_expired(database):
    replays = Replays(database, Limits())
    old, new = hold(replays, database, seconds=-1), hold(replays, database)
    assert (replays.sweep(), replays.find(old.id)) == ({new.id}, None)


def test_erasures_can_overlap(runs):
    def add_and_erase(name):
        runs.add(tape(name, "a"))
        return runs.erase_run(name)

    many = [f"run-{number}" for number in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(add_and_erase, many)) == [[name] for name in many]


def test_no_event_outlives_the_removal_of_its_run(database, runs):
    runs.add(tape("run", "a"))
    replays, key_id = Replays(database, Limits()), Keys(database).create("a", "read")[:13]
    row = hold(replays, database, reads_pk=runs.find("run").pk)

    def claim():
        return replays.claim(row.pk, 0, Began(), key_id, may_wait=True)

    assert [claim(), claim()] == [True, False]
    late = overlap(
        database,
        "DELETE FROM replay_events",
        lambda: runs.remove("run"),
        lambda: replays.claim(row.pk, 1, Began(), key_id, may_wait=True),
    )
    assert (late, replays.news(row.pk, 0, key_id)) == (False, ("erased", True, []))


def test_a_fork_added_during_an_erasure_does_not_escape_it(database, runs):
    parent = tape("parent", "a")
    runs.add(parent)
    fork = tape("fork", "a", parent=parent)
    with pytest.raises(RunErased):
        overlap(
            database, "DELETE FROM runs", lambda: runs.erase_run("parent"), lambda: runs.add(fork)
        )
    assert names(runs) == []


def test_an_erasure_waits_for_a_fork_that_is_being_added(database, runs):
    parent = tape("parent", "a")
    runs.add(parent)
    fork = tape("fork", "a", parent=parent)
    erased = overlap(
        database, "SELECT erased", lambda: runs.add(fork), lambda: runs.erase_run("parent")
    )
    assert (erased, names(runs)) == (["parent", "fork"], [])


@pytest.mark.parametrize("statement", ["INSERT INTO records", "UPDATE runs"])
def test_a_step_written_while_its_run_ends_is_counted(database, runs, statement):
    runs.begin(RunInfo("run", str(uuid4()), 1))
    found = runs.find("run")
    writer = OpenRun(runs, found.pk, segment=7)
    overlap(
        database,
        statement,
        lambda: writer.write({0: line(0, "late")}, 0),
        lambda: runs.end(found, "success"),
    )
    assert [each.steps for each in runs.page().runs] == [1]


def test_a_step_written_while_its_run_is_summarised_is_counted(database, runs):
    runs.begin(RunInfo("run", str(uuid4()), 1))
    found = runs.find("run")
    with database.begin() as connection:
        connection.execute(schema.runs.update().values(ended=True))
    writer = OpenRun(runs, found.pk, segment=7)
    overlap(database, "UPDATE runs", lambda: writer.write({0: line(0, "late")}, 0), runs.page)
    assert [each.steps for each in runs.page().runs] == [1]
