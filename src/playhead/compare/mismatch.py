"""Where two values or two conversations differ, down to the character."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from msgspec import UNSET, Struct, UnsetType, structs, to_builtins

from playhead.compare import similarity
from playhead.compare.renaming import Renaming
from playhead.compare.view import Numbered
from playhead.compare.walker import JsonPath, Walker
from playhead.model.messages import (
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Reference,
    Text,
    ToolCall,
    ToolResult,
)
from playhead.model.records import LOST
from playhead.model.values import Json, JsonObject, as_text, encode
from playhead.secrets.markers import MARKER, MARKER_START, Marker, without_number_quotes
from playhead.secrets.masker import Masker
from playhead.secrets.suspects import another_value, hide_suspects, shown_values

_CONTEXT = 40
_LONGEST_CHANGE = 120
_LONGEST_WHOLE = 200_000


class Difference(Struct, frozen=True, kw_only=True):
    message: int | None = None
    """The index in the request's list of messages; None for any other field."""
    role: str | None = None
    field: str
    at_char: int | None = None
    recorded: str | None
    """An excerpt around the change; None where that side has nothing."""
    got: str | None
    whole: tuple[str, str] | UnsetType = UNSET
    """Both texts, where an excerpt is cut short. Two excerpts may end at different places."""

    def of(self, recorded: str, got: str) -> "Difference":
        is_cut = (recorded, got) != (self.recorded or "", self.got or "")
        fits = max(len(recorded), len(got)) <= _LONGEST_WHOLE
        return structs.replace(self, whole=(recorded, got)) if is_cut and fits else self

    def brief(self) -> "Difference":
        return structs.replace(self, whole=UNSET)

    @property
    def place(self) -> str:
        place = self.field
        if self.message is not None:
            owner = f"message {self.message}" + (f" ({self.role})" if self.role else "")
            place = owner if place == "message" else f"{owner}, {place}"
        return place if self.at_char is None else f"{place}, character {self.at_char}"

    @property
    def secret_advice(self) -> str:
        """What to do where the agent sent something else in a secret's place."""
        # An excerpt may be cut inside a marker.
        recorded, got = self.whole or (self.recorded or "", self.got or "")
        for held in re.findall(MARKER, self.recorded or "") if got else ():
            if got.count(held) < recorded.count(held) and (sources := Marker.read(held).sources):
                name = sources[0].partition(".")[0]
                if name.isupper():
                    return (
                        f"The tape holds the secret {name} here. If the agent is unchanged, "
                        f"set {name} to the value that it sends."
                    )
        return ""


