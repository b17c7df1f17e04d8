"""Amazon Bedrock: Converse, and Anthropic's models through Invoke."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult

from playhead.model.messages import Part
from playhead.model.records import Delivery
from playhead.model.values import JsonObject
from playhead.providers import opaque
from playhead.providers.anthropic import requests as anthropic_requests
from playhead.providers.anthropic.hosted import HOSTED_HINTS, HostedPrompts, HostedRewriter
from playhead.providers.anthropic.rules import fit_messages
from playhead.providers.bedrock import invoke, login, signing
from playhead.providers.bedrock.converse import answers, prompts, requests, rewriter
from playhead.providers.bedrock.converse.rules import fit_converse
from playhead.providers.bedrock.paths import ACTION, MODEL_IN_PATH, whole_path
from playhead.providers.dialect import LABELS, Dialect, OutputFields, Query
from playhead.providers.framing.event_stream import EVENT_STREAM
from playhead.providers.interception import Interception
from playhead.providers.provider import Provider

# A custom endpoint may put a path of its own in front.
_CALL = rf"(.*?)/model/.+/{ACTION}$"
# Before Claude 3, the body may be a text completion's.
_CLAUDE = r"anthropic\.claude-(?!v\d|instant)"
_MODEL_ID = r"arn:|[a-z][a-z0-9-]*[a-z]\.[a-z]|ai21\."


def _read_url(path: str, query: Query) -> tuple[str, Query, Delivery]:
    whole = whole_path(path)
    return whole, query, "whole" if whole == path else "events"


def _word_error(body: JsonObject) -> JsonObject:
    return body | {"code": body["error"]["type"], "message": body["error"]["message"]}


CONVERSE = Dialect(
    "bedrock-converse",
    requests,
    answers,
    rewriter,
    prompts,
    framing=EVENT_STREAM,
    read_url=_read_url,
    word_error=_word_error,
    labels=LABELS | {"requestMetadata"},
    output_fields=OutputFields(("maxTokens",), within=("inferenceConfig",)),
    fit=fit_converse,
    system_fields=("system",),
)
INVOKE = Dialect(
    "bedrock-anthropic",
    anthropic_requests,
    invoke.ClaudeAnswers(),
    HostedRewriter(MODEL_IN_PATH),
    HostedPrompts("bedrock-2023-05-31", "/model/{}/invoke", whole_path),
    framing=EVENT_STREAM,
    read_url=_read_url,
    word_error=_word_error,
    hints=HOSTED_HINTS,
    output_fields=OutputFields(("max_tokens",)),
    fit=fit_messages,
    system_fields=("system",),
)


def _base_url(url: SplitResult, headers: Mapping[str, str]) -> str | None:
    found = re.match(_CALL, url.path)
    # Another service may well have such a path below its own.
    if not found or (found[1] and not _is_from_aws_sdk(headers)):
        return None
    return f"{url.scheme}://{url.netloc}{found[1]}"


def _is_from_aws_sdk(headers: Mapping[str, str]) -> bool:
    return "amz-sdk-request" in headers or "Bedrock" in headers.get("user-agent", "")


def _dialect_for(model: str, asked: Dialect) -> Dialect | None:
    if not re.match(_MODEL_ID, model):
        return None
    return INVOKE if asked is INVOKE and re.search(_CLAUDE, model) else CONVERSE


def _read_edit(value: JsonObject) -> tuple[Part, ...] | None:
    match value:
        case {"output": {"message": dict(message)}}:
            return requests.read_message(message).parts
        case {"toolUse": dict()} | {"reasoningContent": dict()}:
            return (requests.read_block(value),)
        case {"text": str()} if len(value) == 1:
            return (requests.read_block(value),)
        case _:
            return None


PROVIDER = Provider(
    name="bedrock",
    label="Bedrock",
    interception=Interception(
        _base_url,
        rf"/model/.+/{ACTION}$",
        login.own_login,
        "set AWS_REGION, and either AWS_BEARER_TOKEN_BEDROCK or the variables that"
        f" `{signing.EXPORT}` prints",
        hosts=login.HOST,
        credential_urls=login.CREDENTIAL_URLS,
        replay_variables=login.replay_variables,
    ),
    sign_again=signing.sign_again,
    routes={
        r"/model/.+/converse(-stream)?$": CONVERSE,
        rf"/model/.*{_CLAUDE}.*/invoke(-with-response-stream)?$": INVOKE,
    },
    opaque_routes=(
        Dialect(
            "model", opaque, invoke.OtherAnswers(), framing=EVENT_STREAM, word_error=_word_error
        ),
    ),
    model_in_path=MODEL_IN_PATH,
    dialect_for=_dialect_for,
    api_headers=(
        *("x-amzn-bedrock-guardrailidentifier", "x-amzn-bedrock-guardrailversion"),
        *("x-amzn-bedrock-performanceconfig-latency", "x-amzn-bedrock-service-tier"),
        "x-amzn-bedrock-trace",
    ),
    answer_headers=(
        *("x-amzn-bedrock-cache-read-input-token-count", "x-amzn-bedrock-content-type"),
        *("x-amzn-bedrock-cache-write-input-token-count", "x-amzn-bedrock-input-token-count"),
        *("x-amzn-bedrock-output-token-count", "x-amzn-errortype", "x-amzn-requestid"),
    ),
    read_edit=_read_edit,
    output_limits=(
        (r"([a-z-]+\.)?(anthropic\.claude-|openai\.gpt-\d)", 128_000),
        (r"([a-z-]+\.)?amazon\.nova-(lite|micro|pro)-v1", 10_000),
        (r"([a-z-]+\.)?meta\.llama[34]", 8192),
    ),
)
