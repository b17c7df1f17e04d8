"""Google's Vertex AI: Gemini, and Anthropic's models."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import SplitResult

from playhead.model.records import Delivery
from playhead.model.values import JsonObject
from playhead.providers.anthropic import ANTHROPIC
from playhead.providers.anthropic.hosted import HOSTED_HINTS, HostedPrompts, HostedRewriter
from playhead.providers.dialect import Dialect, Query
from playhead.providers.gemini import GEMINI, prompts
from playhead.providers.gemini.rewriter import MODEL_IN_PATH
from playhead.providers.gemini.rules import fit_gemini
from playhead.providers.interception import Interception
from playhead.providers.prompt import Prompt
from playhead.providers.provider import Provider
from playhead.providers.vertex import login

_MODEL = r"/publishers/[^/]+/models/[^/]+:\w+$"
_CALL = rf"(.*?)(/v\d+(beta\d*)?)?({login.PLACE})?{_MODEL}"


class _GeminiPrompts:
    HEADERS = prompts.HEADERS

    read_options = staticmethod(prompts.read_options)
    messages = staticmethod(prompts.messages)
    tune = staticmethod(prompts.tune)
    without_stream = staticmethod(prompts.without_stream)
    echoed_answers = staticmethod(prompts.echoed_answers)

    def write(self, prompt: Prompt) -> tuple[str, JsonObject]:
        path, body = prompts.write(prompt)
        return path.replace("/v1beta/", "/v1beta1/publishers/google/", 1), body


def _read_gemini_url(path: str, query: Query) -> tuple[str, Query, Delivery | None]:
    """The project and the location say who pays and where, and are not compared."""
    assert GEMINI.read_url is not None
    return GEMINI.read_url(re.sub(login.PLACE, "", path), query)


def _read_claude_url(path: str, query: Query) -> tuple[str, Query, None]:
    return _whole_path(re.sub(login.PLACE, "", path)), query, None


def _whole_path(path: str) -> str:
    return path.replace(":streamRawPredict", ":rawPredict")


VERTEX_GEMINI = replace(
    GEMINI,
    name="vertex-gemini",
    _prompts=_GeminiPrompts(),
    read_url=_read_gemini_url,
    fit=partial(fit_gemini, on_vertex=True),
)
VERTEX_CLAUDE = replace(
    ANTHROPIC,
    name="vertex-anthropic",
    rewriter=HostedRewriter(MODEL_IN_PATH),
    _prompts=HostedPrompts(
        "vertex-2023-10-16", "/v1/publishers/anthropic/models/{}:rawPredict", _whole_path
    ),
    read_url=_read_claude_url,
    hints=HOSTED_HINTS,
)


def _base_url(url: SplitResult, headers: Mapping[str, str]) -> str | None:
    found = re.match(_CALL, url.path) if "/publishers/" in url.path else None
    return f"{url.scheme}://{url.netloc}{found[1]}" if found else None


def _dialect_for(model: str, asked: Dialect) -> Dialect | None:
    return {"claude": VERTEX_CLAUDE, "gemini": VERTEX_GEMINI}.get(model.partition("-")[0])


PROVIDER = Provider(
    name="vertex",
    label="Vertex AI",
    interception=Interception(
        _base_url,
        _MODEL,
        login.own_login,
        f"set GOOGLE_CLOUD_PROJECT, and {login.TOKEN} to what `gcloud auth print-access-token`"
        " prints",
        hosts=(r"([\w-]+-)?aiplatform\.(\w+\.rep\.)?googleapis\.com"),
        credential_urls=login.CREDENTIAL_URLS,
        replay_variables=login.replay_variables,
    ),
    routes={
        r"/publishers/google/models/[^/]+:(generateContent|streamGenerateContent)$": VERTEX_GEMINI,
        r"/publishers/anthropic/models/(?!count-tokens)[^/]+:(r|streamR)awPredict$": VERTEX_CLAUDE,
    },
    dialect_for=_dialect_for,
)
