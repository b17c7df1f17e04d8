"""Applies a fork's overrides to the head of a request: its fields and leading system messages."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from playhead.model.history import Entry, leading_system
from playhead.model.records import Envelope
from playhead.model.tape import ModelStep, Tape
from playhead.model.turn_scan import Recent
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.dialect import Completion, Dialect, Inlined, Origin
from playhead.providers.fitting import NewModel, fit_to_model
from playhead.providers.model_rules import rules_of
from playhead.providers.parse_cache import ParseCache
from playhead.providers.rendering import dialect_of
from playhead.providers.translation import Target
from playhead.providers.turn_writer import Frame
from playhead.secrets.markers import MARKER_START
from playhead.session.passages import with_texts

Quoted: TypeAlias = tuple[tuple[str, str], ...]
"""The texts that pass on an edited result, each with what to send in its place."""


class Overrides(NamedTuple):
    model: str | None = None
    system: str | None = None


class Head(NamedTuple):
    path: str
    system: tuple[Entry, ...]
    frame: Frame
    is_changed: bool
    dropped: tuple[str, ...]
    origin: Origin
    model: str
    new_model: NewModel | None


class ForeignHead(NamedTuple):
    """Of a request that must be translated."""

    envelope: Envelope
    system: tuple[Entry, ...]
    target: Target
    moved: str = ""
    """The path of the host's other API, if the request goes there."""


class TapeModels:
    """What a tape's answers show of the models that gave them."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.behind, self.completion = cache(self._behind), cache(self._completion)

    def _behind(self, upstream: str, name: str) -> str:
        """The name of a deployment, or any alias, hides a model that its answers may name."""
        steps = () if rules_of(name) else self._steps_of(upstream, name)
        return next(filter(rules_of, (step.provider_answer.model for step in steps)), name)

    def _completion(self, dialect: Dialect, upstream: str, model: str) -> Completion | None:
        shown = (step.provider_answer.message for step in self._steps_of(upstream, model))
        return dialect.complete_calls(model, list(shown)) if dialect.complete_calls else None

    def _steps_of(self, upstream: str, model: str) -> Iterator[ModelStep]:
        for step in self._tape.model_steps:
            sent_to = step.call.sent.envelope.upstream, step.model
            if step.source != "edited" and sent_to == (upstream, model):
                yield step


class _Draft(NamedTuple):
    """A head with its new system prompt, and still for its own model."""

    wire: JsonObject
    system: tuple[Entry, ...]
    list_field: str | None
    is_changed: bool


class Heads:
    def __init__(self, overrides: Overrides, models: TapeModels, parse_cache: ParseCache) -> None:
        self._overrides, self._models, self._parse_cache = overrides, models, parse_cache
        self._heads = Recent[Head | ForeignHead]()

    def of(
        self,
        envelope: Envelope,
        path: str,
        body: bytes,
        target: Target | None,
        inlined: Inlined,
        is_listed: bool,
        quoted: Quoted,
    ) -> Head | ForeignHead:
        """Unless the messages are listed, they stay in their field, as a text."""

        def make() -> Head | ForeignHead:
            draft = self._draft(envelope, body, inlined, is_listed, quoted)
            return self._for_model(envelope, path, target, draft)

        key = envelope, path, inlined.handles, is_listed, quoted, leading_system(inlined.entries)
        return self._heads.made(key, make)

    def _draft(
        self, envelope: Envelope, body: bytes, inlined: Inlined, is_listed: bool, quoted: Quoted
    ) -> _Draft:
        dialect = dialect_of(envelope)
        rewriter, field = dialect.rewriter, dialect.history_fields[0]
        assert rewriter is not None
        wire, system = _fields(envelope, body), leading_system(inlined.entries)
        if wire.get(field) and isinstance(wire[field], list):
            raise ValueError("a message must be an object")
        if is_listed:
            wire[field] = [parse(entry.raw, exact=True) for entry in system]
        before = encode(wire)
        for name, handle in inlined.handles:
            wire[name] = handle
            if not handle:
                del wire[name]
        rewriter.check_overrides(wire, *self._overrides)
        for name in wire.keys() & {*dialect.system_fields, field} if quoted else ():
            wire[name] = with_texts(wire[name], lambda text: dict(quoted).get(text, text))
        if self._overrides.system is not None:
            rewriter.set_system(wire, self._overrides.system)
        is_changed = encode(wire) != before
        if is_listed:
            if quoted or self._overrides.system is not None:
                system = tuple(self._parse_cache.entry(dialect, encode(it)) for it in wire[field])
            wire[field] = []
        return _Draft(wire, system, field if is_listed else None, is_changed)

    def _for_model(
        self, asked: Envelope, path: str, target: Target | None, draft: _Draft
    ) -> Head | ForeignHead:
        dialect, wire = dialect_of(asked), draft.wire
        assert dialect.rewriter is not None
        if target and target.dialect is not dialect:
            return ForeignHead(self._envelope(asked, path, draft), draft.system, target)
        before, new_model, dropped = encode(wire), None, []
        if target:
            path = dialect.rewriter.set_model(wire, path, target.model)
        if target and target.model != asked.model:
            behind = self._models.behind(asked.upstream, target.model)
            if moved := dialect.moved(path, wire | {"model": behind}):
                return ForeignHead(self._envelope(asked, path, draft), draft.system, target, moved)
            earlier = self._models.behind(asked.upstream, asked.model)
            new_model = NewModel(dialect, behind, earlier)
            dropped = fit_to_model(path, wire, earlier, model=behind)
        return Head(
            path,
            draft.system,
            Frame.of(wire, dialect.history_fields[0]),
            draft.is_changed or encode(wire) != before,
            tuple(dropped),
            dialect.rewriter.origin_of(wire, path),
            wire.get("model") or "",
            new_model,
        )

    def _envelope(self, asked: Envelope, path: str, draft: _Draft) -> Envelope:
        fields = {name: encode(it) for name, it in draft.wire.items() if name != draft.list_field}
        return self._parse_cache.envelope(asked.upstream, "POST", path, fields, draft.list_field)


def _fields(envelope: Envelope, body: bytes) -> JsonObject:
    """Of a request, apart from its list of messages."""
    if not any(MARKER_START.encode() in raw for raw in envelope.fields.values()):
        return {name: parse(raw, exact=True) for name, raw in envelope.fields.items()}
    # An envelope has markers for what may be credentials.
    whole = parse(body, exact=True)
    return {name: value for name, value in whole.items() if name != envelope.list_field}
