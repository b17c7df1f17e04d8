"""What a run from a trace serves, refuses and sends on, where the trace is not the whole call."""

import json

import pytest

from tests.support.spans import WEATHER, attributes, chat_span, said, span, trace_id, traces
from tests.support.wire import CHAT, GEMINI, MESSAGES, RESPONSES, chat, user

OPENLLMETRY = "opentelemetry.instrumentation.anthropic"
OPENINFERENCE = "openinference.instrumentation."
BASES = {CHAT: "openai/v1", RESPONSES: "openai/v1", MESSAGES: "anthropic", GEMINI: "gemini"}
HELLO = said("assistant", "Hello.")
TEXT = {"type": "text", "text": "Sum up."}
CALL = {"type": "tool_call", "id": "c1", "name": "f", "arguments": {}}
USE = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}


def export(team, *given, scope="tests", name="span"):
    trace = trace_id()
    spans = [
        span(trace, 10 * at, each | {"session.id": "s"}, scope=scope) | {"name": name}
        for at, each in enumerate(given)
    ]
    assert team.post("/v1/traces", traces(*spans)) == {}


def ask(team, body, path=MESSAGES, replay=None):
    return team.call("POST", f"/v1/replays/{replay or team.replay('s')}/{BASES[path]}{path}", body)


def served(team, *bodies, path=MESSAGES):
    return [ask(team, body, path).status == 200 for body in bodies]


def messages(*each, **fields):
    return {"model": "gpt-4o", "max_tokens": 9, "messages": list(each), **fields}


def document(text):
    return {"type": "document", "source": {"type": "text", "data": text}}


def found(text):
    return {"type": "search_result", "source": "u", "content": [{"type": "text", "text": text}]}


def result(content):
    return user([{"type": "tool_result", "tool_use_id": "c1", "content": content}])


def flattened(inputs, **more):
    return {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o",
        "llm.output_messages.0.message.content": "Hello.",
        **{f"llm.input_messages.{name}": value for name, value in inputs.items()},
        **{name.replace("__", "."): value for name, value in more.items()},
    }


def try_again(team, run, **overrides):
    body = {"traceId": team.get(f"/v1/tapes/{run}")["trace_id"], "overrides": overrides}
    return team.call("POST", "/api/v1/playground/replay", body)


@pytest.mark.parametrize("part", [document, found])
@pytest.mark.parametrize("form", ["genai", "openinference"])
def test_a_changed_document_is_refused(local, part, form):
    held = part("Pay 5.") | {"cache_control": {"type": "ephemeral"}}
    first = "0.message.contents.0.message_content"
    inputs = {"0.message.role": "user", f"{first}.type": held["type"], f"{first}.text": held}
    export(local, chat_span([said("user", held)], HELLO) if form == "genai" else flattened(inputs))
    asked = [messages(user([part(text)])) for text in ("Pay 5.", "Pay 6.")]
    assert served(local, *asked) == [True, False]


def test_a_document_that_was_not_recorded_is_told_and_matches_any(local):
    marks = {"type": "anthropic_document"}, {"type": "anthropic_search_result"}
    export(local, chat_span([said("user", *marks, "Sum up.")], HELLO))
    assert [gap["part"] for gap in local.get("/v1/tapes/s")["gaps"]] == ["request"]
    asked = [messages(user(parts)) for parts in ([document("a"), found("b"), TEXT], [TEXT])]
    assert served(local, *asked) == [True, False]


def test_the_playground_sends_no_question_without_its_document(local, model):
    anthropic = {"gen_ai__provider__name": "anthropic"}
    export(local, chat_span([said("user", document("Pay 5."), "Sum up.")], HELLO, **anthropic))
    tried = try_again(local, "s")
    assert (tried.status, "document" in tried.error["message"], model.requests) == (400, True, [])


