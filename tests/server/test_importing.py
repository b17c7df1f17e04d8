"""`playhead import` with PLAYHEAD_URL set."""

import json

import pytest

import playhead
from playhead.api.client import Client
from tests.importers.files import cassette, imported, interaction
from tests.support.wire import chat, command, send

KEY, TOKEN = "made-up-key-0123456789abcdef", "made-up-token-0123456789abcdef"


@pytest.fixture
def folder(team, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_URL", team.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", team.key)
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    cassette(tmp_path / "a" / "run.yaml", interaction(KEY, TOKEN, sent={"api-key": KEY}))
    cassette(tmp_path / "b" / "run.yaml")
    return tmp_path


def test_a_server_gets_each_run_once_and_no_credential(team, folder, monkeypatch):
    uploads, upload = [], Client.import_run
    monkeypatch.setattr(
        Client, "import_run", lambda self, body: uploads.append(body) or upload(self, body)
    )
    assert "2 imported" in imported(folder)
    assert "2 in the store already" in imported(folder)
    assert sorted(team.names()) == ["b.run", "run"]
    assert [json.loads(body.splitlines()[0])["run"] for body in uploads] == ["run", "run", "b.run"]
    assert b"made-up" not in b"".join(uploads)
    assert b"[playhead-secret:MY_TOKEN:" in uploads[0]
    with playhead.replay("run"):
        assert send(chat(KEY)).text == TOKEN

    command("rm", "run", "--erase")
    refused = command("import", folder).err
    assert "was erased" in refused


def test_a_key_that_only_adds_runs_makes_no_duplicate(team, folder, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_API_KEY", team.server.key(team.project, "ingest"))
    imported(folder / "a")
    again = command("import", folder / "a")
    assert (again.status, "already exists" in again.err, team.names()) == (2, True, ["run"])
