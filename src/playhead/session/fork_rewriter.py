"""Turns what the agent sends in a live fork into what the model should see.

A request is taken as a head, which is its fields and its leading system messages, and turns. Each
is rewritten when it is first sent, so a call costs what is new in it.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.history import Entry, leading_system
from playhead.model.records import Call, Envelope, Request
from playhead.model.tape import ModelStep, Tape
from playhead.model.turn_scan import Listings, Recent
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.dialect import Completion, Dialect, Inlined, Origin
from playhead.providers.fitting import NewModel, fit_to_model
from playhead.providers.model_rules import rules_of
from playhead.providers.parse_cache import ParseCache
from playhead.providers.registry import PROVIDERS, provider_of
from playhead.providers.rendering import dialect_of
from playhead.providers.translation import Asked, Target, Translator, target_of
from playhead.providers.turn_writer import Changes, Frame, TurnWriter, with_notes
from playhead.replaying.machine import Replay
from playhead.session.given_answers import GivenAnswers, Had, answers_from_before
from playhead.session.result_edits import ResultEdits

_CONVERSATION_PATHS = [each.conversation_paths for each in PROVIDERS if each.conversation_paths]


class Overrides(NamedTuple):
    model: str | None = None
    system: str | None = None


class Rewritten(NamedTuple):
    path: str
    body: bytes
    dropped: tuple[str, ...] = ()
    provider: str | None = None
    """Set if the request was translated into another dialect. Empty if its host is the same."""


def conversations_made(tape: Tape) -> set[str]:
    return {
        step.answer.id
        for step in tape.model_steps
        if any(paths.creates.search(step.request.envelope.path) for paths in _CONVERSATION_PATHS)
    }


def conversation_used(request: Request) -> str:
    matches = (paths.names.search(request.envelope.path) for paths in _CONVERSATION_PATHS)
    named = next(filter(None, matches), None)
    return request.envelope.conversation or (named[1] if named else "")


def check_can_go_live(tape: Tape, live_after: int, overrides: Overrides) -> None:
    """Refuse, before the agent starts, a fork that the provider's own state would spoil."""
    made = conversations_made(tape)
    for step in tape.model_steps:
        envelope = step.request.envelope
        if (held := conversation_used(step.request)) and held not in made:
            raise UsageError(
                f"Step {step.index} uses the conversation {held}, which the provider holds and "
                "which began before this recording. A live fork could not rebuild it, and would "
                "write into it. Record a run that creates its conversation, or add --no-live."
            )
        if step.index > live_after and (rewriter := dialect_of(envelope).rewriter):
            settings = {name: setting.value for name, setting in envelope.compared.items()}
            rewriter.check_overrides(settings, *overrides)


def other_providers(tape: Tape, model: str | None) -> set[str]:
    """The providers that calls would be translated for, with this model."""
    envelopes = {step.request.envelope for step in tape.model_steps} if model else ()
    asked = {(dialect_of(each), each.model) for each in envelopes if each.api.conversational}
    targets = [(dialect, target_of(model or "", dialect, name).dialect) for dialect, name in asked]
    return {provider_of(target).name for dialect, target in targets if target is not dialect}


class _Head(NamedTuple):
    path: str
    system: tuple[Entry, ...]
    frame: Frame
    is_changed: bool
    dropped: tuple[str, ...]
    origin: Origin
    model: str
    new_model: NewModel | None


class _ForeignHead(NamedTuple):
    """Of a request that must be translated."""

    envelope: Envelope
    system: tuple[Entry, ...]
    target: Target
    moved: str = ""
    """The path of the host's other API, if the request goes there."""