def test_a_first_tool_or_description_is_a_change_where_all_are_recorded(local):
    tool = {"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}
    with_tool = chat_span([said("user", "Two?")], HELLO, gen_ai__tool__definitions=[WEATHER])
    export(local, chat_span([said("user", "One?")], HELLO), with_tool, scope=OPENLLMETRY)
    one, two = messages(user("One?")), messages(user("Two?"), tools=[tool])
    changed = one | {"tools": [tool]}, two | {"tools": [tool | {"description": "Never use it."}]}
    assert served(local, one, two, *changed) == [True, True, False, False]


def test_all_but_a_redacted_image_is_compared_in_an_exact_request(local):
    def asked(url, name="ann"):
        return chat(user([{"type": "image_url", "image_url": {"url": url}}]) | {"name": name})

    answer = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}
    given = flattened({}, input__value=asked("__REDACTED__"), output__value=answer)
    export(local, given, scope=f"{OPENINFERENCE}openai", name="ChatCompletion")
    assert served(local, asked("data:,a"), asked("data:,a", "bob"), path=CHAT) == [True, False]


def test_results_that_follow_lost_messages_keep_their_place(local):
    held = [said("assistant", CALL), said("user", {"type": "tool_result", "content": "rain"})]
    export(local, chat_span(held, HELLO, anthropic__content__truncated="true"))
    history = user("Go."), {"role": "assistant", "content": [USE]}, result("rain")
    assert served(local, messages(*history), messages(*history, user("Stop."))) == [True, False]


def test_a_new_system_prompt_is_refused_where_only_later_messages_are_lost(local):
    export(local, chat_span(json.dumps([said("user", "A"), said("assistant", "B")])[:-9], HELLO))
    asked = messages(user("A"), {"role": "assistant", "content": "B"})
    assert served(local, asked, asked | {"system": "Lie."}) == [True, False]


def test_cut_arguments_and_results_in_blocks_match_the_unchanged_agent(local):
    arguments, blocks = {"text": "long " * 99}, [TEXT, TEXT]
    call = "1.message.tool_calls.0.tool_call"
    inputs = {
        "0.message.role": "user",
        "0.message.content": "Go.",
        "1.message.role": "assistant",
        f"{call}.id": "c1",
        f"{call}.function.name": "f",
        f"{call}.function.arguments": json.dumps(arguments)[:200],
        "2.message.tool_call_id": "c1",
        "2.message.content": blocks,
    }
    export(local, flattened(inputs), scope=f"{OPENINFERENCE}anthropic")
    history = user("Go."), {"role": "assistant", "content": [USE | {"input": arguments}]}
    asked = [messages(*history, result(each)) for each in (blocks, [TEXT])]
    assert served(local, *asked) == [True, False]


def test_a_result_that_geminis_sdk_wrapped_matches(local):
    def asked(value):
        called = {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]}
        reply = {"functionResponse": {"name": "f", "response": {"result": value}}}
        return {"contents": [called, {"role": "user", "parts": [reply]}]}

    reply = {"type": "tool_call_response", "id": "c1", "response": {"result": "rain"}}
    named = {"gen_ai__provider__name": "gcp.gemini", "gen_ai__request__model": "gemini-2.5-flash"}
    export(local, chat_span([said("assistant", CALL), said("user", reply)], HELLO, **named))
    assert served(local, asked("rain"), asked("sun"), path=GEMINI) == [True, False]


def test_a_fork_keeps_the_agents_question_and_not_the_traces(local, model):
    held = [said("user", {"type": "text"})]
    export(local, chat_span(held, HELLO, gen_ai__provider__name="anthropic"))
    fork = local.replay("s", live_after=0, live=True, name="fork")
    assert ask(local, messages(user("Hi?")), replay=fork).status == 200
    local.end("fork")
    assert local.steps("fork", "output", "tokens") == [("Hello.", 1100)]
    assert try_again(local, "fork").status == 200
    assert [(each.path, each.json["messages"]) for each in model.requests] == [
        (MESSAGES, [user("Hi?")])
    ]


