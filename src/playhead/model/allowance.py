"""How much reading an input may cause, judged before it is parsed.

Size alone does not bound that: the three bytes of `{},` become an object of over sixty.
"""

from playhead.model.errors import TooLarge

# A value is counted by the comma or line break beside it. An object or a list takes more memory.
_WEIGHTS = ((b",", 1), (b"\n", 1), (b"{", 3), (b"[", 3))
_HEAVIEST = max(weight for _, weight in _WEIGHTS)
_NOT_MARKS = bytes(set(range(256)) - {ord(mark) for mark, _ in _WEIGHTS})
_CHUNK = 1024 * 1024

# What each of these takes once it is read, beside the values in it.
LINE_VALUES = 8
MESSAGE_VALUES = 16
FIELD_VALUES = 16
SPAN_VALUES = 32


class Allowance:
    """A number of values, which reading uses up. Raises TooLarge when it runs out."""

    def __init__(self, values: int) -> None:
        self._values = self._left = values

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise too_many_values(self._values)

    def spend_on(self, data: bytes) -> None:
        """Marks inside strings count too, as a tool's arguments are JSON in a string."""
        for at in range(0, len(data), _CHUNK):
            marks = data[at : at + _CHUNK].translate(None, _NOT_MARKS)
            self.spend(sum(weight * marks.count(mark) for mark, weight in _WEIGHTS))


def check_values(data: bytes, most: int) -> None:
    if len(data) * _HEAVIEST > most:
        Allowance(most).spend_on(data)


def too_many_values(most: int) -> TooLarge:
    return TooLarge(
        f"The input holds more than {most:,} values. Split it, or raise PLAYHEAD_MAX_BODY_VALUES."
    )
