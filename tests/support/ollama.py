"""Ollama's own API, which streams unless it is told not to."""

from .exchange import Refusal, Reply, compact, deltas, json_reply
from .model import ToolResult, UserText, count_tokens


def error(refusal):
    return json_reply({"error": refusal.message}, refusal.status)


def chat(model, request):
    body, turns = request.json, []
    for message in body["messages"]:
        calls = message.get("tool_calls") or []
        if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
            raise Refusal("cannot unmarshal string into a tool call's arguments")
        if not isinstance(message.get("content", ""), str):
            raise Refusal("cannot unmarshal array into a message's content")
        if kind := {"user": UserText, "tool": ToolResult}.get(message["role"]):
            turns.append(kind(message["content"]))
    answer = model.answer(turns, [tool["function"]["name"] for tool in body.get("tools") or []])
    calls = [{"function": {"name": tool, "arguments": given}} for tool, given in answer.calls]

    def said(text, is_first):
        message = {"role": "assistant", "content": text}
        return {"message": message | ({"tool_calls": calls} if calls and is_first else {})}

    return _reply(body, answer.text, said)


def generate(model, request):
    answer = model.answer([UserText(request.json["prompt"])], [])
    return _reply(request.json, answer.text, lambda text, is_first: {"response": text})


def _reply(body, text, said):
    head = {"model": body["model"], "created_at": "2027-01-02T10:00:00.123456Z"}
    counts = {"prompt_eval_count": count_tokens(body), "eval_count": count_tokens(text)}
    done = {"done": True, "done_reason": "stop"} | counts
    if body.get("stream") is False:
        return json_reply(head | said(text, True) | done)
    pieces = enumerate(deltas(text) or [""])
    events = [head | said(piece, not index) | {"done": False} for index, piece in pieces]
    lines = [compact(event).encode() + b"\n" for event in (*events, head | said("", False) | done)]
    return Reply(lines, content_type="application/x-ndjson")
