"""The files in `format_1` were written by the agent there, and must open in every release."""

import gzip
import sys
from pathlib import Path

import pytest

from tests.support.wire import command, steps, store_file

FILES = Path(__file__).with_name("format_1")
SUNNY = "Expect sun and 24 °C. Wear sunglasses, and see Montmartre."


@pytest.fixture(autouse=True)
def old_store():
    store_file().parent.mkdir(parents=True, exist_ok=True)
    store_file().write_bytes(gzip.decompress((FILES / "store.db.gz").read_bytes()))


@pytest.mark.parametrize("run", ["sunny", FILES / "sunny.jsonl"], ids=["store", "tape-file"])
def test_a_fork_opens_whole_and_replays(cli, run):
    assert [(step["source"], step["tokens"]) for step in steps(run)] == [
        ("recorded", 81),
        ("edited", None),
        ("live", 149),
    ]
    replayed = cli("replay", str(run), "--", sys.executable, FILES / "agent.py")
    assert (replayed.returncode, replayed.stdout) == (0, f"agent: {SUNNY}\n")


def test_a_field_of_a_later_release_asks_for_an_upgrade(tmp_path):
    later = (FILES / "sunny.jsonl").read_text().replace('{"n":0,', '{"n":0,"later":1,')
    (tmp_path / "later.jsonl").write_text(later)
    assert "upgrade this one" in command("show", tmp_path / "later.jsonl").err


def test_the_store_is_searched_and_knows_its_forks():
    found = command("runs", "raincoat", "--json").json["runs"]
    assert [(run["run"], run["tokens"]) for run in found] == [("weather", 241)]
    assert [fork["run"] for fork in command("forks", "weather", "--json").json["forks"]] == [
        "sunny"
    ]
