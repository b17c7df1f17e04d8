"""`playhead test`, `golden` and `doctor`, around real child processes."""

import json
import os
import select
import subprocess
import sys
import tomllib
from datetime import date
from xml.etree import ElementTree

import pytest

import playhead
from tests.support.needs import slow
from tests.support.postgres import empty_store
from tests.support.team_server import TeamServer
from tests.support.warm import PLAYHEAD
from tests.support.wire import chat, command, exported, record, send

# A bare socket, because importing even http.client would take longer than the rest.
PRELUDE = """
import _socket, json, os, sys, time

def ask(text):
    _, _, host, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]})
    link = _socket.socket()
    link.connect(("127.0.0.1", int(host.split(":")[1])))
    head = f"POST /{path}/chat/completions HTTP/1.0\\r\\ncontent-length: {len(body)}\\r\\n\\r\\n"
    link.sendall((head + body).encode())
    return b"".join(iter(lambda: link.recv(9999), b"")).decode()
"""


def agent(code, *arguments):
    return ["--", sys.executable, "-S", "-c", PRELUDE + code, *arguments]


ECHO = agent("ask(os.environ.get('LEAD', '') + sys.argv[1])", "{input}")


def to_files(project, **runs):
    for name, texts in runs.items():
        record(*map(chat, texts), name=name)
        project.write(f"tapes/{name}.jsonl", exported(name))


def test_each_case_ends_in_its_own_way_and_is_written_to_junit(project, steady, monkeypatch):
    names = ["passed", "divergence", "incomplete", "overrun", "exit", "timeout"]
    to_files(project, **{name: ["a"] for name in names})
    project.write("tapes/error.jsonl", "{")
    monkeypatch.setenv("DB_PASSWORD", "a-long-password-0123456789")
    steady.requests.clear()
    code = """
run = sys.argv[1]
run == "timeout" and time.sleep(60)
run == "incomplete" or ask("<b>" if run == "divergence" else "a")
run == "overrun" and ask("b")
run == "exit" and sys.exit("\\x1b[31m" + os.environ["DB_PASSWORD"])
"""
    flags = ["--junit", "out/j.xml", "--timeout", "3", "--jobs", "7"]

    ran = command("test", "tapes", *flags, *agent(code, "{run}"))

    assert (ran.status, steady.requests) == (3, [])
    assert ran.out.splitlines()[-1].startswith("1 passed, 6 failed (")
    assert [line.split()[0] for line in ran.err.splitlines()] == [f"{n}/7" for n in range(1, 8)]
    suite = ElementTree.parse("out/j.xml").getroot()[0]
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["7", "5", "1"]
    assert {case.get("name"): [e.get("type") for e in case if e.get("type")] for case in suite} == {
        f"tapes/{name}.jsonl": [name] * (name != "passed") for name in [*names, "error"]
    }
    for shown in (ran.out, (project.folder / "out/j.xml").read_text()):
        assert r"\x1b[31m[playhead-secret:DB_PASSWORD:" in shown


def test_a_suite_that_is_told_to_stop_leaves_no_command_running(project):
    to_files(project, a=["One."], b=["Two."])
    os.mkfifo("alive")
    waits = agent("held = open('alive', 'w'); time.sleep(60)")

    with subprocess.Popen([PLAYHEAD, "test", "tapes", "--jobs", "1", *waits]) as suite:
        with open("alive") as alive:
            suite.terminate()
            assert select.select([alive], [], [], 30)[0]
        assert suite.wait() == 143


def test_an_input_reaches_the_command_as_it_is(project):
    to_files(project, a=["$(touch x) `touch x`; '{run}' \\1\n-é"], b=["Other."])

    ran = command("test", "tapes/a.jsonl", "b", "tapes/./a.jsonl", "--json", *ECHO).json

    assert [(case["name"], case["status"]) for case in ran["cases"]] == [
        ("tapes/a.jsonl", "passed"),
        ("b", "passed"),
    ]
    assert not os.path.exists("x")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "no run is golden"),
        (["empty"], 1, "there is no tape there"),
        (["empty", "--allow-empty"], 0, "there is no tape there"),
        (["unknown"], 2, "There is no run 'unknown'"),
        (["unknown.jsonl"], 2, "There is no tape file or folder"),
        (["empty", "--volatile", "dates"], 2, "not a kind of volatile value"),
    ],
)
def test_a_suite_that_cannot_run(project, arguments, status, message):
    os.mkdir("empty")
    ran = command("test", *arguments, *ECHO)
    assert ran.status == status
    assert message in ran.err


@pytest.fixture(params=["local", slow("sqlite"), "postgresql"])
def anywhere(request, monkeypatch, tmp_path):
    if request.param == "local":
        yield
        return
    with empty_store(request.param, tmp_path) as store, TeamServer(store) as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", server.key())
        yield


def test_golden_runs_are_accepted_and_updated_in_their_store(
    project, steady, anywhere, monkeypatch
):
    for name in "abc":
        record(chat(f"About {name}."), name=name)
    first = exported("a").splitlines()[1:]
    command("golden", "add", "a", "b", "c")
    command("golden", "remove", "c")
    assert command("golden", "add", "d").status == 2
    assert command("test", "--json", *ECHO).json["passed"] == 2
    steady.requests.clear()

    def edited(lead):
        return agent(f"ask('{lead} About %s.' % sys.argv[1])", "{run}")

    assert "2 tapes: a user message changed" in command("test", *edited("Please.")).out
    assert "rewrote 2 steps in 2 tapes" in command("accept").err
    green = command("test", *edited("Please."))
    assert (green.status, steady.requests) == (0, [])
    assert "2 steps in 2 tapes: answered before a change" in green.out
    assert "1 step answered before a change" in command("show", "a").out

    assert "2 tapes updated: 2 live calls" in command("test", "--update", *edited("Now.")).out
    assert command("test", *edited("Now.")).status == 0
    goldens = command("golden", "list", "--json").json["runs"]
    assert sorted((run["run"], run["stale_steps"]) for run in goldens) == [("a", 0), ("b", 0)]
    assert exported("a.original").splitlines()[1:] == first
    assert "erased 2 runs" in command("rm", "--erase", "a").err


