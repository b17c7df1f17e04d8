"""`playhead import` of many files: folders, names, duplicates and what is printed."""

import json
import os
from uuid import UUID

import pytest

from tests.importers.files import cassette, entry, har, imported, interaction, names
from tests.support.wire import chat, command, exported, record, says, steps


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path, upstream):
    folder = tmp_path / "saved"
    cassette(folder / "a" / "test_chat.yaml", interaction("a"))
    cassette(folder / "b" / "test_chat.yaml", interaction("b"))
    cassette(folder / "b" / "test_weather_api.yaml", interaction(url="http://localhost/"))
    cassette(folder / ".hidden" / "old.yaml")
    har(folder / "Browser.HAR", entry("c"))
    (folder / "broken.yaml").write_text("interactions:\n- [")
    (folder / "notes.md").write_text("# Cassettes\n```yaml\ninteractions:\n- request:\n```\n")
    (folder / "pact.json").write_text('{"interactions": [{"request": {"path": "/"}}]}')
    (folder / "picture.png").write_bytes(bytes(range(256)))
    (folder / "circle").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    record(chat("d"), name="taped")
    command("export", "taped", "-o", folder / "tape.jsonl")
    command("rm", "taped")
    return folder.name


def test_a_folder_is_searched_and_a_bad_file_stops_no_other(folder):
    printed = command("import", folder)
    assert printed.status == 1
    assert [line.removeprefix("playhead: ")[:74] for line in printed.err.splitlines()] == [
        "imported Browser from saved/Browser.HAR: 1 step.",
        "imported test_chat from saved/a/test_chat.yaml: 1 step.",
        "imported b.test_chat from saved/b/test_chat.yaml: 1 step.",
        "saved/broken.yaml: its YAML cannot be read at line 3: did not find expecte",
        "imported taped from saved/tape.jsonl: 1 step.",
        "9 files: 4 imported, 4 skipped, 1 failed.",
    ]
    again = command("import", folder, f"{folder}/b/test_chat.yaml", "--json")
    assert again.err.endswith("9 files: 4 in the store already, 4 skipped, 1 failed.\n")
    assert names() == ["Browser", "b.test_chat", "taped", "test_chat"]
    report = json.loads(again.out)
    listed = command("runs", "--json").json["runs"]
    assert sorted(report["runs"], key=str) == sorted(listed, key=str)
    assert report["files"][2] == {
        "path": "saved/b/test_chat.yaml",
        "result": "present",
        "runs": ["b.test_chat"],
        "message": None,
    }


def test_a_terminal_gets_a_progress_bar(folder, monkeypatch):
    assert "9/9" not in command("import", folder).err
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "9/9" in command("import", folder).err


def test_the_same_calls_are_one_run_however_the_file_is_saved(tmp_path):
    path = cassette(tmp_path / "run.yaml", interaction(sent={"authorization": "Bearer one"}))
    imported(path)
    text = "\ufeff# Mine\n\n" + path.read_text().replace("Bearer one", "FILTERED")
    (tmp_path / "moved.yml").write_bytes(text.replace("\n", "\r\n").encode())
    assert imported("moved.yml") == "playhead: moved.yml is in the store already, as run.\n"
    assert "imported copy" in imported("moved.yml", "--name", "copy")
    assert "in the store already" in imported("moved.yml", "--name", "copy")
    first, copy = (json.loads(exported(run).splitlines()[0]) for run in ("run", "copy"))
    assert (first["trace_id"], UUID(first["trace_id"]).version) == (copy["trace_id"], 8)


def test_an_erased_run_does_not_come_back(tmp_path):
    for name in "abc":
        cassette(tmp_path / "all" / f"{name}.yaml", interaction(name))
    imported("all/b.yaml")
    command("rm", "b", "--erase")
    refused = command("import", "all")
    assert "all/b.yaml: The run 'b', or one that it descends from, was erased" in refused.err
    assert (refused.status, names()) == (2, ["a", "c"])


def test_a_changed_file_is_told_from_another_of_its_name(tmp_path):
    imported(cassette(tmp_path / "x" / "run.yaml", interaction(answer="first")))
    imported(cassette(tmp_path / "y" / "run.yaml", interaction(answer="other")))
    for folder, name in (("x", "run"), ("y", "y.run")):
        refused = command("import", cassette(tmp_path / folder / "run.yaml", interaction("new")))
        assert refused.status == 2
        assert f"has changed since it was imported as {name!r}" in refused.err
        assert f"`playhead rm {name}` and import again" in refused.err
    assert [steps(name)[0]["output"] for name in names()] == ["first", "other"]
    command("rm", "y.run")
    assert "imported y.run" in imported("y")


def test_the_current_folder_does_not_tell_files_apart(tmp_path, monkeypatch):
    for folder in "xy":
        monkeypatch.chdir(cassette(tmp_path / folder / "run.yaml", interaction(folder)).parent)
        imported("run.yaml")
    assert names() == ["run", "y.run"]


def test_tape_files_that_hold_one_name_both_import(tmp_path, upstream):
    for folder in "ab":
        upstream.script(says(folder))
        record(chat("q"))
        command("export", "run", "-o", f"tapes/{folder}/run.jsonl")
        command("rm", "run")
    assert "2 imported" in imported("tapes")
    assert "2 in the store already" in imported("tapes")
    assert {name: steps(name)[0]["output"] for name in names()} == {"run": "a", "b.run": "b"}


def test_any_file_name_gives_a_valid_run_name(tmp_path):
    for number, name in enumerate(["-x ", "a\tb", "l" * 240, "test[gpt-4o]", "caf\udce9"]):
        cassette(tmp_path / "all" / f"{name}.yaml", interaction(str(number)))
    assert len(command("import", "all", "--json").json["runs"]) == 5
    assert [name[:20] for name in names()] == ["a_b", "caf_", "l" * 20, "test[gpt-4o]", "x"]


def test_more_files_than_one_batch_takes(tmp_path):
    for number in range(120):
        cassette(
            tmp_path / "all" / f"{number % 2}" / f"{number // 2}.yaml", interaction(str(number))
        )
    assert imported("all").endswith("120 files: 120 imported.\n")
    assert command("runs", "119", "--json").json["runs"][0]["run"] == "1.59"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("saved/notes.md", 1, "saved/notes.md: it is not a tape file, a VCR cassette, a HAR file"),
        ("saved/b/test_weather_api.yaml", 1, "name it with --upstream"),
        ("missing.yaml", 2, "playhead: Cannot read missing.yaml: No such file"),
        ("saved --name one", 2, "--name names one run"),
        ("saved/a --name a/b", 2, "cannot be a run's name"),
        ("saved --upstream X=ftp://x", 2, "must be a URL"),
        ("empty", 2, "Found nothing to import among 0 files"),
    ],
)
def test_what_cannot_be_imported_says_why(folder, arguments, status, said):
    os.mkdir("empty")
    refused = command("import", *arguments.split())
    assert (refused.status, names()) == (status, [])
    assert said in refused.err
