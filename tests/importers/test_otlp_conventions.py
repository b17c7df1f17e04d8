"""What each convention's spans are read as. The shapes are those that instrumentations emit."""

import json

import pytest

from playhead.model.records import LOST, LOST_MESSAGES, ToolError
from playhead.traces.spans import Work
from tests.importers.otlp_forms import content, lacks_alone, read
from tests.support.spans import attributes, chat_span, event, logs, said, span, trace_id
from tests.support.wire import assistant, user

OPENAI = "openinference.instrumentation.openai"
ANTHROPIC = "openinference.instrumentation.anthropic"
HOLE = user(LOST_MESSAGES)
HI = said("assistant", "Hi")
CALL = {"type": "tool_call", "id": "c1", "name": "f", "arguments": {"a": 1}}
FUNCTION = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
CALLED = {"role": "assistant", "content": None, "tool_calls": [FUNCTION]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "rain"}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
LOOK = user([{"type": "text", "text": "Look"}, PICTURE])
TOOL = {"name": "f", "parameters": {"type": "object"}}
LOOP = {
    "model": "m",
    "messages": [{"role": "system", "content": "Be brief."}, LOOK, CALLED, RESULT],
    "tools": [{"type": "function", "function": TOOL}],
    "temperature": 0.5,
}


def messages(exchange):
    return json.loads(exchange.request)["messages"]


def answer(exchange):
    return [choice["message"] for choice in json.loads(exchange.response)["choices"]]


def lacking(found):
    return [gap.part for gap in found.gaps]


def under(prefix, given):
    return {f"{prefix}{name}": value for name, value in given.items()}


def openinference(inputs, outputs, **more):
    flat = under("llm.input_messages.", inputs) | under("llm.output_messages.", outputs)
    return flat | more | {"openinference.span.kind": "LLM"}


def test_a_whole_answer_is_kept_although_the_request_has_a_gap():
    settings = {"model": "m", "previous_response_id": "resp_0"}
    given = openinference({"0.message.content": "On."}, {"0.message.content": "Hi"}) | {
        "input.value": settings | {"input": "On."},
        "output.value": '{"id": "resp_1", "output": [{"type": "mess' + "a" * 99,
        "llm.invocation_parameters": settings,
    }
    found = content(given, OPENAI, name="Response")
    assert (lacking(found), answer(found)) == (["request"], [assistant("Hi")])


BLOB = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"}
GENAI = chat_span(
    [
        said("user", "Look", BLOB),
        said("assistant", {"type": "reasoning", "content": "Hm."}, CALL),
        said(
            "user",
            {
                "type": "tool_call_response",
                "id": "c1",
                "response": [{"type": "text", "text": "rain"}],
            },
        ),
    ],
    HI,
    gen_ai__system_instructions=[{"type": "text", "content": "Be brief."}],
    gen_ai__tool__definitions=[{"name": "f", "input_schema": {"type": "object"}}],
    gen_ai__request__model="m",
    gen_ai__request__temperature=0.5,
    gen_ai__request__top_p="NOT_GIVEN",
)
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
INDEXED = under(
    "gen_ai.",
    {
        "request.model": "m",
        "request.temperature": 0.5,
        "prompt.0.role": "system",
        "prompt.0.content": "Be brief.",
        "prompt.1.role": "user",
        "prompt.1.content": [{"type": "text", "text": "Look"}, IMAGE],
        "prompt.2.role": "assistant",
        **under("prompt.2.tool_calls.0.", {"id": "c1", "name": "f", "arguments": '{"a":1}'}),
        "prompt.10.role": "user",
        "prompt.10.content": [{"type": "tool_result", "tool_use_id": "c1", "content": "rain"}],
        "completion.0.role": "thinking",
        "completion.0.content": "Hm.",
        "completion.1.role": "assistant",
        "completion.1.content": "Hi",
        "usage.prompt_tokens": 1000,
        "usage.completion_tokens": 100,
    },
) | under("llm.request.functions.0.", TOOL)
FLATTENED = openinference(
    {
        "0.message.role": "system",
        "0.message.content": "Be brief.",
        "1.message.role": "user",
        "1.message.contents.0.message_content.type": "text",
        "1.message.contents.0.message_content.text": "Look",
        "1.message.contents.1.message_content.type": "image",
        "1.message.contents.1.message_content.image.image.url": PICTURE["image_url"]["url"],
        "2.message.role": "model",
        **under(
            "2.message.tool_calls.0.tool_call.",
            {"id": "c1", "function.name": "f", "function.arguments": '{"a":1}'},
        ),
        "3.message.role": "tool",
        "3.message.content": {"result": "rain"},
    },
    {"0.message.role": "assistant", "0.message.content": "Hi"},
    **{
        "input.value": {"messages": [[{"lc": 1}]]},
        "llm.invocation_parameters": {"model": "m", "temperature": 0.5, "stop": None, "_type": "x"},
        "llm.tools.0.tool.json_schema": TOOL,
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 100,
    },
)


