"""Ollama's own API. What it serves under /v1 is OpenAI's or Anthropic's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import SplitResult

from playhead.model.messages import Part
from playhead.model.values import JsonObject
from playhead.providers.dialect import HINTS, Dialect, OutputFields
from playhead.providers.framing.ndjson import NDJSON
from playhead.providers.interception import Interception, Login
from playhead.providers.ollama import answers, generate, prompts, requests, rewriter
from playhead.providers.provider import Provider, bearer

_PORT = ":11434"
_CLOUD = "ollama.com"
_CALL = r"(.*)/api/(chat|embed|embeddings|generate|ps|show|tags|version)$"

CHAT = Dialect(
    "ollama-chat",
    requests,
    answers,
    rewriter,
    prompts,
    framing=NDJSON,
    streams_by_default=True,
    hints=HINTS | {"keep_alive"},
    output_fields=OutputFields(("num_predict",), within=("options",)),
    is_free=True,
)
GENERATE = replace(
    CHAT,
    name="ollama-generate",
    requests=generate.Requests(),
    answers=generate.Answers(),
    rewriter=generate.Rewriter(),
    _prompts=generate.Prompts(),
    system_fields=("system",),
    text_prompt_field="prompt",
)


def _base_url(url: SplitResult, headers: Mapping[str, str]) -> str | None:
    """The path alone tells nothing: many applications have an /api/chat of their own."""
    is_its_address = url.netloc.endswith(_PORT) or url.netloc == _CLOUD
    if not (is_its_address or headers.get("user-agent", "").startswith("ollama")):
        return None
    found = re.match(_CALL, url.path)
    return f"{url.scheme}://{url.netloc}{found[1]}" if found else None


def _own_login(environment: Mapping[str, str]) -> Login:
    url = environment.get("OLLAMA_HOST") or environment.get("OLLAMA_API_BASE") or ""
    if "://" not in url:
        # Its clients fill in whatever is missing.
        address, slash, path = url.partition("/")
        port = "" if re.search(r":\d+$", address) else _PORT
        host = "" if address.rpartition(":")[0] or (port and address) else "127.0.0.1"
        url = f"http://{host}{address}{port}{slash}{path}"
    key = environment.get("OLLAMA_API_KEY", "").strip()
    return Login(url, lambda request: bearer(key, request) if key else [])


def _dialect_for(model: str, asked: Dialect) -> Dialect | None:
    """Any name could be a local model's. These are, though a hosted model's looks alike."""
    if ":" in model or model.startswith(("gemma", "gpt-oss")):
        return GENERATE if asked is GENERATE else CHAT
    return None


def _read_edit(value: JsonObject) -> tuple[Part, ...] | None:
    return answers.read(value).message.parts if "done" in value else None


PROVIDER = Provider(
    name="ollama",
    label="Ollama",
    interception=Interception(
        _base_url,
        rf"({_PORT}|//ollama\.com)/api/|^user-agent: ollama",
        _own_login,
        hosts=(rf"ollama\.com|.*{_PORT}"),
    ),
    routes={r"/api/chat$": CHAT, r"/api/generate$": GENERATE},
    dialect_for=_dialect_for,
    read_edit=_read_edit,
)
