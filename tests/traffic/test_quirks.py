"""One test for each thing that the traffic's README says real providers do, in its order."""

import json

import pytest

import playhead
from tests.support import traffic
from tests.support.wire import command, steps


@pytest.fixture
def recorded(upstream):
    def record(api, source, name="run"):
        calls = traffic.calls_from(api, f"{source}.yaml")
        upstream.script(*map(traffic.reply_to, calls))
        with playhead.record(name) as block:
            for call in calls:
                traffic.ask(block, call)
        return calls, steps(name)

    return record


def assert_replays(calls, respell=str):
    with playhead.replay("run") as block:
        bodies = [traffic.ask(block, call, respell(call["request"])).body for call in calls]
    assert bodies == [call["response"].encode() for call in calls]


def column(rows, *names):
    return [tuple(row.get(name) for name in names) for row in rows]


def test_the_same_request_gets_each_of_its_answers_in_turn(recorded):
    calls, shown = recorded("openai-chat", "cassettes/test_workflows/test_simple_workflow")
    assert calls[0]["request"] == calls[1]["request"]
    assert column(shown, "tokens", "attempts") == [(40, []), (34, [])]
    assert_replays(calls)


def test_a_signature_matches_in_either_base64_alphabet(recorded):
    calls, shown = recorded("gemini", "test_google/test_google_model_retry")

    def standard(request):
        body = json.loads(request)
        for part in (part for content in body["contents"] for part in content["parts"]):
            if signature := part.get("thoughtSignature"):
                part["thoughtSignature"] = signature.replace("-", "+").replace("_", "/")
        return json.dumps(body)

    assert json.loads(standard(calls[2]["request"])) != json.loads(calls[2]["request"])
    assert column(shown[::2], "continues") == [(None,), (0,), (2,)]
    assert_replays(calls, standard)


def test_ids_that_the_client_invents_may_change(recorded):
    calls, shown = recorded("gemini", "test_google/test_google_tool_output")
    assert column(shown[1::2], "tool", "response", "status") == [
        ("get_user_country", {"return_value": "Mexico"}, "ok"),
        ("final_result", None, "pending"),
    ]
    assert_replays(calls, lambda request: request.replace("pyd_ai_", "other_"))


def test_a_call_with_an_empty_id_gets_its_result(recorded):
    _, shown = recorded("openai-chat", "test_compatible_api_with_tool_calls_without_id")
    assert column(shown[1:2], "tool", "response") == [("get_current_time", "Noon")]


def test_a_responses_stream_is_read_from_its_finished_items(recorded):
    (call,), shown = recorded("openai-responses", "test_openai_responses_streaming_usage")
    lines = call["response"].splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    finished = [each["item"] for each in events if each["type"] == "response.output_item.done"]
    assert finished != events[-1]["response"]["output"]
    assert (shown[0]["response"]["output"], shown[0]["tokens"]) == (finished, 522)


def test_an_error_inside_a_200_stream_fails_the_step(recorded):
    _, shown = recorded("openai-chat", "test_groq/test_tool_use_failed_error_streaming")
    assert (shown[0]["status"], shown[0]["http_status"]) == ("error", 200)
    assert shown[0]["error"].startswith("Tool call validation failed")


def test_a_stream_that_fails_keeps_the_usage_that_it_reported(recorded):
    _, (step,) = recorded("openai-chat", "test_openrouter/test_openrouter_stream_error")
    assert (step["error"], step["tokens"]) == ("Token limit reached", 53)


def test_chunks_with_ids_of_their_own_make_one_answer(recorded):
    _, (step,) = recorded("openai-chat", "test_groq_model_web_search_tool_stream")
    assert step["output"].endswith("7-22 km/h and a humidity level of 90-94%.")
    assert step["tokens"] == 5362