class ForkRewriter:
    def __init__(self, tape: Tape, overrides: Overrides, parse_cache: ParseCache) -> None:
        self._tape, self._overrides, self._parse_cache = tape, overrides, parse_cache
        self._behind: dict[tuple[str, str], str] = {}
        self._conversations = {conversation_used(step.request) for step in tape.model_steps}
        self._conversations = (self._conversations | conversations_made(tape)) - {""}
        self._results = ResultEdits(tape, parse_cache)
        older = [] if overrides == Overrides() else list(answers_from_before(tape))
        self._answers = GivenAnswers(older, parse_cache, self._results.note)
        self._listings, self._translator = Listings(), Translator()
        self._heads = Recent[_Head | _ForeignHead]()
        self._writers = Recent[TurnWriter]()
        self._target, self._completion = cache(target_of), cache(self._completion_for)

    @property
    def applied(self) -> set[bytes]:
        """The identities of the edited results that have reached the provider."""
        return self._results.applied

    def note(self, call: Call) -> None:
        """Take note of an answer that the agent has had."""
        self._answers.note(call)

    def note_drift(self, replay: Replay) -> None:
        """Take note of the results that have drifted, whichever process saw them."""
        self._results.note_drift(replay)

    def rewrite(self, request: Request, path: str, body: bytes) -> Rewritten:
        """Raises UsageError if the request cannot be sent without harm."""
        envelope = request.envelope
        dialect = dialect_of(envelope)
        if dialect.rewriter is None or envelope.blob:
            self._refuse_recorded_conversation(conversation_used(request))
            if dialect.rewriter:
                self._refuse_to_skip_changes()
            return Rewritten(path, body)
        model = self._overrides.model
        target = None if model is None else self._target(model, dialect, envelope.model)
        had = self._answers.in_dialect(
            dialect, target is not None and target.dialect is not dialect
        )
        sent = self._listings.of(request.history)
        entries, handles = inlined = had.state.inline(envelope, sent)
        if dialect.conversation_field not in dict(handles):
            self._refuse_recorded_conversation(envelope.conversation)
        is_listed = bool(envelope.list_field) or entries != sent
        if is_listed:
            entries = self._results.put_in(dialect, entries)
        head = self._heads.made(
            (envelope, path, handles, is_listed, leading_system(entries)),
            lambda: self._head(envelope, path, body, target, inlined, is_listed),
        )
        if isinstance(head, _ForeignHead):
            return self._translated(head, entries)
        writer = self._writer(envelope, head, had)
        written = writer.write(head.system, entries if is_listed else [])
        if head.is_changed or written.is_changed or entries != sent:
            body = head.frame.around(written.messages)
        return Rewritten(head.path, body, with_notes(head.dropped, written.notes))

    def _head(
        self,
        envelope: Envelope,
        path: str,
        body: bytes,
        target: Target | None,
        inlined: Inlined,
        is_listed: bool,
    ) -> _Head | _ForeignHead:
        dialect = dialect_of(envelope)
        rewriter, field = dialect.rewriter, dialect.history_fields[0]
        assert rewriter is not None
        wire = _fields(envelope, body)
        if wire.get(field) and isinstance(wire[field], list):
            raise ValueError("a message must be an object")
        system = leading_system(inlined.entries)
        if is_listed:
            wire[field] = [parse(entry.raw, exact=True) for entry in system]
        before = encode(wire)
        for name, handle in inlined.handles:
            wire[name] = handle
            if not handle:
                del wire[name]
        rewriter.check_overrides(wire, *self._overrides)
        if self._overrides.system is not None:
            rewriter.set_system(wire, self._overrides.system)
            if is_listed:
                system = tuple(self._parse_cache.entry(dialect, encode(it)) for it in wire[field])
        is_changed = encode(wire) != before
        if is_listed:
            wire[field] = []
            before = encode(wire)
        if target and target.dialect is not dialect:
            return _ForeignHead(self._envelope(envelope, path, wire, is_listed), system, target)
        new_model, dropped = None, []
        if target:
            path = rewriter.set_model(wire, path, target.model)
        if target and target.model != envelope.model:
            behind = self.model_behind(envelope.upstream, target.model)
            if moved := dialect.moved(path, wire | {"model": behind}):
                changed = self._envelope(envelope, path, wire, is_listed)
                return _ForeignHead(changed, system, target, moved)
            earlier = self.model_behind(envelope.upstream, envelope.model)
            new_model = NewModel(dialect, behind, earlier)
            dropped = fit_to_model(path, wire, earlier, model=behind)
        return _Head(
            path,
            system,
            Frame.of(wire, field),
            is_changed or encode(wire) != before,
            tuple(dropped),
            rewriter.origin_of(wire, path),
            wire.get("model") or "",
            new_model,
        )

    def _envelope(self, asked: Envelope, path: str, wire: JsonObject, is_listed: bool) -> Envelope:
        field = dialect_of(asked).history_fields[0] if is_listed else None
        fields = {name: encode(value) for name, value in wire.items() if name != field}
        return self._parse_cache.envelope(asked.upstream, "POST", path, fields, field)

    def _translated(self, head: _ForeignHead, entries: list[Entry]) -> Rewritten:
        asked, target = Asked(head.envelope, head.system, entries), head.target
        if head.moved:
            behind = self.model_behind(head.envelope.upstream, target.model)
            return Rewritten(*self._translator.move(asked, head.moved, behind, target.model), "")
        outgoing = self._translator.translate(asked, target, completes=True)
        return Rewritten(*outgoing, provider_of(target.dialect).name)

    def _writer(self, envelope: Envelope, head: _Head, had: Had) -> TurnWriter:
        dialect, signatures = dialect_of(envelope), had.signatures
        is_foreign = head.new_model or had.is_edited
        changes = Changes(
            head.new_model,
            signatures.told_apart(head.origin),
            signatures.has_other_model(head.origin),
            self._completion(dialect, envelope.upstream, head.model) if is_foreign else None,
        )
        key = signatures, signatures.revision, changes
        return self._writers.made(key, lambda: TurnWriter(signatures, changes))

    def model_behind(self, upstream: str, name: str) -> str:
        """The name of a deployment, or any alias, hides a model that its answers may name."""
        if (upstream, name) not in self._behind:
            steps = self._steps_of(upstream, name)
            stated = (step.provider_answer.model for step in steps) if not rules_of(name) else ()
            self._behind[upstream, name] = next(filter(rules_of, stated), name)
        return self._behind[upstream, name]

    def _steps_of(self, upstream: str, model: str) -> Iterator[ModelStep]:
        for step in self._tape.model_steps:
            sent_to = step.call.sent.envelope.upstream, step.model
            if step.source != "edited" and sent_to == (upstream, model):
                yield step

    def _completion_for(self, dialect: Dialect, upstream: str, model: str) -> Completion | None:
        shown = (step.provider_answer.message for step in self._steps_of(upstream, model))
        return dialect.complete_calls(model, list(shown)) if dialect.complete_calls else None

    def _refuse_to_skip_changes(self) -> None:
        self._answers.read_new()
        if self._results or self._overrides != Overrides():
            raise UsageError(
                "This request is not valid JSON, as when it holds NaN, so the fork's changes "
                "cannot be applied to it. It was not sent."
            )

    def _refuse_recorded_conversation(self, conversation: str) -> None:
        if conversation in self._conversations:
            raise UsageError(
                f"This call would reach the conversation {conversation}, which belongs to the "
                "recorded run. Fork at or before the step that creates it, so that the fork "
                "gets a conversation of its own."
            )


def _fields(envelope: Envelope, body: bytes) -> JsonObject:
    """Of a request, apart from its list of messages."""
    if not envelope.credentials:
        return {name: parse(raw, exact=True) for name, raw in envelope.fields.items()}
    # An envelope leaves those out.
    whole = parse(body, exact=True)
    return {name: value for name, value in whole.items() if name != envelope.list_field}
