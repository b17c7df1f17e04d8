"""python -m tests.store.fixtures [CHECKOUT]

Writes `format_N`, a store on each database and a tape file, with the code in CHECKOUT or else
with this one. Run it when a store version is released, and never again for that version.
It needs `pg_dump` and PLAYHEAD_TEST_POSTGRES.
"""

import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg

from tests.server.caller import Caller
from tests.support.postgres import DATABASES, empty_store
from tests.support.provider import Provider
from tests.support.shop import Shop
from tests.support.spans import traces, weather_trace
from tests.support.team_server import TeamServer
from tests.support.warm import PLAYHEAD

HERE = Path(__file__).parent
VERSIONS = sorted(int(folder.name.removeprefix("format_")) for folder in HERE.glob("format_*"))
RESTOCK = [sys.executable, "-S", HERE / "restock_agent.py"]
WRAP = ["mcp", "wrap", "--name", "stock", "--"]


def restore(version, database, location):
    """Returns a key, an erased trace id, and the tapes that the store's own server exported."""
    folder = HERE / f"format_{version}"
    data = gzip.decompress((folder / f"{database}.gz").read_bytes())
    if database == "sqlite":
        Path(location).mkdir(exist_ok=True)
        Path(location, "store.db").write_bytes(data)
    else:
        with psycopg.connect(location) as connection:
            connection.execute(data)
    return json.loads(gzip.decompress((folder / f"{database}.json.gz").read_bytes()))


def make_repository(folder):
    """Always with the same commit, from which the run `restock` starts."""
    (folder / "stock.txt").write_text("nothing\n")
    person = {"NAME": "Ada", "EMAIL": "ada@example.com", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{n}": v for role in ("AUTHOR", "COMMITTER") for n, v in person.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for arguments in ("init -q -b main", "add stock.txt", "commit -q -m Start"):
        subprocess.run(["git", *arguments.split()], cwd=folder, env=env, check=True)


def _fill(location, scratch, source):
    """Only through the command line and the HTTP API, which every version has."""
    work, home = scratch / "shop", scratch / "home"
    work.mkdir()
    make_repository(work)
    with Provider() as provider, Shop(scratch, tls=False, address="127.0.0.1") as shop:
        shared = provider.env | {"PYTHONPATH": str(source), "HOME": str(home)}
        env = shared | {"PATH": os.environ["PATH"], "PLAYHEAD_STORE": location}

        def playhead(*arguments, **more):
            return subprocess.check_output([PLAYHEAD, *arguments], env=env | more, cwd=work)

        key = playhead("keys", "create", "--scope", "full").decode().strip()
        playhead(
            *("record", "--name", "restock", "--workspace", ".", "--", *RESTOCK, PLAYHEAD, *WRAP),
            *(sys.executable, HERE.parent / "world/plain_mcp_server.py"),
            HTTP_PROXY=shop.url,
            SHOP_LOG=os.devnull,
        )
        with TeamServer(location, shared) as server:
            team = Caller(server, "default", key)
            team.record("weather")
            team.fork("weather", "sunny")
            team.weather(team.recording("open"))
            team.record("gone")
            erased = team.get("/v1/tapes/gone")["trace_id"]
            team.erase("gone")
            team.post("/v1/traces", traces(*weather_trace("traced")))
            playhead("golden", "add", "traced")
            tapes = {name: team.export(name).decode() for name in team.names()}
            server.stop()
        return {"key": key, "erased": erased, "tapes": tapes}, playhead(
            "export", "restock", "-o", "-"
        )


def _dump(database, location):
    """The store's version, and the store."""
    query = "SELECT * FROM versions"
    if database == "sqlite":
        with closing(sqlite3.connect(file := Path(location, "store.db"))) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return connection.execute(query).fetchone()[-1], file.read_bytes()
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-acl", location])
    # Comments, settings and psql's own commands depend on the release of PostgreSQL.
    plain = re.sub(rb"(?m)^(--|SET |SELECT pg_catalog.set_config|\\(un)?restrict ).*\n", b"", dump)
    with psycopg.connect(location) as connection:
        return connection.execute(query).fetchone()[-1], plain


def main(checkout=HERE.parents[1]):
    for database in DATABASES:
        # A run keeps its workspace's path, so that must say nothing about this machine.
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as scratch,
            empty_store(database, Path(scratch)) as location,
        ):
            held, tape = _fill(location, Path(scratch), Path(checkout, "src").resolve())
            version, store = _dump(database, location)
        folder = HERE / f"format_{version}"
        folder.mkdir(exist_ok=True)
        for ending, data in (".gz", store), (".json.gz", json.dumps(held).encode()):
            (folder / f"{database}{ending}").write_bytes(gzip.compress(data, mtime=0))
        if database == "sqlite":
            (folder / "restock.jsonl").write_bytes(tape)
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