def test_an_empty_first_chunk_hides_nothing(recorded):
    _, (step, *_) = recorded("openai-chat", "test_azure/test_chat_streaming")
    assert step["output"].endswith("Because they wanted to reach new traces!")
    assert step["response"]["id"].startswith("chatcmpl-")
    assert (step["tokens"], step["cost_usd"]) == (None, None)


def test_tool_calls_count_whatever_the_finish_reason(recorded):
    _, shown = recorded("openai-chat", "test_snowflake_tool_calling")
    assert column(shown, "kind") == [("llm",), ("tool",), ("llm",)]
    assert shown[1]["response"] == "Sunny, 25°C"


def test_content_may_be_a_list_of_parts(recorded):
    _, (step,) = recorded("openai-chat", "test_mistral_model_thinking_part_iter")
    assert step["output"].endswith("By following these steps, you can ensure a safe crossing.")
    assert "[reasoning] " in command("show", "run", "--step", 0).out


def test_a_tool_call_may_lack_arguments(recorded):
    _, shown = recorded("openai-chat", "test_openrouter_tool_optional_parameters")
    assert column(shown[1:], "kind", "request") == [("tool", None)]


@pytest.mark.parametrize(
    ("api", "source", "tokens"),
    [
        pytest.param("openai-chat", "test_deepseek_model_thinking_stream", 218, id="by-a-choice"),
        pytest.param("openai-chat", "test_mistral_model_thinking_part_iter", 242, id="mistral"),
        pytest.param("openai-chat", "test_groq_model_web_search_tool_stream", 5362, id="x-groq"),
        pytest.param("gemini", "test_google/test_google_model_stream", 21, id="repeated"),
        pytest.param("anthropic-messages", "model_thinking_part_stream", 325, id="two-events"),
    ],
)
def test_streamed_usage_is_found_wherever_it_is(recorded, api, source, tokens):
    assert recorded(api, source)[1][0]["tokens"] == tokens


def test_events_may_end_in_crlf(recorded):
    (call,), (step,) = recorded("gemini", "test_google/test_google_model_stream")
    assert "\r\n" in call["response"]
    assert (step["output"], step["status"]) == ("The capital of France is Paris.\n", "ok")


def test_events_may_be_padded_and_mixed_with_pings(recorded):
    (call,), (step,) = recorded("anthropic-messages", "model_thinking_part_stream")
    assert "event: ping" in call["response"]
    assert step["output"].endswith("safety over speed when crossing streets.")


def test_an_answer_echoed_without_its_citations_is_still_continued(recorded):
    _, shown = recorded("anthropic-messages", "test_anthropic/test_anthropic_web_search_tool")
    assert column(shown, "continues", "tokens") == [(None, 9504), (0, 20403)]


def test_a_moving_cache_marker_keeps_the_conversation(recorded):
    _, shown = recorded("anthropic-messages", "cache_prefix_stable[messages-sonnet-4-6]")
    assert column(shown, "continues", "tokens") == [(None, 9066), (0, 9531)]


@pytest.mark.parametrize(
    ("api", "source"),
    [
        ("anthropic-messages", "test_anthropic_model_thinking_part_redacted"),
        ("openai-chat", "test_deepseek_model_thinking_stream"),
        ("openai-responses", "test_openai_responses_streaming_usage"),
        ("gemini", "test_google/test_google_model_thinking_part"),
    ],
)
def test_reasoning_is_told_from_the_answer(recorded, api, source):
    recorded(api, source)
    assert "\nanswer\n  [reasoning]" in command("show", "run", "--step", 0).out


def test_a_200_may_hold_no_answer(recorded):
    _, shown = recorded("openai-responses", "test_background_mode_vcr")
    assert column(shown, "status", "output", "tokens") == [("ok", "", None)]


def test_a_rejected_stream_is_plain_json(recorded):
    calls, (step,) = recorded("openai-responses", "test_openai_responses_model_http_error")
    assert (step["streamed"], step["status"], step["http_status"]) == (True, "error", 400)
    assert step["error"].startswith("Invalid 'temperature'")
    assert_replays(calls)
