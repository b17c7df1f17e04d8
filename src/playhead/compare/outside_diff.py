"""How the outside calls of two tool steps differ."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from playhead.model.records import OutsideCall
from playhead.model.values import Json, as_text, fingerprint


class OutsideChange(Struct, frozen=True):
    """The calls that only one of the steps made, each on a line. Order and answers do not count."""

    a: list[str]
    b: list[str]


def outside_change(
    a: Sequence[OutsideCall], b: Sequence[OutsideCall], blank: Callable[[Json], Json]
) -> OutsideChange | None:
    lines: dict[bytes, str] = {}

    def key(call: OutsideCall) -> bytes:
        request = call.request
        found = fingerprint((blank([request.name, request.query, request.body]), call.was_sent))
        lines.setdefault(found, _line(call))
        return found

    old, new = (Counter(map(key, filter(_is_agents, side))) for side in (a, b))
    only = [[lines[each] for each in side.elements()] for side in (old - new, new - old)]
    return OutsideChange(*only) if any(only) else None


def _is_agents(call: OutsideCall) -> bool:
    """A notification is the server's. That of its end is kept by chance, as the agent exits."""
    return not (call.request.protocol == "mcp" and call.request.method.startswith("notifications/"))


def _line(call: OutsideCall) -> str:
    request = call.request
    words = [as_text(each) for each in (request.name, request.query, request.body) if each]
    return " ".join(words if call.was_sent else [*words, f"({call.fate})"])
