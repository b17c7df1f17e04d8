"""Finds the model steps that a request matches, without comparing it with all of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from playhead.compare.edited_results import Issued, Replacement
from playhead.compare.matching import Match, Matcher, volatile_cure
from playhead.compare.renaming import Name, Renaming
from playhead.compare.results import UncomparedResults
from playhead.compare.shortlist import Shortlist
from playhead.compare.view import Transcript
from playhead.model.messages import Text, ToolCall, readable_text
from playhead.model.records import Api, Request
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import Json
from playhead.replaying.edits import Plan, is_edited
from playhead.secrets.markers import MARKER_START
from playhead.secrets.masker import Masker

_MARKER = MARKER_START.encode()


class Matched(NamedTuple):
    step: ModelStep
    names: tuple[Name, ...] = ()
    drifts: int = 0


class StepIndex:
    def __init__(
        self,
        tape: Tape,
        plan: Plan | None,
        ignore: frozenset[str],
        masker: Masker | None,
        renaming: Renaming | None,
        compares_results: bool,
    ) -> None:
        self._tools = tape.tool_steps
        self._compares_results = compares_results
        reached = plan.reached_tools if plan else ()
        self._uncompared = UncomparedResults(
            tool
            for tool in self._tools
            if not (compares_results or tool in reached)
            or (tool.is_observed and is_edited(tool, plan))
        )
        self._steps = tape.model_steps
        self._ignore = ignore
        self._masker = masker
        self._renaming = renaming
        self._replacements = _replacements(tape, plan)
        self._imported = bool(tape.info.imported_from)
        self._matcher = self._new_matcher(renaming, self._uncompared)
        self._apis = {step.request.envelope.api.name: step for step in self._steps}
        self._has_traces = any(step.trace for step in self._steps)
        self._agent_sends_markers = False
        self._served: set[ModelStep] = set()
        self._unserved_by_key: defaultdict[bytes, dict[ModelStep, None]] = defaultdict(dict)
        self._served_by_key: defaultdict[bytes, list[ModelStep]] = defaultdict(list)
        for step in self._steps:
            self._unserved_by_key[step.request.key(ignore)][step] = None

    def holds_api(self, api: Api, any_conversation: bool = False) -> bool:
        stands_in = api.conversational and (any_conversation or self._has_traces)
        return api.name in self._apis or (
            stands_in and any(s.request.envelope.api.conversational for s in self._apis.values())
        )

    def spend(self, step: ModelStep) -> None:
        key = step.request.key(self._ignore)
        del self._unserved_by_key[key][step]
        self._served_by_key[key].append(step)
        self._served.add(step)

    def first_equal(self, request: Request) -> ModelStep | None:
        return next(iter(self._unserved_by_key.get(request.key(self._ignore), ())), None)

    def served_twins(self, step: ModelStep) -> Iterable[ModelStep]:
        return self._served_by_key.get(step.request.key(self._ignore), ())

    def unserved_matches(self, request: Request) -> Iterator[Iterable[Matched]]:
        """The steps with the request's own key, and then those that take a comparison."""
        key = request.key(self._ignore)
        yield self._confirmed(self._unserved_by_key.get(key, ()), request)
        yield self._inexact(request, key, served=False)

    def served_matches(self, request: Request) -> list[Matched]:
        key = request.key(self._ignore)
        equal = self._confirmed(self._served_by_key.get(key, ()), request)
        return [*self._inexact(request, key, served=True), *equal]

    def explain(self, step: ModelStep, request: Request) -> tuple[Match, tuple[str, ...]]:
        """How the request differs from the step, and the volatile kinds that would cure it."""

        def under(renaming: Renaming) -> Match:
            return self._new_matcher(renaming, self._uncompared).compare(step.call, request)

        match = self._matcher.compare(step.call, request)
        return match, volatile_cure(match, self._renaming, under)

    def is_in_result(self, step: ModelStep, request: Request, match: Match) -> bool:
        """Whether the match's difference lies in the result of a tool step."""
        if match.difference is None or not self._compares_results:
            return False
        lenient = self._new_matcher(self._renaming, self._all_results).compare(step.call, request)
        return lenient.difference is None or lenient.difference.place != match.difference.place

    @cached_property
    def _all_results(self) -> UncomparedResults:
        return UncomparedResults(self._tools)

    def _new_matcher(self, renaming: Renaming | None, uncompared: UncomparedResults) -> Matcher:
        return Matcher(
            self._ignore, self._replacements, self._masker, renaming, self._imported, uncompared
        )

    def _confirmed(self, equal: Iterable[ModelStep], request: Request) -> Iterable[Matched]:
        return self._compared(equal, request) if self._renaming else map(Matched, equal)

    def _compared(self, steps: Iterable[ModelStep], request: Request) -> Iterator[Matched]:
        for step in steps:
            match = self._matcher.compare(step.call, request)
            if match.difference is None:
                yield Matched(step, match.names, match.drifts)

    def _inexact(self, request: Request, key: bytes, served: bool) -> Iterator[Matched]:
        # A marker that the agent sends may stand for a value that the tape holds unmasked.
        if not self._agent_sends_markers and _holds_marker(request):
            self._agent_sends_markers = True
            vars(self).pop("_candidates", None)
        candidates = self._candidates
        labels = self._labels(request, self._has_traces) if candidates else []
        api, seen = request.envelope.api.name, set()

        def is_candidate(step: ModelStep) -> bool:
            if step in seen or (step in self._served) != served:
                return False
            seen.add(step)
            same_api = step.request.envelope.api.name == api
            return (same_api or step.trace is not None) and step.request.key(self._ignore) != key

        said = self._last_said(request)
        steps = chain.from_iterable(candidates[it].of(said) for it in labels if it in candidates)
        return self._compared(filter(is_candidate, steps), request)

    @cached_property
    def _candidates(self) -> dict[Hashable, Shortlist[ModelStep]]:
        """The steps that a request could match under another key, by what they must share."""
        candidates: defaultdict[Hashable, list[ModelStep]] = defaultdict(list)
        has_wildcards = (
            self._replacements
            or self._uncompared
            or self._renaming
            or self._agent_sends_markers
            or any(_holds_marker(step.request) for step in self._steps)
        )
        for step in self._steps:
            if step.trace is None:
                # An imported schema may have lost its order, which the key holds.
                settings = step.request.envelope.compared.values() if self._imported else ()
                inexact = has_wildcards or any(setting.orders for setting in settings)
                labels = self._labels(step.request, False) if inexact else []
            elif self._transcript(step.request).has_hole or self._skips_history(step.request):
                labels = ["any"]
            else:
                labels = self._trace_labels(step.request)
                labels = labels if has_wildcards or step.call.trace_gap("request") else labels[:1]
            for label in labels:
                candidates[label].append(step)

        def compared(step: ModelStep) -> Json:
            is_exact = step.trace is None and not self._skips_history(step.request)
            return self._last_said(step.request) if is_exact else None

        return {it: Shortlist(steps, compared, self._renaming) for it, steps in candidates.items()}

    def _last_said(self, request: Request) -> Json:
        """What tells apart histories of one length, as a sliding window's are. It has no result."""
        entries = [entry for turn in request.history.recent[-1:] for entry in turn.entries]
        # A user's message may be a tool's result.
        chosen = [entry for entry in entries if entry.from_model][-1:]
        chosen += [] if self._uncompared else entries[-1:]
        parts = [part for entry in chosen for part in entry.message.parts]
        texts = [part.text for part in parts if type(part) is Text]
        return [texts, [part.arguments for part in parts if type(part) is ToolCall]]

    def _skips_history(self, request: Request) -> bool:
        return not self._ignore.isdisjoint(request.envelope.api.history_fields)

    def _labels(self, request: Request, with_traces: bool) -> list[Hashable]:
        """What a matching step must have in common with the request, the narrowest first."""
        history, last = request.history, request.history.last
        labels: list[Hashable] = [len(history)]
        if self._skips_history(request):
            labels = [-1]
        elif self._renaming and last:
            text = "".join(map(readable_text, last.message.parts))
            labels.insert(0, (len(history), self._renaming.volatile.blank(text)))
        return [*labels, *self._trace_labels(request), "any"] if with_traces else labels

    def _trace_labels(self, request: Request) -> list[Hashable]:
        transcript = self._transcript(request)
        return [transcript.digest, ("trace", transcript.length)]

    def _transcript(self, request: Request) -> Transcript:
        return self._matcher.partial.view.transcript(request.history)


def _replacements(tape: Tape, plan: Plan | None) -> list[Replacement]:
    """The edited results, which are not compared: the tape's own and the plan's."""
    issued = Issued()
    replacements = [
        Replacement.of(None, tool.call, tool.position, tool.issuer.request, issued)
        for tool in tape.tool_steps
        if tool.issuer and is_edited(tool, plan)
    ]
    for tool in tape.tool_steps if replacements else ():
        if tool.issuer:
            issued.add(tool.call, tool.position)
    return replacements


def _holds_marker(request: Request) -> bool:
    envelope = request.envelope
    return (
        MARKER_START in envelope.path
        or any(_MARKER in entry.raw for entry in request.history.added)
        or any(_MARKER in raw for raw in envelope.fields.values())
        or (envelope.blob is not None and _MARKER in envelope.blob.data)
    )
