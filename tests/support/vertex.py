"""Vertex AI: Gemini and Claude, below a project and behind an OAuth token."""

import re
from urllib.parse import unquote

from . import anthropic_messages, gemini
from .exchange import Refusal, Request, compact

TOKEN = "ya29.made-up-access-token-0123456789abcdef"
PROJECT, LOCATION = "made-up-project", "europe-west4"

_PATH = re.compile(
    rf"/v1(?:beta1)?/projects/{PROJECT}/locations/{LOCATION}/publishers/(\w+)/models/([^/]+):\w+"
)


def _model_of(request, family):
    if request.headers.get("authorization") != f"Bearer {TOKEN}":
        raise Refusal("Request had invalid authentication credentials.", 401)
    found = _PATH.fullmatch(request.route)
    if not found or not f"{found[1]}/{found[2]}".startswith(family):
        raise Refusal(f"Publisher Model `{request.route}` was not found.", 404)
    return unquote(found[2])


def gemini_anywhere(model, request):
    if "/publishers/" in request.route:
        _model_of(request, "google/gemini")
    return gemini.generate(model, request)


def claude(model, request):
    body, name = request.json, _model_of(request, "anthropic/claude")
    if body.get("anthropic_version") not in ("vertex-2023-10-16", "2026-10-21") or "model" in body:
        raise Refusal("anthropic_version is required, and model is not permitted.")
    whole = compact(body | {"model": name}).encode()
    return anthropic_messages.create(model, Request("POST", "", request.headers, whole))