@pytest.mark.parametrize("given", [GENAI, INDEXED, FLATTENED], ids=["genai", "indexed", "flat"])
def test_every_convention_gives_the_same_chat_completion(given):
    exchange = content(given)

    assert json.loads(exchange.request) == LOOP
    assert answer(exchange) == [assistant("Hi")]
    assert json.loads(exchange.response)["usage"]["total_tokens"] == 1100
    assert (exchange.path, exchange.exact, exchange.gaps) == ("/chat/completions", False, ())


def test_requests_of_a_conversation_share_their_first_bytes_even_without_ids():
    call = said("model", CALL | {"id": None})
    history = [said("user", "Go"), call, said("tool", {"type": "tool_call_response", "result": 1})]
    first, second = (content(chat_span(each, call)) for each in (history, history * 2))

    assert second.request.startswith(first.request.removesuffix(b"]}"))
    ids = [m.get("tool_call_id") or m["tool_calls"][0]["id"] for m in messages(second)[4:]]
    assert ids == ["call_1", "call_1"]
    assert answer(first)[0]["tool_calls"][0]["id"] != answer(second)[0]["tool_calls"][0]["id"]


@pytest.mark.parametrize(
    ("provider", "scope", "expected"),
    [
        ("Anthropic", "tests", ("anthropic", "anthropic")),
        ("gcp.vertex_ai", "tests", ("gemini", "google")),
        ("gcp.vertex_ai", "opentelemetry.instrumentation.openai.v1", ("openai", "google")),
        ("azure.ai.openai", "tests", ("openai", "azure")),
    ],
)
def test_whose_call_it_was(provider, scope, expected):
    exchange = content(GENAI | {"gen_ai.provider.name": provider}, scope)
    assert (exchange.upstream, exchange.vendor) == expected


def test_cached_tokens_are_kept():
    exchange = content(GENAI | {"gen_ai.usage.cache_read.input_tokens": 800})
    assert json.loads(exchange.response)["usage"]["prompt_tokens_details"]["cached_tokens"] == 800


@pytest.mark.parametrize(
    ("given", "message", "status"),
    [
        ({"http.response.status_code": 529}, "", 529),
        ({"http.response.status_code": 200}, "The stream broke after 404 tokens", 500),
        ({}, "RateLimitError: Error code: 429 - slow down", 429),
        ({"error.type": "BadRequestError"}, "no", 400),
    ],
)
def test_a_failed_call_has_its_status_and_message(given, message, status):
    failed = chat_span([said("user", "Go")], None) | given
    exchange = content(failed, status={"code": 2, "message": message})

    assert (exchange.status, exchange.gaps) == (status, ())
    assert message in json.loads(exchange.response)["error"]["message"]


THREE = json.dumps([said("user", "a"), said("assistant", "b"), said("user", "c" * 50)])
DEEP = '[{"role":"user","parts":[{"type":"text","content":' + "[" * 300 + "]" * 300 + "}]}]"


