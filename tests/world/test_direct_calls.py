"""A program that has no hooks and ignores the proxy variables."""

import json
import shutil
import subprocess
import sys
import threading
import urllib.request

import pytest

import playhead
from tests.support.needs import need, slow
from tests.support.shop import Shop
from tests.tape_tests.conftest import project  # noqa: F401
from tests.world.test_left_running import answer_slowly
from tests.world.test_next_block import note

CURL = "curl -s --noproxy '*' -d1 $SHOP_URL/refund"
JAVA = """
import java.net.URI;
import java.net.http.*;

public class Refund {
    public static void main(String[] words) throws Exception {
        var asked = HttpRequest.newBuilder(URI.create("%s/refund"))
            .POST(HttpRequest.BodyPublishers.noBody()).build();
        HttpClient.newHttpClient().send(asked, HttpResponse.BodyHandlers.discarding());
    }
}
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path, tls=False) as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        shop.routes["/refund"] = answer_slowly
        yield shop


def running(script):
    """A tool whose result does not show whether the script worked."""
    return f"os.system({script!r}) * 0"


@pytest.mark.parametrize("program", ["curl", slow("java")])
def test_a_replay_is_sealed_against_it(agent, cli, shop, tmp_path, program):
    need(shutil.which(program), f"needs {program}")
    (source := tmp_path / "Refund.java").write_text(JAVA % shop.url)
    tool, host = running(CURL if program == "curl" else f"java {source}"), shop.server_address[0]
    recorded = agent("record", "--name", "run", tool=tool)
    assert f"the calls to {host} by {program} were not recorded" in recorded.stderr
    replayed = agent("replay", tool=tool)
    assert (replayed.returncode, len(shop.visits)) == (1, 1), replayed.stderr
    assert f"{program} called {host}" in replayed.stderr
    assert f"`--bypass {host}`, `--no-seal`" in replayed.stderr

    cli("export", "run", "-o", tape := tmp_path / "run.jsonl")
    header = json.loads(tape.read_text().splitlines()[0])
    assert header["direct_calls"] == [{"program": program, "to": host}]
    refused = agent("replay", tape, tool=tool, env={"PLAYHEAD_NAMESPACES": "0"})
    assert (refused.returncode, refused.stdout, len(shop.visits)) == (2, "", 1)
    assert "the agent was not run" in refused.stderr
    with pytest.raises(playhead.UsageError, match="only a command"), playhead.replay(tape):
        pytest.fail("The block ran.")


@pytest.mark.whole
def test_the_ways_out(agent, shop):
    agent("record", tool=running(CURL))
    ways = ["--no-seal"], *(["--bypass", n] for n in (shop.host, shop.server_address[0], "curl"))
    for number, way in enumerate(ways, 2):
        replayed = agent("replay", *way, tool=running(CURL))
        assert (replayed.returncode, len(shop.visits)) == (0, number), replayed.stderr
    assert agent("replay", tool=running("true")).returncode == 0


@pytest.mark.whole
def test_whatever_runs_it_again_is_sealed(agent, shop):
    agent("record", "--name", "run", tool=running(CURL))
    for words in (
        ["fork", "run", "--at", "0", "--name", "fork"],
        ["replay", "fork"],
        ["test", "run"],
        ["doctor", "run"],
        ["blame", "run", "--check", "false", "--max-calls", "8"],
    ):
        ran = agent(*words, tool=f"os.system({CURL!r})")
        assert "curl called" in ran.stdout + ran.stderr, ran
        assert (ran.returncode > 0, len(shop.visits)) == (True, 1)


@pytest.mark.whole
@pytest.mark.parametrize(
    "script",
    [CURL, f"(setsid {CURL} &); sleep 0.5", f"sleep 0.3; exec {CURL}"],
    ids=["child", "daemon", "exec"],
)
def test_with_no_filter_a_replay_fails_for_a_new_one(agent, script):
    agent("record", tool=running("true"))
    replayed = agent("replay", tool=running(script), env={"PLAYHEAD_CONNECT_FILTER": "0"})
    assert (replayed.returncode, "curl made a live call" in replayed.stderr) == (1, True), (
        replayed.stderr
    )


@pytest.mark.whole
def test_what_does_not_count(agent, shop, tmp_path):
    has_ended = threading.Event()

    def call_all_the_time():
        while not has_ended.is_set():
            urllib.request.urlopen(f"{shop.url}/other").close()

    with (
        Shop(tmp_path, tls=False, address="127.0.0.1") as own,
        Shop(tmp_path, tls=False) as database,
    ):
        own.routes["/refund"] = answer_slowly
        script = (
            f"curl -s -d1 $SHOP_URL/refund; curl -s --noproxy '*' {own.url}/refund;"
            f" psql -w postgresql://{database.host}/shop?connect_timeout=1;"
            f" curl -s -m 0.2 --noproxy '*' ftp://{database.host}"
        )
        (other := threading.Thread(target=call_all_the_time)).start()
        try:
            for verb in ("record", "replay"):
                ran = agent(verb, tool=running(script))
                assert (ran.returncode, "not recorded" in ran.stderr) == (0, False), ran.stderr
        finally:
            has_ended.set()
            other.join()
        assert (len(own.visits), len(shop.writes)) == (2, 1)


@pytest.mark.whole
def test_a_tape_test_that_starts_it_is_not_run_again(project, shop):  # noqa: F811
    project.write("test_a.py", f"@pytest.mark.tape\ndef test(): ask('Hello'), os.system({CURL!r})")
    assert "by curl were not recorded" in project.pytest("--tape=new").out
    tapes, ran = project.tapes(), project.pytest()
    assert (ran.status, "curl called" in ran.out, len(shop.visits)) == (1, True, 1), ran.out
    assert (project.pytest("--tape=all").status, project.tapes()) == (0, tapes)


@pytest.mark.whole
def test_a_marked_tool_may_start_it(shop):
    refund = playhead.tool(lambda: subprocess.call(CURL, shell=True))
    with pytest.warns(UserWarning, match="by curl.* outside a marked tool"), playhead.record("run"):
        note("first"), refund()
    with playhead.replay("run"):
        note("first"), refund()
    with pytest.raises(playhead.UsageError, match="curl called"), playhead.fork("run", at=0):
        note("first"), refund()
    assert len(shop.visits) == 1


@pytest.mark.whole
def test_a_stdio_mcp_server_may_start_it(cli, upstream, shop):
    server = f"""read line; {CURL} >&2; echo '{{"jsonrpc":"2.0","id":1,"result":{{}}}}'"""
    wrapped = [sys.executable, "-m", "playhead", "mcp", "wrap", "--", "sh", "-c", server]
    ran = cli("record", "--", *wrapped, input='{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
    assert (len(shop.visits), "not recorded" in ran.stderr) == (1, False), ran.stderr
