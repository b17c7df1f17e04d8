"""OTLP JSON in the GenAI conventions, written by hand."""

import json
from itertools import count

START_NS = 1_790_000_000 * 10**9
WEATHER = {"type": "function", "name": "get_weather", "parameters": {"type": "object"}}
_ids = count(1)


def trace_id():
    return f"{next(_ids):032x}"


def attributes(given):
    def value(each):
        if isinstance(each, int):
            return {"intValue": str(each)}
        if isinstance(each, float):
            return {"doubleValue": each}
        return {"stringValue": each if isinstance(each, str) else json.dumps(each)}

    return [{"key": key, "value": value(each)} for key, each in given.items() if each is not None]


def span(trace, at_ms, given, parent=None, ms=5, failed=False, scope="tests"):
    return {
        "traceId": trace,
        "spanId": f"{next(_ids):016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": "span",
        "startTimeUnixNano": str(START_NS + at_ms * 10**6),
        "endTimeUnixNano": str(START_NS + (at_ms + ms) * 10**6),
        "attributes": attributes(given),
        "status": {"code": 2 if failed else 0},
        "scope": scope,
    }


def said(role, *parts):
    listed = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": listed}


def chat_span(messages, answer, **more):
    """The attributes of a model call. With None for the messages and the answer, capture is off."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": answer and [answer | {"finish_reason": "stop"}],
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
    } | {name.replace("__", "."): each for name, each in more.items()}


def weather_trace(session=None, question="Weather in Paris?", at_ms=0, failed=False, root=()):
    """An agent's span, with the session id on it alone, and then ask, tool and answer."""
    trace = trace_id()
    named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "forecaster"}
    agent = span(trace, at_ms, named | {"session.id": session, **dict(root)}, ms=50, failed=failed)
    call = {"type": "tool_call", "id": "c1", "name": "get_weather", "arguments": {"city": "Paris"}}
    asked = [said("system", "Be brief."), said("user", question)]
    result = said("tool", {"type": "tool_call_response", "id": "c1", "response": "rain"})
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_weather",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.call.result": "rain",
    }
    held = {"gen_ai__tool__definitions": [WEATHER], "gen_ai__request__temperature": 0.5}
    history = [*asked, said("assistant", call), result]
    return [
        span(trace, at_ms + 10, chat_span(asked, said("assistant", call), **held), agent),
        span(trace, at_ms + 20, tool, agent),
        span(trace, at_ms + 30, chat_span(history, said("assistant", "Rain."), **held), agent),
        agent,
    ]


def traces(*spans):
    scopes = [{"scope": {"name": each["scope"]}, "spans": [each]} for each in spans]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def event(of, at_ns, name, **body):
    return {
        "traceId": of["traceId"],
        "spanId": of["spanId"],
        "timeUnixNano": str(int(of["startTimeUnixNano"]) + at_ns),
        "eventName": name,
        "body": _any(body),
    }


def logs(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(records)}]}]}


def _any(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": k, "value": _any(v)} for k, v in value.items()]}}
    return attributes({"": value})[0]["value"]
