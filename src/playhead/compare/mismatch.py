"""The first place where two values or two messages differ, down to the character."""

import re
from itertools import zip_longest

from msgspec import UNSET, Struct, structs, to_builtins

from playhead.compare import similarity
from playhead.compare.renaming import Renaming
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
from playhead.secrets.markers import MARKER, Marker
from playhead.secrets.masker import MARKER_START, Masker, hide_suspects

_CONTEXT = 40
_LONGEST_CHANGE = 120


class Difference(Struct, frozen=True, kw_only=True):
    message: int | None = None
    """The index in the request's list of messages; None for any other field."""
    role: str | None = None
    field: str
    at_char: int | None = None
    recorded: str | None
    """An excerpt around the change; None where that side has nothing."""
    got: str | None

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
        for held in re.findall(MARKER, self.recorded or "") if self.got else ():
            if held not in (self.got or "") and (sources := Marker.read(held).sources):
                name = sources[0].partition(".")[0]
                if name.isupper():
                    return (
                        f"The tape holds the secret {name} here. If the agent is unchanged, "
                        f"set {name} to the value that it sends."
                    )
        return ""


class Comparer:
    """Compares values. A secret's marker matches the value that it stands for.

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

    def exact(self) -> "Comparer":
        """For what holds no volatile value, whatever it looks like."""
        return Comparer(self._masker, partial=self._partial) if self.renaming else self

    def in_system(self) -> "Comparer":
        if self.renaming is None:
            return self
        return Comparer(self._masker, self.renaming, partial=self._partial, in_system=True)

    def values(self, field: str, recorded: Json, got: Json) -> Difference | None:
        if self._partial and recorded == LOST:
            return None
        if isinstance(recorded, Struct | tuple) or isinstance(got, Struct | tuple):
            return self.values(field, _plain(recorded), _plain(got))
        if isinstance(recorded, dict) and isinstance(got, dict):
            if self.renaming and recorded.keys() != got.keys():
                recorded = _with_new_keys(self.renaming, recorded, got)
            for name in recorded | got:
                inner = f"{field}.{name}" if field else name
                if found := self.values(inner, recorded.get(name, UNSET), got.get(name, UNSET)):
                    return found
            return None
        if isinstance(recorded, list) and isinstance(got, list):
            for index, pair in enumerate(zip_longest(recorded, got, fillvalue=UNSET)):
                if found := self.values(f"{field}[{index}]", *pair):
                    return found
            return None
        if self.renaming and type(recorded) is type(got) and type(got) in (str, int, float):
            # A secret may look like an id, and the recorded side has its marker instead.
            theirs = self.conceal(got) if MARKER_START in str(recorded) else str(got)
            expected = self.renaming.align(str(recorded), theirs, self._in_system)
            if expected is None:
                return self._unlike(field, recorded, got)
            if expected == str(got):
                return None
            recorded = expected if isinstance(got, str) or recorded == got else recorded
        if type(recorded) is type(got) and recorded == got:
            return None
        if isinstance(recorded, str) and isinstance(got, str):
            return self._texts(field, recorded, got)
        return self._unlike(field, recorded, got)

    def messages(
        self, index: int, recorded: Message | None, got: Message | None
    ) -> Difference | None:
        either = recorded or got
        if either is None:
            return None
        found: Difference | None
        if recorded is None or got is None:
            found = Difference(field="message", recorded=self._gist(recorded), got=self._gist(got))
        else:
            found = (
                self.values("role", recorded.role, got.role)
                or self.parts("content", recorded.parts, got.parts)
                or self.values("", recorded.extra, got.extra)
            )
        return found and structs.replace(found, message=index, role=either.role)

    def parts(
        self, field: str, recorded: tuple[Part, ...], got: tuple[Part, ...]
    ) -> Difference | None:
        calls = 0
        for index, (old, new) in enumerate(zip_longest(recorded, got, fillvalue=UNSET)):
            place = field if max(len(recorded), len(got)) == 1 else f"{field}[{index}]"
            if isinstance(old, ToolCall) or (old is UNSET and isinstance(new, ToolCall)):
                place, calls = f"tool_calls[{calls}]", calls + 1
            if found := self._part(place, old, new):
                return found
        return None

    def _part(self, place: str, recorded: Json, got: Json) -> Difference | None:
        match recorded, got:
            case Reasoning(), Reasoning() if recorded == got:
                return None  # It may be signed, so it is served without any new name.
            case Media(a), Other() if self._partial and a == LOST:
                return None  # A trace does not say whether a lost document was a file or a text.
            case Media(a), Media(b) if a.startswith("data:"):
                found = self.exact().values(place, a, b)
            case (Text(a), Text(b)) | (Reasoning(a), Reasoning(b)) | (Media(a), Media(b)):
                found = self.values(place, a, b)
            case ToolCall(), ToolCall():
                found = (
                    self.values(f"{place}.name", recorded.name, got.name)
                    or self.values(f"{place}.arguments", recorded.arguments, got.arguments)
                    or self.values(f"{place}.id", recorded.id, got.id)
                )
            case ToolResult(), ToolResult():
                found = (
                    self.values(f"{place}.tool_call_id", recorded.id, got.id)
                    or self.values(f"{place}.name", recorded.name, got.name)
                    or self.values(place, recorded.content, got.content)
                )
            case (Other(a), Other(b)) | (Reference(a), Reference(b)):
                return self.values(place, a, b)
            case _:
                return self._unlike(place, recorded, got)
        return found or self.values(place, recorded.extra, got.extra)

    def _texts(self, field: str, recorded: str, got: str) -> Difference | None:
        if MARKER_START in recorded and self._masker.matches(recorded, got):
            return None
        if self._masker.is_stand_in(recorded, got):
            return None
        if self._partial and LOST in recorded and _fills(recorded, self.conceal(got)):
            return None
        # Masking comes before cutting, or an excerpt could end in half a secret.
        masked = self.conceal(got)
        if masked != (masked_recorded := self.conceal(recorded)):
            recorded, got = masked_recorded, hide_suspects(masked_recorded, masked)
            if got == recorded or (re.fullmatch(MARKER, recorded) and _is_one_word(got)):
                got = re.sub(MARKER, lambda held: _another(held[0]), recorded)
        start = similarity.shared_start(recorded, got)
        shared_end = similarity.shared_end(recorded[start:], got[start:])
        return Difference(
            field=field,
            at_char=start,
            recorded=_excerpt(recorded, start, len(recorded) - shared_end),
            got=_excerpt(got, start, len(got) - shared_end),
        )

    def _unlike(self, field: str, recorded: Json, got: Json) -> Difference:
        old, new = ("" if v is UNSET else self.conceal(encode(v).decode()) for v in (recorded, got))
        old, new = (_excerpt(text, 0, len(text)) for text in (old, hide_suspects(old, new)))
        return Difference(field=field, recorded=old or None, got=new or None)

    def _gist(self, message: Message | None) -> str | None:
        if message is None:
            return None
        text = self.conceal(message.text or as_text(message.parts))
        return _excerpt(text, 0, len(text))


def _is_one_word(text: str) -> bool:
    return len(text.split()) == 1 and MARKER_START not in text


def _another(held: str) -> str:
    return f"[another-value-for:{Marker.read(held).source}]"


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


def _plain(value: Json) -> Json:
    if value is UNSET:
        return value
    plain = to_builtins(value)
    return list(plain) if isinstance(plain, tuple) else plain


def _excerpt(text: str, change_start: int, change_end: int) -> str:
    start = max(change_start - _CONTEXT, 0)
    end = min(change_end, change_start + _LONGEST_CHANGE) + _CONTEXT
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
