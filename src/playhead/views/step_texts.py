"""What can be searched for in a run, by the step that first holds it."""

from collections.abc import Iterator
from typing import assert_never

from playhead.model.history import Entry, History
from playhead.model.messages import ToolCall
from playhead.model.records import Envelope
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json
from playhead.views.files import file_views
from playhead.views.outside import outside_texts
from playhead.views.readable import texts_of
from playhead.views.steps import sources_of


def step_texts(tape: Tape) -> Iterator[tuple[Step | None, list[str]]]:
    """The last entry has no step, and holds what belongs to the run as a whole."""
    questions = _Questions()
    given: set[str] = set()
    for step in tape.steps:
        match step:
            case ModelStep():
                # A request repeats the answers and results before it, which have their own steps.
                asked = [text for text in texts_of([*questions.new_in(step)]) if text not in given]
                texts = [*texts_of(_answered(step))]
            case ToolStep():
                asked, texts = [], [*texts_of(_done(step))]
                texts += [text for call in step.outside for text in outside_texts(call)]
            case _:
                assert_never(step)
        given.update(texts)
        yield step, [*asked, *texts, *_changed(tape, step)]
    outside = [text for call in tape.outside_of_run for text in outside_texts(call)]
    yield (
        None,
        [*texts_of([tape.info.run, tape.info.error_output]), *outside, *_changed(tape, None)],
    )


class _Questions:
    """Gives each message and each request's settings once."""

    def __init__(self) -> None:
        self._seen: set[Entry | Envelope] = set()
        self._read: dict[History, int] = {}
        """How many of a history's first messages have been given."""

    def new_in(self, step: ModelStep) -> Iterator[Json]:
        history, envelope = step.call.sent.history, step.call.sent.envelope
        for entry in (*history.system, *history.entries(self._first_unread(history))):
            if entry not in self._seen:
                self._seen.add(entry)
                yield entry.message.parts
        if envelope not in self._seen:
            self._seen.add(envelope)
            yield from _settings(envelope)

    def _first_unread(self, history: History) -> int:
        """Its parent may be no step's: a failed attempt's, or in a fork the agent's side."""
        first = len(history)
        ancestor: History | None = history
        while ancestor is not None and self._read.get(ancestor, 0) < first:
            self._read[ancestor] = first
            first, ancestor = min(first, ancestor.keep), ancestor.parent
        return first


def _settings(envelope: Envelope) -> Iterator[Json]:
    yield f"{envelope.model} {envelope.api.name}"
    if envelope.api.conversational:
        yield envelope.setup().system
    for name in ("input", "prompt"):
        value = envelope.compared[name].value if name in envelope.compared else None
        inputs = value if isinstance(value, list) else [value]
        yield from (each for each in inputs if isinstance(each, str))


def _answered(step: ModelStep) -> list[Json]:
    parts = step.answer.message.parts
    own = [part for part in parts if not (step.tools and type(part) is ToolCall)]
    return [step.answer.error, own, sources_of(step)]


def _done(step: ToolStep) -> list[Json]:
    error = step.run and step.run.error
    return [step.call, step.result, error and [error.type, error.message]]


def _changed(tape: Tape, step: Step | None) -> list[str]:
    return [text for file in file_views(tape, step) for text in (file.path, file.patch)]
