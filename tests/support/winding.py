"""Seeded agents that do to their histories what real ones do, in each API."""

import json
from copy import deepcopy

AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "number", "minimum": 1.0}}}
MARKER = {"cache_control": {"type": "ephemeral"}}


class Chat:
    upstream, models = "openai", ("gpt-4o-audio-preview", "gpt-4o-mini")
    others = ("gpt-5", "gpt-6", "mistral-large", "google/gemini-3-pro")

    def user(self, text, has_media=False):
        blocks = [{"type": "text", "text": text}, AUDIO]
        return {"role": "user", "content": blocks if has_media else text}

    def answer(self, name, text, signature, calls):
        made = [
            {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(n)}}
            for id, tool, n in calls
        ]
        message = {"role": "assistant", "content": text, "tool_calls": made}
        if signature:
            message["reasoning_details"] = [{"signature": signature}]
        return {"id": name, "choices": [{"message": message}]}, [message]

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, _, text in results]

    def request(self, model, system, items):
        tools = [{"type": "function", "function": {"name": "a.b", "parameters": SCHEMA}}]
        body = {"messages": [{"role": "system", "content": system}, *items], "model": model}
        asks = {"response_format": {"type": "json_object"}, "temperature": 1.0}
        return "/v1/chat/completions", body | {"tools": tools} | asks


class Ollama(Chat):
    upstream, models, others = "ollama", ("llama3", "qwen3"), ("gemma3",)

    def user(self, text, has_media=False):
        return {"role": "user", "content": text} | ({"images": ["iVBORw0K"]} if has_media else {})

    def answer(self, name, text, signature, calls):
        made = [{"function": {"name": tool, "arguments": n}} for _, tool, n in calls]
        message = {"role": "assistant", "content": text, "tool_calls": made}
        return {"message": message, "done": True}, [message]

    def results(self, results):
        return [{"role": "tool", "tool_name": tool, "content": text} for _, tool, text in results]

    def request(self, model, system, items):
        messages = [{"role": "system", "content": system}, *items]
        return "/api/chat", {"model": model, "messages": messages, "stream": False}


class Responses:
    upstream, models, others = "openai", ("gpt-5", "gpt-5-mini"), ("gpt-4o", "o3")

    def user(self, text, has_media=False):
        image = {"type": "input_image", "image_url": "https://example.com/a.png"}
        blocks = [{"type": "input_text", "text": text}, image]
        return {"role": "user", "content": blocks if has_media else text}

    def answer(self, name, text, signature, calls):
        thought = {"type": "reasoning", "id": f"rs_{name}", "summary": []}
        held = {"encrypted_content": signature} if len(calls) != 1 else {}
        content = [{"type": "output_text", "text": text}]
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
        output = [said] * bool(text) + [thought | held] * bool(signature)
        for at, (id, tool, n) in enumerate(calls):
            call = {"call_id": id, "name": tool, "arguments": json.dumps(n)}
            output.append({"type": "function_call", "id": f"fc_{name}_{at}", **call})
        return {"id": name, "output": output}, output

    def results(self, results):
        kind = {"type": "function_call_output"}
        return [kind | {"call_id": id, "output": text} for id, _, text in results]

    def request(self, model, system, items):
        tools = [{"type": "function", "name": "a.b", "parameters": SCHEMA}]
        body = {"model": model, "input": items, "instructions": system, "tools": tools}
        return "/v1/responses", body


class Anthropic:
    upstream, models = "anthropic", ("claude-sonnet-4-5", "claude-haiku-4-5")
    others = ("claude-opus-4-5",)

    def user(self, text, has_media=False):
        image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
        return {
            "role": "user",
            "content": [image] if has_media else [{"type": "text", "text": text}],
        }

    def answer(self, name, text, signature, calls):
        content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}] * bool(
            signature
        )
        content += [{"type": "text", "text": text}] * bool(text)
        content += [{"type": "tool_use", "id": id, "name": t, "input": n} for id, t, n in calls]
        message = {"role": "assistant", "content": content}
        return message | {"id": name}, [message]

    def results(self, results):
        content = [{"type": "tool_result", "tool_use_id": id, "content": t} for id, _, t in results]
        return [{"role": "user", "content": content}]

    def request(self, model, system, items):
        body = {"max_tokens": 99, "messages": items, "model": model, "system": system}
        return "/v1/messages", body | {"tools": [{"name": "a.b", "input_schema": SCHEMA}]}


class HostedClaude(Anthropic):
    upstream = "vertex"

    def request(self, model, system, items):
        _, body = super().request(model, system, items)
        return f"/v1/publishers/anthropic/models/{body.pop('model')}:rawPredict", body


class Gemini:
    upstream, models, others = "gemini", ("gemini-2.5-pro", "gemini-2.5-flash"), ("gemini-3-pro",)

    def user(self, text, has_media=False):
        image = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
        return {"role": "user", "parts": [{"text": text}] + [image] * has_media}

    def answer(self, name, text, signature, calls):
        parts = [{"functionCall": {"name": tool, "args": n}} for _, tool, n in calls]
        parts.append({"text": text})
        parts[0] |= {"thoughtSignature": signature} if signature else {}
        content = {"role": "model", "parts": parts}
        return {"candidates": [{"content": content, "finishReason": "STOP"}]}, [content]

    def results(self, results):
        given = [{"name": tool, "response": {"result": text}} for _, tool, text in results]
        return [{"role": "user", "parts": [{"functionResponse": each} for each in given]}]

    def request(self, model, system, items):
        body = {"contents": items, "systemInstruction": {"parts": [{"text": system}]}}
        return f"/v1beta/models/{model}:generateContent", body


