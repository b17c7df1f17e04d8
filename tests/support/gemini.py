"""Gemini: generation with thought signatures, embeddings and resumable uploads."""

import base64
import json
import re
import secrets

from . import refusals
from .exchange import Refusal, compact, deltas, event_stream, json_reply, text_of
from .model import THOUGHT, ToolResult, UserText, count_tokens, digest, embed, fresh_id

SKIP_VALIDATION = b"skip_thought_signature_validator"
# "++++////" in base64, so that every signature is spelt differently in the URL-safe alphabet.
SIGNATURE_HEAD = b"\xfb\xef\xbe\xff\xff\xff"
NONCE_BYTES = 8


def error(refusal):
    status = "NOT_FOUND" if refusal.status == 404 else "INVALID_ARGUMENT"
    details = {"code": refusal.status, "message": refusal.message, "status": status}
    return json_reply({"error": details}, refusal.status)


def generate(model, request):
    body = request.json
    model_name, _, method = request.route.rpartition("/")[2].partition(":")
    if _get(body, "cachedContent") and (_get(body, "systemInstruction") or body.get("tools")):
        raise Refusal("CachedContent can not be used with system_instruction or tools.")
    _check_signatures(body["contents"], model_name)
    tools = [
        function["name"]
        for tool in body.get("tools") or []
        for function in _get(tool, "functionDeclarations") or []
    ]
    config = (_get(body, "generationConfig") or {}).items()
    config = {re.sub("_(.)", lambda found: found[1].upper(), name): it for name, it in config}
    refusals.gemini(config, model_name, bool(tools), "/publishers/" in request.route)
    answer = model.answer(_turns(body["contents"]), tools)

    streamed = method == "streamGenerateContent"
    texts = deltas(answer.text) if streamed else filter(None, [answer.text])
    parts = [{"text": text} for text in texts]
    parts += [{"functionCall": {"name": tool, "args": args}} for tool, args in answer.calls]
    usage = {
        "promptTokenCount": count_tokens(body["contents"]),
        "candidatesTokenCount": count_tokens(answer.text or answer.calls),
    }
    thinking = _get(_get(body, "generationConfig") or {}, "thinkingConfig")
    asks_to_think = thinking is not None and _get(thinking, "thinkingBudget") != 0
    if asks_to_think or model_name.startswith("gemini-3"):
        signature = _signature(secrets.token_bytes(NONCE_BYTES), model_name)
        parts[0 if answer.calls else -1]["thoughtSignature"] = base64.b64encode(signature).decode()
        usage["thoughtsTokenCount"] = count_tokens(THOUGHT)
        if _get(thinking or {}, "includeThoughts"):
            parts.insert(0, {"text": THOUGHT, "thought": True})
    usage["totalTokenCount"] = sum(usage.values())

    tail = {"usageMetadata": usage, "modelVersion": model_name, "responseId": fresh_id("")}
    if not streamed:
        return json_reply(_response(parts, tail, finishReason="STOP"))
    # Parallel calls share the last chunk, so that they stay one model turn in a history.
    last = len(answer.calls) or 1
    chunks = [_response([part], tail) for part in parts[:-last]]
    chunks.append(_response(parts[-last:], tail, finishReason="STOP"))
    if "alt=sse" not in request.path:
        return json_reply(chunks)
    return event_stream(f"data: {compact(chunk)}\r\n\r\n" for chunk in chunks)


def embeddings(request):
    contents = [one["content"] for one in request.json["requests"]]
    return json_reply({"embeddings": [{"values": embed(content)} for content in contents]})


def upload(url, request):
    command = request.headers["x-goog-upload-command"]
    if command == "start":
        session = f"{url}{request.route}?upload_id={fresh_id('')}&upload_protocol=resumable"
        headers = {"x-goog-upload-url": session, "x-goog-upload-status": "active"}
        return json_reply({}, headers=headers)
    if "finalize" not in command:
        return json_reply({}, headers={"x-goog-upload-status": "active"})
    name = fresh_id("files/")
    file = {
        "name": name,
        "uri": f"{url}/v1beta/{name}",
        "mimeType": "application/octet-stream",
        "sizeBytes": str(int(request.headers.get("x-goog-upload-offset", 0)) + len(request.body)),
        "state": "ACTIVE",
    }
    return json_reply({"file": file}, headers={"x-goog-upload-status": "final"})


def _get(message, field):
    """Protobuf's JSON allows a field's name in camel case or snake case, and clients use both."""
    return message.get(field, message.get(re.sub("([A-Z])", r"_\1", field).lower()))


def _response(parts, tail, **ending):
    candidate = {"content": {"role": "model", "parts": parts}, **ending, "index": 0}
    return {"candidates": [candidate], **tail}


def _calls(content):
    return [part for part in content["parts"] if _get(part, "functionCall")]


def _user_text(content):
    return "" if content.get("role") == "model" else text_of(content["parts"])


def _turns(contents):
    called = set()
    for content in contents:
        called.update(_get(part, "functionCall")["name"] for part in _calls(content))
        for part in content["parts"]:
            if result := _get(part, "functionResponse"):
                if result["name"] not in called:
                    raise Refusal(
                        "Please ensure that function response turn comes immediately after a "
                        "function call turn."
                    )
                yield ToolResult(json.dumps(result["response"]))
        if text := _user_text(content):
            called.clear()
            yield UserText(text)


def _signature(nonce, model_name):
    return SIGNATURE_HEAD + nonce + digest(nonce.hex(), model_name)


def _is_valid(spelt, model_name):
    signature = base64.urlsafe_b64decode(spelt + "==")
    nonce = signature.removeprefix(SIGNATURE_HEAD)[:NONCE_BYTES]
    return signature in (SKIP_VALIDATION, _signature(nonce, model_name))


def _check_signatures(contents, model_name):
    first_calls_of_this_turn = []
    for content in contents:
        for part in content["parts"]:
            spelt = _get(part, "thoughtSignature")
            if spelt and not _is_valid(spelt, model_name):
                raise Refusal("Corrupted thought signature.")
        if _user_text(content):
            first_calls_of_this_turn.clear()
        first_calls_of_this_turn += _calls(content)[:1]
    signed = all(_get(part, "thoughtSignature") for part in first_calls_of_this_turn)
    if model_name.startswith("gemini-3") and not signed:
        raise Refusal("Function call is missing a thought_signature in functionCall parts.")
