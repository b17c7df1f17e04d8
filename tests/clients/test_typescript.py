"""Runs the TypeScript client's own tests against a real server and the stand-in provider."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.clients.agents import node_major_version
from tests.support.needs import need
from tests.support.team_server import TeamServer

PACKAGE = Path(__file__).parents[2] / "clients" / "typescript"
TSC = PACKAGE / "node_modules" / ".bin" / "tsc"


def run(*command, env=None):
    done = subprocess.run(
        command, cwd=PACKAGE, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def node():
    need_node()


def need_node():
    need(node_major_version() >= 22, "Node 22 is not on PATH")
    need(TSC.exists(), "run `npm ci` in clients/typescript")


def test_types_fit_the_real_sdks():
    run(TSC, "-p", "test")


def test_client(provider, tmp_path):
    with TeamServer(tmp_path / "store", provider.env) as server:
        run(TSC)
        env = {
            "PLAYHEAD_URL": server.url,
            "PLAYHEAD_API_KEY": server.key(),
            "READ_KEY": server.key(scope="read"),
            # Starting it for each of these replays would be slow. test_attached.py has it.
            "PLAYHEAD_COMMAND": "no-such-command",
        }
        report = run(
            "node",
            "--experimental-strip-types",
            "--test",
            # One process, so that the SDKs load once.
            "--experimental-test-isolation=none",
            "--test-reporter=spec",
            "--test-timeout=50000",
            "test/*.test.ts",
            env=provider.env | env,
        )

    assert " pass 0\n" not in report
