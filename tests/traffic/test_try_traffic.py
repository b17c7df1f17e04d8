"""Real requests, sent again by the playground as they were and in each other dialect."""

import asyncio
import json
from collections import Counter
from functools import cache

import pytest
from pydantic import TypeAdapter

from playhead.model.errors import UsageError
from playhead.model.records import Call, Response
from playhead.model.runs import new_run
from playhead.playground.jobs import plan_jobs
from playhead.playground.overrides import TryOverrides
from playhead.playground.trying import Means, Try
from playhead.providers.openai import CHAT
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.translation import target_of
from playhead.secrets.masker import Masker
from playhead.session.accounts import accounts_in
from playhead.tape_files.writer import Nowhere, RunWriter
from playhead.transport.provider_client import ProviderClient
from tests.support import refusals, traffic
from tests.support.exchange import Refusal, json_reply
from tests.traffic.test_fork_traffic import APIS, read_through

MODELS = {
    "openai-chat": "openai-chat:gpt-4o",
    "openai-responses": "openai-responses:gpt-4o",
    "anthropic-messages": "anthropic:claude-haiku-4-5",
    "gemini": "gemini:gemini-2.5-flash",
}
HELD = ("previous_response_id", "conversation", "item_reference")
REASONS = (
    "was masked",
    "began before this recording",
    "held by the first provider",
    "has no call before it",
    "Nothing of the conversation",
    "fixed by the cached content",
)


class NoStore:
    def begin(self, info):
        return Nowhere()


@cache
def tapes(api):
    """Runs as they would be stored, with the recorded request of each conversational step."""
    found = []
    for run in traffic.sample(traffic.runs(api)):
        reader, writer = RequestReader(ParseCache()), RunWriter(Nowhere(), Masker({}))
        for order, call in enumerate(run["calls"]):
            upstream, body = call["api"].partition("-")[0], call["request"].encode()
            request = reader.read(upstream, "POST", call["path"], body)
            headers = {"content-type": call["content_type"]}
            response = Response(call["status"], headers, call["response"].encode())
            writer.add(
                Call(order=order, start_us=order, duration_us=0, request=request, response=response)
            )
        tape = writer.tape(new_run(None, "run"), ParseCache())
        bodies = {
            step.index: json.loads(run["calls"][step.call.order]["request"])
            for step in tape.model_steps
            if step.request.envelope.api.conversational
        }
        found.append((run["source"], tape, bodies))
    return found


def comparable(body, rebuilt):
    left_out = ("stream", "stream_options", *(("input", *HELD) if rebuilt else ()))
    return {name: value for name, value in body.items() if name not in left_out}


def reason_in(refusal):
    return next((reason for reason in REASONS if reason in str(refusal)), str(refusal))


@pytest.mark.parametrize("api", APIS)
def test_every_request_reaches_the_provider_as_it_was(api, steady):
    steady.standing_reply = json_reply({"id": "any"})
    # Some of Gemini's traffic went to Vertex AI, which has its own login.
    vertex = {"GOOGLE_VERTEX_BASE_URL": steady.url, "CLOUDSDK_AUTH_ACCESS_TOKEN": "made-up-token"}
    means = Means(
        store=NoStore(),
        accounts=accounts_in(steady.env | vertex),
        secrets={},
        max_usd=1000,
        seconds=60,
        raise_cap="",
        add_provider="",
    )
    outcomes, faults = Counter(), []

    async def send_all():
        client = ProviderClient({})
        for source, tape, bodies in tapes(api):
            for index, body in bodies.items():
                try:
                    await Try(tape, TryOverrides(step=index, allow_hosted_tools=True), means).run(
                        client
                    )
                except UsageError as refusal:
                    outcomes[reason_in(refusal)] += 1
                    continue
                outcomes["sent"] += 1
                sent = steady.requests.pop().json
                rebuilt = any(f'"{handle}"' in json.dumps(body) for handle in HELD)
                if sent.get("stream") or comparable(sent, rebuilt) != comparable(body, rebuilt):
                    faults.append((source, index))
        await client.close()

    asyncio.run(send_all())

    print(api, outcomes)
    assert (faults, outcomes.keys() - {"sent", *REASONS[:2]}) == ([], set())
    assert outcomes["sent"] > 0.95 * outcomes.total()


@cache
def request_type(api):
    if api == "openai-chat":
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsNonStreaming as Body,
        )
    elif api == "openai-responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsNonStreaming as Body,
        )
    else:
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Body
    return TypeAdapter(Body)


def validate(api, body):
    if api == "gemini":
        from google.genai.types import Content, GenerateContentConfig

        for content in body.pop("contents"):
            Content.model_validate_json(json.dumps(content))
        GenerateContentConfig.model_validate_json(
            json.dumps(body.pop("generationConfig", {}) | body)
        )
    else:
        # The SDK's types are of a later version of the API than a translation names.
        for name in ("temperature", "top_p", "top_k") if api == "anthropic-messages" else ():
            body.pop(name, None)
        checked = request_type(api).validate_python(body)
        read_through(checked)
        assert checked.keys() == body.keys()


@pytest.mark.parametrize("target", APIS)
def test_every_translation_is_valid_or_refused_with_the_reason(target):
    outcomes, faults = Counter(), []
    dialect = target_of(MODELS[target], CHAT, "").dialect.name
    for source, tape, bodies in (each for api in APIS if api != target for each in tapes(api)):
        for index in bodies:
            # A run that fails over between providers has steps that need no translation.
            if tape.steps[index].request.envelope.api.name == dialect:
                continue
            try:
                (job,) = plan_jobs(tape, TryOverrides(model=MODELS[target], step=index))
                validate(target, json.loads(job.body))
                outcomes["valid"] += 1
            except UsageError as refusal:
                outcomes[reason_in(refusal)] += 1
            except (ValueError, AssertionError) as fault:
                faults.append((source, index, str(fault)[:300]))

    print(target, outcomes)
    assert (faults, outcomes.keys() - {"valid", *REASONS}) == ([], set())
    assert outcomes["valid"] > 0.95 * outcomes.total()


def judge(path, body):
    """By the stand-in's rules on models alone: it cannot check a real history's signatures."""
    if "/models/" in path:
        name = path.rpartition("/")[2].partition(":")[0]
        has_functions = "functionDeclarations" in json.dumps(body.get("tools"))
        config = body.get("generationConfig") or {}
        refusals.gemini(config, name, has_functions, "/publishers/" in path)
    elif "/messages" in path:
        refusals.claude(body)
    else:
        (refusals.openai_responses if "/responses" in path else refusals.openai_chat)(body)


@pytest.mark.parametrize("model", ["gpt-6-astra", "claude-opus-5-6", "gemini-2.5-flash"])
def test_real_requests_are_fitted_to_another_model(model):
    faults, fitted = [], 0
    for source, tape, bodies in (each for api in APIS for each in tapes(api)):
        # A host that names models with a slash has rules of its own.
        steps = [tape.steps[index] for index in bodies]
        for index in [it.index for it in steps if not it.failed and "/" not in it.model][-1:]:
            try:
                overrides = TryOverrides(model=model, step=index, allow_hosted_tools=True)
                (job,) = plan_jobs(tape, overrides)
                judge(job.path, json.loads(job.body))
                fitted += 1
            except UsageError as refusal:
                faults += [] if reason_in(refusal) in REASONS else [(source, str(refusal))]
            except Refusal as refusal:
                faults.append((source, refusal.message))

    assert (faults, fitted > 150) == ([], True)
