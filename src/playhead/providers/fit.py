"""What each provider's `rules` change a request with, and their list of what had to change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from playhead.model.values import JsonObject, as_text
from playhead.providers.model_rules import ModelRules, rules_of

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass
class Fit:
    model: str
    rules: ModelRules | None
    earlier: str = ""
    """The model that the request was written for."""
    kept: Collection[str] = ()
    """Parameters that the user has set for this very model."""
    opens: bool = True
    """Whether the messages at hand are the first of the request."""
    changes: list[str] = field(default_factory=list)

    def has_lost(self, ability: str) -> bool:
        """Whether the earlier model took something that this one does not."""
        earlier = rules_of(self.earlier)
        return bool(earlier and self.rules and ability in earlier.takes - self.rules.takes)

    def drop(self, holder: JsonObject, *names: str) -> None:
        for name in names:
            if name not in self.kept and holder.pop(name, None) is not None:
                self.changes.append(f"the parameter {name}, which the model does not take")

    def replaced(self, old: str, new: str) -> None:
        self.changes.append(f"{old}, replaced by {new}")

    def effort(self, holder: JsonObject, name: str, taken: Sequence[str]) -> None:
        """Asks for the nearest level that the model has, and the higher of two."""
        asked = str(holder.get(name) or "").lower()
        if not taken:
            self.drop(holder, name)
        elif asked in _EFFORTS and asked not in taken and name not in self.kept:
            level = _EFFORTS.index(asked)
            nearest = min(taken, key=lambda each: abs(_EFFORTS.index(each) - level - 0.1))
            holder[name] = nearest.upper() if holder[name].isupper() else nearest
            self.replaced(f"{name} {asked}", nearest)

    def shorten(self, holder: JsonObject, name: str, most: int) -> None:
        if isinstance(stops := holder.get(name), list) and len(stops) > most:
            holder[name] = stops[:most]
            self.changes.append(f"the stop sequences after the first {most}")


def json_instruction(schema: JsonObject | None) -> str:
    """For a model that cannot be held to a format, and can only be asked."""
    ending = f" It must fit this JSON schema: {as_text(schema)}" if schema else ""
    return f"Give your final answer as JSON, with no other text.{ending}"
