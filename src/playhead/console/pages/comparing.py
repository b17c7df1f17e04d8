"""The diff of two runs, and the playground."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, cast

from litestar import get, post
from litestar.params import Parameter

from playhead.compare.run_diff import repeated_steps
from playhead.console import differences
from playhead.console.family import parent_of
from playhead.console.new_in_request import system_of
from playhead.console.pages.common import (
    Html,
    Request,
    Typed,
    field,
    has_provider,
    page,
    recent_runs,
    redirect,
    step_of,
    tape_named,
    whole_number,
)
from playhead.console.rendering import url
from playhead.model.errors import ApiError, PlayheadError, RunNotFound, UsageError
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import JsonObject, as_text
from playhead.model.wording import value_text
from playhead.playground.overrides import read_overrides
from playhead.playground.results import try_result
from playhead.playground.trying import Try
from playhead.profiles.diffing import compare_runs
from playhead.server import playground
from playhead.server.errors import as_api_error
from playhead.server.routing import host_of, key_of, needs, runs_of
from playhead.store.listing import Listed, all_models
from playhead.views.diffs import diff_view
from playhead.views.tries import TriedAnswer

_FIELDS = ("model", "system", "temperature", "max_tokens", "replace", "hosted")
_MESSAGES_OFFERED = 40


@get("/diff", sync_to_thread=True)
def diff_page(
    request: Request, a: Typed = "", b: Typed = "", part: Annotated[int, Parameter(ge=1)] = 1
) -> Html:
    recent = recent_runs(request)
    suggested = [] if a and b else list(islice(_suggested(request, a, recent), 8))
    context: dict[str, Any] = {
        "a": a,
        "b": b,
        "recent": recent,
        "suggested": suggested,
        "diff": None,
    }
    if not (a and b):
        return page(request, "diff.html", **context)
    try:
        comparison = compare_runs(tape_named(request, a), tape_named(request, b))
    except RunNotFound as error:
        return page(request, "diff.html", as_api_error(error), **context)
    parts = differences.pages_of(differences.pairs_of(comparison))
    part = min(part, len(parts))
    context |= {
        "diff": diff_view(comparison),
        "stretches": differences.stretches_of(parts[part - 1]),
        "sides": differences.sides,
        "sides_of": differences.sides_of,
        "comparison": comparison,
        "part": part,
        "parts": len(parts),
    }
    return page(request, "diff.html", **context)


def _suggested(request: Request, a: str, recent: list[Listed]) -> Iterator[tuple[str, str]]:
    """Each recent run with the one that was named, or else with its parent."""
    runs = runs_of(request)
    for name, is_fork in ((row.summary.run, row.summary.parent) for row in recent):
        with suppress(RunNotFound):
            first = a or (is_fork and parent_of(runs, runs.find(name).info))
            if first and first != name:
                yield first, name


@get("/playground", sync_to_thread=True)
def playground_page(
    request: Request, run: Typed = "", step: int | None = None, result: Typed = ""
) -> Html:
    if not run:
        return page(request, "playground.html", run="", tape=None, recent=recent_runs(request))
    tape = tape_named(request, run)
    form = dict.fromkeys(_FIELDS, "")
    source = _source(tape, step)
    form["system"] = _system_text(source)
    tried = tape_named(request, result) if result else None
    if tried and not repeated_steps(tape, tried):
        raise UsageError(f"{result!r} is not a try of {run!r}.")
    if tried and source:
        form |= _settings_of(tape, tried)
    return _playground(request, tape, step, form, _offered_messages(source), tried)


@post("/playground", guards=needs("full"))
async def run_try(request: Request, run: Typed = "", step: int | None = None) -> Html:
    form = {name: field(request, name) for name in _FIELDS}
    fields = request.state.form
    messages = list(zip(fields.get("role", ()), fields.get("content", ()), strict=False))
    tape = await asyncio.to_thread(tape_named, request, run)
    try:
        job = await asyncio.to_thread(_prepare, request, tape, step, form, messages)
        done = await playground.run_while_awaited(
            job, request.app.state.client, cast(Any, request.receive)
        )
    except PlayheadError as error:
        failure = as_api_error(error)
        return await asyncio.to_thread(
            _playground, request, tape, step, form, messages, None, failure
        )
    return redirect(url("playground", run=run, step=step, result=done and done.replay.run))


def _playground(
    request: Request,
    tape: Tape,
    step: int | None,
    form: dict[str, str],
    messages: list[tuple[str, str]],
    tried: Tape | None,
    error: ApiError | None = None,
) -> Html:
    runs = runs_of(request)
    with runs.database.begin() as connection:
        models = all_models(connection, runs.project)
    return page(
        request,
        "playground.html",
        error,
        run=tape.info.run,
        recent=recent_runs(request),
        tape=tape,
        step=step,
        source=_source(tape, step),
        form=form,
        messages=messages,
        models=models,
        result=try_result(tape, tried) if tried else None,
        compare=lambda old, new: differences.sides(_answer_text(old), _answer_text(new)),
        has_provider=has_provider(request),
    )


def _prepare(
    request: Request,
    tape: Tape,
    step: int | None,
    form: dict[str, str],
    messages: list[tuple[str, str]],
) -> Try:
    given: JsonObject = {
        "step": step,
        "model": form["model"].strip() or None,
        "maxTokens": whole_number(request, "max_tokens", "The token limit"),
        "allowHostedTools": bool(form["hosted"]),
    }
    # If the field is unchanged, each step keeps its own system prompt.
    if form["system"] != _system_text(_source(tape, step)):
        given["systemPrompt"] = form["system"]
    if form["temperature"].strip():
        try:
            given["temperature"] = float(form["temperature"])
        except ValueError:
            raise UsageError("The temperature must be a number from 0 to 2.") from None
    if form["replace"]:
        given["messages"] = [{"role": role, "content": text} for role, text in messages if text]
    overrides = read_overrides({name: value for name, value in given.items() if value is not None})
    return playground.new_try(host_of(request), key_of(request), "", tape, overrides)


def _source(tape: Tape, index: int | None) -> ModelStep | None:
    """The step whose prompt the form starts from."""
    steps = tape.steps if index is None else [step_of(tape, index)]
    chats = (s for s in steps if isinstance(s, ModelStep) and s.request.envelope.api.conversational)
    return next(chats, None)


def _system_text(step: ModelStep | None) -> str:
    """The system prompt as a browser would send it back from a text area."""
    text = value_text(system_of(step.call.sent)) if step else ""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")


def _settings_of(tape: Tape, tried: Tape) -> dict[str, str]:
    """What a try changed, as far as its run tells, so that the next can start from it."""
    old, new = next(iter(repeated_steps(tape, tried).items()))
    settings = {"model": (tried.info.fork and tried.info.fork.model) or ""}
    if _system_text(old) != _system_text(new):
        settings["system"] = _system_text(new)
    return settings


def _offered_messages(step: ModelStep | None) -> list[tuple[str, str]]:
    messages = [entry.message for entry in step.call.sent.history.entries()] if step else []
    texts = [(m.role, m.text) for m in messages if m.role in ("user", "assistant") and m.text]
    return texts[-_MESSAGES_OFFERED:] or [("user", "")]


def _answer_text(side: TriedAnswer) -> str:
    calls = [f"{call.name}({as_text(call.arguments)})" for call in side.tool_calls]
    return "\n".join(filter(None, [side.output, *calls, side.error]))


ROUTES = (diff_page, playground_page, run_try)
