"""Where the signed reasoning in a fork's requests came from."""

from contextlib import suppress

from playhead.providers.dialect import MISSHAPEN, Given, Origin, Rewriter


class Signatures:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._origins: dict[str, tuple[Origin, ...]] = {}
        self._asked: set[str] = set()
        self._models: set[str] = set()
        self._settings = {b""}
        self.revision = 0
        """Goes up when `origins` would no longer give what it has given."""

    def add(self, given: Given) -> None:
        self._models.add(given.call.sent.envelope.model)
        with suppress(*MISSHAPEN):
            for signature, origin in self.rewriter.signatures(given):
                known = self._origins.get(signature, ())
                if known[-1:] != (origin,):
                    self._origins[signature] = (*(it for it in known if it != origin), origin)
                    self._settings.add(origin.settings)
                    self.revision += signature in self._asked

    def origins(self, signature: str) -> tuple[Origin, ...]:
        self._asked.add(signature)
        return self._origins.get(signature, ())

    def has_other_model(self, now: Origin) -> bool:
        return bool(self._models - {now.model})

    def told_apart(self, now: Origin) -> Origin:
        """One value for all settings that nothing was signed for, which may be new on each call."""
        return now if now.settings in self._settings else now._replace(settings=b"other")
