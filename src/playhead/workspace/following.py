"""Keeps up with an agent's files while it runs: snapshots, comparisons, and a fork's cut."""

import math
from collections.abc import Callable, Iterable

from playhead.model.file_history import FileHistory, differing
from playhead.model.files import FileFindings, Files
from playhead.model.records import Snapshot
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.replaying.edits import Plan
from playhead.replaying.events import Decision, Forward, Serve
from playhead.workspace.restore import Restorer
from playhead.workspace.tracker import Tracker


class FileFollower:
    def __init__(
        self,
        tracker: Tracker,
        start: Iterable[Snapshot],
        tape: Tape,
        plan: Plan | None,
        restorer: Restorer | None,
    ) -> None:
        """A recording has no `restorer`."""
        self._tracker, self._tape, self._plan, self._restorer = tracker, tape, plan, restorer
        self._history = FileHistory(tape)
        # A run with no model call is not kept, so its start waits for one.
        self._start: list[Snapshot] | None = list(start)
        self.store: Callable[[Iterable[Snapshot]], None] = lambda _: None
        self.findings = FileFindings()
        self._coming = [each for each in reversed(tape.snapshots) if not each.is_start]
        self._recorded = self._history.files(0)
        self._latest: ModelStep | None = None
        """The last answer with tool calls that the tape has given."""
        self._is_cut = restorer is None or plan is None or plan.repairs

    def on_decision(self, decision: Decision) -> None:
        if self._start is not None:
            self.store(self._start)
            self._start = None
        serve = decision if isinstance(decision, Serve) and not decision.again else None
        if not self._is_cut:
            self._follow_plan(serve, isinstance(decision, Forward))
        self.store(self._tracker.take())
        if serve and self._plan is None and self.findings.first_step is None:
            self._note(self._differing(serve.step.call.order), serve.step.index - 1)
        if serve and serve.step.tools:
            self._latest = serve.step

    def finish(self) -> FileFindings:
        findings = self.findings
        if not self._is_cut:
            self._follow_plan(None, True)
        snapshots = self._tracker.take(whole=True)
        if self._start is None:
            self.store(snapshots)
        if self._plan is None:
            findings.at_end = self._differing(math.inf)
            self._note(findings.at_end, len(self._tape.steps) - 1)
        findings.inexact = list(self._restorer.inexact) if self._restorer else []
        findings.left_out = list(self._tracker.left_out)
        return findings

    def _note(self, paths: list[str], step: int) -> None:
        if paths and self.findings.first_step is None:
            self.findings.first_step, self.findings.first_paths = max(step, 0), paths

    def _differing(self, before: float) -> list[str]:
        while self._coming and self._coming[-1].order < before:
            self._recorded |= {path: c.after for path, c in self._coming.pop().changes.items()}
        assert self._restorer is not None
        base: Files = {
            path: self._tracker.base_files.get(path)
            for path in self._recorded.keys() ^ self._tracker.files.keys()
        }
        paths = differing(self._recorded, self._tracker.files, base)
        restorer, now = self._restorer, self._tracker.files
        return [
            path
            for path in paths
            if path not in restorer.inexact
            if not restorer.is_with_markers(self._recorded.get(path), now.get(path))
        ]

    def _follow_plan(self, serve: Serve | None, is_live: bool) -> None:
        """The replayed tools run for real, and may do otherwise than they did."""
        plan = self._plan
        assert plan is not None
        if serve and not serve.after_edit:
            tools = serve.step.tools
            if serve.edit or any(plan.is_live(t.index) or t.index in plan.results for t in tools):
                self._restore(serve.step.call.order)
                self._is_cut = not any(map(self._is_replayed, tools)) or serve.edit is not None
        elif is_live or serve:
            self._is_cut = True
            self._finish_tools(self._latest.tools if self._latest else [])

    def _finish_tools(self, tools: list[ToolStep]) -> None:
        plan, history = self._plan, self._history
        assert plan is not None
        if not tools:
            return
        issuer = tools[0].issuer
        assert issuer is not None
        edited = [tool for tool in tools if tool.index in plan.results]
        if not edited and all(map(self._is_replayed, tools)):
            later = (s.call.order for s in self._tape.model_steps if s.index > tools[-1].index)
            self._restore(next(later, math.inf))
        elif all(map(self._is_replayed, tools)):
            done = (history.of(tool) for tool in tools if tool not in edited)
            self._restore(issuer.call.order, {p: c.after for each in done for p, c in each.items()})
        else:
            # The tools past the cut have run beside these, and what they did stays.
            files: Files = {}
            for tool in filter(self._is_replayed, tools):
                for path, change in history.of(tool).items():
                    files[path] = change.before if tool in edited else change.after
            assert self._restorer is not None
            self._restorer.put_files(files)

    def _is_replayed(self, tool: ToolStep) -> bool:
        assert self._plan is not None
        return not self._plan.is_live(tool.index)

    def _restore(self, before: float, changed: Files | None = None) -> None:
        restorer, tracker = self._restorer, self._tracker
        assert restorer is not None
        wanted = self._history.files(before) | (changed or {})
        now, git = tracker.look()
        base: Files = {path: tracker.base_files.get(path) for path in wanted.keys() | now.keys()}
        restorer.put_files({p: wanted.get(p, base[p]) for p in differing(wanted, now, base)})
        if (recorded := self._history.git(before)) and recorded != git:
            restorer.put_git(recorded, git)
