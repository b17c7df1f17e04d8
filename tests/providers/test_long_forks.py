"""A fork remembers what it has rewritten. That changes its work, and never what it sends."""

import json
import sys
from functools import partial
from itertools import count
from random import Random
from statistics import median
from types import SimpleNamespace

import pytest
from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.lineage import Trail
from playhead.model.records import JSON_HEADERS, Call, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.replaying.drift import DriftTrack
from playhead.session.fork_rewriter import ForkRewriter, Overrides
from tests.support.needs import SEED, UNSAMPLED, slow
from tests.support.winding import APIS, HABITS, Chat, Gemini, Responses, exchanges

ELSEWHERE = (
    *("openai:gpt-4o", "openai:gpt-6", "openai:mistral-large", "openai-responses:gpt-5"),
    *("anthropic:claude-haiku-4-5", "gemini:gemini-2.5-flash", "ollama:llama3"),
    *("bedrock:meta.llama3-1-70b-instruct-v1:0", "vertex:claude-haiku-4-5"),
)
each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: type(api).__name__)


class Fork:
    """A recorded run, and its agent running again. All calls from the `cut` on are live."""

    def __init__(self, api, random, habits, length, cut, overrides, edits=0.0, drifts=False):
        self.reader, self.overrides, self.cut = RequestReader(ParseCache()), overrides, cut
        recorded, self.calls = [], []
        for order, (path, request, answer) in enumerate(exchanges(api, random, habits, length)):
            body = json.dumps(request).encode()
            response = Response(
                200, {"content-type": "application/json"}, json.dumps(answer).encode()
            )
            read = self.reader.read(api.upstream, "POST", path, body)
            call = Call(order=order, start_us=order, duration_us=0, request=read, response=response)
            recorded.append(call)
            body = body.replace(b"~", b"drifted") if drifts else body
            call = structs.replace(
                call,
                request=self.reader.read(api.upstream, "POST", path, body),
                source="live" if order >= cut else "recorded",
            )
            if order < cut and random.random() < edits:
                call = structs.replace(call, edited_results={0: f"edit {order}"})
            elif order < cut and random.random() < edits / 3:
                call = structs.replace(call, source="edited", stale=random.random() < 0.5)
            self.calls.append((call, path, body))
        self.tape = Tape(new_run(None), recorded)
        self.replay = self._replayed()

    def _replayed(self):
        drift, served = DriftTrack(self.tape, None, False, None, None), []
        for step, (call, _, _) in zip(self.tape.model_steps[: self.cut], self.calls, strict=False):
            drift.add(drift.served(SimpleNamespace(step=step, names=()), call.request))
            served.append(
                SimpleNamespace(step=step.index, trail=Trail.of(call.request, step.answer))
            )
        return SimpleNamespace(drift=drift, calls=served)

    def rewriter(self, at):
        rewriter = ForkRewriter(self.tape, self.overrides, self.reader.parse_cache)
        rewriter.note_drift(self.replay)
        for call, _, _ in self.calls[:at]:
            rewriter.note(call)
        return rewriter

    def sent(self, rewriter, at):
        call, path, body = self.calls[at]
        try:
            return rewriter.rewrite(call.request, path, body)
        except UsageError as refusal:
            return str(refusal)
        finally:
            rewriter.note(call)


def any_fork(api, seed, habits=None, models=None):
    random = Random(seed)
    if habits is None:
        habits = {habit for habit in HABITS if random.random() < 0.25}
    model = random.choice(models or [None, random.choice(api.others), random.choice(ELSEWHERE)])
    overrides = Overrides(model, random.choice([None, None, "", "Be long."]))
    edits, drifts = random.choice([0, 0.6, 0.6]), random.random() < 0.4
    return Fork(api, random, habits, 14, random.randrange(1, 9), overrides, edits, drifts)