@pytest.mark.parametrize(
    ("inputs", "expected", "setting"),
    [
        (THREE[:-20], [user("a"), assistant("b"), HOLE], "VALUE_LENGTH_LIMIT"),
        (DEEP, [HOLE], "VALUE_LENGTH_LIMIT"),
        (
            [said("tool", {"type": "tool_call_response", "id": "c1", "response": "rain"})],
            [HOLE, RESULT],
            "OpenInference",
        ),
        ([said("user"), said("user", "c")], [HOLE, user("c")], "OpenInference"),
        ([said("user", {"type": "text"})], [user(LOST)], "CAPTURE_MESSAGE_CONTENT"),
    ],
    ids=["cut", "deep", "held-by-the-provider", "emptied", "no-text"],
)
def test_lost_messages_show_and_the_whole_ones_stay(inputs, expected, setting):
    exchange = content(chat_span(inputs, HI))

    assert (messages(exchange), lacking(exchange)[0], answer(exchange)) == (
        expected,
        "request",
        [assistant("Hi")],
    )
    assert setting in exchange.gaps[0].remedy


@pytest.mark.parametrize(
    "change",
    [
        {"gen_ai.output.messages": None},
        {"gen_ai.output.messages": json.dumps([HI])[:-9]},
        {"gen_ai.output.messages": [said("assistant", {"type": "text"})]},
        {"gen_ai.output.messages": [HI | {"finish_reason": "error"}]},
        {"gen_ai.output.messages": [HI | {"finish_reason": ""}], "gen_ai.is_streaming": 1},
        {"gen_ai.output.messages": [HI | {"finish_reason": "tool_call"}]},
        {"gen_ai.output.messages": [said("assistant", CALL | {"id": "srvtoolu_1"}, "Hi")]},
        {"gen_ai.output.messages": [said("assistant", BLOB)]},
        {"gen_ai.output.messages": [said("assistant", {"type": "tool_call", "name": "f"})]},
    ],
    ids=str,
)
def test_an_answer_that_is_not_whole_is_marked(change):
    exchange = content(GENAI | change)

    assert lacking(exchange) == ["answer"]
    assert json.loads(exchange.response)["usage"]["prompt_tokens"] == 1000


@pytest.mark.parametrize("limit", range(200, 700, 37))
@pytest.mark.parametrize("given", [GENAI, INDEXED, FLATTENED], ids=["genai", "indexed", "flat"])
def test_no_length_limit_lets_a_cut_answer_pass_for_whole(given, limit):
    wordy = json.dumps(given).replace("Hi", "Hi " * 200).replace("Look", "Look " * 200)
    given = json.loads(wordy) | {"input.value": {"text": "Look " * 200}}
    texts = {k: v if isinstance(v, str | int | float) else json.dumps(v) for k, v in given.items()}

    exchange = content({k: v[:limit] if isinstance(v, str) else v for k, v in texts.items()})

    assert "request" in lacking(exchange)
    assert ("answer" in lacking(exchange)) != (answer(exchange) == [assistant("Hi " * 200)])


def test_two_texts_of_one_round_length_were_cut():
    def lacks(length, end="."):
        texts = {"prompt.0.content": "q" * (length - 1), "completion.0.content": "a" * (length - 1)}
        texts = {name: text + end for name, text in texts.items()}
        return lacks_alone(under("gen_ai.", texts))

    assert (lacks(1024), lacks(1030)) == (["request", "answer"], ["proof"])
    assert lacks(1030, end="x") == ["request", "answer"]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        (slice(4, None), [HOLE, user("2"), user("3")]),
        (slice(None, 6), [user("0"), user("1"), HOLE]),
    ],
    ids=["oldest-evicted", "newest-refused"],
)
def test_the_attribute_limit_may_take_messages_from_either_end(kept, expected):
    given = {"llm.system": "openai"}
    for n in "0123":
        given |= under(f"llm.input_messages.{n}.message.", {"role": "user", "content": n})
    left = dict(list(given.items())[kept]) | {"openinference.span.kind": "LLM"}

    exchange = content(left, droppedAttributesCount=3)

    assert messages(exchange) == expected
    assert all("COUNT_LIMIT" in gap.remedy for gap in exchange.gaps)


def test_some_of_the_tools_are_not_passed_off_as_all():
    exchange = content(GENAI | {"gen_ai.tool.definitions": json.dumps([TOOL, TOOL])[:-5]})
    assert ("tools" in json.loads(exchange.request), lacking(exchange)) == (False, ["tools"])


