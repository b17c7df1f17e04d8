"""Turns what the agent sends in a live fork into what the model should see.

A request is taken as a head, which is its fields and its leading system messages, and turns. Each
is rewritten when it is first sent, so a call costs what is new in it.
"""

from functools import cache
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.history import Entry
from playhead.model.records import Call, Envelope, Request
from playhead.model.tape import Tape
from playhead.model.turn_scan import Listings, Recent
from playhead.providers.dialect import Inlined
from playhead.providers.parse_cache import ParseCache
from playhead.providers.registry import PROVIDERS, provider_of
from playhead.providers.rendering import dialect_of
from playhead.providers.translation import Asked, Translator, target_of
from playhead.providers.turn_writer import Changes, TurnWriter, with_notes
from playhead.replaying.machine import Replay
from playhead.session.fork_heads import ForeignHead, Head, Heads, Overrides, TapeModels
from playhead.session.given_answers import GivenAnswers, Had, answers_from_before
from playhead.session.result_edits import ResultEdits

__all__ = [
    "ForkRewriter",
    "Overrides",
    "Rewritten",
    "check_can_go_live",
    "conversation_used",
    "conversations_made",
    "other_providers",
]

_CONVERSATION_PATHS = [each.conversation_paths for each in PROVIDERS if each.conversation_paths]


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


class ForkRewriter:
    def __init__(self, tape: Tape, overrides: Overrides, parse_cache: ParseCache) -> None:
        self._overrides = overrides
        self._models = TapeModels(tape)
        self._conversations = {conversation_used(step.request) for step in tape.model_steps}
        self._conversations = (self._conversations | conversations_made(tape)) - {""}
        self._results = ResultEdits(tape, parse_cache)
        older = [] if overrides == Overrides() else list(answers_from_before(tape))
        self._answers = GivenAnswers(older, parse_cache, self._results.note)
        self._listings, self._translator = Listings(), Translator()
        self._heads = Heads(overrides, self._models, parse_cache)
        self._writers = Recent[TurnWriter]()
        self._target = cache(target_of)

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
        is_translated = target is not None and target.dialect is not dialect
        had = self._answers.in_dialect(dialect, is_translated)
        self._results.see(request)
        sent = self._listings.of(request.history)
        entries, handles = had.state.inline(envelope, sent)
        if dialect.conversation_field not in dict(handles):
            self._refuse_recorded_conversation(envelope.conversation)
        is_listed = bool(envelope.list_field) or entries != sent
        if is_listed:
            entries = self._results.put_in(dialect, entries)
        inlined = Inlined(entries, handles)
        quoted = self._results.in_head(request, is_listed, self._overrides.system is None)
        head = self._heads.of(envelope, path, body, target, inlined, is_listed, quoted)
        if isinstance(head, ForeignHead):
            return self._translated(head, entries)
        writer = self._writer(envelope, head, had)
        written = writer.write(head.system, entries if is_listed else [])
        if head.is_changed or written.is_changed or entries != sent:
            body = head.frame.around(written.messages)
        return Rewritten(head.path, body, with_notes(head.dropped, written.notes))

    def _translated(self, head: ForeignHead, entries: list[Entry]) -> Rewritten:
        asked, target = Asked(head.envelope, head.system, entries), head.target
        if head.moved:
            behind = self.model_behind(head.envelope.upstream, target.model)
            return Rewritten(*self._translator.move(asked, head.moved, behind, target.model), "")
        outgoing = self._translator.translate(asked, target, completes=True)
        return Rewritten(*outgoing, provider_of(target.dialect).name)

    def _writer(self, envelope: Envelope, head: Head, had: Had) -> TurnWriter:
        dialect, signatures = dialect_of(envelope), had.signatures
        is_foreign = head.new_model or had.is_edited
        changes = Changes(
            head.new_model,
            signatures.told_apart(head.origin),
            signatures.has_other_model(head.origin),
            self._models.completion(dialect, envelope.upstream, head.model) if is_foreign else None,
        )
        key = signatures, signatures.revision, changes
        return self._writers.made(key, lambda: TurnWriter(signatures, changes))

    def model_behind(self, upstream: str, name: str) -> str:
        return self._models.behind(upstream, name)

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
