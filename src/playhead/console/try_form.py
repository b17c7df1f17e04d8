"""The playground's form: as a run starts it, as a try left it, and as overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.figures import count
from playhead.model.messages import SYSTEM_ROLES, Media, Other, ToolCall, ToolResult
from playhead.model.runs import Tried
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import JsonObject, as_text, parse
from playhead.playground.jobs import chosen_steps
from playhead.playground.overrides import TryOverrides, provider_parameters, read_overrides
from playhead.playground.system_prompts import SystemPrompt, new_prompts, system_prompts

LABELS = {
    "model": "“Model”",
    "temperature": "“Temperature”",
    "maxTokens": "“Token limit”",
    "systemPrompt": "“System prompt”",
    "systemPrompts": "“System prompt”",
    "messages": "other messages",
    "step": "step",
    "tools": "`tools` under “Other parameters”",
    "allowHostedTools": "“Let tools that the provider hosts run again”",
}
_LEFT_OUT = {ToolCall: "tool call", ToolResult: "tool result", Media: "file", Other: "other block"}


@dataclass
class TryForm:
    """Each value is as it stands in its field."""

    steps: list[ModelStep]
    prompts: dict[str, SystemPrompt]
    """The recorded ones, by the names of their fields."""
    step: int | None
    trace: str
    values: dict[str, str] = field(default_factory=dict)
    messages: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def recorded(cls, tape: Tape, step: int | None, trace: str = "") -> "TryForm":
        steps = chosen_steps(tape, TryOverrides(step=step, otel_trace_id=trace or None))
        found = system_prompts(tape, steps)
        prompts = {f"system-{p.steps[0].index}" if found[1:] else "system": p for p in found}
        values = dict.fromkeys(("model", "temperature", "max_tokens", "parameters"), "")
        values |= {"replace": "", "hosted": ""}
        values |= {name: _as_typed(prompt.text) for name, prompt in prompts.items()}
        said = [entry.message for entry in steps[0].call.sent.history.entries()]
        texts = [(m.role, m.text) for m in said if m.role in ("user", "assistant") and m.text]
        return cls(steps, prompts, step, trace, values, texts)

    @classmethod
    def of_try(cls, tape: Tape, tried: Tried) -> "TryForm":
        """Sent as it is, it makes the same try again."""
        given = structs.replace(read_overrides(tried.overrides), otel_trace_id=tried.otel_trace_id)
        form = cls.recorded(tape, given.step, tried.otel_trace_id or "")
        form.values |= {
            "model": given.model or "",
            "temperature": "" if given.temperature is None else str(given.temperature),
            "max_tokens": str(given.max_tokens or ""),
            "parameters": as_text(given.extra) if given.extra else "",
            "replace": "on" if given.messages else "",
            "hosted": "on" if given.allow_hosted_tools else "",
        }
        new = new_prompts(tape, chosen_steps(tape, given), given)
        for name, prompt in form.prompts.items():
            if prompt.steps[0] in new:
                form.values[name] = new[prompt.steps[0]].text
        if given.messages:
            form.messages = [(each.role, each.content) for each in given.messages]
        return form

    def fill(self, posted: Mapping[str, list[str]]) -> None:
        """The page leaves out a prompt that was not changed, since there may be hundreds."""
        self.values |= {name: posted[name][0] for name in self.values if name in posted}
        if "role" in posted:
            self.messages = list(zip(posted["role"], posted.get("content", ()), strict=False))

    def overrides(self) -> TryOverrides:
        values = self.values
        limit, temperature = values["max_tokens"].strip(), values["temperature"].strip()
        given: JsonObject = {
            "step": self.step,
            "model": values["model"].strip() or None,
            "maxTokens": int(limit) if limit.isdecimal() and len(limit) < 10 else limit or None,
            "temperature": _number(temperature) if temperature else None,
            "allowHostedTools": bool(values["hosted"]),
        }
        # A prompt that is unchanged is not set, so it keeps its blocks and their cache marks.
        changed = {
            str(prompt.steps[0].index): values[name]
            for name, prompt in list(self.prompts.items())[: 1 if values["replace"] else None]
            if self.is_changed(name)
        }
        if "system" in self.prompts and changed:
            given["systemPrompt"] = values["system"]
        else:
            given["systemPrompts"] = changed
        if values["replace"]:
            given["messages"] = [{"role": r, "content": text} for r, text in self.messages if text]
            if not given["messages"]:
                raise UsageError("Write a message, or leave the recorded ones in place.")
        given = {name: value for name, value in given.items() if value is not None}
        read = read_overrides(given | self._parameters())
        return structs.replace(read, otel_trace_id=self.trace or None)

    def is_changed(self, prompt: str) -> bool:
        return self.values[prompt] != _as_typed(self.prompts[prompt].text)

    def left_out(self) -> list[str]:
        """What the first step was sent that replaced messages, being text, cannot hold."""
        request = self.steps[0].call.sent
        later = [entry.message for entry in request.history.entries(len(request.history.system))]
        kinds: list[type] = [type(part) for message in later for part in message.parts]
        numbers = {noun: kinds.count(kind) for kind, noun in _LEFT_OUT.items()}
        numbers["later system message"] = sum(each.role in SYSTEM_ROLES for each in later)
        is_held = bool(request.envelope.previous_answer or request.envelope.conversation)
        held = ["the earlier messages that the provider holds"] * is_held
        return [count(number, noun) for noun, number in numbers.items() if number] + held

    def _parameters(self) -> JsonObject:
        try:
            given = parse(self.values["parameters"].strip() or "{}")
        except ValueError:
            given = None
        if not isinstance(given, dict):
            raise UsageError('“Other parameters” must be a JSON object, such as {"top_p": 0.9}.')
        if own := sorted(given.keys() - provider_parameters(given).keys()):
            raise UsageError(f"Take {own[0]} out of “Other parameters”, and use `{own[0]}`.")
        return given


def settings_text(tried: Tried) -> str:
    """Completes "Tried with ..."."""
    given = tried.overrides
    shown = {"model": "model", "temperature": "temperature", "maxTokens": "token limit"}
    said = [f"{label} {as_text(given[name])}" for name, label in shown.items() if name in given]
    said += ["a new system prompt"] * bool(given.keys() & {"systemPrompt", "systemPrompts"})
    said += ["other messages"] * ("messages" in given)
    said += provider_parameters(given)
    only = f", at step {given['step']}" if "step" in given else ""
    return (", ".join(said) or "the recorded settings") + only


def _number(text: str) -> float | str:
    """Text that is no number is refused with the other bounds."""
    try:
        return float(text)
    except ValueError:
        return text


def _as_typed(text: str) -> str:
    """As a browser would send it back from a text area."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
