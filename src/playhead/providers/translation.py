"""Carries a request into another dialect, and lists what had to stay behind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.history import Entry, Turn
from playhead.model.messages import Text
from playhead.model.records import Envelope, Request
from playhead.model.surrogates import restore_json
from playhead.model.turn_scan import Recent, TurnScan
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.dialect import Dialect
from playhead.providers.fitting import NewModel, fit_to_model
from playhead.providers.pricing import maker_of
from playhead.providers.prompt import Prompt, Speech, Tool
from playhead.providers.prompt_reading import UsedIds, add_turn, read_settings
from playhead.providers.registry import PROVIDERS, provider_of
from playhead.providers.routes import route
from playhead.providers.tool_names import rename_tools
from playhead.providers.turn_writer import Frame, with_notes

# What may stand before the colon in a model's name.
_PREFIXES = {api.name: api for each in PROVIDERS for api in each.routes.values()} | {
    name: each.usual_dialect for each in PROVIDERS for name in (each.name, each.maker) if name
}


class Target(NamedTuple):
    dialect: Dialect
    model: str


class Translated(NamedTuple):
    path: str
    body: JsonObject
    lost: list[str]


def target_of(model: str, asked: Dialect, asked_model: str) -> Target:
    """Where a call goes whose model is changed to `model`."""
    prefix, colon, name = model.partition(":")
    if colon and prefix in _PREFIXES:
        if not name.strip():
            raise UsageError(f"{model!r} names no model. Add one after the colon.")
        dialect = asked if prefix == provider_of(asked).name else _PREFIXES[prefix]
        provider = provider_of(dialect)
        served = provider.dialect_for(name, asked) if prefix == provider.name else None
        return Target(served or dialect, name)
    if served := provider_of(asked).dialect_for(model, asked):
        return Target(served, model)
    # A host that serves several makers' models names them with a slash, or already served one.
    maker = "" if "/" in model.removeprefix("models/") else maker_of(model)
    other = _PREFIXES.get(maker)
    if other and provider_of(other) is not provider_of(asked) and maker != maker_of(asked_model):
        return Target(other, model)
    return Target(asked, model)


def translate(request: Request, target: Target) -> Translated:
    """For one request that no other continues. Raises as `Translator.translate` does."""
    history = request.history
    asked = Asked(request.envelope, history.system, list(history.entries()))
    path, body, lost = Translator().translate(asked, target)
    return Translated(path, parse(body, exact=True), list(lost))


class Asked(NamedTuple):
    envelope: Envelope
    system: Sequence[Entry]
    """In the place of the system messages that `entries` open with."""
    entries: list[Entry]


class Outgoing(NamedTuple):
    path: str
    body: bytes
    lost: tuple[str, ...]


class Translator:
    """Translates each turn of a conversation once."""

    def __init__(self) -> None:
        self._settings = Recent[Prompt]()
        self._turns = Recent[_Turns]()
        self._frames = Recent[tuple[str, Frame | None, tuple[str, ...]]]()

    def translate(
        self, asked: Asked, target: Target, name: str = "", completes: bool = False
    ) -> Outgoing:
        """Raises UsageError if the history is not all at hand, or the model has another API.

        `name` is what the host calls the model, if not by its own. With `completes`, earlier tool
        calls get what the model's host is known to demand of them.
        """
        envelope, system = asked.envelope, tuple(asked.system)
        settings = self._settings.made(
            (envelope, target.model), lambda: read_settings(envelope, target.model)
        )
        way = target, bool(settings.tools), completes
        turns = self._turns.made(way, lambda: _Turns(*way))
        states = turns.scan.over(asked.entries)
        if states[-1].last is None:
            raise UsageError(f"Nothing of the conversation can be sent to {target.dialect.name}.")
        whole = turns.said(states[-1]._replace(messages=()), states[-1].last)
        path, frame, lost = self._frames.made(
            (
                turns,
                envelope,
                system,
                name,
                whole.opening,
                whole.system,
                whole.says_json,
                whole.lost,
            ),
            lambda: turns.frame(settings.copy(), system, whole, name),
        )
        if frame is None:
            return self.move(asked, path, target.model)
        messages = chain.from_iterable(map(attrgetter("messages"), [*states, whole]))
        return Outgoing(path, frame.around(messages), lost)

    def move(self, asked: Asked, path: str, model: str, name: str = "") -> Outgoing:
        """For a model that takes a request only on its host's other API, which is at `path`."""
        dialect = route("POST", path).dialect
        _, body, lost = self.translate(asked, Target(dialect, model), name)
        if asked.envelope.api is not dialect:
            lost = (f"the API, replaced by {dialect.name}, which the model needs for tools", *lost)
        return Outgoing(path, body, lost)


