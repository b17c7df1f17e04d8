"""What a profile tells of a run's steps: its task, sub-agents, compactions and scripted calls."""

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from playhead.model.messages import Other, Text, readable_text
from playhead.model.runs import RunInfo
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import as_text, encode
from playhead.profiles.loading import Steps, profile_of

_INNER_SHOWN = 40


def rules_of(tape: Tape) -> Steps:
    profile = profile_of(tape)
    return profile.steps if profile else Steps()


def task_of(tape: Tape) -> str:
    """What the user asked for."""
    prompt, workspace = _first_prompt(tape), tape.info.workspace
    return workspace.task if workspace and workspace.task and workspace.task in prompt else prompt


def with_task(tape: Tape, command: Iterable[str]) -> RunInfo:
    """Without a profile, the task is the longest phrase of the command that the prompt repeats."""
    info, workspace = tape.info, tape.info.workspace
    if workspace is None or workspace.agent:
        return info
    prompt = _first_prompt(tape)
    values = (word.partition("=")[2] if word.startswith("--") else word for word in command)
    phrases = [each for each in map(str.strip, values) if " " in each and each in prompt]
    task = max(phrases, key=len, default=workspace.task)
    return structs.replace(info, workspace=structs.replace(workspace, task=task))


def _first_prompt(tape: Tape) -> str:
    rules = rules_of(tape)
    for step in tape.model_steps:
        if not step.request.envelope.api.conversational or is_side_call(rules, step):
            continue
        for entry in reversed(list(step.request.history.entries())):
            texts = (part.text for part in entry.message.parts if type(part) is Text)
            task = "".join([text for text in texts if not re.match(rules.boilerplate, text)])
            if task and entry.message.role == "user":
                for pattern, replacement in rules.task_edits:
                    task = re.sub(pattern, replacement, task)
                return task
        break
    return ""


def is_side_call(rules: Steps, step: ModelStep) -> bool:
    return _asks(rules.side_calls, step)


def is_compaction(rules: Steps, step: ModelStep) -> bool:
    return _asks(rules.compaction, step)


def inner_calls(rules: Steps, tool: ToolStep) -> list[str]:
    """The commands and tools that a script calls."""
    if (pattern := rules.scripts.get(tool.call.name)) is None:
        return []
    found = re.finditer(pattern, as_text(tool.call.arguments))
    return [next(filter(None, each.groups()), each[0]) for each in found]


def sub_agent_steps(tape: Tape) -> dict[Step, ToolStep]:
    """For each step of a sub-agent, the call that began that sub-agent."""
    arguments = rules_of(tape).sub_agents
    owners: dict[Step, ToolStep] = {}
    waiting: dict[ToolStep, str] = {}
    for step in tape.model_steps if arguments else ():
        newest = list(_newest_texts(step)) if waiting else []
        begun = [tool for tool, task in waiting.items() if any(_holds(t, task) for t in newest)]
        # One sub-agent's task may be the start of another's.
        if owner := max(begun, key=lambda tool: len(waiting[tool]), default=None):
            del waiting[owner]
        if owner := owner or (owners.get(step.parent) if step.parent else None):
            owners |= dict.fromkeys([step, *step.tools], owner)
        for tool in step.tools:
            given = tool.call.arguments if isinstance(tool.call.arguments, dict) else {}
            if isinstance(task := given.get(arguments.get(tool.call.name, "")), str) and task:
                waiting[tool] = task
    return owners


def labels(tape: Tape, name_of: Callable[[Step], str]) -> dict[Step, str]:
    """Each step's name for a listing: indented in a sub-agent, and with what it stands for."""
    rules, owners = rules_of(tape), sub_agent_steps(tape)
    indents: dict[Step, str] = {}
    named = {}
    for step in tape.steps:
        indents[step] = f"{indents[owners[step]]}│ " if step in owners else ""
        name = name_of(step)
        if isinstance(step, ToolStep) and (inner := inner_calls(rules, step)):
            text = " ".join("; ".join(inner).split())
            name += f": {text[:_INNER_SHOWN]}" + "…" * (len(text) > _INNER_SHOWN)
        elif isinstance(step, ModelStep) and is_compaction(rules, step):
            name += " (compaction)"
        named[step] = indents[step] + name
    return named


def _holds(text: str, task: str) -> bool:
    return task.strip() in text or encode(task).decode() in text


def _newest_texts(step: ModelStep) -> Iterator[str]:
    """Of the messages after the last answer, apart from tool results."""
    for turn in step.request.history.recent[-1:]:
        for entry in turn.entries:
            for part in entry.message.parts:
                if type(part) is Other:
                    yield as_text(part.value)
                elif type(part) is Text and not entry.from_model:
                    yield part.text


def _asks(pattern: str, step: ModelStep) -> bool:
    return bool(pattern) and any(re.search(pattern, text) for text in _instructions(step))


def _instructions(step: ModelStep) -> Iterator[str]:
    request = step.request
    yield request.envelope.path
    if request.envelope.api.conversational:
        yield from map(readable_text, request.envelope.setup().system)
        yield from (entry.message.text for entry in request.history.system)
        yield from _newest_texts(step)
