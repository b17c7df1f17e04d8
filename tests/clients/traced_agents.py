"""Agents that know nothing of Playhead, and a way to run them under real instrumentations.

As a script it takes a JSON list of jobs and prints what each agent answered. Every job gets a
forked process, since an instrumentation cannot be fully undone and the SDKs are slow to import.
"""

import base64
import gc
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import anthropic
import openai

QUESTION = "What is the weather in Paris and Oslo?"
GPT, CLAUDE = "gpt-4o-mini", "claude-sonnet-4-5"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city."}
PHOTO = "data:image/png;base64," + base64.b64encode(bytes(30_000)).decode()


def get_weather(city, forecast):
    return json.dumps({"city": city, "forecast": forecast})


def chat_loop(clients, question=QUESTION, forecast="rain", stream=False):
    completions = clients.openai.chat.completions
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": WEATHER | {"parameters": SCHEMA}}]
    request = {"model": GPT, "tools": tools, "temperature": 0.5}
    while True:
        if stream:
            with completions.stream(**request, messages=messages) as reply:
                message = reply.get_final_completion().choices[0].message
        else:
            message = completions.create(**request, messages=messages).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = get_weather(**json.loads(call.function.arguments), forecast=forecast)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses_loop(clients, question=QUESTION, forecast="rain"):
    request = {"model": GPT, "tools": [WEATHER | {"type": "function", "parameters": SCHEMA}]}
    response = clients.openai.responses.create(**request, input=question)
    results = [
        {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": get_weather(**json.loads(call.arguments), forecast=forecast),
        }
        for call in response.output
    ]
    create = clients.openai.responses.create
    return create(**request, input=results, previous_response_id=response.id).output_text


def messages_loop(clients, question=QUESTION, forecast="rain", stream=False):
    api, messages = clients.anthropic.messages, [{"role": "user", "content": question}]
    tools = [WEATHER | {"input_schema": SCHEMA}]
    request = {"model": CLAUDE, "max_tokens": 500, "system": "Be brief.", "tools": tools}
    while True:
        if stream:
            with api.stream(**request, messages=messages, timeout=30) as reply:
                message = reply.get_final_message()
        else:
            message = api.create(**request, messages=messages, extra_body={"top_k": 5})
        if message.stop_reason != "tool_use":
            return message.content[0].text
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": get_weather(**call.input, forecast=forecast),
            }
            for call in message.content
        ]
        messages.append({"role": "assistant", "content": message.content})
        messages.append({"role": "user", "content": results})


def chat_stream(clients, **options):
    return chat_loop(clients, stream=True, **options)


def messages_stream(clients, **options):
    return messages_loop(clients, stream=True, **options)


def _history(changed):
    """80 messages, and a question."""
    texts = [f"Turn {number}{'!' if number == changed else '.'}" for number in range(81)]
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


def long_chat(clients, changed=None):
    reply = clients.openai.chat.completions.create(model=GPT, messages=_history(changed))
    return reply.choices[0].message.content


def long_messages(clients, changed=None):
    create = clients.anthropic.messages.create
    return create(model=CLAUDE, max_tokens=500, messages=_history(changed)).content[0].text


def photo(clients, question="What is this?"):
    parts = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": PHOTO}}]
    messages = [{"role": "user", "content": parts}]
    reply = clients.openai.chat.completions.create(model=GPT, messages=messages)
    return reply.choices[0].message.content


def essay(clients):
    return chat_loop(clients, forecast="rain, " * 100)


class Clients:
    def __init__(self, openai_url=None, anthropic_url=None, key=None, http=None):
        options = {"api_key": key, "max_retries": 0, "http_client": http}
        self.openai = openai.OpenAI(base_url=openai_url, **options)
        self.anthropic = anthropic.Anthropic(base_url=anthropic_url, **options)


def _run(job):
    os.environ.update(job["env"])
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    for package in job["packages"]:
        import_module(f"{package}.openai").OpenAIInstrumentor().instrument()
        import_module(f"{package}.anthropic").AnthropicInstrumentor().instrument()
    clients, answers = Clients(), {}
    for agent in job["agents"]:
        run = f"{job['name']}-{agent}"
        with trace.get_tracer("app").start_as_current_span("turn", attributes={"session.id": run}):
            answers[run] = globals()[agent](clients)
    provider.shutdown()
    return answers


def _run_apart(job):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(_run, job).result()


if __name__ == "__main__":
    gc.disable()
    jobs = json.loads(sys.argv[1])
    # Imports, and the SDKs' building of their types, are done once before the forks.
    for warm_up in (chat_stream, messages_stream):
        warm_up(Clients())
    import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    import_module("anthropic.resources.beta")
    for package in {package for job in jobs for package in job["packages"]}:
        import_module(f"{package}.openai")
        import_module(f"{package}.anthropic")
    print(json.dumps({run: said for job in jobs for run, said in _run_apart(job).items()}))
