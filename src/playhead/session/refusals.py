"""Refusals and errors, worded for the person who reads them."""

import json
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from playhead.compare.mismatch import Difference
from playhead.model.gaps import HOSTED_WORK
from playhead.model.records import JSON_HEADERS, Response
from playhead.model.values import Json, JsonObject, encode, printable
from playhead.replaying.events import Refuse
from playhead.replaying.machine import Replay

Shell: TypeAlias = Literal["cli", "python", "http"]

_STATUS = {
    "replay_divergence": 409,
    "replay_live": 409,
    "tool_unreadable": 409,
    "tool_cancelled": 409,
    "answer_unreadable": 409,
    "outside_differs": 409,
    "replay_exhausted": 410,
    "not_recorded": 400,
}
_NOT_FIELDS = ("api", "arguments", "body", "list", "method", "path", "tool")


class Explanation(NamedTuple):
    headline: str
    difference: Difference | None
    advice: str

    def __str__(self) -> str:
        """On one line, because SDKs print the message with its line breaks escaped."""
        sides = ""
        if self.difference:
            recorded, got = map(quoted, (self.difference.recorded, self.difference.got))
            sides = f" Recorded: {recorded}. Got: {got}."
        return f"{printable(self.headline)}{sides} {printable(self.advice)}"

    def in_lines(self) -> str:
        lines = [printable(self.headline)]
        if difference := self.difference:
            lines += [
                f"  recorded: {quoted(difference.recorded)}",
                f"  got:      {quoted(difference.got)}",
            ]
        return "\n".join(filter(None, [*lines, printable(self.advice)]))


def quoted(excerpt: str | None) -> str:
    return "nothing" if excerpt is None else f"«{printable(excerpt)}»"


def explain(refusal: Refuse, replay: Replay, shell: Shell, reference: str = "") -> Explanation:
    """`reference` is how the user named the run, if not by its id."""
    run = reference or replay.tape.info.run
    repeats = (
        ""
        if refusal.repeats is None
        else f" It repeats step {refusal.repeats}, which was already served."
    )
    again = "If the agent is meant to make this call, record it again."
    match refusal.kind:
        case "replay_divergence" if refusal.difference and refusal.step is None:
            return Explanation(f"{run} has no call of the tool {refusal.asked} left.", None, again)
        case "replay_divergence" if refusal.waits_for is not None:
            headline = (
                f"this request matches a later step of {run}, but step {refusal.waits_for}, whose"
                " conversation it continues, has not been served."
            )
            return Explanation(headline, refusal.difference, _advice(refusal, replay, run, shell))
        case "replay_divergence" if refusal.ambiguous:
            headline = (
                f"{run} put this question to several providers, and this call's address does not"
                " tell whose answer is meant."
            )
            advice = (
                "Give each provider a base-URL variable of its own, and name those as upstreams"
                " when you record."
            )
            return Explanation(headline, refusal.difference, advice)
        case "replay_divergence":
            place = refusal.difference.place if refusal.difference else "the request"
            headline = f"step {refusal.step} of {run} differs at {place}.{repeats}"
            return Explanation(headline, refusal.difference, _advice(refusal, replay, run, shell))
        case "replay_exhausted":
            headline = f"{run} has no step left for this call to {refusal.asked}.{repeats}"
            return Explanation(headline, None, again)
        case "not_recorded":
            apis = sorted({step.request.envelope.api.name for step in replay.tape.model_steps})
            held = f"only {', '.join(apis)}" if apis else "no model call at all"
            return Explanation(f"{run} holds no call to {refusal.asked}, {held}.", None, again)
        case "tool_unreadable":
            headline = (
                f"step {refusal.step} of {run}, a call of {refusal.asked}, has no recorded result."
            )
            return Explanation(headline, None, "Give it one in a fork, or record the run again.")
        case "tool_cancelled":
            headline = (
                f"step {refusal.step} of {run}, a call of {refusal.asked}, was cancelled when it"
                " was recorded, and this time the agent kept waiting for it."
            )
            return Explanation(headline, None, "Give it a result in a fork, or record again.")
        case "answer_unreadable":
            assert refusal.step is not None
            gaps = replay.tape.steps[refusal.step].trace
            gap = (gaps and gaps.gap("answer")) or HOSTED_WORK
            headline = f"step {refusal.step} of {run} cannot be served: its trace lacks {gap.what}."
            advice = (
                f"{gap.remedy} For this run, go live there with {_fork(run, refusal.step, shell)}."
            )
            return Explanation(headline, None, advice)
        case "outside_differs":
            how = "that the tape does not have"
            if difference := refusal.difference:
                how = f"that differs at {difference.place}"
            headline = f"step {refusal.step} of {run} made an outside call {how}: {refusal.asked}."
            advice = f"It was not sent. {again}"
            if refusal.volatile:
                setting = volatile_setting(refusal.volatile, shell)
                advice = f"It was not sent. If this changes on every run, use {setting}."
            elif difference and difference.secret_advice:
                advice = f"It was not sent. {difference.secret_advice}"
            return Explanation(headline, difference, advice)
        case "replay_live":
            headline = (
                f"this call to {refusal.asked} is past the live point, so no tape answers it."
            )
            return Explanation(headline, None, "Make the call for real.")


