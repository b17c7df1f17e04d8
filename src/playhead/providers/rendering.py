"""The response that a request gets for a step: the recorded bytes if they fit, else rendered."""

import re

from msgspec import structs

from playhead.model.messages import Answer
from playhead.model.records import JSON_HEADERS, Envelope, Response
from playhead.model.surrogates import restore_json
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.dialect import MISSHAPEN, Dialect
from playhead.providers.fields import new_id
from playhead.providers.framing.json_array import write_array
from playhead.providers.routes import route
from playhead.providers.tool_names import with_own_names
from playhead.replaying.events import Serve

_WANTS_USAGE = re.compile(rb'"include_usage"\s*:\s*true')


def dialect_of(envelope: Envelope) -> Dialect:
    assert isinstance(envelope.api, Dialect)
    return envelope.api


def respond(serve: Serve, asked: Envelope) -> Response:
    if serve.edit:
        answer = structs.replace(serve.edit, model=asked.model or serve.step.answer.model)
        return render(answer, asked)
    recorded, response = serve.call.request.envelope, serve.call.response
    same_api = recorded.api.name == asked.api.name
    # A trace holds an answer whole, even if it was streamed.
    fits = same_api and asked.delivery == ("whole" if serve.call.trace else recorded.delivery)
    if fits or not response.ok or not asked.api.conversational:
        return response
    if response.cut:
        # Rendering would pass off part of an answer as the whole.
        return Response(
            200,
            _stream_headers(asked) if asked.delivery == "events" else JSON_HEADERS,
            cut=response.cut,
        )
    answer = recorded.api.read_answer(response)
    body = dialect_of(recorded).whole_body(response) if same_api else {}
    # Its own API can say that an answer ended in an error, streamed or not.
    if answer.error is not None and (not body or body.get("error")):
        return _failure(500, answer.error)
    if not same_api:
        return render(answer, asked)
    is_stream = dialect_of(asked).framing.is_used_by(response.headers)
    if not body or (asked.delivery == "events" and is_stream):
        return response
    return deliver(body, asked)


def translate_back(path: str, response: Response, asked: Envelope) -> Response:
    """The answer of another provider, called at `path`, as the agent's client expects it."""
    dialect = route("POST", path).dialect
    if not response.ok:
        return response
    answer = dialect.read_answer(with_own_names(response, asked))
    if answer.error is not None or not dialect.whole_body(response):
        return _failure(502, answer.error or "The provider's answer is not JSON.")
    return render(structs.replace(answer, id=new_id("")), asked)


def worded_for(asked: Envelope, error: Response) -> Response:
    """One of Playhead's own errors, as the agent's client can show it."""
    word = dialect_of(asked).word_error
    return structs.replace(error, body=encode(word(parse(error.body)))) if word else error


def _stream_headers(asked: Envelope) -> dict[str, str]:
    return {"content-type": dialect_of(asked).framing.content_type}


def _failure(status: int, message: str) -> Response:
    error = {"type": "error", "error": {"type": "api_error", "message": message}}
    return Response(status, JSON_HEADERS | {"x-should-retry": "false"}, encode(error))


def render(answer: Answer, asked: Envelope) -> Response:
    return deliver(dialect_of(asked).answers.write(answer), asked)


def deliver(body: JsonObject, asked: Envelope) -> Response:
    if asked.delivery == "whole":
        return Response(200, JSON_HEADERS, restore_json(encode(body)))
    if asked.delivery == "array":
        return Response(200, JSON_HEADERS, write_array([body]))
    with_usage = _WANTS_USAGE.search(asked.fields.get("stream_options", b"")) is not None
    try:
        events = dialect_of(asked).answers.unfold(body, with_usage)
    except MISSHAPEN:
        return _failure(
            500, "The recorded answer is not in its API's shape, so it cannot be streamed."
        )
    return Response(
        200, _stream_headers(asked), b"".join(events), tuple((0, len(event)) for event in events)
    )
