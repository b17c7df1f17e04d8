"""Stores that each version wrote, with the tapes that it exported then. See `fixtures`."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect

import playhead
from playhead.store.database import Database
from playhead.store.digest import unindex
from playhead.store.migrations import STORE_VERSION
from playhead.store.runs import Runs
from tests.faults.support import run
from tests.server.caller import ASK, Caller, follow_up, verdict, with_header
from tests.store.fixtures import VERSIONS, restore
from tests.support.postgres import DATABASES, empty_store
from tests.support.spans import traces, weather_trace
from tests.support.tapes import as_version_1
from tests.support.team_server import TeamServer
from tests.support.wire import command, send, steps

pytestmark = pytest.mark.parametrize("version", VERSIONS)


def records(tape):
    return [json.loads(line) for line in tape.splitlines()[1:]]


def tables(location):
    with closing(Database(location, create=True)) as database, database.begin() as connection:
        found = inspect(connection)
        shape = {
            name: (
                {each["name"]: repr(each) for each in found.get_columns(name)},
                found.get_pk_constraint(name),
                sorted(map(repr, found.get_foreign_keys(name))),
                sorted(map(repr, found.get_unique_constraints(name))),
                re.sub(" at 0x\\w+", "", repr(found.get_indexes(name))),
                found.get_table_options(name),
            )
            for name in found.get_table_names()
        }
        return shape, connection.exec_driver_sql("SELECT * FROM versions").all()


@pytest.mark.parametrize("database", DATABASES)
def test_a_migrated_store_has_the_tables_of_a_new_one(version, database, tmp_path):
    with empty_store(database, tmp_path) as old, empty_store(database, tmp_path / "new") as new:
        restore(version, database, old)
        assert tables(old) == tables(new)


@pytest.mark.parametrize("database", DATABASES)
def test_an_old_store_opens_whole(version, database, tmp_path):
    with empty_store(database, tmp_path) as location:
        held = restore(version, database, location)
        with TeamServer(location) as server:
            team = Caller(server, "default", held["key"])
            assert team.names() == list(held["tapes"])
            for name, tape in held["tapes"].items():
                assert records(team.export(name)) == records(tape)
            assert team.names("q=sun&model=gpt-4o") == ["sunny"]
            assert [each["run"] for each in team.get("/v1/forks?run=weather")["forks"]] == ["sunny"]
            assert team.names("golden=true") == (["traced"] if version > 1 else [])
            assert team.weather(team.replay()).text == "The weather: rain"
            erased = with_header(team.export("weather"), run="back", trace_id=held["erased"])
            assert verdict(team.call("POST", "/v1/runs", erased)) == (410, "run_erased")

            # Another key began these runs, or nobody is known to have.
            ingest = team.with_scope("ingest")
            ending = ingest.call("POST", "/v1/runs/open/end", {"outcome": "success"})
            assert verdict(ending) == (403, "forbidden")
            assert team.end("open")["steps"] == 3
            ingest.post("/v1/traces", traces(*weather_trace("new")))
            assert team.names()[0] == "new"


@pytest.mark.parametrize("database", DATABASES)
def test_an_old_index_is_rebuilt_when_it_is_first_searched(version, database, tmp_path):
    with empty_store(database, tmp_path) as location:
        held = restore(version, database, location)
        with closing(Runs(Database(location, create=False))) as runs:
            # From version 4 on, an index is whole and is kept.
            if version < 4:
                with runs.database.begin() as connection:
                    for pk, words in connection.exec_driver_sql("SELECT pk, words FROM runs").all():
                        unindex(connection, pk, words)
                    connection.exec_driver_sql("UPDATE runs SET words = NULL")
            assert [each.run for each in runs.page().runs] == list(held["tapes"])
            # Only the step to version 2 has summaries made again, which a list must wait for.
            assert (runs.find("weather").summary is None) == (version in (2, 3))
            assert runs.find("sunny").summary is not None
            assert "weather" in [each.run for each in runs.page("rain").runs]
            assert runs.settle() == 0


def test_a_read_only_old_store_opens_whole_and_is_left_as_it_was(version, monkeypatch):
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        held, file = restore(version, "sqlite", folder), Path(folder, "store.db")
        before = file.read_bytes()
        file.chmod(0o444)
        os.chmod(folder, 0o555)
        monkeypatch.setenv("PLAYHEAD_STORE", folder)
        monkeypatch.setenv("BEFORE", "drop_privileges()")
        listed = run("runs", "--json")
        assert listed.returncode == 0, listed.stderr
        assert [each["run"] for each in json.loads(listed.stdout)["runs"]] == list(held["tapes"])
        assert records(as_version_1(run("export", "sunny", "-o", "-").stdout)) == records(
            held["tapes"]["sunny"]
        )
        assert "readonly" in run("rm", "sunny").stderr
        assert file.read_bytes() == before


def test_an_exported_tape_replays(version, tmp_path):
    file = tmp_path / "weather.jsonl"
    file.write_text(restore(version, "sqlite", tmp_path)["tapes"]["weather"])
    assert [step["kind"] for step in steps(file)] == ["llm", "tool", "llm"]
    assert command("import", file).status == 0
    with playhead.replay("weather"):
        assert send(follow_up(send(ASK))).text == "The weather: rain"


def test_alembic_is_loaded_only_to_migrate(version, tmp_path):
    restore(version, "sqlite", tmp_path / "old")
    program = (
        "import sys; from playhead.store.database import Database\n"
        "for folder in sys.argv[1:]:\n"
        "    Database(folder, create=True).close(); print('alembic' in sys.modules)"
    )
    folders = [tmp_path / name for name in ("new", "new", "old")]
    shown = subprocess.check_output([sys.executable, "-c", program, *folders], text=True)
    assert shown.split() == ["False", "False", str(version < STORE_VERSION)]