class Comparer(Walker[Difference]):
    """Yields every difference. A secret's marker matches the value that it stands for.

    `renaming` gains the names that the comparison needs. With `partial`, LOST matches any text.
    """

    def __init__(
        self,
        masker: Masker | None = None,
        renaming: Renaming | None = None,
        *,
        partial: bool = False,
        in_system: bool = False,
    ) -> None:
        self._masker = Masker({}) if masker is None else masker
        self.conceal = self._masker.mask_text
        self.renaming = renaming
        self._partial = partial
        self._in_system = in_system
        self.drifts = 0
        """How many results were left out of the comparison because they differ."""

    def trial(self) -> "Comparer":
        """One whose new names are not kept."""
        return Comparer(
            self._masker, self.renaming and self.renaming.draft(), partial=self._partial
        )

    def exact(self) -> "Comparer":
        """For what holds no volatile value, whatever it looks like."""
        return Comparer(self._masker, partial=self._partial) if self.renaming else self

    def in_system(self) -> "Comparer":
        if self.renaming is None:
            return self
        return Comparer(self._masker, self.renaming, partial=self._partial, in_system=True)

    def values(self, field: str, recorded: Json, got: Json) -> Iterator[Difference]:
        return self.walk((field,), recorded, got)

    def objects(self, path: JsonPath, old: JsonObject, new: JsonObject) -> Iterator[Difference]:
        if self.renaming and old.keys() != new.keys():
            old = _with_new_keys(self.renaming, old, new)
        if self.renaming and "enum" in new:
            new = self.renaming.volatile.unordered.choices(new, old)
        return super().objects(path, old, new)

    def leaves(self, path: JsonPath, old: Json, new: Json) -> Iterable[Difference]:
        if self._partial and old == LOST:
            return ()
        if isinstance(old, Struct | tuple) or isinstance(new, Struct | tuple):
            return self.walk(path, _without_structs(old), _without_structs(new))
        if self.renaming and self.renaming.ignores_field(path[-1], old, new):
            return ()
        if self.renaming and type(old) is type(new) and type(new) in (str, int, float):
            if (volatile := self.renaming.volatile).noise:
                quiet = volatile.without_noise(str(old)), volatile.without_noise(str(new))
                old, new = quiet if isinstance(new, str) or not any(quiet) else (old, new)
            if isinstance(new, str):
                new = volatile.unordered.text(new, old)
            for held, value in shown_values(str(old), str(new)):
                # A token that is new in every run may vary as any id does.
                if [each.value for each in volatile.find(value)] == [value]:
                    self._masker.give_back(held, value)
                    new = str(new).replace(value, held)
            # A secret may look like an id, and the recorded side has its marker instead.
            theirs = self.conceal(new) if MARKER_START in str(old) else str(new)
            expected = self.renaming.align(str(old), theirs, self._in_system)
            if expected is None:
                return [self._unlike(_field(path), old, new)]
            if expected == str(new):
                return ()
            old = expected if isinstance(new, str) or old == new else old
        if type(old) is type(new) and old == new:
            return ()
        if isinstance(old, str) and type(new) in (int, float) and old.startswith(MARKER_START):
            new = str(new)  # A password may be a number.
        if isinstance(old, str) and isinstance(new, str):
            return filter(None, [self._texts(_field(path), old, new)])
        return [self._unlike(_field(path), old, new)]

    def conversations(self, recorded: Numbered, got: Numbered) -> Iterator[Difference]:
        for old, new in zip_longest(recorded, got):
            # A trace numbers its messages in its own way, which the agent does not know.
            index, _ = (new or old) if self._partial else (old or new)
            yield from self.messages(index, old and old[1], new and new[1])

    def messages(
        self, index: int, recorded: Message | None, got: Message | None
    ) -> Iterator[Difference]:
        either = recorded or got
        assert either is not None
        for found in self._message(recorded, got):
            yield structs.replace(found, message=index, role=either.role)

    def _message(self, recorded: Message | None, got: Message | None) -> Iterator[Difference]:
        if recorded is None or got is None:
            old, new = self._text(recorded), self._text(got)
            found = Difference(field="message", recorded=_start(old), got=_start(new))
            yield found.of(old or "", new or "")
        else:
            yield from self.values("role", recorded.role, got.role)
            yield from self.parts("content", recorded.parts, got.parts)
            yield from self._extras("", recorded.extra, got.extra)

    def parts(
        self, field: str, recorded: tuple[Part, ...], got: tuple[Part, ...]
    ) -> Iterator[Difference]:
        calls = 0
        if len(recorded) != len(got) and self.renaming and self.renaming.volatile.noise:
            quiet = self.renaming.volatile.without_noise
            recorded, got = (
                tuple(part for part in side if type(part) is not Text or quiet(part.text))
                for side in (recorded, got)
            )
        if self.renaming and len(got) > 1:
            got = self.renaming.volatile.unordered.parts(got, recorded)
        for index, (old, new) in enumerate(zip_longest(recorded, got, fillvalue=UNSET)):
            place = field if max(len(recorded), len(got)) == 1 else f"{field}[{index}]"
            if isinstance(old, ToolCall) or (old is UNSET and isinstance(new, ToolCall)):
                place, calls = f"tool_calls[{calls}]", calls + 1
            yield from self._part(place, old, new)

    def _part(self, place: str, recorded: Json, got: Json) -> Iterator[Difference]:
        match recorded, got:
            case Reasoning(), Reasoning() if recorded == got:
                return  # It may be signed, so it is served without any new name.
            case Media(a), Other() if self._partial and a == LOST:
                return  # A trace does not say whether a lost document was a file or a text.
            case Media(a), Media(b) if a.startswith("data:"):
                yield from self.exact().values(place, a, b)
            case (Text(a), Text(b)) | (Reasoning(a), Reasoning(b)) | (Media(a), Media(b)):
                yield from self.values(place, a, b)
            case ToolCall(), ToolCall():
                yield from self.values(f"{place}.name", recorded.name, got.name)
                yield from self.values(f"{place}.arguments", recorded.arguments, got.arguments)
                yield from self.values(f"{place}.id", recorded.id, got.id)
            case ToolResult(), ToolResult():
                yield from self.values(f"{place}.tool_call_id", recorded.id, got.id)
                yield from self.values(f"{place}.name", recorded.name, got.name)
                yield from self.values(place, recorded.content, got.content)
            case (Other(a), Other(b)) | (Reference(a), Reference(b)):
                yield from self.values(place, a, b)
                return
            case _:
                yield self._unlike(place, recorded, got)
                return
        yield from self._extras(place, recorded.extra, got.extra)

    def _extras(self, place: str, recorded: JsonObject, got: JsonObject) -> Iterable[Difference]:
        return self.values(place, recorded, got) if recorded or got else ()

    def _texts(self, field: str, recorded: str, got: str) -> Difference | None:
        if MARKER_START in recorded and self._masker.matches(recorded, got):
            return None
        if self._masker.is_stand_in(recorded, got):
            return None
        if self._partial and LOST in recorded and _fills(recorded, self.conceal(got)):
            return None
        # Masking comes before cutting, or an excerpt could end in half a secret.
        masked_recorded, masked = (without_number_quotes(self.conceal(t)) for t in (recorded, got))
        if masked != masked_recorded:
            recorded = masked_recorded
            got = hide_suspects(recorded, masked, matches=self._masker.matches)
            if got == recorded:
                got = re.sub(MARKER, lambda held: another_value(held[0]), recorded)
        start = similarity.shared_start(recorded, got)
        shared_end = similarity.shared_end(recorded[start:], got[start:])
        found = Difference(
            field=field,
            at_char=start,
            recorded=_excerpt(recorded, start, len(recorded) - shared_end),
            got=_excerpt(got, start, len(got) - shared_end),
        )
        return found if masked == masked_recorded else found.of(recorded, got)

    def _unlike(self, field: str, recorded: Json, got: Json) -> Difference:
        old, new = ("" if v is UNSET else self.conceal(encode(v).decode()) for v in (recorded, got))
        new = hide_suspects(old, new)
        found = Difference(field=field, recorded=_start(old or None), got=_start(new or None))
        return found.of(old, new)

    def _text(self, message: Message | None) -> str | None:
        return None if message is None else self.conceal(message.text or as_text(message.parts))


