"""Google's Gemini API."""

import re
from collections.abc import Mapping

from playhead.model.messages import Part
from playhead.model.records import Delivery, Envelope
from playhead.model.values import JsonObject
from playhead.providers import opaque
from playhead.providers.dialect import Dialect, OutputFields, Query
from playhead.providers.gemini import answers, prompts, requests, rewriter
from playhead.providers.gemini.rules import fit_gemini
from playhead.providers.provider import Provider, key_in_header

_GENERATE = r":(generateContent|streamGenerateContent)$"


def _read_url(path: str, query: Query) -> tuple[str, Query, Delivery]:
    model_path, _, action = path.rpartition(":")
    delivery: Delivery = "whole"
    if action == "streamGenerateContent":
        delivery = "events" if ("alt", "sse") in query else "array"
    return f"{model_path}:generateContent", [each for each in query if each[0] != "alt"], delivery


def _candidates(envelope: Envelope) -> int:
    """A stream has no last event of its own. Each candidate ends by itself."""
    count = envelope.setup().parameters.get("candidateCount")
    return count if type(count) is int and count > 0 else 1


def _is_from_sdk(path: str, headers: Mapping[str, str]) -> bool:
    agent, client = headers.get("user-agent", ""), headers.get("x-goog-api-client", "")
    return agent.startswith("google-genai-sdk/") or "genai" in client


def _read_edit(value: JsonObject) -> tuple[Part, ...] | None:
    if "candidates" in value:
        return answers.read(value).message.parts
    return requests.read_message(value).parts if "parts" in value else None


GEMINI = Dialect(
    "gemini",
    requests,
    answers,
    rewriter,
    prompts,
    read_url=_read_url,
    end_events=_candidates,
    output_fields=OutputFields(
        ("maxOutputTokens", "max_output_tokens"),
        ("candidateCount", "candidate_count"),
        within=("generationConfig", "generation_config"),
    ),
    fit=fit_gemini,
    tool_name=re.compile(r"[A-Za-z0-9_.:-]{1,128}"),
    system_fields=("systemInstruction", "system_instruction"),
)

PROVIDER = Provider(
    name="gemini",
    label="Gemini",
    maker="google",
    variables=("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    public_url="https://generativelanguage.googleapis.com",
    version="/v1beta",
    keys=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    other_keys=("GOOGLE_GENERATIVE_AI_API_KEY",),
    key_headers=("x-goog-api-key",),
    authenticate=key_in_header("x-goog-api-key"),
    routes={rf"^(?!.*/publishers/google/).*{_GENERATE}": GEMINI},
    opaque_routes=(Dialect("countTokens", requests, opaque),),
    model_in_path=rewriter.MODEL_IN_PATH,
    is_from_sdk=_is_from_sdk,
    identifying_headers=("x-goog-api-key",),
    unmistakable_paths=(_GENERATE,),
    model_paths=(r":(countTokens|embedContent|batchEmbedContents)$",),
    resources=("batches", "cachedContents", "files", "models"),
    forwarded_headers=("x-goog-api-client", "x-goog-upload-"),
    answer_headers=("x-goog-upload-chunk-granularity", "x-goog-upload-status"),
    reference_fields=(
        *("cachedContent", "cached_content", "fileUri", "file_uri", "previous_interaction_id"),
    ),
    held_history=lambda parameters: parameters.get("cachedContent"),
    read_edit=_read_edit,
    # Later models, and the names that follow the latest, may fill their whole context window.
    output_limits=((r"gemini-[1-3](?!\d)", 65_536),),
)