@dataclass(frozen=True, eq=False)
class _Opening:
    """The speeches up to the first that gives a message. Each API opens in a way of its own."""

    speeches: tuple[Speech, ...] = ()
    is_whole: bool = False


class _Progress(NamedTuple):
    ids: UsedIds
    messages: Sequence[bytes] = ()
    """Those that the last turn has finished. The other fields are for all turns so far."""
    opening: _Opening = _Opening()
    last: Speech | None = None
    """Not yet written, since the next turn may add to it."""
    system: tuple[str, ...] = ()
    says_json: bool = False
    lost: tuple[str, ...] = ()


class _Turns:
    """Writes conversations for one model."""

    def __init__(self, target: Target, has_tools: bool, completes: bool) -> None:
        self._dialect, self._model = dialect, model = target
        self._new_model = NewModel(dialect, model)
        # Of the tools, a message depends only on whether there are any.
        self._tools = [Tool("tool", None, {})] * has_tools
        complete = dialect.complete_calls if completes else None
        self._complete = complete(model, []) if complete else lambda messages: []
        self.scan = TurnScan(_Progress(UsedIds({})), self._step)

    def _step(self, before: _Progress, turn: Turn) -> _Progress:
        prompt = Prompt(self._model, speeches=[before.last] if before.last else [])
        system, ids = add_turn(prompt, turn, before.ids)
        after = before._replace(
            ids=ids,
            messages=(),
            last=prompt.speeches[-1] if prompt.speeches else None,
            system=before.system + tuple(system),
            lost=with_notes(before.lost, prompt.lost),
        )
        for speech in prompt.speeches[:-1]:
            after = self.said(after, speech)
        return after

    def said(self, before: _Progress, speech: Speech) -> _Progress:
        """With a finished speech written."""
        prompt = Prompt(self._model, speeches=[speech], tools=self._tools)
        rename_tools(prompt, self._dialect.tool_name)
        items = prompt.written(self._dialect.prompts.messages)
        texts = (piece.text for piece in speech.pieces if isinstance(piece, Text))
        says_json = before.says_json or any("json" in text.lower() for text in texts)
        if not before.opening.is_whole:
            opening = _Opening((*before.opening.speeches, speech), bool(items))
            return before._replace(opening=opening, says_json=says_json)
        changes = self._new_model.fit_messages(items, opens=False) + self._complete(items)
        return before._replace(
            messages=[*before.messages, *(restore_json(encode(item)) for item in items)],
            says_json=says_json,
            lost=with_notes(before.lost, [*prompt.lost, *changes]),
        )

    def frame(
        self, prompt: Prompt, system: Sequence[Entry], whole: _Progress, name: str
    ) -> tuple[str, Frame | None, tuple[str, ...]]:
        """The path, all but the later messages, and what is lost. No frame if the API must move."""
        dialect, field = self._dialect, self._dialect.history_fields[0]
        leading, _ = add_turn(prompt, Turn(0, b"", b"", system), UsedIds({}))
        prompt.system = "\n\n".join(filter(None, [prompt.system, *leading, *whole.system]))
        prompt.speeches, prompt.says_json = list(whole.opening.speeches), whole.says_json
        prompt.lost |= dict.fromkeys(whole.lost)
        rename_tools(prompt, dialect.tool_name)
        path, body = dialect.prompts.write(prompt)
        # Where the model's name decides the API, the answer would not be in this dialect.
        if route("POST", path).dialect is not dialect:
            raise UsageError(
                f"{dialect.name} does not serve the model {self._model!r}. Check the name, or"
                f" put only `{provider_of(dialect).name}:` before it."
            )
        if moved := dialect.moved(path, body):
            return moved, None, ()
        for parameter in prompt.parameters:
            prompt.lose(f"the parameter {parameter}")
        changes = fit_to_model(path, body) + self._complete(body[field])
        body |= {"model": name} if name else {}
        return path, Frame.of(body, field), with_notes(tuple(prompt.lost), changes)
