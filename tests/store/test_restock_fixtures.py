"""From format 3 on, a fixture has a run with outside calls, an MCP call and a workspace."""

import pytest

from tests.store.fixtures import HERE, RESTOCK, VERSIONS, WRAP, make_repository, restore
from tests.support.postgres import DATABASES, empty_store
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.support.wire import command, steps

pytestmark = pytest.mark.parametrize("version", [each for each in VERSIONS if each >= 3])


@pytest.fixture(params=[*DATABASES, "tape-file"])
def run(request, version, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("fixture")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    if request.param == "tape-file":
        yield HERE / f"format_{version}/restock.jsonl"
        return
    with empty_store(request.param, folder) as location:
        restore(version, request.param, location)
        monkeypatch.setenv("PLAYHEAD_STORE", location)
        found = command("runs", "receipt", "--json").json["runs"]
        assert [(each["run"], each["outside_calls"]) for each in found] == [("restock", 4)]
        yield "restock"


def test_it_opens_whole_and_replays_with_no_shop_and_no_server(run, cli, steady, tmp_path):
    _, _, answer = steps(run)
    said = answer["response"]["choices"][0]["message"]["content"] + "\n"
    shown = command("show", run).out
    for part in ("GET shop.test/stock", "POST shop.test/orders", "stock.order", "label.bin"):
        assert part in shown

    make_repository(tmp_path)
    wrapper = COMMANDS.command(PLAYHEAD, *WRAP, "false")
    replayed = cli("replay", run, "--", *RESTOCK, *wrapper, env={"HTTP_PROXY": steady.url})
    assert replayed.returncode == 0, replayed.stderr
    assert replayed.stdout == said
    assert steady.requests == []

    assert cli("checkout", run, "end").returncode == 0
    assert (tmp_path / "end/stock.txt").read_text() == said.removeprefix("The weather: ")
    assert (tmp_path / "end/label.bin").read_bytes() == bytes(range(256))
