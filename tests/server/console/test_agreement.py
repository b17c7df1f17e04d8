"""The terminal, `--json`, the API and the console say the same of a run."""

import html
import re
from contextlib import closing

import pytest
from msgspec import structs

from playhead.model.records import ToolError, ToolRun
from playhead.model.runs import Origin
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.runs import Runs
from playhead.tape_files.files import write_tape
from tests.server.console.visitor import Visitor, text_of
from tests.support.exchange import json_reply
from tests.support.wire import chat, command, delta, record, says, store_file, streams

TOOLS = ("slow", "changed", "waiting", "broken")
CALLS = [{"id": n, "type": "function", "function": {"name": n, "arguments": "{}"}} for n in TOOLS]
# Name, status, source, time in milliseconds, and gist.
EXPECTED = [
    ("gpt-4o", "ok", "live", 20, "slow({}) changed({}) waiting({}) broken({})"),
    ("slow", "cut", "live", 70, ""),
    ("changed", "ok", "edited", None, "sunny"),
    ("waiting", "pending", "live", None, ""),
    ("broken", "error", "live", 5, "KeyError: city"),
    ("gpt-4o", "error", "live", 30, "No such thing."),
    ("gpt-4o", "cut", "live", 40, "Half"),
]


@pytest.fixture
def tape_file(upstream, local, tmp_path):
    """A fork with a step in each state, as a file and as the run `mixed` on the server."""
    upstream.script(
        json_reply({"error": {"message": "Busy."}}, 503),
        says(None, tool_calls=CALLS),
        json_reply({"error": {"message": "No such thing."}}, 400),
        streams(delta("Half"), drop=True),
    )
    record(chat("a"), chat("a"), chat("b"), chat("c", stream=True), name="mixed")
    with closing(Runs(Database(str(store_file().parent), create=False), "default")) as runs:
        recorded = runs.load("mixed", ParseCache())
    busy, answered, failed, cut = (
        structs.replace(call, order=10 * at, start_us=200_000 * at, duration_us=10_000 * (at + 1))
        for at, call in enumerate(recorded.records)
    )
    tool = {"start_us": 230_000, "arguments": {}}
    error = ToolError("builtins:KeyError", "city")
    context = {"self": {"region": "<north>"}}
    records = [
        busy,
        structs.replace(answered, edited_results={1: "sunny"}),
        ToolRun(order=11, name="slow", duration_us=70_000, cancelled=True, context=context, **tool),
        ToolRun(order=12, name="broken", duration_us=5_000, error=error, context={}, **tool),
        failed,
        cut,
    ]
    tape = Tape(structs.replace(recorded.info, fork=Origin("f", "parent", 2, 2, 1)), records)
    with closing(Runs(Database(local.server.store, create=False), local.project)) as runs:
        runs.add(tape)
    write_tape(tape, tmp_path / "mixed.jsonl")
    return tmp_path / "mixed.jsonl"


def terminal_rows(out):
    header, *lines = out.splitlines()[2:]
    gist_at, time_end = header.index("OUTPUT"), header.index("TIME") + len("TIME")
    for line in lines:
        _, _, name, source, status = line.split()[:5]
        took = re.search(r"(\d+) ms$", line.ljust(time_end)[:time_end])
        yield name, status, source, took and int(took[1]), line[gist_at:]


def console_rows(page):
    for status, row in re.findall(r'<a class="row \w+ (\w+)"(.*?)</a>', page, re.S):
        cells = dict(re.findall(r'<span class="(name|gist|took)">(.*?)</span>', row, re.S))
        source = re.findall(r'class="tag (\w+)"', cells["gist"])[-1]
        gist = html.unescape(cells["gist"].rpartition("</b>")[2].strip())
        took = int(cells["took"].removesuffix(" ms")) if cells["took"] else None
        yield cells["name"], status, source, took, gist


def test_every_view_agrees_on_steps_and_totals(tape_file, local):
    printed, served = command("show", tape_file, "--json").json, local.get("/v1/tapes/mixed")
    listing, page = command("show", tape_file).out, Visitor.of(local).get("/runs/mixed")

    assert printed == served
    assert [
        (s["model"] or s["tool"], s["status"], s["source"], s["duration_ns"])
        for s in served["steps"]
    ] == [(name, status, source, ms and ms * 10**6) for name, status, source, ms, _ in EXPECTED]
    assert list(terminal_rows(listing)) == EXPECTED
    assert list(console_rows(page.body.decode())) == EXPECTED

    first = served["steps"][0]
    assert (first["tokens"], first["cost_usd"], len(first["attempts"])) == (1100, 0.0035, 1)
    assert re.search(r"ok \(try 2\) +1,100 +\$0\.0035", listing)
    assert b'data-times="0 220000"' in page.body
    assert b'data-context="1,000 tokens" data-cost="$0.0035"' in page.body

    totals = [served["summary"][name] for name in ("steps", "errors", "cost_usd", "duration_ns")]
    assert totals == [7, 3, None, 640 * 10**6]
    cost = "paid at least $0.0035 (step 6 unknown), saved $0.00"
    assert f"7 steps, unknown tokens, {cost}, 640 ms" in listing
    assert f"7 steps 3 errors {cost} 640 ms" in text_of(page)


def test_a_marked_tool_shows_its_context_if_it_has_one(tape_file, local):
    visitor, steps = Visitor.of(local), local.get("/v1/tapes/mixed")["steps"]
    assert steps[1]["context"] == {"self": {"region": "<north>"}}
    assert 'context\n  {"self":{"region":"<north>"}}' in command("show", tape_file, "--step", 1).out
    assert 'Context self { "region": "<north>" }' in text_of(visitor.get("/runs/mixed/steps/1"))
    assert "context" not in steps[4]
    assert "context" not in command("show", tape_file, "--step", 4).out
    assert "Context" not in text_of(visitor.get("/runs/mixed/steps/4"))
