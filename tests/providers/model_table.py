"""Writes `model_rules.json` from Pydantic AI's model profiles: run it after an upgrade."""

import json
import re

import msgspec
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.google import google_model_profile
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.openai import OpenAIProvider

from playhead.providers.model_rules import TABLE, ModelRules

# One name for each set of rules. Where a version has several, the first stands for unknown ones.
MODELS = """
gpt-3.5 gpt-4 gpt-4o-audio gpt-audio o1 o3 o3-mini o4
gpt-5 gpt-5-chat gpt-5-codex gpt-5-pro gpt-5-search-api
gpt-5.1 gpt-5.1-chat gpt-5.1-codex gpt-5.2 gpt-5.2-chat gpt-5.2-pro gpt-5.3 gpt-5.3-chat
gpt-5.4 gpt-5.4-pro gpt-5.5 gpt-5.5-pro gpt-5.6 gpt-6-astra gpt-6-luna gpt-6-sol
gpt-6.1-sol gpt-6.1-terra gpt-6.2-astra gpt-6.2-sol gpt-6.3-astra

claude-3 claude-opus-4 claude-sonnet-4 claude-opus-4-1 claude-opus-4-5 claude-haiku-4-5
claude-sonnet-4-5 claude-opus-4-6 claude-sonnet-4-6 claude-opus-4-7 claude-opus-4-8 claude-opus-5
claude-fable-5 claude-mythos-5 claude-mythos-preview claude-sonnet-5 claude-fable-5-1
claude-mythos-5-1 claude-fable-5-2 claude-mythos-5-2 claude-opus-5-5 claude-haiku-5-5
claude-sonnet-5-5 claude-opus-5-6 claude-sonnet-5-6

gemini-1.5 gemini-2.0 gemini-2.5 gemini-2.5-flash-image gemini-2.5-pro gemini-3 gemini-3-pro-image
gemini-3-pro-preview gemini-3.1 gemini-3.1-flash-image gemini-3.1-flash-lite-image
gemini-3.1-pro-preview gemini-3.5-flash gemini-3.5-flash-lite gemini-3.6-flash gemini-3.7-flash
gemini-3.8-flash gemini-4-argon gemini-4-carbon gemini-4-hydrogen gemini-4-neon gemini-helium
gemini-nano-banana-2.1 gemini-nano-banana-3
"""
# Of two that begin equally like an unknown model, the later stands for it.
ON_BEDROCK = """
amazon.titan amazon.ergo-1.0 amazon.nova cohere.command deepseek.r1 deepseek.v3.2 google.gemma-3-4b
google.gemma-3-27b-it meta.llama minimax.minimax-m2 mistral.mistral-7b mistral.mixtral
mistral.mistral-small mistral.mistral-large-2 mistral.pixtral mistral.devstral-2
mistral.magistral-small mistral.ministral-3 mistral.mistral-large-3 moonshot.kimi moonshotai.kimi
nvidia.nemotron-nano nvidia.nemotron-super openai.gpt-oss openai.gpt-6-sol qwen.qwen3
writer.palmyra-vision writer.palmyra-x5 xai.grok-4.7 zai.glm-5
"""
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def from_profile(model):
    if model.startswith("bedrock:"):
        return _converse(BedrockProvider.model_profile(model.removeprefix("bedrock:")).get, model)
    if model.startswith("claude"):
        return _claude(anthropic_model_profile(model).get)
    if model.startswith("gemini"):
        return _gemini(google_model_profile(model).get)
    return _openai(OpenAIProvider.model_profile(model).get, model)


def _those(**flags):
    return frozenset(name for name, is_set in flags.items() if is_set)


def _in_order(levels):
    return tuple(level for level in LEVELS if level in levels)


def _reasons(has, can):
    if not can:
        return "never"
    if has("thinking_always_enabled"):
        return "always"
    return "by_default" if has("thinking_enabled_by_default") else "on_request"


