"""OpenAI Responses, with the responses, items and conversations that the provider holds."""

import time
from itertools import pairwise

from . import refusals
from .exchange import Refusal, compact, deltas, json_reply, named_events, text_of
from .model import THOUGHT, ToolResult, UserText, count_tokens, digest, fresh_id

_CALLS = ("function_call", "custom_tool_call")


class Responses:
    def __init__(self, model):
        self._model = model
        self._histories = {}
        self._items = {}
        # Output of `store: false` may be sent back whole, though it can't be referred to.
        self._issued_ids = set()
        self._reasoning_of = {}
        self._polls = {}
        self.conversations = {}

    @property
    def in_background(self):
        """The paths of the responses that can be polled."""
        return tuple(f"/responses/{response_id}" for response_id in self._polls)

    def retrieve(self, request):
        answers = self._polls[request.route.rpartition("/")[2]]
        return json_reply(answers.pop(0) if len(answers) > 1 else answers[0])

    def forget(self):
        for held in (self._histories, self._items, self._issued_ids, self._reasoning_of):
            held.clear()
        self.conversations.clear()

    def create_conversation(self, request):
        body = request.json or {}
        conversation_id = fresh_id("conv_")
        self.conversations[conversation_id] = list(body.get("items") or [])
        return json_reply(
            {
                "id": conversation_id,
                "object": "conversation",
                "created_at": int(time.time()),
                "metadata": body.get("metadata") or {},
            }
        )

    def create(self, request):
        body = request.json
        refusals.openai_responses(body)
        history = self._history(body)
        given = body.get("input") or []
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        given = [self._resolve(item, body["model"]) for item in given]
        context = history + given
        _check_reasoning_is_followed(context)
        self._check_item_ids(context, given)

        tools = [tool["name"] for tool in body.get("tools") or [] if tool["type"] == "function"]
        output = list(_output(self._model.answer(_turns(context), tools), body))
        response = _response(body, context, output)

        self._issued_ids.update(item["id"] for item in output)
        if output[0]["type"] == "reasoning":
            self._reasoning_of.update((item["id"], output[0]["id"]) for item in output[1:])
        if body.get("store") is not False:
            self._histories[response["id"]] = context + output
            self._items.update((item["id"], item) for item in output)
        if conversation_id := _conversation_id(body):
            self.conversations[conversation_id] += given + output
        if body.get("background") and not body.get("stream"):
            empty = response | {"output": [], "usage": None}
            self._polls[response["id"]] = [empty | {"status": "in_progress"}, response]
            return json_reply(empty | {"status": "queued"})
        if not body.get("stream"):
            return json_reply(response)
        events = enumerate(_events(response))
        return named_events({**event, "sequence_number": number} for number, event in events)

    def _history(self, body):
        previous_id, conversation_id = body.get("previous_response_id"), _conversation_id(body)
        if previous_id and conversation_id:
            raise Refusal("'previous_response_id' and 'conversation' are mutually exclusive.")
        if previous_id:
            if previous_id not in self._histories:
                raise Refusal(f"Previous response with id '{previous_id}' not found.")
            return self._histories[previous_id]
        if conversation_id:
            if conversation_id not in self.conversations:
                raise Refusal(f"Conversation with id '{conversation_id}' not found.", 404)
            return self.conversations[conversation_id]
        return []

    def _resolve(self, item, model_name):
        item_id = item.get("id") or ""
        not_found = Refusal(f"Item with id '{item_id}' not found.", 404)
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind == "reasoning" and item.get("encrypted_content"):
            if item["encrypted_content"] != _encrypt(item["encrypted_content"][:30], model_name):
                raise Refusal(f"The encrypted content for item {item_id} could not be verified.")
            return item
        if kind in ("web_search_call", "computer_call") and not item_id:
            raise Refusal("Missing required parameter: 'input[].id'.")
        if kind in ("item_reference", "reasoning"):
            if item_id not in self._items:
                raise not_found
            return self._items[item_id]
        return item

    def _check_item_ids(self, context, given):
        """An id is looked up, unless the encrypted reasoning before its item vouches for it."""
        sent = {item.get("id") for item in context}
        vouched = False
        for item in given:
            item_id = item.get("id") or ""
            if item.get("type") == "reasoning":
                vouched = bool(item.get("encrypted_content"))
            elif not _is_output(item):
                vouched = False
            elif item_id and not vouched and item_id not in self._issued_ids:
                raise Refusal(f"Item with id '{item_id}' not found.", 404)
            elif (reasoning := self._reasoning_of.get(item_id)) and reasoning not in sent:
                raise Refusal(
                    f"Item '{item_id}' was provided without its required 'reasoning' item: "
                    f"'{reasoning}'."
                )


