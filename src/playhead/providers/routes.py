"""Which dialect a URL speaks, and what of the URL is compared."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

from playhead.model.records import Delivery
from playhead.providers import opaque
from playhead.providers.anthropic import answers as anthropic_answers
from playhead.providers.anthropic import prompts as anthropic_prompts
from playhead.providers.anthropic import requests as anthropic_requests
from playhead.providers.anthropic import rewriter as anthropic_rewriter
from playhead.providers.dialect import Dialect, RequestFormat
from playhead.providers.gemini import answers as gemini_answers
from playhead.providers.gemini import prompts as gemini_prompts
from playhead.providers.gemini import requests as gemini_requests
from playhead.providers.gemini import rewriter as gemini_rewriter
from playhead.providers.openai_chat import answers as chat_answers
from playhead.providers.openai_chat import prompts as chat_prompts
from playhead.providers.openai_chat import requests as chat_requests
from playhead.providers.openai_chat import rewriter as chat_rewriter
from playhead.providers.openai_responses import answers as responses_answers
from playhead.providers.openai_responses import prompts as responses_prompts
from playhead.providers.openai_responses import requests as responses_requests
from playhead.providers.openai_responses import rewriter as responses_rewriter

CHAT = Dialect("openai-chat", chat_requests, chat_answers, chat_rewriter, chat_prompts)
RESPONSES = Dialect(
    "openai-responses", responses_requests, responses_answers, responses_rewriter, responses_prompts
)
ANTHROPIC = Dialect(
    "anthropic-messages",
    anthropic_requests,
    anthropic_answers,
    anthropic_rewriter,
    anthropic_prompts,
)
GEMINI = Dialect("gemini", gemini_requests, gemini_answers, gemini_rewriter, gemini_prompts)
CONVERSATIONAL = (CHAT, RESPONSES, ANTHROPIC, GEMINI)

VERSION = re.compile(r"(?<!/deployments)(?<!/models)/v\d+(?:(?:alpha|beta)\d*)?(?=/)")

# A bare pattern for "token" would take in the cursors of paged lists, such as `page_token`.
_KEY_PARAMETER = re.compile(
    r"(x-)?(goog-)?((api|access|auth|client|subscription)[-_]?)?(key|token|secret|password)",
    re.IGNORECASE,
)
_GENERATE = re.compile(r":(generateContent|streamGenerateContent)$")
_ENDINGS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": ANTHROPIC}
# Opaque routes that take a conversation, whose ids and hints vary as they do in the real call.
_BORROWED: dict[str, RequestFormat] = {
    "messages/count_tokens": anthropic_requests,
    "responses/input_tokens": responses_requests,
    "responses/compact": responses_requests,
    "countTokens": gemini_requests,
}


class Route(NamedTuple):
    dialect: Dialect
    path: str
    """Without keys."""
    compared_path: str
    model: str = ""
    """Where the URL names it."""
    delivery: Delivery | None = None
    """Where the URL decides it."""
    keys: tuple[tuple[str, str], ...] = ()


@lru_cache(maxsize=1024)
def route(method: str, target: str) -> Route:
    path, _, query = target.partition("?")
    parameters = parse_qsl(query, keep_blank_values=True)
    keys = tuple((name, value) for name, value in parameters if _KEY_PARAMETER.fullmatch(name))
    if keys:
        parameters = [each for each in parameters if each not in keys]
        target = _join(path, parameters)
    parameters = sorted(
        (each for each in parameters if each[0] != "api-version"), key=lambda each: each[0]
    )
    bare = VERSION.sub("", path).rstrip("/")
    named = gemini_rewriter.MODEL_IN_PATH.search(bare)
    model = unquote(named[0]) if named else ""
    bare = gemini_rewriter.MODEL_IN_PATH.sub("*", bare)
    if method == "POST" and (action := _GENERATE.search(bare)):
        delivery: Delivery = "whole"
        if action[1] == "streamGenerateContent":
            delivery = "events" if ("alt", "sse") in parameters else "array"
        parameters = [each for each in parameters if each[0] != "alt"]
        compared = _join(f"{bare[: action.start()]}:generateContent", parameters)
        return Route(GEMINI, target, compared, model, delivery, keys)
    return Route(_dialect(method, bare), target, _join(bare, parameters), model, None, keys)


def _dialect(method: str, path: str) -> Dialect:
    if method == "POST" and "/threads/" not in path:
        for ending, dialect in _ENDINGS.items():
            if path.endswith(ending):
                return dialect
    if action := re.search(r":(\w+)$", path):
        return _opaque(action[1])
    borrowed = next((name for name in _BORROWED if path.endswith(f"/{name}")), None)
    below_host = re.sub(r"^(/api|/openai|/upload|/deployments/[^/]+)+(?=/)", "", path)
    return _opaque(borrowed or below_host.lstrip("/").partition("/")[0] or "/")


@lru_cache(maxsize=256)
def _opaque(name: str) -> Dialect:
    return Dialect(name, _BORROWED.get(name, opaque), opaque)


def _join(path: str, parameters: list[tuple[str, str]]) -> str:
    return f"{path}?{urlencode(parameters)}" if parameters else path
