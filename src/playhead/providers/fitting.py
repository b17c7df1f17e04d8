"""Makes a request into one that its model takes."""

from collections.abc import Collection
from typing import NamedTuple

from playhead.model.values import JsonObject
from playhead.providers.dialect import Dialect
from playhead.providers.fit import Fit
from playhead.providers.model_rules import converse_rules, rules_of
from playhead.providers.routes import route
from playhead.providers.token_bounds import output_limit


class NewModel(NamedTuple):
    dialect: Dialect
    model: str
    earlier: str = ""

    def fit_messages(self, items: list[JsonObject], opens: bool) -> list[str]:
        """For messages that `fit_to_model` was not given with the rest of their request."""
        fit = Fit(self.model, rules_of(self.model), self.earlier, opens=opens)
        self.dialect.fit({self.dialect.history_fields[0]: items}, fit)
        return fit.changes


def fit_to_model(
    path: str, body: JsonObject, earlier: str = "", kept: Collection[str] = (), model: str = ""
) -> list[str]:
    """Changes `body` in place, and returns what was dropped or replaced.

    `model` is for a request whose own name for it, such as a deployment's, does not tell.
    """
    found = route("POST", path)
    model = model or found.model or body.get("model") or ""
    fit = Fit(model, rules_of(model), earlier, kept)
    rules = fit.rules or converse_rules(model)
    if rules and (limit := rules.max_tokens or output_limit(model)):
        fields = found.dialect.output_fields
        for holder in [body.get(name) or {} for name in fields.within] or [body]:
            for name in fields.tokens:
                if isinstance(asked := holder.get(name), int) and asked > limit:
                    holder[name] = limit
                    fit.replaced(f"the output limit of {asked}", f"the model's own of {limit}")
    found.dialect.fit(body, fit)
    return list(dict.fromkeys(fit.changes))