def check_against_new_rewriters(api, forks, **kind):
    changed = 0
    for number in range(forks * (20 if UNSAMPLED else 1)):
        fork = any_fork(api, seed := f"{SEED} {api.upstream} {number}", **kind)
        # The playground starts before the last recorded answer.
        first = fork.cut if number % 2 else 0
        rewriter = fork.rewriter(first)
        for at in range(first, len(fork.calls)):
            sent = fork.sent(rewriter, at)
            assert sent == fork.sent(fork.rewriter(at), at), (seed, at)
            changed += not isinstance(sent, str) and sent.body != fork.calls[at][2]
    assert changed > forks


@each_api
def test_a_call_is_sent_as_if_it_were_the_forks_first(api):
    check_against_new_rewriters(api, 10)


@pytest.mark.parametrize(
    ("api", "habits", "model"),
    [
        (Gemini(), {"clock"}, None),
        (Gemini(), {"modes"}, None),
        (Chat(), {"same signatures", "two models"}, None),
        (Responses(), {"interleaving", "forgetting"}, None),
        (Chat(), {"rewinding", "same ids"}, "anthropic:claude-haiku-4-5"),
    ],
)
def test_also_where_what_comes_later_changes_an_earlier_turn(api, habits, model):
    check_against_new_rewriters(api, 12, habits=habits, models=[model])


@each_api
@pytest.mark.parametrize("kind", ["same model", slow("new model"), "new provider"])
def test_a_late_call_takes_no_more_steps_than_an_early_one(api, kind):
    foreign = ELSEWHERE[0 if api.upstream == "anthropic" else 4]
    model = {"same model": None, "new model": api.others[0], "new provider": foreign}[kind]
    habits = {"marker", "clock", "reminders"}
    fork = Fork(api, Random(1), habits, 56, 8, Overrides(model, "Be long."), 0.5, True)
    rewriter = fork.rewriter(fork.cut)
    lines = [lines_run(lambda at=at: fork.sent(rewriter, at)) for at in range(fork.cut, 56)]

    assert b"Be long." in fork.sent(rewriter, 55).body
    assert median(lines[-15:]) < 1.4 * median(lines[3:18])


def test_nor_does_it_once_an_edited_call_has_a_twin():
    def asks(messages):
        return "/chat/completions", json.dumps({"model": "gpt-4o", "messages": messages}).encode()

    call = {"id": "", "type": "function", "function": {"name": "poll", "arguments": "{}"}}
    said = {"role": "assistant", "tool_calls": [call]}
    answer = Response(200, JSON_HEADERS, json.dumps({"choices": [{"message": said}]}).encode())
    reader, messages, lines = RequestReader(ParseCache()), [{"role": "user", "content": "Go"}], []
    rewriter = ForkRewriter(Tape(new_run(None)), Overrides(), reader.parse_cache)
    for order in range(60):
        request = reader.read("openai", "POST", *asks(messages))
        lines.append(lines_run(partial(rewriter.rewrite, request, *asks(messages))))
        made = Call(order=order, start_us=order, duration_us=0, request=request, response=answer)
        rewriter.note(structs.replace(made, edited_results={} if order else {0: "edited"}))
        messages += [said, {"role": "tool", "tool_call_id": "", "content": f"busy {order}"}]

    assert rewriter.applied
    assert median(lines[-10:]) < 1.2 * median(lines[5:15])


def lines_run(work):
    lines, earlier = count(), sys.gettrace()

    def trace(frame, event, argument):
        next(lines)
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return next(lines)


@pytest.mark.parametrize("headers", [{"Accept": "text/plain"}, {"X-Key": "made-up-0123456789"}])
def test_what_is_masked_in_the_store_is_sent_as_it_is(headers):
    tools = [{"type": "mcp", "server_label": "shop", "headers": headers}]
    asked = {"model": "gpt-5", "input": [{"role": "user", "content": "Hi."}], "tools": tools}
    reader, body = RequestReader(ParseCache()), json.dumps(asked).encode()
    rewriter = ForkRewriter(Tape(new_run(None)), Overrides(system="Be long."), reader.parse_cache)

    sent = rewriter.rewrite(reader.read("openai", "POST", "/responses", body), "/responses", body)

    assert json.loads(sent.body) == asked | {"instructions": "Be long."}