class Converse:
    upstream = "bedrock"
    models = ("anthropic.claude-sonnet-4-5-20250929-v1:0", "amazon.nova-pro-v1:0")
    others = ("meta.llama3-1-70b-instruct-v1:0",)

    def user(self, text, has_media=False):
        point = {"cachePoint": {"type": "default"}}
        return {"role": "user", "content": [{"text": text}] + [point] * has_media}

    def answer(self, name, text, signature, calls):
        thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}
        content = [thought] * bool(signature) + [{"text": text}] * bool(text)
        content += [{"toolUse": {"toolUseId": id, "name": t, "input": n}} for id, t, n in calls]
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": "end_turn"}, [message]

    def results(self, results):
        given = [{"toolUseId": id, "content": [{"text": text}]} for id, _, text in results]
        content = [{"toolResult": each | {"status": "success"}} for each in given]
        return [{"role": "user", "content": content}]

    def request(self, model, system, items):
        tools = [{"toolSpec": {"name": "a.b", "inputSchema": {"json": SCHEMA}}}]
        body = {"messages": items, "system": [{"text": system}], "toolConfig": {"tools": tools}}
        return f"/model/{model}/converse", body


APIS = (Chat(), Ollama(), Responses(), Anthropic(), HostedClaude(), Gemini(), Converse())
HABITS = (
    *("marker", "clock", "window", "pruning", "retrying", "helpers", "two models", "same ids"),
    *("reminders", "observing", "interleaving", "references", "previous", "conversation"),
    *("rewinding", "modes", "same signatures", "forgetting", "compacting"),
)


def exchanges(api, random, habits, count):
    """Each path, request and answer. A result that has `~` in it is one that may drift."""
    histories = [[api.user("Start. " * 1200)], [api.user("Help.", random.random() < 0.5)]]
    sent, previous, ends = [0, 0], [None, None], [[1], [1]]
    holds = habits & {"previous", "conversation"} if isinstance(api, Responses) else set()
    for n in range(2 * ("conversation" in holds)):
        yield "/v1/conversations", {"items": [api.user("Hello.")]}, {"id": f"conv_{n}"}
    for number in range(count):
        own = int("helpers" in habits and random.random() < 0.4)
        history, name = histories[own], f"answer{number}"
        model = api.models["two models" in habits and random.random() < 0.3]
        system = f"Be brief. {number if 'clock' in habits else ''}"
        system += random.choice(["", "Plan first."]) if "modes" in habits else ""
        if "rewinding" in habits and not holds and random.random() < 0.25:
            del history[random.choice(ends[own]) :]
        if "compacting" in habits and not holds and random.random() < 0.25:
            history[: random.choice(ends[own])] = [api.user(f"Summary {number}. " * 800)]
            ends[own] = []
        ends[own].append(len(history))
        items = _as_sent(history[sent[own] :], random, habits)
        path, request = api.request(model, system, items)
        if "conversation" in holds:
            request["conversation"] = f"conv_{own}"
        elif holds and previous[own]:
            request["previous_response_id"] = previous[own]
        answer, added = _exchange(api, random, habits, name)
        yield path, request, answer
        if "retrying" in habits and random.random() < 0.2:
            continue
        if holds:
            sent[own], previous[own] = len(history), name
            added = [item for item in added if "id" not in item]
        history += added


def _exchange(api, random, habits, name):
    ids = [f"call_{'' if 'same ids' in habits else name}_{at}" for at in range(random.randrange(3))]
    calls = [(id, random.choice(["a.b", "read"]), {"n": random.randrange(3)}) for id in ids]
    text = random.choice(["", "Well é.", "Half \ud83d", "As JSON."])
    signature = random.choice(
        [None, "AAAA" if "same signatures" in habits else name.ljust(12, "A")]
    )
    answer, echoed = api.answer(name, text, signature, calls)
    results = [(id, tool, random.choice(["ok", f"{name} ~"])) for id, tool, _ in calls]
    if not calls:
        replies = [api.user("Go on.", random.random() < 0.3)]
    elif "observing" in habits:
        _, echoed = api.answer(name, f"Calling {calls}", signature, [])
        replies = [api.user(f"Observation:\n{results[0][2]}")]
    else:
        replies = api.results(results)
    if isinstance(api, Responses) and "references" in habits:
        echoed = [{"type": "item_reference", "id": item["id"]} for item in echoed]
    if isinstance(api, Responses) and "interleaving" in habits and len(replies) == 2:
        echoed, replies = [*echoed[:-1], replies[0], echoed[-1]], replies[1:]
    if isinstance(api, Chat | Responses) and "reminders" in habits and random.random() < 0.3:
        replies.append({"role": "system", "content": f"Remember {name}."})
    return answer, echoed + replies


def _as_sent(history, random, habits):
    items = deepcopy(history)
    if "window" in habits:
        starts = [at for at, it in enumerate(items) if it.get("role") in ("assistant", "model")]
        items = items[starts[-4] :] if len(starts) > 4 else items
    if "pruning" in habits and random.random() < 0.3:
        items = json.loads(json.dumps(items).replace('"ok"', '"cleared"', random.randrange(3)))
    if "forgetting" in habits and random.random() < 0.4:
        items = [item for item in items if item.get("type") != "reasoning"]
    if "marker" in habits:
        for item in items[-2:]:
            blocks = item.get("content")
            (blocks[-1] if blocks and isinstance(blocks, list) else item).update(MARKER)
    return items