def volatile_setting(kinds: Sequence[str], shell: Shell) -> str:
    listed = encode(kinds).decode().replace('","', '", "')
    in_file = f"or `volatile = {listed}` under [tool.playhead] in pyproject.toml"
    return {
        "cli": (
            f"`{shlex.join(word for kind in kinds for word in ('--volatile', kind))}`, {in_file}"
        ),
        "python": f"`volatile={listed}`, {in_file}",
        "http": f'`"volatile": {listed}`',
    }[shell]


def option_text(shell: Shell, name: str, *values: str) -> str:
    """An option that takes a list, as the user would give it."""
    if shell == "cli":
        return f"`{' '.join(f'--{name} {shlex.quote(value)}' for value in values)}`"
    return f"`{name.replace('-', '_')}={list(values)!r}`"


def allowing_text(shell: Shell, scope: str, is_update: bool) -> str:
    """How to have the writes to `scope` sent. An update takes that only from the settings."""
    if is_update:
        return f"set `allow-writes = [{json.dumps(scope)}]` under [tool.playhead]"
    return f"use {option_text(shell, 'allow-writes', scope)}"


def results_advice(shell: Shell) -> str:
    option = {
        "cli": "--results recorded",
        "python": 'results="recorded"',
        "http": '"results": "recorded"',
    }[shell]
    return f"If this tool's result may differ from run to run, add `{option}`."


def context_advice(difference: Difference) -> str:
    name = difference.field.removeprefix("context.").partition("[")[0]
    return f"If the tool does not depend on that, mark it `@playhead.tool(ignore=[{name!r}])`."


def _fork(run: str, step: int | None, shell: Shell) -> str:
    return {
        "cli": f"`playhead fork {shlex.quote(run)} --at {step} -- CMD`",
        "python": f"`playhead.fork({run!r}, at={step})`",
        "http": f'`"live_after": {(step or 0) - 1}`',
    }[shell]


def _advice(refusal: Refuse, replay: Replay, run: str, shell: Shell) -> str:
    difference, fork = refusal.difference, _fork(run, refusal.step, shell)
    advice = f"If the change is meant, record again, or go live from here with {fork}."
    if difference and difference.secret_advice:
        return f"{difference.secret_advice} {advice}"
    if refusal.in_result:
        advice = f"{results_advice(shell)} {advice}"
    if refusal.clash:
        return f"Volatile values are renamed one to one, and {refusal.clash}. {advice}"
    if refusal.volatile:
        own = replay.renaming.volatile.users_kinds if replay.renaming else ()
        setting = volatile_setting([*own, *refusal.volatile], shell)
        what = " and ".join(f"a {kind}" for kind in refusal.volatile)
        return f"What changed is {what}. If that changes on every run, add {setting}. {advice}"
    if difference and difference.message is None:
        field = difference.field.partition(".")[0].partition("[")[0]
        if field == "context":
            return f"{advice} {context_advice(difference)}"
        if field not in _NOT_FIELDS:
            ignore = {
                "cli": f"--ignore {shlex.quote(field)}",
                "python": f"ignore=[{field!r}]",
                "http": f'"ignore": ["{field}"]',
            }[shell]
            return f"{advice} If that field does not matter, add `{ignore}`."
    loose = {"cli": "--loose", "python": "loose=True", "http": '"mode": "loose"'}[shell]
    return f"{advice} To get the recorded answers anyway, add `{loose}`."


def refusal_response(
    refusal: Refuse, replay: Replay, explanation: Explanation, fork_id: str | None
) -> Response:
    details: JsonObject = {}
    if refusal.kind == "replay_live":
        details = {
            "live_after": replay.plan.live_after if replay.plan else None,
            "fork_id": fork_id,
        }
    elif refusal.step is not None or refusal.difference:
        difference = refusal.difference and refusal.difference.brief()
        details = {"step": refusal.step, "difference": difference}
    return error_response(_STATUS[refusal.kind], refusal.kind, str(explanation), **details)


def error_response(
    status: int, kind: str, message: str, /, *, retry: bool = False, **details: Json
) -> Response:
    # Some SDKs print only the message; openai reads `code`, and google-genai reads `status`.
    error = {"type": kind, "message": f"{kind}: {message}", **details}
    error |= {"code": kind, "status": kind.upper()}
    headers = dict(JSON_HEADERS)
    if not retry:
        # Some clients retry whatever the first header says. The second spares them the wait.
        headers |= {"x-should-retry": "false", "retry-after-ms": "1"}
    return Response(status, headers, encode({"type": "error", "error": error}))
