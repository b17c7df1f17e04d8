"""OpenAI's routes that hold no conversation: embeddings, completions, models and files."""

import base64
import email
import struct
import time

from . import openai_chat
from .exchange import Refusal, deltas, json_reply
from .model import UserText, count_tokens, embed, fresh_id


def embeddings(request):
    body = request.json
    inputs = body["input"]
    if isinstance(inputs, str) or isinstance(inputs[0], int):
        inputs = [inputs]
    vectors = [embed(one) for one in inputs]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
    data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), count_tokens(inputs))
    return json_reply({"object": "list", "data": data, "model": body["model"], "usage": usage})


def complete(model, request):
    body = request.json
    text = model.answer([UserText(body["prompt"])], tools=[]).text
    head = {
        "id": fresh_id("cmpl-"),
        "object": "text_completion",
        "created": int(time.time()),
        "model": body["model"],
    }
    usage = openai_chat.usage(body["prompt"], text)
    if not body.get("stream"):
        return json_reply({**head, "choices": [_choice(text, "stop")], "usage": usage})
    choices = [*(_choice(piece, None) for piece in deltas(text)), _choice("", "stop")]
    return openai_chat.stream(body, head, choices, usage)


def _choice(text, finish_reason):
    return {"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}


def list_models(request):
    model = {"id": "gpt-4o-mini", "object": "model", "created": 1721172741, "owned_by": "system"}
    return json_reply({"object": "list", "data": [model]})


def upload(request):
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    form = email.message_from_bytes(head + request.body)
    fields = {part.get_param("name", header="content-disposition"): part for part in form.walk()}
    if "file" not in fields:
        raise Refusal("Expected a multipart form with a 'file' field.")
    return json_reply(
        {
            "id": fresh_id("file-"),
            "object": "file",
            "bytes": len(fields["file"].get_payload(decode=True)),
            "created_at": int(time.time()),
            "filename": fields["file"].get_filename(),
            "purpose": fields["purpose"].get_payload() if "purpose" in fields else "user_data",
            "status": "processed",
        }
    )
