"""Turns recorded steps into the requests to send. All that can be refused is refused here."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from msgspec import structs

from playhead.compare.plain import is_document
from playhead.model.errors import TooLarge, UsageError
from playhead.model.messages import SYSTEM_ROLES, Text
from playhead.model.records import LOST, Request
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.playground.overrides import OverrideMessage, TryOverrides
from playhead.playground.system_prompts import NewPrompt, new_prompts
from playhead.providers.dialect import MISSHAPEN, Dialect
from playhead.providers.fitting import fit_to_model
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import estimate_usd
from playhead.providers.prompt import Prompt, Speech, Tuning
from playhead.providers.reader import RequestReader, request_body
from playhead.providers.registry import DEFAULT_PROVIDER, PROVIDERS, provider_named, provider_of
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import CONVERSATIONAL, route
from playhead.providers.token_bounds import TokenBounds, token_bounds
from playhead.providers.translation import Target, translate
from playhead.secrets.masker import MARKER_START
from playhead.session import fork_rewriter as forking
from playhead.session.budget import Budget, Quote, cap_needed, rounded_up, unbounded
from playhead.session.fork_rewriter import ForkRewriter, conversation_used, conversations_made

_SYSTEM_FIELDS = [name for api in CONVERSATIONAL for name in api.system_fields]
# A traced request that is not exact is stored as a chat completion. For these providers it is
# translated back before it is sent.
_OWN_DIALECTS = {
    each.name: each.usual_dialect for each in PROVIDERS if each is not DEFAULT_PROVIDER
}


class Job(NamedTuple):
    step: ModelStep
    upstream: str
    path: str
    headers: dict[str, str]
    request: Request
    """Its messages are shared with the other jobs', so the bodies are built only to be sent."""
    credentials_body: bytes | None
    """The body itself, if it holds credentials that `request` leaves out."""
    dropped: tuple[str, ...]
    bounds: TokenBounds
    expected_usd: float
    """If it uses as many tokens as the recorded step did."""

    @property
    def body(self) -> bytes:
        return self.credentials_body or request_body(self.request)


def plan_jobs(tape: Tape, overrides: TryOverrides) -> list[Job]:
    return list(_jobs(tape, chosen_steps(tape, overrides), overrides))


def check_cost(jobs: list[tuple[Job, Quote]], budget: Budget, way_out: str) -> None:
    """A try that the cap cuts short is paid for, and tells little."""
    needed = cap_needed([(job.expected_usd, quote) for job, quote in jobs])
    if budget.max_usd is not None and not needed <= budget.max_usd:
        raise TooLarge(
            f"This needs a cap of {rounded_up(needed)}, and the cap is {usd(budget.max_usd)}. One"
            f" call can cost up to {usd(max(quote.usd for _, quote in jobs))}. Nothing was sent."
            " Set a lower output limit with `maxTokens`, pick one step or a cheaper"
            f" model, or {way_out}."
        )


def usd(amount: float) -> str:
    """In cents, or to three figures where cents would hide it."""
    if 0 < amount < 0.1:
        return f"${Decimal(f'{amount:.3g}'):f}"
    return f"${amount:,.2f}"


def chosen_steps(tape: Tape, overrides: TryOverrides) -> list[ModelStep]:
    steps = [step for step in tape.model_steps if step.request.envelope.api.conversational]
    if overrides.otel_trace_id:
        steps = [s for s in steps if s.trace and s.trace.trace_id == overrides.otel_trace_id]
    if not steps:
        raise UsageError(f"{tape.info.run} has no conversational model step to send again.")
    if overrides.step is None:
        return steps[:1] if overrides.messages else steps
    if chosen := [step for step in steps if step.index == overrides.step]:
        return chosen
    listed = ", ".join(str(step.index) for step in steps[:20]) + ", …" * (len(steps) > 20)
    raise UsageError(
        f"step: {overrides.step} is not a conversational model step. Those are {listed}."
    )


