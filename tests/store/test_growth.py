"""One more step or span reads none of those before it, and what is listed stays right."""

import json
import os
from contextlib import closing, contextmanager
from random import Random

import pytest
from sqlalchemy import event

from playhead.model.limits import MIB, Limits
from playhead.model.runs import new_run
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store.appending import Appender
from playhead.store.database import Database
from playhead.store.runs import Runs
from playhead.store.spans.ingest import SpanStore
from playhead.traces import otlp
from playhead.views.summary import summarise
from tests.limits.inputs import line
from tests.support.postgres import DATABASES, empty_store
from tests.support.spans import chat_span, said, span, trace_id, traces, weather_trace

SESSION = {"session.id": "long"}


@pytest.fixture
def runs():
    with closing(Runs(Database(os.environ["PLAYHEAD_STORE"], create=True))) as opened:
        yield opened


@contextmanager
def reads_of_runs(runs):
    seen = []

    def note(connection, cursor, statement, *_):
        if statement.startswith("SELECT") and "records.line" in statement:
            seen.append(statement)

    event.listen(runs.database.engine, "before_cursor_execute", note)
    yield seen
    event.remove(runs.database.engine, "before_cursor_execute", note)


@pytest.mark.parametrize(("room", "reread"), [(MIB, range(1)), (100_000, range(1, 45))])
def test_many_open_recordings(runs, room, reread):
    appender, names = Appender(runs.database, Limits(), room), [f"run-{n}" for n in range(70)]

    def upload(number):
        for name in names:
            appender.append(runs.find(name), line(number, b'"messages":[]'), Masker({}))

    for name in names:
        runs.begin(new_run(name))
    upload(0)
    appender.sweep()
    with reads_of_runs(runs) as reads:
        upload(1)
    assert len(reads) in reread


class Session:
    def __init__(self, runs):
        self.runs, self.store = runs, SpanStore(runs.database, Limits())
        self.send(*(each for n in range(65) for each in weather_trace("long", at_ms=100 * n)))
        runs.page()

    def send(self, *spans, store=None):
        batch = otlp.read_batch(json.dumps(traces(*spans)).encode(), "traces", True)
        (store or self.store).add("default", batch.spans, Masker({}))

    def check(self):
        """Returns how often the listing read the run."""
        with reads_of_runs(self.runs) as reads:
            listed = {each.run: each for each in self.runs.page().runs}
        found = self.runs.find("long")
        assert listed["long"] == summarise(self.runs.read(found.pk, found.info, ParseCache()).tape)
        return len(reads)


def turn(at_ms, **more):
    """Each of its spans names the session."""
    spans = weather_trace("long", at_ms=at_ms, **more)
    for each in spans[:-1]:
        each["attributes"].append({"key": "session.id", "value": {"stringValue": "long"}})
    return spans


def ask(at_ms, answer=("Yes.",), failed=False, **more):
    given = chat_span([said("user", f"At {at_ms}?")], said("assistant", *answer), **more)
    return span(trace_id(), at_ms, given | SESSION, failed=failed)


@pytest.mark.parametrize("database", DATABASES)
def test_a_long_session_is_listed_without_being_read(database, tmp_path):
    with empty_store(database, tmp_path) as at, closing(Runs(Database(at, create=True))) as runs:
        session = Session(runs)
        for each in [*turn(7000), *turn(7100, question="Zanzibar?", failed=True)]:
            with reads_of_runs(runs) as reads:
                session.send(each)
            assert (len(reads), session.check()) == (0, 0)
        assert [each.run for each in runs.page("zanzibar", "failure").runs] == ["long"]


def test_the_listing_is_right_whatever_comes(runs):
    session = Session(runs)
    calls = [
        {"type": "tool_call", "id": f"p{n}", "name": "look", "arguments": {}} for n in range(40)
    ]
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", **SESSION}
    tools = [span(trace_id(), 9010 + n, tool | {"gen_ai.tool.call.id": f"p{n}"}) for n in range(40)]
    shuffled = Random(1).sample([*turn(7000), *turn(7100)], 8)
    for batch in (
        *(shuffled[:3], shuffled[3:6], shuffled[6:]),
        weather_trace("long", at_ms=7200),
        [ask(-500)],
        [ask(8000, failed=True)],
        *([ask(9000, calls)], tools[:35], tools[35:]),
        turn(9100),
        [ask(9200, gen_ai__request__model="unpriced")],
        [ask(9300, gen_ai__usage__input_tokens=None, gen_ai__usage__output_tokens=None)],
    ):
        session.send(*batch)
        session.check()


def test_the_listing_is_right_with_two_workers(runs):
    session, other = Session(runs), SpanStore(runs.database, Limits())
    session.send(ask(7000), store=other)
    session.send(ask(7100))
    assert session.check() == 1
    session.send(ask(7200))
    session.send(ask(7300))
    assert session.check() == 1
