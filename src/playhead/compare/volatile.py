"""Finding the values that change on every run, such as today's date or a fresh id."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct, structs

from playhead.compare.unordered import UNORDERED, Unordered
from playhead.model.errors import UsageError
from playhead.model.messages import Media
from playhead.model.values import Json

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:Mon|Tue(?:s)?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? "
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_ISO_DATE = r"\d{4}[-/](?:0[1-9]|1[0-2])[-/](?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_AMOUNT = r"\d{1,15}(?:[.,]\d{1,20}){0,3}"
_UNIT = r"(?:[nuµμm]?s|[hm]|(?:nano|micro|milli|m)?sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?rs?)"
_DURATION_NAME = (
    r"(?i:(?:duration|elapsed|latency|took|(?:wall|run|response|execution)_?time)"
    r"(?:_?(?:api|time))?(?:_?(?:in_?)?(?:[num]?s|sec(?:ond)?s?|milli(?:second)?s))?)"
)
DURATION = "duration"
"""The one kind that is ignored, not renamed: two equal rounded times need not stay equal."""
DURATION_FIELD = re.compile(rf"\w*{_DURATION_NAME}")

# Each starts with a look at one character, which lets a search skip most of a text quickly.
KINDS = {
    "date": (
        rf"(?=[\dADFJMNOSTW])(?<!\d)(?:{_WEEKDAY})?(?:{_ISO_DATE}|\d\d?[/.]\d\d?[/.]\d{{4}}"
        rf"|{_MONTH}  ?{_DAY},? \d{{4}}|{_DAY} (?:of )?{_MONTH},? \d{{4}})(?!\d)"
    ),
    "time": (
        rf"(?=\d)(?<!\d)(?<!\d:)(?:{_ISO_DATE}[T ])?{_CLOCK}"
        r"(?:[+-]\d\d:\d\d| ?[AaPp][Mm]\b)?(?!:?\d)"
    ),
    "uuid": (
        r"(?<![0-9a-fA-F])[0-9a-fA-F]{8}(?:(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
        r"|[0-9a-f]{4}4[0-9a-f]{3}[89ab][0-9a-f]{15})(?![0-9a-fA-F])"
    ),
    "path": r"/(?<![\w:/.<+-]/)(?:[\w.@+-]+/){1,64}[\w.@+-]*\w",
    DURATION: (
        rf"(?=\d)(?<![\w.]){_AMOUNT} ?{_UNIT}(?: ?{_AMOUNT} ?{_UNIT}){{0,3}}(?!\w)"
        rf"|(?=[dDeElLrRtTwW]){_DURATION_NAME}\\?[\"']?[:=] ?{_AMOUNT}(?:e-\d+)?(?: ?{_UNIT})?"
        rf"(?: ?{_AMOUNT} ?{_UNIT}){{0,3}}(?![\w:])"
    ),
}
# A comment at the start of an expression marks it as a profile's.
OF_PROFILE = "(?#profile)"
NOISE = "(?#noise)"
"""What it matches is taken out before a comparison, so it may also be missing on one side."""
_TEXTS_KEPT = 256


class VolatileValue(NamedTuple):
    start: int
    end: int
    value: str
    kind: str


class Volatile:
    def __init__(self, kinds: Iterable[str] = ()) -> None:
        """Each is a name in KINDS, or a regular expression."""
        self.kinds = tuple(dict.fromkeys(map(_spelled, kinds)))
        values = (kind for kind in self.kinds if not kind.startswith(UNORDERED))
        patterns = [(kind, _compiled(kind)) for kind in values]
        self._patterns = [each for each in patterns if not each[0].startswith(NOISE)]
        self.noise = [pattern for kind, pattern in patterns if kind.startswith(NOISE)]
        self.unordered = Unordered(self.kinds, lambda it: self._blanked(self._without_noise(it)))

    @property
    def users_kinds(self) -> tuple[str, ...]:
        """Those that no profile has added."""
        marks = OF_PROFILE, NOISE, UNORDERED
        return tuple(kind for kind in self.kinds if not kind.startswith(marks))

    # A system prompt or a tool's description comes again with every request.
    @cached_property
    def find(self) -> Callable[[str], list[VolatileValue]]:
        return lru_cache(_TEXTS_KEPT)(self._find)

    @cached_property
    def without_noise(self) -> Callable[[str], str]:
        return lru_cache(_TEXTS_KEPT)(self._without_noise)

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def _without_noise(self, text: str) -> str:
        for pattern in self.noise:
            text = pattern.sub("", text)
        return text

    def _find(self, text: str) -> list[VolatileValue]:
        """Where two overlap, the earlier counts, and then the longer."""
        found = [
            VolatileValue(*match.span(), match[0], kind)
            for kind, pattern in self._patterns
            for match in pattern.finditer(text)
            if match[0]
        ]
        apart: list[VolatileValue] = []
        for each in sorted(found, key=lambda each: (each.start, -each.end)):
            if not apart or each.start >= apart[-1].end:
                apart.append(each)
        return apart

    def replace(self, text: str, new: Callable[[VolatileValue], str]) -> str:
        pieces, at = [], 0
        for found in self.find(text):
            pieces += [text[at : found.start], new(found)]
            at = found.end
        return "".join([*pieces, text[at:]]) if pieces else text

    def blank(self, text: str) -> str:
        """Equal for two texts that differ only in their volatile values."""
        return self._blanked(self.unordered.text(self.without_noise(text)))

    def _blanked(self, text: str) -> str:
        return self.replace(text, lambda found: f"<{found.kind}>")

    def is_duration_field(self, name: object, value: object) -> bool:
        is_number = DURATION in self.kinds and type(value) in (int, float)
        return is_number and isinstance(name, str) and bool(DURATION_FIELD.fullmatch(name))

    def blank_within(self, value: Json) -> Json:
        """`blank` for each text in a JSON value, a message or a part."""
        if not self:
            return value
        if isinstance(value, dict):
            value = self.unordered.choices(value)
            inner = [
                f"<{DURATION}>" if self.is_duration_field(name, each) else self.blank_within(each)
                for name, each in value.items()
            ]
            names = dict.fromkeys(map(self.blank, value))
            # Names that would become equal keep their values apart.
            return dict(zip(names if len(names) == len(value) else value, inner, strict=True))
        if isinstance(value, list | tuple):
            items = self.unordered.parts(value) if isinstance(value, tuple) else value
            return type(value)(map(self.blank_within, items))
        if isinstance(value, Struct) and not isinstance(value, Media):
            return type(value)(*map(self.blank_within, structs.astuple(value)))
        if type(value) in (str, int, float) and self.blank(str(value)) != str(value):
            return self.blank(str(value))
        return value


def _spelled(kind: str) -> str:
    name = kind.strip().lower()
    return name if name in KINDS else kind


def _compiled(kind: str) -> re.Pattern[str]:
    choices = f"Use {', '.join(KINDS)} or a regular expression such as 'ord_[0-9a-f]+'."
    if kind not in KINDS and re.fullmatch(r"[A-Za-z,\s]*", kind):
        # As an expression it would match only itself, and so let nothing vary.
        raise UsageError(f"{kind!r} is not a kind of volatile value. {choices} Give each apart.")
    try:
        return re.compile(KINDS.get(kind, kind))
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{kind!r} is not a regular expression: {error}. {choices}") from None
