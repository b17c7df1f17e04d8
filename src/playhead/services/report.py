"""How a recording, replay or fork went."""

from collections import Counter
from dataclasses import dataclass

from playhead.core.calls import Summary
from playhead.core.tape import Tape
from playhead.gateway.refusals import Explanation
from playhead.gateway.session import Session

_NO_CALLS = (
    "The agent made no call through Playhead. Most likely its base URL is hard-coded, or it "
    "stopped before its first call. Let its client read OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
    "GOOGLE_GEMINI_BASE_URL, or name the variable that it does read with "
)
_UPSTREAM_OPTION = {
    "cli": "`--upstream VAR=URL`.",
    "python": "`upstreams={VAR: URL}`.",
    "http": ".",
}
_STEPS_LISTED = 8


@dataclass
class Report:
    session: Session
    tools_run: Counter[str]
    written: Tape | None = None
    """The new run, unless this was a plain replay or nothing was called."""
    summary: Summary | None = None
    store_error: str | None = None
    not_saved: str | None = None
    """Why a fork that ran well was not kept."""

    @property
    def is_silent(self) -> bool:
        """The agent never reached the gateway."""
        session = self.session
        reached = session.calls_seen or self.tools_run or session.replay.tools.served
        return not (reached or session.replay.refusals or session.problems)

    @property
    def mismatches(self) -> list[Explanation]:
        """Why a strict replay failed; empty if it did not."""
        replay = self.session.replay
        if replay.loose:
            return []
        if replay.refusals:
            return [self.session.explain(refusal) for refusal in replay.refusals]
        if not (owed := replay.owed):
            return []
        listed = ", ".join(str(step.index) for step in owed[:_STEPS_LISTED])
        more = f" and {len(owed) - _STEPS_LISTED} more" if len(owed) > _STEPS_LISTED else ""
        headline = (
            f"the replay of {replay.tape.info.run} is unfinished: the agent never asked for "
            f"step{'s' * (len(owed) > 1)} {listed}{more}."
        )
        advice = (
            self._no_calls if self.is_silent else "If it is meant to stop earlier, record it again."
        )
        return [Explanation(headline, None, advice)]

    @property
    def failures(self) -> list[str]:
        """What went wrong apart from a mismatch."""
        failures = list(self.session.problems)
        if self.store_error:
            failures.append(f"The recording is incomplete. {self.store_error}")
        if self.is_silent and not self.mismatches:
            saved = " Nothing was saved." if self.session.journal else ""
            failures.append(self._no_calls + saved)
        return failures

    @property
    def _no_calls(self) -> str:
        return _NO_CALLS + _UPSTREAM_OPTION[self.session.shell]