def _openai(has, model):
    can = has("openai_supports_reasoning")
    levels = {"low", "medium", "high", "xhigh"} | _those(
        none=has("openai_supports_reasoning_effort_none"),
        minimal=has("openai_supports_minimal_reasoning_effort"),
        max=has("openai_responses_supports_max_reasoning_effort"),
    )
    return ModelRules(
        "openai",
        _reasons(has, can),
        _in_order(has("openai_reasoning_efforts", levels) if can else ()),
        "unless_reasoning" if can else "taken",
        takes=_those(
            chat_audio=has("supports_audio_file_input"),
            responses_audio=has("openai_responses_supports_audio_input"),
            reasoning_mode=has("openai_responses_supports_reasoning_mode"),
            reasoning_context=has("openai_responses_supports_reasoning_context"),
        ),
        refuses=_those(
            chat_tools_while_reasoning=has("openai_chat_function_tools_require_reasoning_off"),
            # No profile has this. The SDK's notes on `stop` do, and recorded calls.
            stop=can and not model.startswith(("o1", "o3-mini")),
        ),
    )


def _claude(has):
    levels = {"low", "medium", "high"} | _those(
        xhigh=has("anthropic_supports_xhigh_effort"), max=has("anthropic_supports_max_effort")
    )
    return ModelRules(
        "anthropic",
        _reasons(has, True),
        _in_order(levels if has("anthropic_supports_effort") else ()),
        "refused" if has("anthropic_disallows_sampling_settings") else "unless_reasoning",
        has("anthropic_max_output_tokens"),
        takes=_those(
            adaptive_thinking=has("anthropic_supports_adaptive_thinking"),
            fast_speed=has("anthropic_supports_fast_speed"),
            thinking_between_tools=has("anthropic_disables_thinking_with_between_tools"),
        ),
        refuses=_those(
            answer_schema=not has("supports_json_schema_output"),
            forced_tool=not has("supports_forced_tool_choice"),
            thinking_budget=has("anthropic_disallows_budget_thinking"),
            top_effort_without_thinking=has(
                "anthropic_disallows_top_effort_when_thinking_disabled"
            ),
            top_p_with_temperature=has("anthropic_disallows_temperature_with_top_p"),
        ),
    )


def _gemini(has):
    levels = has("google_thinking_levels", ("MINIMAL", "LOW", "MEDIUM", "HIGH"))
    return ModelRules(
        "google",
        # Whether it thinks unasked changes no rule.
        _reasons(has, has("supports_thinking")).replace("by_default", "on_request"),
        _in_order([it.lower() for it in levels] if has("google_supports_thinking_level") else ()),
        "ignored" if has("google_ignores_sampling_params") else "taken",
        refuses=_those(
            json_with_tools=not has("google_supports_tool_combination"),
            penalties_on_vertex=not has("google_supports_penalties"),
        ),
    )


def _converse(has, model):
    caches = has("bedrock_supports_prompt_caching")
    # The profiles leave it off for some GPT models that take it, as they answer worse with it.
    takes_choice = has("bedrock_supports_tool_choice") or re.search(r"openai\.gpt-\d", model)
    return ModelRules(
        "other",
        sampling="refused" if has("bedrock_disallows_sampling_settings") else "taken",
        refuses=_those(
            answer_schema=not has("supports_json_schema_output"),
            cached_messages=not caches,
            cached_system=not has("bedrock_supports_instruction_caching", caches),
            cached_tools=not has("bedrock_supports_tool_caching"),
            result_status=not has("bedrock_supports_tool_result_status", True),
            stop=not has("bedrock_supports_stop_sequences", True),
            tool_choice=not takes_choice,
        ),
    )


def table():
    def line(model):
        rules = msgspec.to_builtins(from_profile(model))
        rules |= {name: sorted(rules[name]) for name in ("takes", "refuses") if name in rules}
        return f'  "{model}": {json.dumps({name: it for name, it in rules.items() if it})}'

    names = [*MODELS.split(), *(f"bedrock:{name}" for name in ON_BEDROCK.split())]
    return "{\n" + ",\n".join(map(line, names)) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table())
