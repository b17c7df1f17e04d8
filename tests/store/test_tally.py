"""Whatever spans come, a long session is listed with the summary that reading it gives."""

import json
import os
from contextlib import closing
from random import Random

import pytest

from playhead.model.limits import Limits
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store.database import Database
from playhead.store.runs import Runs
from playhead.store.spans import tally
from playhead.store.spans.ingest import SpanStore
from playhead.traces import otlp
from playhead.views.summary import summarise
from tests.store.test_growth import SESSION, reads_of_runs
from tests.support.spans import chat_span, said, span, trace_id, traces

SEEDS = [
    1,
    3,
    *(pytest.param(n, marks=pytest.mark.whole) for n in (0, 2, *range(4, 60), 221, 327, 511)),
]


class Agent:
    """Gives spans in batches. Some it holds back, and some it sends again."""

    def __init__(self, seed):
        self.random, self.now_ms, self.later = Random(seed), 0, []
        self.number, self.is_fork = 0, seed % 20 == 3

    def happens(self, chance):
        return self.random.random() < chance

    def span(self, trace, given, root=None, **more):
        self.now_ms += self.random.choice([2, 10, 10, 10, 10])
        return span(trace, self.now_ms, given | SESSION, root, **more)

    def ask(self, trace, root, messages, answer, failed=False):
        given = chat_span(messages, None if failed else answer)
        if failed:
            given |= {"error.type": "429", "gen_ai.usage.input_tokens": None}
            given |= {"gen_ai.usage.output_tokens": None}
        return self.span(trace, given, root, failed=failed)

    def twin(self, of):
        """As a second instrumentation sees it."""
        inner = span(of["traceId"], 0, {}, of, scope="other")
        start, end = (int(of[f"{each}TimeUnixNano"]) for each in ("start", "end"))
        times = {"startTimeUnixNano": str(start + 1000), "endTimeUnixNano": str(end - 1000)}
        return inner | times | {"attributes": of["attributes"], "status": of["status"]}

    def turn(self):
        self.number += 1
        trace, call_id = trace_id(), self.random.choice([f"c{self.number}", "same", None])
        named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}
        if self.is_fork:
            named |= {"playhead.fork.id": "f", "playhead.fork.parent": "p", "playhead.fork.step": 0}
        root = self.span(trace, named, failed=self.happens(0.01))
        asked = [said("user", f"Question {self.number}?")]
        name = self.random.choice(["look", "look", f"tool{self.number}"])
        call = {"type": "tool_call", "id": call_id, "name": name, "arguments": {}}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        result = said("tool", {"type": "tool_call_response", "id": call_id, "response": "rain"})
        history = [*asked, said("assistant", call), result]
        work = [
            lambda: self.ask(trace, root, asked, None, failed=True),
            lambda: self.ask(trace, root, asked, said("assistant", call)),
            lambda: self.span(
                trace, tool | {"gen_ai.tool.call.id": call_id}, root, failed=self.happens(0.2)
            ),
            lambda: self.ask(trace, root, history, said("assistant", f"Rain {self.number}.")),
        ][0 if self.happens(0.2) else 1 :]
        # The agent may take up the rest many turns later.
        pause = self.random.randrange(len(work)) if self.happens(0.3) else len(work)
        self.later += work[pause:]
        spans = [each() for each in work[:pause]]
        root["endTimeUnixNano"] = span(trace, self.now_ms + 1, {})["endTimeUnixNano"]
        return [*spans, root]

    def batches(self, turns):
        for _ in range(turns):
            spans = self.turn()
            if self.later and self.happens(0.5):
                spans.append(self.later.pop(self.random.randrange(len(self.later)))())
            spans += [self.twin(each) for each in spans if self.happens(0.08)]
            if self.happens(0.2):
                self.random.shuffle(spans)
            for each in spans:
                if self.happens(0.05):
                    self.later.append(lambda each=each: each)
                    continue
                if self.happens(0.05):
                    again = each | self.random.choice([{}, {"status": {"code": 2}}])
                    self.later.append(lambda again=again: again)
                yield [each]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_long_session_is_listed_as_it_reads(seed, monkeypatch):
    # A small window puts most of a short session out of sight.
    monkeypatch.setattr(tally, "_LONG", 8)
    monkeypatch.setattr(tally, "_LATEST", 6)
    agent, spared = Agent(seed), 0
    with closing(Runs(Database(os.environ["PLAYHEAD_STORE"], create=True))) as runs:
        writers = [SpanStore(runs.database, Limits()) for _ in range(2)]
        for number, spans in enumerate(agent.batches(16)):
            if agent.happens(0.03):
                writers[0].forget(everything=True)
            writer = writers[seed % 4 == 1 and number > 30 and agent.happens(0.2)]
            batch = otlp.read_batch(json.dumps(traces(*spans)).encode(), "traces", True)
            writer.add("default", batch.spans, Masker({}))
            with reads_of_runs(runs) as reads:
                listed = runs.page().runs
            for summary in listed:
                found = runs.find(summary.run)
                assert summary == summarise(runs.read(found.pk, found.info, ParseCache()).tape)
            spared += not reads
    assert spared or agent.is_fork