def test_the_answers_id_is_found_in_a_frameworks_output():
    output = {"content": [{"id": "msg_1"}], "response_metadata": {"id": "resp_2"}}
    assert json.loads(content(FLATTENED | {"output.value": output}).response)["id"] == "resp_2"


def test_an_echoed_answer_is_not_taken_for_the_request():
    echoed = {"created_at": 1.0, "model": "m-2026-01-01", "temperature": 1.0}
    exchange = content(FLATTENED | {"llm.invocation_parameters": echoed})
    assert list(json.loads(exchange.request)) == ["messages", "tools"]


def test_anthropics_keywords_are_no_part_of_an_exact_request():
    body = {"model": "m", "messages": [user("Go")]}
    keywords = {"timeout": 9, "betas": ["b"], "extra_headers": {"x-api-key": "k"}}
    given = {
        "openinference.span.kind": "LLM",
        "input.value": body | keywords | {"extra_body": {"top_k": 3}, "output_format": "<class>"},
        "llm.invocation_parameters": {"output_config": {"format": {}}},
        "output.value": {"content": [], "stop_reason": "end_turn"},
    }

    exchange = content(given, ANTHROPIC, name="beta.messages.parse")

    assert json.loads(exchange.request) == body | {"output_config": {"format": {}}, "top_k": 3}
    assert (exchange.path, exchange.exact, exchange.gaps) == ("/v1/messages", True, ())


@pytest.mark.parametrize(
    ("name", "output", "exact", "lacks"),
    [
        ("ChatCompletion", {"choices": [{"finish_reason": "stop"}]}, True, []),
        ("ChatCompletion", {"choices": [{"message": {"content": "H"}}]}, True, ["answer"]),
        ("Response", {"output": [{"type": "image_generation_call"}]}, True, ["answer"]),
        ("ChatCompletion", "Hi", False, []),
    ],
    ids=["whole", "stream-left", "image-left-out", "streamed-in-javascript"],
)
def test_an_exact_answer_is_whole_or_marked(name, output, exact, lacks):
    exchange = content(FLATTENED | {"input.value": LOOP, "output.value": output}, OPENAI, name=name)
    assert (json.loads(exchange.request), exchange.exact, lacking(exchange)) == (LOOP, exact, lacks)


def test_a_request_that_asks_no_model_is_no_step():
    listing = {"openinference.span.kind": "LLM", "input.value": "{}"}
    assert content(listing, OPENAI, name="SyncPage[Model]") is None


def test_embeddings_are_served_only_with_their_vectors():
    given = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e"}
    without = content(given | {"gen_ai.input.messages": [said("user", "a"), said("user", "b")]})
    listed = attributes(
        {"openinference.span.kind": "EMBEDDING", "embedding.embeddings.0.embedding.text": "a"}
    )
    vector = {"arrayValue": {"values": [{"doubleValue": 0.5}]}}
    listed.append({"key": "embedding.embeddings.0.embedding.vector", "value": vector})
    whole = content({}, attributes=listed)

    assert (without.path, lacking(without)) == ("/embeddings", ["answer"])
    assert json.loads(without.request) == {"model": "e", "input": ["a", "b"]}
    assert (json.loads(whole.response)["data"][0]["embedding"], whole.gaps) == ([0.5], ())


LEGACY = [
    ("gen_ai.user.message", {"content": "Go"}),
    ("gen_ai.assistant.message", {"tool_calls": [FUNCTION]}),
    ("gen_ai.tool.message", {"id": "c1", "content": "rain"}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "Hi"}}),
]


def test_legacy_records_of_a_span_come_together():
    of = span(trace_id(), 0, {})
    records = [event(of, at, name, **body) for at, (name, body) in enumerate(LEGACY)]

    batch = read(logs(*records, event(of, 9, "app.started"), event(of, 9, "gen_ai.evaluation")))

    (found,) = batch.spans
    assert (found.from_log, found.span_id, batch.rejected) == (True, of["spanId"], 0)
    assert [json.loads(raw) for _, raw in found.content.messages] == [user("Go"), CALLED, RESULT]
    assert [choice["message"] for choice in found.content.choices] == [assistant("Hi")]


