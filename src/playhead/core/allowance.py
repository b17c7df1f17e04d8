"""How much reading an input may cause, judged before it is parsed.

Size alone does not bound that: the three bytes of `{},` become an object of over sixty.
"""

from playhead.core.errors import TooLarge

# A value is counted by the comma or line break beside it. An object or a list takes more memory.
_WEIGHTS = ((b",", 1), (b"\n", 1), (b"{", 3), (b"[", 3))
_HEAVIEST = max(weight for _, weight in _WEIGHTS)
_CHUNK = 1024 * 1024


class Allowance:
    """A number of values, which reading uses up. Raises TooLarge when it runs out."""

    def __init__(self, values: int) -> None:
        self._values = self._left = values

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise TooLarge(
                f"The input holds more than {self._values:,} values. Split it, or raise "
                "PLAYHEAD_MAX_BODY_VALUES."
            )

    def spend_on(self, data: bytes, start: int = 0) -> None:
        """Marks inside strings count too, as a tool's arguments are JSON in a string."""
        for at in range(start, len(data), _CHUNK):
            for mark, weight in _WEIGHTS:
                # Finding is far quicker than counting, and base64 has no mark.
                if (first := data.find(mark, at, at + _CHUNK)) >= 0:
                    self.spend(weight * data.count(mark, first, at + _CHUNK))


def check_values(data: bytes, most: int, start: int = 0) -> None:
    if (len(data) - start) * _HEAVIEST > most:
        Allowance(most).spend_on(data, start)
