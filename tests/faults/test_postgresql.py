"""PostgreSQL going away: a cluster that restarts under load, and a reply that is lost."""

import glob
import os
import secrets
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from select import select
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

from tests.faults.support import Load, Talker, eventually, gateway, serving
from tests.faults.test_kills import Exporter
from tests.support.needs import need
from tests.support.postgres import postgres_database


class Cluster:
    """One of the test's own, since others share the usual one."""

    def __init__(self, folder):
        found = shutil.which("initdb") or max(
            glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
        )
        need(found, "needs PostgreSQL's initdb")
        self._programs, self._folder = Path(found).parent, folder
        # PostgreSQL refuses to run as root.
        self._user = (
            {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        )
        password = secrets.token_hex()
        Path(folder, "password").write_text(password)
        os.chown(folder, self._user.get("user", -1), -1)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        self.url = f"postgresql://playhead:{password}@127.0.0.1:{port}/postgres"
        self._run(
            "initdb",
            *["-U", "playhead", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "-N"],
        )

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", "data"]
        subprocess.run(
            command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._user
        )


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="playhead-faults-") as folder:
        cluster = Cluster(folder)
        cluster.start()
        monkeypatch.setenv("PLAYHEAD_STORE", cluster.url)
        yield cluster
        with suppress(subprocess.CalledProcessError):
            cluster.stop()


@pytest.mark.whole
def test_restarts_under_load_lose_nothing(cluster, steady, dice):
    with serving(steady.env) as caller, gateway("record", "--name", "local") as (victim, url):
        made, server = caller.recording("hosted"), psutil.Process(caller.server.process.pid)
        hosted = Talker(f"{caller.server.url}/v1/replays/{made}/openai/v1", caller.key)
        local, exporter = Talker(url), Exporter(caller, "traced")

        def act(number):
            try:
                (hosted, local, exporter)[number % 3](number // 3)
            except AssertionError as refusal:
                if "cannot use its store" not in str(refusal):
                    raise

        with Load(act, threads=6) as load:
            for _ in range(10):
                load.advance(dice.randint(10, 30))
                cluster.stop(dice.choice(["fast", "immediate"]))
                load.advance(dice.randint(1, 10))
                cluster.start()
        assert (load.cut, local.refused) == (0, [])
        assert {status for status, _ in hosted.refused} == {503}
        assert victim.finish() == 0, victim.output
        exporter.check()
        exporter.send_again()
        exporter.check()
        # The pool keeps ten, and the provider's may have one for each thread.
        eventually(lambda: len(server.net_connections()) <= 1 + 10 + 6)
        caller.server.stop()
        assert "InternalError" not in caller.server.log
        assert {event["status"] for event in caller.server.events if "status" in event} <= {
            200,
            201,
            503,
        }
    hosted.check("hosted")
    local.check("local")


def test_connections_that_were_closed_while_idle_cost_no_request(steady, monkeypatch):
    with postgres_database() as store:
        monkeypatch.setenv("PLAYHEAD_STORE", store)
        with gateway("record", "--name", "run") as (victim, url), psycopg.connect(store) as admin:
            talker = Talker(url)
            talker(0)
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            assert victim.finish() == 0, victim.output
        talker.check("run")


class _LosesACommitsReply(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.database) as database:
            other = {self.request: database, database: self.request}
            while data := (ready := select(list(other), [], [])[0][0]).recv(65536):
                if ready is database and b"COMMIT" in data and self.server.is_armed:
                    self.server.is_armed = False
                    return
                other[ready].sendall(data)


def test_a_commit_whose_reply_is_lost_is_not_taken_for_a_removal(steady, monkeypatch):
    with (
        postgres_database() as store,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _LosesACommitsReply) as proxy,
    ):
        monkeypatch.setenv("PLAYHEAD_STORE", store)
        parts = urlsplit(store)
        proxy.database, proxy.is_armed = (parts.hostname, parts.port or 5432), False
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        netloc = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{proxy.server_address[1]}"
        through = parts._replace(netloc=netloc, query="sslmode=disable").geturl()
        with gateway("record", "--name", "run", PLAYHEAD_STORE=through) as (victim, url):
            talker, proxy.is_armed = Talker(url), True
            talker(0)
            assert (victim.finish(), proxy.is_armed) == (0, False), victim.output
        proxy.shutdown()
        talker.check("run")