def test_an_update_that_fails_leaves_the_file(project):
    to_files(project, a=["One."])
    before = project.tapes()

    for code in ("ask('Two.'); sys.exit(1)", "pass"):
        assert command("test", "tapes", "--update", *agent(code)).status
        assert project.tapes() == before
    assert command("test", "tapes", "--update", *agent("ask('Two.')")).status == 0
    assert command("test", "tapes", *agent("ask('Two.')")).status == 0


def test_doctor_finds_every_value_at_once_and_keeps_the_files_comments(project, steady):
    project.write("pyproject.toml", '# Ours.\r\n[tool.playhead]\r\nignore = ["seed"]  # Why.\r\n')
    to_files(
        project,
        a=[
            "Order ord_8f3a21 of 2026-03-01 in /home/ann/shop.",
            "Request 48213 at 10:15:00, key 5e7d8969-b51a-4364-ae5a-c6d050c69904, limit 100.",
        ],
    )
    steady.requests.clear()
    varied = agent(
        "ask(f'Order ord_{os.urandom(2).hex()}ab of 2026-04-09 in /home/bob/shop.')\n"
        "key = os.urandom(4).hex() + '-d4e6-4406-be00-37edbc7bd991'\n"
        "ask(f'Request {os.getpid()} at 11:00:07, key {key}, limit 100.')"
    )

    ran = command("doctor", "tapes/a.jsonl", "--write", *varied)

    assert (ran.status, steady.requests) == (0, []), ran.out
    text = (project.folder / "pyproject.toml").read_bytes().decode()
    assert text.startswith('# Ours.\r\n[tool.playhead]\r\nignore = ["seed"]  # Why.\r\n')
    assert sorted(tomllib.loads(text)["tool"]["playhead"]["volatile"]) == [
        r"(?<=Request )\d+\b",
        r"\bord_[0-9a-f]{6}\b",
        *["date", "path", "time", "uuid"],
    ]
    assert "Nothing more varies" in command("doctor", "a", *varied).out


def test_doctor_never_proposes_to_hide_an_edit(project):
    to_files(project, a=["On 2026-03-01 be brief: policy_v1, limit 100, gpt-4o, /api/v1/list."])
    edited = agent("ask('On 2026-03-02 be blunt: policy_v2, limit 200, gpt-5o, /api/v2/list.')")

    ran = command("doctor", "a", "--write", *edited)

    assert ran.status == 3
    assert 'volatile = ["date"]' in ran.out
    assert "be blunt" in ran.out
    assert not os.path.exists("pyproject.toml")


def test_doctor_takes_no_edited_id_file_or_amount_for_a_fresh_one(project):
    text = "Read /home/app/{}.md, pay {} to acct_{} of {}-b51a-4364-ae5a-c6d050c69904. {}"
    dates = "Today is 2026-{0}-01, and refunds end on 2024-{0}-20."
    to_files(project, a=[text.format("strict", 1200000000, "8f3a21", "5e7d8969", dates.format(10))])
    edited = text.format("lenient", 1300000000, "77b2c4", "94bc85d5", dates.format(11))

    ran = command("doctor", "a", "--write", *agent(f"ask({edited!r})"))

    assert (ran.status, 'volatile = ["date"]' in ran.out) == (3, True), ran.out
    assert "refunds end on 2024-10-20 is now 2024-11-20" in ran.out


def test_doctor_foresees_tomorrow_and_writes_nothing_unasked(project):
    to_files(project, a=[f"It is {date.today():%B %d, %Y}."])

    ran = command("doctor", *ECHO)

    assert (ran.status, 'volatile = ["date"]' in ran.out) == (0, True)
    assert "--write" in ran.err
    assert not os.path.exists("pyproject.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.playhead]\nvolatile = 'date'", "each a list"),
        ("[tool.playhead]\nvolatil = []", "unknown field `volatil`"),
        ("[tool.playhead]\nvolatile = ['dates']", "not a kind of volatile value"),
        ("[tool.playhead", "not valid TOML"),
    ],
)
def test_wrong_settings_name_their_file(project, text, message):
    record(chat("a"))
    project.write("pyproject.toml", text)
    with pytest.raises(playhead.UsageError, match=f"pyproject.toml.*{message}"):
        playhead.replay("run").__enter__()


def test_settings_are_found_from_below_and_add_to_options(project, cli, monkeypatch):
    record(chat("2026-03-01 at 10:15"))
    project.write("pyproject.toml", '\ufeff[tool.playhead]\r\nvolatile = ["Date"]\r\n')
    project.write("inner/pyproject.toml", "[project]\nname = 'uses-playhead'")
    monkeypatch.chdir("inner")

    with playhead.replay("run", volatile="time"):
        assert send(chat("2026-04-02 at 11:30")).text == "You said: 2026-04-02 at 11:30"
    ran = cli("replay", "--volatile", "time", *agent("print(ask('2026-05-03 at 12:45'))"))
    assert (ran.returncode, json.dumps("You said: 2026-05-03 at 12:45") in ran.stdout) == (0, True)
