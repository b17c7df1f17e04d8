"""OpenAI, with Azure and the hosts that copy its API."""

import re
from collections.abc import Mapping

from playhead.model.messages import Part, Text
from playhead.model.values import JsonObject
from playhead.providers import opaque
from playhead.providers.dialect import Dialect, OutputFields
from playhead.providers.openai import rules
from playhead.providers.openai.chat import answers as chat_answers
from playhead.providers.openai.chat import prompts as chat_prompts
from playhead.providers.openai.chat import requests as chat_requests
from playhead.providers.openai.chat import rewriter as chat_rewriter
from playhead.providers.openai.chat.hosts import complete_calls
from playhead.providers.openai.responses import answers, prompts, requests, rewriter, state
from playhead.providers.provider import CloudHost, ConversationPaths, Provider, key_in_header

CHAT = Dialect(
    "openai-chat",
    chat_requests,
    chat_answers,
    chat_rewriter,
    chat_prompts,
    output_fields=OutputFields(("max_completion_tokens", "max_tokens"), ("n", "best_of")),
    fit=rules.fit_chat,
    moved=rules.responses_path,
    complete_calls=complete_calls,
)
RESPONSES = Dialect(
    "openai-responses",
    requests,
    answers,
    rewriter,
    prompts,
    output_fields=OutputFields(("max_output_tokens",)),
    fit=rules.fit_responses,
    held_state=state.Responses,
    system_fields=("instructions",),
    text_prompt_field="input",
    previous_answer_field="previous_response_id",
    conversation_field="conversation",
)
_COMPLETIONS = Dialect(
    "completions", opaque, opaque, output_fields=OutputFields(("max_tokens",), batch="prompt")
)

_SDK_AGENT = re.compile(r"(Async)?(Azure)?OpenAI\w*/|Agents/")
_MODEL_PATH = re.compile(
    r"/(completions|embeddings|moderations|responses(/(resp_.+|compact|input_tokens))?"
    r"|audio/(speech|transcriptions|translations)|images/(edits|generations|variations))$"
)


def _is_from_sdk(path: str, headers: Mapping[str, str]) -> bool:
    if _SDK_AGENT.match(headers.get("user-agent", "")):
        return True
    # Frameworks replace the user agent. Stainless, which generates this SDK, also generates those
    # of vendors that serve no model, so its header counts only on a model's route.
    return "x-stainless-lang" in headers and _MODEL_PATH.search(path) is not None


def _read_edit(value: JsonObject) -> tuple[Part, ...] | None:
    match value:
        case {"choices": _}:
            return chat_answers.read(value).message.parts
        case {"type": "output_text", "text": str(text)}:
            return (Text(text),)
        case {"type": "reasoning"}:
            return requests.read_message(value).parts
        case _:
            return None


PROVIDER = Provider(
    name="openai",
    label="OpenAI",
    variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    public_url="https://api.openai.com",
    version="/v1",
    suffix="/v1",
    cloud_hosts=(
        CloudHost(
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_API_KEY",
            key_in_header("api-key"),
            re.compile(r"(?=[^?]*+\?(?:.*&)?api-version=)([^?]*?)/openai/(?!v\d+/)"),
        ),
    ),
    proxy_variable="OPENAI_PROXY",
    offline_variables={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
    keys=("OPENAI_API_KEY",),
    other_keys=("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY", "OPENAI_ADMIN_KEY"),
    key_headers=("api-key",),
    routes={
        r"^(?!.*/threads/).*/chat/completions$": CHAT,
        r"^(?!.*/threads/).*/responses$": RESPONSES,
    },
    opaque_routes=(
        _COMPLETIONS,
        # These take a conversation, whose ids and hints vary as they do in the real call.
        Dialect("responses/input_tokens", requests, opaque),
        Dialect("responses/compact", requests, opaque),
    ),
    uncompared_parameters=("api-version",),
    is_from_sdk=_is_from_sdk,
    unmistakable_paths=(r"/chat/completions$",),
    model_paths=(_MODEL_PATH.pattern,),
    resources=(
        *("batches", "containers", "conversations", "files", "models", "responses", "uploads"),
        "vector_stores",
    ),
    telemetry_paths=("/traces/ingest",),
    api_headers=("openai-beta",),
    forwarded_headers=("x-stainless-",),
    answer_headers=("openai-poll-after-ms",),
    reference_fields=(
        *("container", "container_id", "conversation", "file_id", "file_ids"),
        *("previous_response_id", "vector_store_ids"),
    ),
    held_history=lambda parameters: parameters.get("prompt"),
    conversation_paths=ConversationPaths(state.CREATES_CONVERSATION, state.CONVERSATION_IN_PATH),
    read_edit=_read_edit,
    output_limits=(
        (r"gpt-4o", 16_384),
        (r"gpt-[34]", 32_768),
        (r"gpt-5-pro", 272_000),
        (r"gpt-\d|o\d", 128_000),
    ),
)