def _start(text: str | None) -> str | None:
    return text and _excerpt(text, 0, len(text))


def _field(path: JsonPath) -> str:
    field = ""
    for step in path:
        field += f"[{step}]" if isinstance(step, int) else f".{step}" if field else step
    return field


def _with_new_keys(renaming: Renaming, recorded: JsonObject, got: JsonObject) -> JsonObject:
    fresh = (name for name in got if name not in recorded)
    names = [old if old in got else renaming.align(old, next(fresh, old)) for old in recorded]
    renamed = {new or old: recorded[old] for old, new in zip(recorded, names, strict=True)}
    return renamed if len(renamed) == len(recorded) else recorded


def _fills(recorded: str, got: str) -> bool:
    first, *middle, last = recorded.split(LOST)
    if not got.startswith(first):
        return False
    at = len(first)
    for piece in middle:
        if (at := got.find(piece, at)) < 0:
            return False
        at += len(piece)
    return got.endswith(last, at)


def _without_structs(value: Json) -> Json:
    if value is UNSET:
        return value
    plain = to_builtins(value)
    return list(plain) if isinstance(plain, tuple) else plain


def _excerpt(text: str, change_start: int, change_end: int) -> str:
    start = max(change_start - _CONTEXT, 0)
    end = min(change_end, change_start + _LONGEST_CHANGE) + _CONTEXT
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