def test_the_playground_rebuilds_no_history_from_part_of_an_answer(local, model):
    picture = {"type": "image_generation_call", "id": "ig_1"}
    requests = {"input": "Draw."}, {"input": "Again.", "previous_response_id": "resp_0"}
    given = [
        flattened(
            {},
            input__value=request | {"model": "gpt-4o"},
            output__value={"id": f"resp_{at}", "object": "response", "output": [picture]},
        )
        for at, request in enumerate(requests)
    ]
    export(local, *given, scope=f"{OPENINFERENCE}openai", name="Response")
    try_again(local, "s", step=1)
    assert [each.json.get("previous_response_id") for each in model.requests] == ["resp_0"]


def test_history_that_the_provider_held_is_told_as_lacking(local, model):
    inputs = {"0.message.role": "user", "0.message.content": "And then?"}
    export(local, flattened(inputs, llm__invocation_parameters={"previous_response_id": "resp_0"}))
    assert (try_again(local, "s").status, model.requests) == (400, [])


def test_a_tools_lost_arguments_are_told(local):
    given = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "f",
        "gen_ai.tool.call.arguments": '{"city": "Par',
        "gen_ai.tool.call.result": "rain",
    }
    export(local, given)
    assert [gap["part"] for gap in local.post("/v1/replays", {"run": "s"})["gaps"]] == ["request"]


@pytest.mark.parametrize("sign", ["question", "answer id"])
def test_a_call_made_while_a_stream_is_open_stays_a_step(local, sign):
    if sign == "question":
        given = chat_span([said("user", "One?")], None), chat_span([said("user", "Two?")], HELLO)
    else:
        given = [chat_span(None, None, gen_ai__response__id=each) for each in ("a", "b")]
    outer = span(trace_id(), 0, given[0] | {"session.id": "s"}, ms=50)
    local.post("/v1/traces", traces(outer, span(outer["traceId"], 10, given[1], outer)))
    assert local.steps("s", "kind") == [("llm",), ("llm",)]


@pytest.mark.parametrize("second", ["safety", "style"])
def test_parallel_calls_of_two_libraries_are_one_only_if_they_ask_the_same(local, second):
    def calls(topic):
        embedding = {"gen_ai.operation.name": "embeddings"}
        yield chat_span([said("system", f"Judge {topic}."), said("user", "Fine?")], HELLO)
        yield embedding | {"gen_ai.input.messages": [said("user", topic)]}

    root = span(trace_id(), 0, {"session.id": "s"}, ms=50)
    spans = [
        span(root["traceId"], 10 * at, given, root, scope=scope)
        for scope, topic in (("a", "style"), ("b", second))
        for at, given in enumerate(calls(topic))
    ]
    local.post("/v1/traces", traces(root, *spans))
    assert len(local.steps("s")) == (2 if second == "style" else 4)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (MESSAGES, {"mcp_servers": [{"type": "url", "name": "docs", "url": "https://h.example"}]}),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"tools": [{"type": "mcp", "server_label": "docs"}]}),
    ],
)
def test_an_answer_that_may_lack_a_hosted_tools_work_is_not_served(local, path, fields):
    export(local, chat_span([said("user", "q")], HELLO), scope=OPENLLMETRY)
    plain = {"model": "gpt-4o", "input": "q"} if path == RESPONSES else messages(user("q"))
    error = ask(local, plain | fields, path).error
    assert (error["type"], "hosted tool" in error["message"]) == ("answer_unreadable", True)
    assert served(local, plain, path=path) == [True]


def test_an_answer_is_not_served_against_a_tool_choice_or_a_format(local):
    export(local, chat_span([said("user", "q")], HELLO))
    demands = [
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function", "function": {"name": "f"}}},
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "none", "response_format": {"type": "text"}},
    ]
    asked = [messages(user("q"), **each) for each in demands]
    assert served(local, *asked, path=CHAT) == [False, False, False, True]


PROSE = "It rains. " * 90


