"""`kill -9` at random moments. A kill counts only if it is seen to have cut work short."""

import gzip
import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from tests.faults.support import AGENT, WHOLE, Load, Talker, Victim, gateway, run, serving
from tests.importers.files import cassette, entry, har, interaction, names, records
from tests.store.test_format_1 import FILES
from tests.support.needs import slow
from tests.support.spans import traces, weather_trace
from tests.support.wire import command, exported, steps, store_file

pytestmark = pytest.mark.timeout(900)
# 500 in all: 80 migrations, and 35 of each of six other kinds on each database.
KILLS, MIGRATIONS = (35, 80) if WHOLE else (1, 2)


def land(kills, attempt):
    """`attempt(number)` kills, checks what is left, and says whether work was under way."""
    landed = 0
    for number in range(10 * kills + 50):
        landed += bool(attempt(number))
        if landed == kills:
            print(f"{kills} of {number + 1} kills landed inside the work")
            check_database()
            return
    pytest.fail(f"only {landed} of {kills} kills landed inside the work")


def check_database():
    if store_file().exists():
        with closing(sqlite3.connect(store_file())) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert database.execute("PRAGMA foreign_key_check").fetchall() == []


def kill_under_load(dice, act, kill):
    with Load(act) as load:
        load.advance(dice.randint(1, 8))
        time.sleep(dice.uniform(0, 0.02))
        kill()
    return load.cut


class Hunt:
    """Kills a command inside a call of `function`. Its first run is left alone, and timed."""

    def __init__(self, dice, function, sabotage=""):
        self._dice, self._before = dice, f"{sabotage}\nwatch({function!r})"
        self._seconds = None

    def __call__(self, *arguments, **env):
        """Whether the kill came between the call's start and its end."""
        with Victim(*arguments, BEFORE=self._before, **env) as victim:
            marks = victim.marks()
            if self._seconds is None:
                times = [at for _, at in marks]
                self._seconds = [b - a for a, b in zip(times[::2], times[1::2], strict=True)]
                assert victim.process.wait() == 0, victim.output
                self.output = victim.output
                return False
            call = self._dice.randrange(len(self._seconds))
            seen = [mark for _, mark in zip(range(2 * call + 1), marks, strict=False)]
            moment = seen[-1][1] + self._dice.uniform(0, self._seconds[call])
            time.sleep(max(moment - time.monotonic(), 0))
            status = victim.kill()
            self.output = victim.output
            seen += marks
            if len(seen) > 2 * call + 1:
                # The timed run may have been slowed down by others.
                self._seconds[call] = seen[2 * call + 1][1] - seen[2 * call][1]
            return status == -signal.SIGKILL and seen[-1][0]


def kill_recordings(dice, kills, **env):
    def attempt(number):
        with gateway("record", "--name", f"run-{number}", **env) as (victim, url):
            talker = Talker(url)
            cut = kill_under_load(dice, talker, victim.kill)
        assert not talker.refused
        talker.check(f"run-{number}")
        assert f"run-{number}" in names()
        return cut

    land(kills, attempt)


def test_recording(steady, store, dice):
    kill_recordings(dice, KILLS)


def test_a_recorder_that_writes_late_is_caught(steady, dice):
    late = "from playhead.store.runs import OpenRun; OpenRun.write = lambda *_: None"
    with pytest.raises(AssertionError, match="has lost"):
        kill_recordings(dice, 1, BEFORE=late)


def test_recording_on_a_server(steady, store, dice):
    cut_off = []

    def attempt(number):
        with serving(steady.env) as caller:
            # The next server takes up the recording that the last one left.
            for earlier, talker, name in cut_off[-1:]:
                assert caller.ask(earlier).status == 200
                caller.end(name)
                talker.check(name)
            made = caller.recording(f"run-{number}")
            talker = Talker(f"{caller.server.url}/v1/replays/{made}/openai/v1", caller.key)
            cut = kill_under_load(dice, talker, caller.server.kill)
        assert not talker.refused
        talker.check(f"run-{number}")
        cut_off.append((made, talker, f"run-{number}"))
        return cut

    land(KILLS, attempt)


class Exporter:
    """Sends each trace in two batches. The second has the session id, which moves the first."""

    def __init__(self, caller, prefix):
        self.caller, self._prefix, self._sent = caller, prefix, []

    def __call__(self, number):
        session = f"{self._prefix}-{number // 3}"
        *calls, root = weather_trace(session, f"{self._prefix} asks {number}?", at_ms=100 * number)
        trace = {"session": session, "calls": calls, "root": root, "taken": 0}
        self._sent.append(trace)
        self._send(trace)

    def _send(self, trace):
        for batch in [trace["calls"], [trace["root"]]][trace["taken"] :]:
            assert not self.caller.post("/v1/traces", traces(*batch)).get("partialSuccess")
            trace["taken"] += 1

    def send_again(self):
        for trace in self._sent:
            self._send(trace)

    def check(self):
        """A batch is there whole or not at all, and its spans are in one run."""
        listed = set(self.caller.names("limit=1000"))
        for trace in self._sent:
            trace_id = trace["root"]["traceId"]
            own, session = (
                sum(line["trace"]["trace_id"] == trace_id for line in records(name))
                if name in listed
                else 0
                for name in (f"trace:{trace_id}", trace["session"])
            )
            # What was not acknowledged may have been stored all the same.
            allowed = [(0, 0), (3, 0), (0, 4)][trace["taken"] :][:2]
            assert (own, session) in allowed, f"{trace_id} has lost spans, or has them twice"


