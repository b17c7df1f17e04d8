"""Anthropic's Messages API."""

import re
from collections.abc import Mapping

from playhead.model.messages import Part
from playhead.model.values import Json, JsonObject
from playhead.providers import opaque
from playhead.providers.anthropic import answers, prompts, requests, rewriter
from playhead.providers.anthropic.rules import fit_messages
from playhead.providers.dialect import Dialect, OutputFields
from playhead.providers.provider import Provider, key_in_header

ANTHROPIC = Dialect(
    "anthropic-messages",
    requests,
    answers,
    rewriter,
    prompts,
    output_fields=OutputFields(("max_tokens",)),
    held_state=rewriter.Threads,
    fit=fit_messages,
    system_fields=("system",),
)

_SDK_AGENT = re.compile(r"(Async)?(Azure)?Anthropic\w*/")


def _is_from_sdk(path: str, headers: Mapping[str, str]) -> bool:
    return "anthropic-version" in headers or bool(_SDK_AGENT.match(headers.get("user-agent", "")))


def _held_history(parameters: JsonObject) -> Json:
    match parameters.get("thread"):
        case {"previous_message_id": str(message_id)}:
            return message_id
        case _:
            return None


def _read_edit(value: JsonObject) -> tuple[Part, ...] | None:
    if value.get("type") in ("text", "tool_use", "thinking", "redacted_thinking"):
        return requests.read_message({"content": [value]}).parts
    return None


PROVIDER = Provider(
    name="anthropic",
    label="Anthropic",
    variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    public_url="https://api.anthropic.com",
    version="/v1",
    proxy_variable="ANTHROPIC_PROXY",
    keys=("ANTHROPIC_API_KEY",),
    other_keys=("ANTHROPIC_AUTH_TOKEN",),
    key_headers=("x-api-key",),
    authenticate=key_in_header("x-api-key"),
    # The messages of a thread belong to OpenAI's Assistants API.
    routes={r"^(?!.*/threads/).*/messages$": ANTHROPIC},
    opaque_routes=(Dialect("messages/count_tokens", requests, opaque),),
    is_from_sdk=_is_from_sdk,
    identifying_headers=("anthropic-version",),
    model_paths=(r"/v1/messages(/count_tokens)?$",),
    resources=("batches", "files", "models"),
    api_headers=("anthropic-beta", "anthropic-version"),
    forwarded_headers=("x-stainless-",),
    answer_headers=("request-id",),
    reference_fields=("container", "file_id", "thread"),
    held_history=_held_history,
    read_edit=_read_edit,
    output_limits=((r"claude-", 128_000),),
)