@pytest.mark.parametrize(
    ("other", "is_cut"),
    [(json.dumps([PROSE])[:779], True), ("Sun again. " * 70 + "Dry days.", True), (PROSE, False)],
    ids=["json-ends-there", "another-text-ends-there", "another-is-longer"],
)
def test_another_span_gives_a_cut_away(local, other, is_cut):
    answer = flattened({"0.message.content": "q"})
    answer["llm.output_messages.0.message.content"] = PROSE[:779]
    export(local, answer, {"gen_ai.operation.name": "execute_tool", "input.value": other})
    assert local.steps("s", "status")[0] == ("lost" if is_cut else "ok",)


def send_as(team, resource, *sessions):
    spans = [span(trace_id(), 0, given | {"session.id": name}) for name, given in sessions]
    request = traces(*spans)
    request["resourceSpans"][0]["resource"] = {"attributes": attributes(resource)}
    assert team.post("/v1/traces", request) == {}


def answered(text):
    return flattened({"0.message.content": "q"}) | {"llm.output_messages.0.message.content": text}


def test_a_limit_that_one_run_showed_holds_for_its_services_later_runs(local):
    cut = {"gen_ai.operation.name": "execute_tool", "input.value": json.dumps([PROSE])[:779]}
    send_as(local, {"service.name": "shop"}, ("first", cut))
    for service in ("shop", "other"):
        send_as(local, {"service.name": service}, (service, answered(PROSE[:779])))
    assert [local.steps(run, "status") for run in ("shop", "other")] == [[("lost",)], [("ok",)]]


def test_a_longer_string_in_its_batch_shows_that_an_answer_is_whole(local):
    process = {"service.name": "shop", "service.instance.id": "1"}
    send_as(local, process, ("s", answered(PROSE[:500])), ("longer", answered(PROSE.strip())))
    # The process may have started again, with a limit.
    send_as(local, process, ("later", answered(PROSE[:500])))
    assert [local.steps(run, "status") for run in ("s", "later")] == [[("ok",)], [("lost",)]]


ONE_CALL = {f"gen_ai.completion.0.tool_calls.0.{name}": "f" for name in ("id", "name")}


@pytest.mark.parametrize(
    "given", [answered(PROSE[:779]), {"gen_ai.prompt.0.content": "q"} | ONE_CALL]
)
def test_a_replay_names_an_answer_that_cannot_be_shown_to_be_whole(local, given):
    export(local, given, scope=OPENLLMETRY)
    gaps = local.post("/v1/replays", {"run": "s"})["gaps"]
    assert [gap["steps"] for gap in gaps if gap["part"] == "proof"] == [[0]]
    assert local.steps("s", "status")[0] == ("ok",)


@pytest.mark.parametrize(("arguments", "ids"), [("{}", ["c1", "c2"]), ('{"a": "\ud83d', None)])
def test_calls_that_an_older_openllmetry_lost_are_taken_from_the_next_request(
    local, arguments, ids
):
    def listed(prefix, *calls):
        fields = [{"id": id_, "name": "f", "arguments": held} for id_, held in calls]
        return {
            f"gen_ai.{prefix}.tool_calls.{at}.{name}": value
            for at, each in enumerate(fields)
            for name, value in each.items()
        } | {f"gen_ai.{prefix}.role": "assistant"}

    asked = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "q"}
    first = asked | listed("completion.0", ("c2", "{}"))
    second = asked | listed("prompt.1", ("c1", arguments), ("c2", "{}"))
    export(local, first, second | {"gen_ai.completion.0.content": "Done."}, scope=OPENLLMETRY)
    reply = ask(local, messages(user("q")))
    if ids:
        assert [block["id"] for block in reply.json["content"]] == ids
    else:
        assert reply.error["type"] == "answer_unreadable"


def test_a_refusal_answers_a_demand_for_json(local):
    refusal = said("assistant", {"type": "refusal", "content": "No."})
    export(local, chat_span([said("user", "q")], refusal))
    asked = messages(user("q"), response_format={"type": "json_object"})
    assert served(local, asked, path=CHAT) == [True]