def test_ingest(store, dice):
    exporters = []

    def recover(caller):
        for exporter in exporters[-1:]:
            exporter.caller = caller
            exporter.check()
            exporter.send_again()
            exporter.check()

    def attempt(number):
        with serving({}) as caller:
            recover(caller)
            exporters.append(Exporter(caller, f"round{number}"))
            return kill_under_load(dice, exporters[-1], caller.server.kill)

    land(KILLS, attempt)
    with serving({}) as caller:
        recover(caller)
        assert not [name for name in caller.names("limit=1000") if name.startswith("trace:")]
        command("rm", "round0-0")
        exporters[0].caller = caller
        with pytest.raises(AssertionError, match="has lost spans"):
            exporters[0].check()


def test_import(store, dice):
    hunt, files = Hunt(dice, "playhead.store.runs:Runs.add_all"), 130 if WHOLE else 6

    def attempt(number):
        folder, before = Path(f"round{number}"), set(names())
        made = {f"{folder}-{each}" for each in range(files)}
        for at, name in enumerate(sorted(made)):
            asked = [f"{name} {turn}" for turn in range(3)]
            cassette(folder / f"{name}.yaml", *map(interaction, asked))
            if at % 2:
                (folder / f"{name}.yaml").unlink()
                har(folder / f"{name}.har", *(entry(q, at=n) for n, q in enumerate(asked)))
        landed = hunt("import", folder)
        announced = {word.strip(":,.") for word in hunt.output.split()} & made
        assert before | announced <= set(names()), "the import has lost runs"
        assert command("import", folder).status == 0
        listed = command("runs", "--json", "--limit", 0).json["runs"]
        assert sorted((r["run"], r["steps"]) for r in listed) == [
            (n, 3) for n in sorted(before | made)
        ]
        assert all(len(records(name)) == 3 for name in dice.sample(sorted(made), 3))
        assert announced == made or number
        return landed

    land(KILLS, attempt)


def kill_migrations(dice, kills, sabotage=""):
    hunt, expected = Hunt(dice, "playhead.store.database:Database._install", sabotage), []

    def attempt(_):
        shutil.rmtree(store_file().parent)
        store_file().parent.mkdir()
        store_file().write_bytes(gzip.decompress((FILES / "store.db.gz").read_bytes()))
        landed = hunt("runs")
        found = command("runs", "raincoat", "--json")
        assert found.status == 0, f"the store does not open: {found.err}"
        expected.append((found.json, exported("weather"), exported("sunny")))
        assert expected[-1] == expected[0]
        assert len(steps("sunny")) == 3
        check_database()
        return landed

    land(kills, attempt)


def test_migration(dice):
    kill_migrations(dice, MIGRATIONS)


@pytest.mark.whole
def test_a_migration_without_its_transaction_is_caught(dice):
    bare = "from playhead.store.database import Database; Database.alone = Database.begin"
    with pytest.raises(AssertionError, match="does not open"):
        kill_migrations(dice, MIGRATIONS, bare)


def kill_updates(dice, kills, how, sabotage=""):
    """Of a tape file and a stored run. Each must be left as it was, or wholly rewritten."""
    writer = "cases:Case._write" if how == "update" else "accepting._save"
    hunt = Hunt(dice, f"playhead.tape_tests.{writer}", sabotage)
    tapes, rounds = ("tapes/one.jsonl", "stored"), count()
    suite = "tapes", "stored", "--jobs", 1, "--", *AGENT
    assert run("record", "--name", "stored", "--", *AGENT, PROMPT="Rule: none").returncode == 0
    command("export", "stored", "-o", tapes[0])
    command("golden", "add", "stored")

    def prompts(tape):
        shown = command("show", tape, "--json")
        assert shown.status == 0, f"{tape} does not open: {shown.err}"
        return [step["request"]["messages"][0]["content"] for step in shown.json["steps"]]

    def attempt(_):
        prompt, before = f"Rule: number{next(rounds)}", prompts(tapes[0])
        if how == "accept":
            assert run("test", *suite, PROMPT=prompt).returncode == 3
        arguments = ["accept"] if how == "accept" else ["test", "--update", *suite]
        landed = hunt(*arguments, PROMPT=prompt)
        assert all(prompts(tape) in (before, [prompt] * 3) for tape in tapes)
        assert [each["run"] for each in command("golden", "list", "--json").json["runs"]] == [
            "stored"
        ]
        finished = run("test", "--update", "--junit", "junit.xml", *suite, PROMPT=prompt)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        assert Path("junit.xml").read_text().count("<testcase") == 2
        return landed

    land(kills, attempt)
    print(f"{len(os.listdir('tapes')) - 1} drafts were left behind")


@pytest.mark.parametrize("how", ["update", slow("accept")])
def test_tape_update(steady, store, dice, how):
    kill_updates(dice, KILLS, how)


@pytest.mark.whole
def test_a_tape_written_in_place_is_caught(steady, dice):
    in_place = """
from playhead.tape_files import files as tape_file
def write(path, lines):
    with open(path, "wb") as file:
        file.writelines(lines)
tape_file.replace_file = write"""
    with pytest.raises(AssertionError, match="does not open"):
        kill_updates(dice, 100, "accept", in_place)


def test_a_draft_that_a_kill_leaves_is_taken_for_no_tape(steady):
    run("record", "--name", "one", "--", *AGENT)
    command("export", "one", "-o", "tapes/one.jsonl")
    killed = run(
        "export",
        "one",
        "-o",
        "tapes/two.jsonl",
        BEFORE="os.replace = lambda *_: os.kill(os.getpid(), 9)",
    )
    assert (killed.returncode, len(os.listdir("tapes"))) == (-signal.SIGKILL, 2)
    command("rm", "one")
    assert (command("import", "tapes").status, names()) == (0, ["one"])
    tested = run("test", "--json", "tapes", "--", *AGENT)
    assert (tested.returncode, json.dumps(json.loads(tested.stdout)).count(".playhead-")) == (0, 0)