def _jobs(tape: Tape, chosen: list[ModelStep], overrides: TryOverrides) -> Iterator[Job]:
    reader = RequestReader(ParseCache())
    prompts = new_prompts(tape, chosen, overrides)
    systems = {step: prompts[step].text if step in prompts else None for step in chosen}
    rewriters = {
        system: ForkRewriter(tape, forking.Overrides(overrides.model, system), reader.parse_cache)
        for system in set(systems.values())
    }
    made = conversations_made(tape)
    for step in tape.model_steps[: tape.model_steps.index(chosen[-1]) + 1]:
        call = step.call
        if step in systems:
            try:
                rewriter = rewriters[systems[step]]
                yield _job(step, overrides, prompts.get(step), rewriter, reader, made)
            except UsageError as error:
                raise UsageError(f"Step {step.index}: {error}") from None
            except MISSHAPEN as error:
                raise _misshapen(step, overrides) from error
        if call.trace_gap("request") or call.trace_gap("answer"):
            # A later step may name this answer, and only the provider has all of it.
            continue
        # The provider's side is the history that the later steps had.
        response = call.provider_response or call.response
        had = structs.replace(
            call,
            request=call.sent,
            response=response,
            provider_request=None,
            source="recorded",
            edited_results={},
        )
        for rewriter in rewriters.values():
            rewriter.note(had)


def _misshapen(step: ModelStep, overrides: TryOverrides) -> UsageError:
    if overrides.extra:
        names = ", ".join(overrides.extra)[:200]
        return UsageError(f"Step {step.index} is not in its API's shape with {names} as given.")
    return UsageError(
        f"Step {step.index} is not in its API's shape, so no override can be applied."
    )


def _job(
    step: ModelStep,
    overrides: TryOverrides,
    new_prompt: NewPrompt | None,
    fork_rewriter: ForkRewriter,
    reader: RequestReader,
    made: set[str],
) -> Job:
    request, dropped = _whole_request(step, overrides, reader)
    dropped += new_prompt.dropped if new_prompt else ()
    envelope = request.envelope
    if envelope.blob:
        raise UsageError("its request is not readable JSON. Pick another `step`.")
    upstream, path, recorded = envelope.upstream, envelope.path, dialect_of(envelope)
    # An older tape names the maker of the SDK, which must not get a call that was a cloud's.
    if (host := provider_of(recorded)).interception and provider_named(upstream):
        upstream = host.name
    body = request_body(request)
    if overrides.messages:
        body = encode(_with_messages(request, recorded, overrides.messages))
        request = reader.read(upstream, "POST", path, body)
    if (held := conversation_used(request)) and held not in made:
        raise UsageError(
            f"it continues the conversation {held}, which began before this recording, and sending "
            "it again would write into that. Give `messages` in its place."
        )
    # With nothing to change or to rebuild, the provider gets the very request that it had.
    changed = overrides.model is not None or new_prompt is not None
    if changed or _rests_on_provider(request, body):
        rewritten = fork_rewriter.rewrite(request, path, body)
        path, body, dropped = rewritten.path, rewritten.body, dropped + rewritten.dropped
        upstream = rewritten.provider or upstream
    found = route("POST", path)
    prompts = found.dialect.prompts
    wire: JsonObject = parse(body, exact=True)
    path = prompts.without_stream(wire, path)
    model = found.model or wire.get("model") or ""
    headers = prompts.HEADERS | (step.call.api_headers if found.dialect is recorded else {})
    tuning = Tuning(overrides.temperature, overrides.max_tokens, overrides.extra)
    behind = fork_rewriter.model_behind(upstream, model)
    prompts.tune(wire, behind, tuning, headers)
    if overrides.temperature is not None or overrides.extra:
        dropped += tuple(fit_to_model(path, wire, behind, overrides.extra, behind))
    _check_tools(wire, found.dialect, overrides.allow_hosted_tools)
    body = encode(wire)
    if step.trace and LOST.encode() in body:
        raise UsageError("its trace lacks part of the system prompt. Give `systemPrompt`.")
    sent = reader.read(upstream, "POST", path, body)
    if _holds_marker(body):
        dropped += ("secrets in the messages, which are sent as their markers",)
    usage = None if overrides.messages else step.provider_answer.usage
    expected = estimate_usd(model, usage) if usage else 0
    bounds = token_bounds(sent.envelope, body)
    if bounds.unbounded and bounds.billed and not overrides.allow_hosted_tools:
        raise UsageError(f"it {unbounded(bounds, 'set `allowHostedTools`')}")
    credentials_body = body if sent.envelope.credentials else None
    return Job(step, upstream, path, headers, sent, credentials_body, dropped, bounds, expected)


