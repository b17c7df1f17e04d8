"""Turns what the agent sends in a live fork into what the model should see."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from playhead.compare.edited_results import Issued, Replacement, edit_identity
from playhead.model.errors import UsageError
from playhead.model.history import History
from playhead.model.messages import Message
from playhead.model.observations import labelled_like, pieces
from playhead.model.polls import Polls
from playhead.model.records import Call, Request
from playhead.model.surrogates import restore_json
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import Json, JsonObject, as_text, encode, parse
from playhead.providers.dialect import Dialect, Given
from playhead.providers.fitting import fit_to_model
from playhead.providers.model_rules import rules_of
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.registry import PROVIDERS, provider_of
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import route
from playhead.providers.translation import move, target_of, translate
from playhead.replaying.machine import Replay
from playhead.session.edited_media import set_edited_result
from playhead.session.restorations import Restorations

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


def _answers_from_before(tape: Tape) -> Iterator[Given]:
    """A run may open with older history, which was signed for its first model too."""
    for step in tape.model_steps:
        sent = step.call.sent
        if step.parent is None and sent.envelope.api.conversational:
            items = [parse(entry.raw) for entry in sent.history.entries() if entry.from_model]
            if items:
                answer = dialect_of(sent.envelope).prompts.echoed_answers(items)
                yield Given(structs.replace(step.call, source="recorded"), answer)


class ForkRewriter:
    def __init__(self, tape: Tape, overrides: Overrides, parse_cache: ParseCache) -> None:
        self._tape, self._overrides = tape, overrides
        self._shown: dict[tuple[str, str], list[Message]] = {}
        self._behind: dict[tuple[str, str], str] = {}
        self._parse_cache = parse_cache
        self._reader = RequestReader(parse_cache)
        self._inherited = [] if overrides == Overrides() else list(_answers_from_before(tape))
        self._conversations = {conversation_used(step.request) for step in tape.model_steps}
        self._conversations = (self._conversations | conversations_made(tape)) - {""}
        # If the agent sends results in the API's own way, its user messages are the user's.
        kinds = {tool.is_observed for tool in tape.tool_steps if tool.reply}
        self._may_observe = kinds != {False}
        self._unread: list[Call] = []
        self._given: list[Given] = []
        self._replacements: list[Replacement] = []
        self._issued = Issued()
        self._polls: Polls[int] = Polls()
        self._restored = Restorations(self._issued)
        self.applied: set[bytes] = set()
        """The identities of the edited results that have reached the provider."""

    def note(self, call: Call) -> None:
        """Take note of an answer that the agent has had."""
        if call.response.ok:
            self._unread.append(call)

    def note_drift(self, replay: Replay) -> None:
        """Take note of the results that have drifted, whichever process saw them."""
        self._restored.follow(replay)

    def rewrite(self, request: Request, path: str, body: bytes) -> Rewritten:
        """Raises UsageError if the request cannot be sent without harm."""
        dialect = dialect_of(request.envelope)
        rewriter = dialect.rewriter
        if rewriter is None or request.envelope.blob:
            self._refuse_recorded_conversation(conversation_used(request))
            if rewriter:
                self._refuse_to_skip_changes()
            return Rewritten(path, body)
        self._read_new_answers()
        given = [each for each in self._given if self._concerns(each.call, dialect)]
        model, system = self._overrides
        target = None if model is None else target_of(model, dialect, request.envelope.model)
        translates = target is not None and target.dialect is not dialect
        if translates:
            # No provider holds an answer that came from another.
            given = [
                Given(structs.replace(each.call, source="recorded"), each.answer) for each in given
            ]
        wire: JsonObject = parse(body, exact=True)
        before = encode(wire)
        field = dialect.history_fields[0]
        items = wire.get(field)
        rewriter.inline_state(wire, given)
        if dialect.conversation_field and wire.get(dialect.conversation_field):
            self._refuse_recorded_conversation(request.envelope.conversation)
        is_as_read = wire.get(field) is items and request.envelope.list_field == field
        self._replace_results(dialect, wire, request.history if is_as_read else None)
        rewriter.check_overrides(wire, model, system)
        if system is not None:
            rewriter.set_system(wire, system)
        asked = request.envelope
        if target and translates:
            whole = self._reader.read(asked.upstream, "POST", path, encode(wire))
            path, wire, lost = translate(whole, target)
            if complete := route("POST", path).dialect.complete_calls:
                lost += complete(wire, [])
            return _rewritten(path, wire, lost, provider_of(target.dialect).name)
        is_new_model = target is not None and target.model != asked.model
        if target:
            path = rewriter.set_model(wire, path, target.model)
        behind = self.model_behind(asked.upstream, target.model) if target else ""
        if target and is_new_model and (moved := dialect.moved(path, wire | {"model": behind})):
            whole = self._reader.read(asked.upstream, "POST", path, encode(wire))
            path, wire, lost = move(whole, moved, behind)
            return _rewritten(path, wire | {"model": target.model}, lost, "")
        dropped = []
        if is_new_model:
            earlier = self.model_behind(asked.upstream, asked.model)
            dropped = fit_to_model(path, wire, earlier, model=behind)
        inherited = [each for each in self._inherited if each.call.sent.envelope.api is dialect]
        dropped += rewriter.drop_signed_reasoning(wire, path, inherited + given)
        is_edited = any(each.call.source == "edited" for each in given)
        if dialect.complete_calls and (is_new_model or is_edited):
            shown = self._answers_of(asked.upstream, wire.get("model") or "")
            dropped += dialect.complete_calls(wire, shown)
        after = encode(wire)
        data = body if after == before else restore_json(after)
        return Rewritten(path, data, tuple(dict.fromkeys(dropped)))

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

    def _answers_of(self, upstream: str, model: str) -> list[Message]:
        """What this model of this host has answered on the tape."""
        if (upstream, model) not in self._shown:
            self._shown[upstream, model] = [
                step.provider_answer.message for step in self._steps_of(upstream, model)
            ]
        return self._shown[upstream, model]

    def _refuse_to_skip_changes(self) -> None:
        self._read_new_answers()
        if self._replacements or self._restored or self._overrides != Overrides():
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

    @staticmethod
    def _concerns(call: Call, dialect: Dialect) -> bool:
        api = call.request.envelope.api
        return api is dialect or not api.conversational

    def _read_new_answers(self) -> None:
        for call in self._unread:
            place = len(self._given)
            if fetched := self._polls.fetched_by(call):
                if not fetched.is_new:
                    continue
                place = fetched.question
                call = structs.replace(self._given[place].call, response=call.response)
            dialect = dialect_of(call.request.envelope)
            self._given[place : place + 1] = [Given(call, dialect.whole_body(call.response))]
            answer = dialect.read_answer(call.response)
            self._polls.note(call, answer, place)
            for position, tool_call in enumerate(answer.message.calls):
                self._issued.add(tool_call, position)
                if position in call.edited_results:
                    result = call.edited_results[position]
                    edit = Replacement.of(result, tool_call, position, call.request, self._issued)
                    self._replacements.append(edit)
        self._unread.clear()

    def _replace_results(self, dialect: Dialect, wire: JsonObject, read: History | None) -> None:
        """`read` is the history of `wire`, unless state has been put into that since."""
        items, rewriter = wire.get(dialect.history_fields[0]), dialect.rewriter
        if not (self._replacements or self._restored) or not isinstance(items, list):
            return
        assert rewriter is not None
        history = read or History([self._parse_cache.entry(dialect, encode(it)) for it in items])
        turns = history.turns()
        observed: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for pair, restoration in self._restored.within(turns):
            if restoration.drift.piece is None:
                restoration.apply(dialect, items[pair.message], pair.ordinal)
            else:
                observed[pair.message][pair.ordinal] = restoration.replacement.result
        for edit in self._replacements:
            if found := edit.locate(turns):
                set_edited_result(self._tape, dialect, items[found.message], found, edit)
            elif self._may_observe and (found := edit.locate_observation(turns)):
                texts, text = observed[found.message], as_text(edit.result)
                if found.ordinal in texts:  # Parallel calls share one message.
                    texts[found.ordinal] += f"\n{text}"
                else:
                    texts[found.ordinal] = labelled_like(found.result.content, text)
            else:
                continue
            self.applied.add(edit_identity(edit.call, edit.position, edit.result))
        for index, texts in observed.items():
            old = pieces(history.entries(index, index + 1)[0].message)
            new = "\n".join([texts.get(piece, text) for piece, text in enumerate(old)])
            items[index] = _with_text(items[index], "\n".join(old), new)


def _rewritten(path: str, wire: JsonObject, lost: list[str], provider: str) -> Rewritten:
    return Rewritten(path, restore_json(encode(wire)), tuple(dict.fromkeys(lost)), provider)


def _with_text(value: Json, old: str, new: str) -> Json:
    """A message of any API, with one of its texts replaced."""
    if isinstance(value, list):
        return [_with_text(each, old, new) for each in value]
    if isinstance(value, dict):
        inner = value.keys() & {"content", "parts", "text"}
        return value | {name: _with_text(value[name], old, new) for name in inner}
    return new if value == old else value