def test_legacy_records_without_content_are_marked_as_lost():
    of = span(trace_id(), 0, {})
    blank = {"id": "c1", "function": {"name": "f"}}
    choice = event(
        of, 2, "gen_ai.choice", finish_reason="tool_calls", message={"tool_calls": [blank]}
    )

    (found,) = read(logs(event(of, 1, "gen_ai.user.message"), choice)).spans

    assert json.loads(found.content.messages[0][1]) == user(LOST)
    assert found.content.choices[0]["message"] == assistant(LOST)


def test_a_record_outside_any_span_is_rejected():
    batch = read(logs(event(span("", 0, {}) | {"spanId": ""}, 1, "gen_ai.user.message")))
    assert (batch.spans, batch.rejected) == ([], 1)
    assert "no trace id" in batch.why


def test_legacy_events_of_a_span_make_a_whole_exchange():
    events = [{"name": name, "attributes": attributes(body)} for name, body in LEGACY]

    exchange = content(chat_span(None, None), events=events)

    assert messages(exchange) == [user("Go"), CALLED, RESULT]
    assert (answer(exchange), lacking(exchange)) == ([assistant("Hi")], ["tools"])


def test_details_are_read_from_an_event_or_a_record():
    details = {"name": "gen_ai.client.inference.operation.details", "attributes": attributes(GENAI)}
    record = event(span(trace_id(), 0, {}), 1, details["name"]) | details

    (logged,) = read(logs(record)).spans

    assert logged.from_log
    for exchange in (logged.content, content({"gen_ai.operation.name": "chat"}, events=[details])):
        assert (json.loads(exchange.request), answer(exchange)) == (LOOP, [assistant("Hi")])


GENAI_TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"}
RAN = Work(kind="tool", name="f", call_id="c1", arguments={"a": 1}, result={"sky": "rain"})


@pytest.mark.parametrize(
    "given",
    [
        GENAI_TOOL
        | under(
            "gen_ai.tool.call.", {"id": "c1", "arguments": {"a": 1}, "result": {"sky": "rain"}}
        ),
        GENAI_TOOL
        | under("gen_ai.tool.call.", {"id": "c1", "arguments": {"a": 1}})
        | {"anthropic.tool_result.content": [{"type": "text", "text": '{"sky": "rain"}'}]},
        {
            "openinference.span.kind": "TOOL",
            "tool.name": "f",
            "input.value": {"a": 1},
            "output.value": {
                "type": "tool",
                "data": {"content": '{"sky": "rain"}', "tool_call_id": "c1"},
            },
        },
        {"traceloop.span.kind": "tool", "gen_ai.tool.call.id": "c1"}
        | under(
            "traceloop.entity.",
            {"name": "f", "input": {"args": [], "kwargs": {"a": 1}}, "output": {"sky": "rain"}},
        ),
    ],
    ids=["genai", "anthropic", "langchain", "traceloop"],
)
def test_a_tools_span_is_read_without_its_wrapping(given):
    assert content(given) == RAN


@pytest.mark.parametrize("result", [None, "__REDACTED__", '{"sky": "ra'])
def test_a_tool_without_its_whole_result_has_none(result):
    work = content({"openinference.span.kind": "TOOL", "output.value": result})
    assert (work.result, lacking(work)) == (None, ["result"])


def test_a_failed_tool_keeps_its_exception():
    raised = attributes({"exception.type": "shop.Closed", "exception.message": "Come later."})

    work = content(
        GENAI_TOOL, status={"code": 2}, events=[{"name": "exception", "attributes": raised}]
    )

    assert (work.error, work.gaps) == (ToolError("shop:Closed", "Come later."), ())


@pytest.mark.parametrize(
    ("given", "is_agent"),
    [
        ({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}, True),
        ({"openinference.span.kind": "AGENT", "agent.name": "a"}, True),
        ({"traceloop.span.kind": "workflow", "traceloop.entity.name": "a"}, True),
        ({"traceloop.span.kind": "task", "gen_ai.agent.name": "a"}, False),
        ({"openinference.span.kind": "CHAIN", "llm.input_messages.0.message.role": "user"}, False),
    ],
)
def test_agents_are_steps_and_mere_chains_are_not(given, is_agent):
    assert content(given) == (Work(kind="agent", name="a") if is_agent else None)