def _whole_request(
    step: ModelStep, overrides: TryOverrides, reader: RequestReader
) -> tuple[Request, tuple[str, ...]]:
    """The step's request in its provider's dialect, and what that could not take."""
    request, trace = step.call.sent, step.trace
    if trace is None:
        return request, ()
    for part, given, field in (
        ("request", overrides.messages, "messages"),
        ("tools", "tools" in overrides.extra, "tools"),
    ):
        if (gap := trace.gap(part)) and not given:
            raise UsageError(
                f"its trace lacks {gap.what}, so the model would be asked another question. Give"
                f" `{field}`, or pick another `step`. {gap.remedy}"
            )
    envelope = request.envelope
    if trace.exact or (envelope.model and envelope.upstream not in _OWN_DIALECTS):
        return request, ()
    parts = (part for entry in request.history.entries() for part in entry.message.parts)
    if not overrides.messages and any(map(is_document, parts)):
        raise UsageError(
            "it holds a document or a search result, which cannot be sent again from a trace of"
            " this form. Give `messages`, or fork the run."
        )
    # Some traces name the model only in the answer.
    target = Target(
        _OWN_DIALECTS.get(envelope.upstream, DEFAULT_PROVIDER.usual_dialect), step.model
    )
    path, body, lost = translate(request, target)
    return reader.read(envelope.upstream, "POST", path, encode(body)), tuple(lost)


def _holds_marker(data: bytes) -> bool:
    return MARKER_START.encode() in data


def _rests_on_provider(request: Request, body: bytes) -> bool:
    envelope = request.envelope
    return bool(envelope.previous_answer or envelope.conversation) or b'"item_reference"' in body


def _with_messages(request: Request, dialect: Dialect, turns: list[OverrideMessage]) -> JsonObject:
    """The recorded request with other messages. Its system prompt stays unless they have one."""
    prompt = Prompt(request.envelope.model)
    system = []
    for index, turn in enumerate(turns):
        match turn.role.lower():
            case "system" | "developer":
                system.append(turn.content)
            case "user":
                prompt.speeches.append(Speech("user", [Text(turn.content)]))
            case "assistant" | "model":
                prompt.speeches.append(Speech("assistant", [Text(turn.content)]))
            case _:
                raise UsageError(
                    f"messages[{index}].role: must be system, user or assistant, not"
                    f" {turn.role[:40]!r}."
                )
    if not prompt.speeches:
        raise UsageError(
            "`messages` needs a user message. For a system prompt alone, use `systemPrompt`."
        )
    wire: JsonObject = parse(request_body(request), exact=True)
    field = dialect.history_fields[0]
    leading = []
    for entry in request.history.entries():
        if entry.message.role not in SYSTEM_ROLES:
            break
        leading.append(parse(entry.raw, exact=True))
    wire[field] = leading + dialect.prompts.write(prompt)[1][field]
    for handle in ("previous_response_id", "conversation"):
        wire.pop(handle, None)
    if system and dialect.rewriter:
        dialect.rewriter.check_overrides(wire, None, "")
        dialect.rewriter.set_system(wire, "\n\n".join(system))
    return wire


def _check_tools(wire: JsonObject, dialect: Dialect, allow_hosted: bool) -> None:
    hosted = list(dict.fromkeys(_hosted_tools(wire)))
    if hosted and not allow_hosted:
        raise UsageError(
            f"it declares {', '.join(hosted)}, which the provider runs and which can act elsewhere."
            " Set `allowHostedTools` to send it all the same."
        )
    prose = (*dialect.history_fields, *_SYSTEM_FIELDS)
    for name, value in wire.items():
        if name not in prose and _holds_marker(encode(value)):
            raise UsageError(
                f"a credential in `{name}` was masked when it was recorded. Override `{name}` with"
                " a value that has it."
            )


def _hosted_tools(wire: JsonObject) -> Iterator[str]:
    def named(tool: Json) -> str:
        name = tool.get("server_label") or tool.get("name") or tool.get("connector_id")
        return f"the MCP server {name}" if name else "an MCP server"

    yield from map(named, wire.get("mcp_servers") or ())
    tools = wire.get("tools") or []
    # Gemini takes one tool in place of a list.
    for tool in [tools] if isinstance(tools, dict) else tools:
        if tool.get("type") in ("mcp", "connector") or "connector_id" in tool:
            yield named(tool)
        yield from map(named, tool.get("mcpServers") or tool.get("mcp_servers") or ())
