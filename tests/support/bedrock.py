"""Bedrock: Converse and Invoke, with AWS's own library as the judge of a signature."""

import base64
import json
import re
import struct
import zlib
from urllib.parse import unquote

from . import anthropic_messages, refusals
from .exchange import Refusal, Reply, Request, compact, deltas, json_reply, text_of
from .model import THOUGHT, ToolResult, UserText, count_tokens, digest, fresh_id

KEY_ID = "AKIAMADEUP0123456789"
SECRET = "madeUp/SecretKey+0123456789abcdefghijklm"
SESSION_TOKEN = "madeUpSessionToken0123456789abcdefghij"
API_KEY = "made-up-bedrock-key-0123456789abcdef"
REGION = "eu-west-1"
EVENT_STREAM = "application/vnd.amazon.eventstream"

_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/\d{{8}}/{REGION}/bedrock/aws4_request,"
    r" SignedHeaders=(\S+), Signature=(\w+)"
)
_VERSIONS = ("bedrock-2023-05-31", "2026-10-21")
_FIELDS = {
    *("additionalModelRequestFields", "inferenceConfig", "messages"),
    *("outputConfig", "system", "toolConfig"),
}


def error(refusal):
    kind = "InvalidSignatureException" if refusal.status == 403 else "ValidationException"
    return json_reply({"message": refusal.message}, refusal.status, {"x-amzn-errortype": kind})


def _check_signature(request):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    headers = request.headers
    if headers.get("authorization") == f"Bearer {API_KEY}":
        return
    found = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    if not found or headers.get("x-amz-security-token") != SESSION_TOKEN:
        raise Refusal("The security token included in the request is invalid.", 403)
    signed = {name: headers.get(name, "") for name in found[1].split(";")}
    url = f"http://{headers['host']}{request.path}"
    same = AWSRequest(request.method, url, signed, request.body)
    same.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(KEY_ID, SECRET), "bedrock", REGION)
    expected = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
    if found[2] != expected or signed["host"] != headers["host"]:
        raise Refusal("The request signature does not match the one we calculated.", 403)


def _model_of(request):
    name = unquote(request.route.partition("/model/")[2].rpartition("/")[0])
    if "." not in name:
        raise Refusal("The provided model identifier is invalid.")
    return name


def frame(kind, event, message_type="event"):
    headers = b"".join(
        bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(text)) + text.encode()
        for name, text in (
            (f":{message_type}-type", kind),
            (":content-type", "application/json"),
            (":message-type", message_type),
        )
    )
    payload = compact(event | {"p": "abcdefg"}).encode()
    data = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + payload
    return data + struct.pack(">I", zlib.crc32(data))


def invoke(model, request):
    _check_signature(request)
    body, streamed = request.json, request.route.endswith("-stream")
    if body.get("anthropic_version") not in _VERSIONS or body.keys() & {"model", "stream"}:
        raise Refusal("Malformed input request.")
    whole = compact(body | {"model": _model_of(request), "stream": streamed}).encode()
    reply = anthropic_messages.create(model, Request("POST", "", request.headers, whole))
    if not streamed:
        return reply
    events = [base64.b64encode(each.partition(b"data: ")[2].strip()) for each in reply.body]
    frames = [frame("chunk", {"bytes": event.decode()}) for event in events]
    return Reply(frames, content_type=EVENT_STREAM)


def converse(model, request):
    _check_signature(request)
    body, name = request.json, _model_of(request)
    if unknown := body.keys() - _FIELDS:
        raise Refusal(f"Malformed input request: {sorted(unknown)} is not permitted.")
    refusals.converse(body, name)
    declared = body.get("toolConfig", {}).get("tools", [])
    tools = [each["toolSpec"]["name"] for each in declared if "cachePoint" not in each]
    answer = model.answer(list(_turns(body, name)), tools)
    content = [{"text": answer.text}] if answer.text else []
    for tool, arguments in answer.calls:
        call = {"toolUseId": fresh_id("tooluse_"), "name": tool, "input": arguments}
        content.append({"toolUse": call})
    if "thinking" in body.get("additionalModelRequestFields", {}):
        thought = {"text": THOUGHT, "signature": _signature(body, name)}
        content.insert(0, {"reasoningContent": {"reasoningText": thought}})
    counts = count_tokens(body["messages"]), count_tokens(content)
    usage = {"inputTokens": counts[0], "outputTokens": counts[1], "totalTokens": sum(counts)}
    stop = {"stopReason": "tool_use" if answer.calls else "end_turn"}
    metadata = {"usage": usage, "metrics": {"latencyMs": 5}}
    if request.route.endswith("/converse"):
        message = {"role": "assistant", "content": content}
        return json_reply({"output": {"message": message}} | stop | metadata)
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(content):
        frames += [frame(kind, {"contentBlockIndex": index} | it) for kind, it in _events(block)]
    frames += [frame("messageStop", stop), frame("metadata", metadata)]
    return Reply(frames, content_type=EVENT_STREAM)


def _signature(body, name):
    return base64.b64encode(digest(name, body.get("system") or None)).decode()


def _turns(body, name):
    open_calls = set()
    for position, message in enumerate(body["messages"]):
        if message["role"] != ("user", "assistant")[position % 2]:
            raise Refusal("A conversation must alternate between user and assistant roles.")
        for block in message["content"]:
            (kind, value), *others = block.items()
            if others or value == "":
                raise Refusal(f"The ContentBlock object at messages.{position} is invalid.")
            if kind in ("toolUse", "toolResult") and "toolConfig" not in body:
                raise Refusal("The toolConfig field must be defined when using toolUse.")
            if kind == "reasoningContent":
                if value["reasoningText"].get("signature") != _signature(body, name):
                    raise Refusal(f"messages.{position}: Invalid `signature` in `thinking` block")
            elif kind == "toolUse":
                open_calls.add(value["toolUseId"])
            elif kind == "toolResult":
                if value["toolUseId"] not in open_calls:
                    raise Refusal(f"The toolResult at messages.{position} has no toolUse.")
                content = value["content"]
                yield ToolResult(text_of(content) or json.dumps(content[0]["json"]))
            elif kind == "text" and message["role"] == "user":
                yield UserText(value)


def _events(block):
    match block:
        case {"text": text}:
            pieces = [{"text": piece} for piece in deltas(text)]
        case {"toolUse": {"input": arguments, **start}}:
            yield "contentBlockStart", {"start": {"toolUse": start}}
            pieces = [{"toolUse": {"input": piece}} for piece in deltas(compact(arguments))]
        case {"reasoningContent": {"reasoningText": thought}}:
            pieces = [{"reasoningContent": {name: text}} for name, text in thought.items()]
    yield from (("contentBlockDelta", {"delta": piece}) for piece in pieces)
    yield "contentBlockStop", {}