def _conversation_id(body):
    conversation = body.get("conversation")
    return conversation["id"] if isinstance(conversation, dict) else conversation


def _encrypt(nonce, model_name):
    return nonce + digest(nonce, model_name).hex()


def _is_output(item):
    return item.get("role") == "assistant" or item.get("type") in (*_CALLS, "web_search_call")


def _check_reasoning_is_followed(items):
    for item, following in pairwise([*items, {}]):
        if item.get("type") == "reasoning" and not (_is_output(following) and following.get("id")):
            raise Refusal(
                f"Item '{item.get('id')}' of type 'reasoning' was provided without its required "
                "following item."
            )


def _turns(items):
    call_ids = set()
    for item in items:
        if item.get("type") in _CALLS:
            call_ids.add(item["call_id"])
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            if item["call_id"] not in call_ids:
                raise Refusal(
                    f"No tool call found for function call output with call_id {item['call_id']}."
                )
            yield ToolResult(text_of(item["output"]))
        elif item.get("role") == "user":
            yield UserText(text_of(item["content"]))


def _output(answer, body):
    reasoning = body.get("reasoning")
    if reasoning is not None and reasoning.get("effort") != "none":
        yield {
            "id": fresh_id("rs_"),
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": THOUGHT}],
            "encrypted_content": _encrypt(fresh_id("gAAAAA"), body["model"]),
        }
    if {"type": "web_search"} in (body.get("tools") or ()):
        action = {"type": "search", "query": "weather"}
        yield {
            "id": fresh_id("ws_"),
            "type": "web_search_call",
            "status": "completed",
            "action": action,
        }
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        yield {
            "id": fresh_id("msg_"),
            "type": "message",
            "status": "completed",
            "role": "assistant",
            "content": [part],
        }
    for call in answer.calls:
        namespace, _, name = call.tool.rpartition(".")
        is_custom = isinstance(call.arguments, str)
        yield {
            "id": fresh_id("ctc_" if is_custom else "fc_"),
            "type": "custom_tool_call" if is_custom else "function_call",
            "status": "completed",
            "call_id": fresh_id("call_"),
            "name": name,
            **({"namespace": namespace} if namespace else {}),
            **({"input": call.arguments} if is_custom else {"arguments": compact(call.arguments)}),
        }


def _response(body, context, output):
    read, written = count_tokens(context), count_tokens(output)
    reasoned = count_tokens(THOUGHT) if output[0]["type"] == "reasoning" else 0
    response = {
        "id": fresh_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "instructions": body.get("instructions"),
        "model": body["model"],
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": body.get("previous_response_id"),
        "store": body.get("store") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": reasoned},
            "total_tokens": read + written,
        },
    }
    if conversation_id := _conversation_id(body):
        response["conversation"] = {"id": conversation_id}
    return response


def _event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def _events(response):
    started = {**response, "status": "in_progress", "output": [], "usage": None}
    yield _event("created", response=started)
    yield _event("in_progress", response=started)
    for index, item in enumerate(response["output"]):
        blank, filling = _ITEM_STREAMS[item["type"]]
        yield _event("output_item.added", output_index=index, item={**item, **blank})
        for event in filling(item):
            yield {**event, "item_id": item["id"], "output_index": index}
        yield _event("output_item.done", output_index=index, item=item)
    yield _event("completed", response=response)


def _reasoning_events(item):
    [part] = item["summary"]
    yield _event("reasoning_summary_part.added", summary_index=0, part={**part, "text": ""})
    for piece in deltas(part["text"]):
        yield _event("reasoning_summary_text.delta", summary_index=0, delta=piece)
    yield _event("reasoning_summary_text.done", summary_index=0, text=part["text"])
    yield _event("reasoning_summary_part.done", summary_index=0, part=part)


def _message_events(item):
    [part] = item["content"]
    yield _event("content_part.added", content_index=0, part={**part, "text": ""})
    for piece in deltas(part["text"]):
        yield _event("output_text.delta", content_index=0, delta=piece, logprobs=[])
    yield _event("output_text.done", content_index=0, text=part["text"], logprobs=[])
    yield _event("content_part.done", content_index=0, part=part)


def _call_events(item):
    for piece in deltas(item["arguments"]):
        yield _event("function_call_arguments.delta", delta=piece)
    yield _event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])


_ITEM_STREAMS = {
    "reasoning": ({"summary": [], "encrypted_content": None}, _reasoning_events),
    "message": ({"status": "in_progress", "content": []}, _message_events),
    "function_call": ({"status": "in_progress", "arguments": ""}, _call_events),
    "web_search_call": ({"status": "in_progress"}, lambda item: ()),
    "custom_tool_call": ({"status": "in_progress", "input": ""}, lambda item: ()),
}
