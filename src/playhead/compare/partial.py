"""Comparing a request with what a trace holds of one, whichever API each was written for."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from msgspec import UNSET, structs

from playhead.compare.match_cache import MatchCache
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.plain import Numbered, Plain, merge_text, system_parts
from playhead.compare.renaming import Renaming
from playhead.model.history import History, Turn, without_system
from playhead.model.messages import Media, Message, Other, Part, Text, ToolCall, ToolResult
from playhead.model.records import LOST_MESSAGES, Call, Envelope, Request, Setup
from playhead.model.values import Json, JsonObject, as_text, digest, fingerprint

# Parameters that every API which has them means alike.
_SHARED = (
    *("frequency_penalty", "max_tokens", "presence_penalty", "seed"),
    *("stop", "temperature", "top_k", "top_p"),
)
_TOOL_FIELDS = ("name", "description", "parameters")
# What a model is given to read, though only Anthropic's API has a form for it.
DOCUMENTS = ("document", "search_result")
_PLAIN = Plain(portable=True)


@dataclass(frozen=True, slots=True, eq=False)
class Gist:
    """A history as any trace would hold it, less its system prompt."""

    earlier: "Gist | None" = None
    messages: Sequence[tuple[int, Message]] = ()
    digest: bytes = b""
    length: int = 0
    has_hole: bool = False
    opens_with_hole: bool = False

    def then(self, messages: Numbered) -> "Gist":
        chained = self.digest
        for _, message in messages:
            chained = digest(chained + fingerprint(message))
        has_hole = self.has_hole or any(_is_hole(message) for _, message in messages)
        opens = _is_hole(messages[0][1]) if messages and not self.length else self.opens_with_hole
        return Gist(self, messages, chained, self.length + len(messages), has_hole, opens)


class PartialMatcher:
    def __init__(
        self, ignore: frozenset[str] = frozenset(), renaming: Renaming | None = None
    ) -> None:
        self._agreed = MatchCache(renaming)
        self._ignore = ignore
        self._gists: dict[tuple[bytes, int], Gist] = {}
        self._setups: dict[Envelope, tuple[Setup, frozenset[str]]] = {}

    def gist(self, history: History) -> Gist:
        turns: Sequence[Turn] = history.recent
        gist = Gist()
        for at in reversed(range(len(turns))):
            if known := self._gists.get((without_system(turns[at].stem), turns[at].start)):
                gist, turns = known, turns[at:]
                break
        else:
            turns = history.turns()
        ends = [*((turn.stem, turn.start) for turn in turns[1:]), (history.digest, len(history))]
        for turn, (stem, start) in zip(turns, ends, strict=False):
            key = without_system(stem), start
            gist = self._gists[key] = self._gists.get(key) or gist.then(_messages(turn))
        return gist

    def difference(self, recorded: Call, got: Request, compare: Comparer) -> Difference | None:
        return self.settings(recorded, got, compare) or self.question(recorded, got, compare)

    def settings(self, recorded: Call, got: Request, compare: Comparer) -> Difference | None:
        old, new = recorded.request.envelope, got.envelope
        if old.api is not new.api and not (old.api.conversational and new.api.conversational):
            return Difference(field="api", recorded=old.api.name, got=new.api.name)
        (before, ignored), (after, also_ignored) = self._setup(old), self._setup(new)
        held, asked = _settings(old, before), _settings(new, after)
        whole = recorded.trace is not None and recorded.trace.exact and old.api is new.api
        all_tools = recorded.trace is not None and recorded.trace.all_tools
        if not whole and ("tools" in held or all_tools):
            lists = held.get("tools", ()), asked.get("tools", ())
            held["tools"], asked["tools"] = _common_tools(*lists, all_tools)
        names = list(held | asked if whole and not recorded.trace_gap("tools") else held)
        for name in names:
            portable = old.api is new.api or name in (*_SHARED, "model", "tools")
            if portable and name not in ignored and name not in also_ignored:
                comparer = compare.exact() if name == "model" else compare
                if found := comparer.values(name, held.get(name, UNSET), asked.get(name, UNSET)):
                    return found
        return None

    def question(self, recorded: Call, got: Request, compare: Comparer) -> Difference | None:
        old, new = recorded.request, got
        ignored = self._setup(old.envelope)[1] | self._setup(new.envelope)[1]
        if not ignored.isdisjoint(new.envelope.api.history_fields):
            return None
        before, after = self.gist(old.history), self.gist(new.history)
        system = self._system(old)
        # A system prompt may have been lost together with the first messages.
        if "system" not in ignored and (system or not before.opens_with_hole):
            asked = self._system(new)
            found = compare.in_system().parts(
                "system", _portable(merge_text(system)), _portable(merge_text(asked))
            )
            # Some instrumentations join the blocks of a system prompt with nothing between them.
            if found and compare.in_system().parts("system", _portable(system), _portable(asked)):
                return structs.replace(found, role="system")
        if before.has_hole:
            return _around_holes(_listed(before), _listed(after), compare)
        found = _first_difference(*self._unsettled(before, after), compare)
        if found is None:
            self._agreed.note(before.digest, after.digest, compare.renaming)
        return found

    def _unsettled(self, old: Gist, new: Gist) -> tuple[Numbered, Numbered]:
        a: Gist | None = old
        b: Gist | None = new
        while a and b and not self._agreed.holds(a.digest, b.digest):
            a, b = (a.earlier, b) if a.length > b.length else (a, b.earlier)
        return (_listed(old, a), _listed(new, b)) if a and b else (_listed(old), _listed(new))

    def _system(self, request: Request) -> tuple[Part, ...]:
        return self._setup(request.envelope)[0].system + system_parts(request.history)

    def _setup(self, envelope: Envelope) -> tuple[Setup, frozenset[str]]:
        """With the ignored names, also under the names that all APIs share."""
        if envelope not in self._setups:
            setup, ignored = envelope.setup(), set(self._ignore)
            if not ignored.isdisjoint(envelope.compared):
                kept = {n: each.value for n, each in envelope.compared.items() if n not in ignored}
                rest = envelope.api.read_setup(kept)
                ignored |= setup.parameters.keys() - rest.parameters.keys()
                ignored |= {"system"} if setup.system and not rest.system else set()
            self._setups[envelope] = setup, frozenset(ignored)
        return self._setups[envelope]


def _settings(envelope: Envelope, setup: Setup) -> JsonObject:
    settings = {"model": envelope.model or None, "tools": list(setup.tools) or None}
    settings |= setup.parameters
    if isinstance(stop := settings.get("stop"), str):
        settings["stop"] = [stop]
    return {name: value for name, value in settings.items() if value is not None}


def _common_tools(held: Json, asked: Json, in_full: bool) -> tuple[list[Json], list[Json]]:
    """Both lists with only those fields of each tool that the trace holds."""
    old: list[Json] = []
    new: list[Json] = []
    # A hosted tool of OpenAI's has no name, and instrumentations leave it out.
    named = ([tool for tool in tools if "name" in tool] for tools in (held, asked))
    for a, b in zip_longest(*named):
        names = [name for name in _TOOL_FIELDS if in_full or a is None or name in a]
        for side, tool in ((old, a), (new, b)):
            side += [] if tool is None else [{name: tool[name] for name in names if tool.get(name)}]
    return old, new


def _messages(turn: Turn) -> Numbered:
    messages = []
    for at, message in _PLAIN.turn(turn, {}):
        role = "system" if message.role == "developer" else message.role
        if parts := _portable(message.parts):
            messages.append((turn.start + at, Message(role, parts)))
    # A turn's results were put first, but a result that followed lost messages has to stay there.
    if holes := [at for at, message in messages if _is_hole(message)]:
        messages.sort(key=lambda each: bisect_left(holes, each[0]))
    return messages


def _portable(parts: Sequence[Part]) -> tuple[Part, ...]:
    """Instrumentations join or split texts as they like, and have no form for other parts."""
    kept: list[Part] = []
    for is_text, same in groupby(parts, lambda part: type(part) is Text):
        if not is_text:
            kept += filter(None, map(_portable_part, same))
        elif text := "".join([part.text for part in same if type(part) is Text]):
            kept.append(Text(text))
    return tuple(kept)


def _portable_part(part: Part) -> Part | None:
    match part:
        case Media(source):
            return Media(source)
        case ToolResult(content=tuple(inner)):
            match _portable(inner):
                case (Text(text),):
                    return ToolResult("", _PLAIN.result(text))
                case parts:
                    return ToolResult("", parts or "")
        case ToolResult(content=dict() | list()):
            return part
        case ToolResult(content=content):
            return ToolResult("", "" if content is None else as_text(content))
        case ToolCall():
            return part
        case _:
            return part if is_document(part) else None


def is_document(part: Part) -> bool:
    return type(part) is Other and type(part.value) is dict and part.value.get("type") in DOCUMENTS


def _is_hole(message: Message) -> bool:
    return message.parts == (Text(LOST_MESSAGES),)


def _listed(gist: Gist | None, stop: Gist | None = None) -> Numbered:
    stretches = []
    while gist is not None and gist is not stop:
        stretches.append(gist.messages)
        gist = gist.earlier
    return [each for stretch in reversed(stretches) for each in stretch]


def _first_difference(old: Numbered, new: Numbered, compare: Comparer) -> Difference | None:
    for before, after in zip_longest(old, new):
        # The agent knows its messages by their place in its own request.
        if found := compare.messages(
            (after or before)[0], before and before[1], after and after[1]
        ):
            return found
    return None


def _around_holes(old: Numbered, new: Numbered, compare: Comparer) -> Difference | None:
    stretches: list[Numbered] = [[]]
    for each in old:
        if _is_hole(each[1]):
            stretches.append([])
        else:
            stretches[-1].append(each)
    first, *middle, last = stretches
    if found := _first_difference(first, new[: len(first)], compare):
        return found
    at = len(first)
    for stretch in middle:
        places = range(at, len(new) - len(stretch) + 1)
        fits = (
            p
            for p in places
            if not _first_difference(stretch, new[p : p + len(stretch)], compare.exact())
        )
        at = next(fits, at)
        if found := _first_difference(stretch, new[at : at + len(stretch)], compare):
            return found
        at += len(stretch)
    return _first_difference(last, new[max(len(new) - len(last), at) :], compare)
