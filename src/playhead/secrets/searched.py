"""What a run has stored, in the form in which it was searched for secrets.

A secret that is learnt late may be in an earlier step, but nearly always it is new, like a cookie
that changes with each answer. Asking here spares masking the whole run again for each.
"""

from collections.abc import Iterable

from playhead.secrets.search import Secret, head_of


class Searched:
    def __init__(self) -> None:
        self._texts: list[bytes] = []
        self._words = bytearray()
        self._encoded: list[bytes] = []
        self.unfinished: list[bytes] = []
        """Texts that may end with the start of a secret."""

    def add(self, text: bytes, words: bytes) -> None:
        """`words` are the text's `long_words`."""
        self._texts.append(text)
        if words is text:
            self._encoded.append(text)
        else:
            self._words += words

    def may_hold(self, secret: Secret) -> bool:
        # A literal that has blocks is long, so it can only be part of a long word.
        texts: Iterable[bytes | bytearray] = (
            (self._words, *self._encoded) if secret.blocks else self._texts
        )
        return any(secret.literal in text for text in texts) or any(
            head_of(secret) in text for text in self.unfinished
        )
