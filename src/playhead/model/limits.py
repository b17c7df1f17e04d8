"""The limits, each of which a `PLAYHEAD_` variable of the same name can change."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from playhead.model.errors import TooLarge, UsageError

MIB = 1024 * 1024
_MOST_PENDING_TOOLS = 100_000
# A tape or a batch of spans holds many calls.
_BODIES_PER_BATCH = 4
# Real files have a value in every seven bytes at most.
_FILE_BYTES_PER_VALUE = 4
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b",\n{["))
# An object or a list takes about three times the memory of a number or a short string.
_VALUES_PER_BRACKET = 3


def check_values(data: bytes, most: int) -> None:
    """Refuse text that would take too much memory once parsed, judging by its punctuation.

    Size alone does not tell: the three bytes of `{},` become an object of over sixty. Punctuation
    inside strings counts too, because a tool's arguments are JSON in a string.
    """
    if len(data) * _VALUES_PER_BRACKET > most:
        marks = data.translate(None, _NOT_PUNCTUATION)
        brackets = marks.count(b"{") + marks.count(b"[")
        check_count(len(marks) - brackets + brackets * _VALUES_PER_BRACKET, most)


def check_count(count: int, most: int, what: str = "in all") -> None:
    """For a limit that PLAYHEAD_MAX_BODY_VALUES sets or scales."""
    if count > most:
        raise TooLarge(
            f"The input holds too many values: more than {most:,} {what}. Split it, or raise "
            "PLAYHEAD_MAX_BODY_VALUES."
        )


def playground_max_usd(environment: Mapping[str, str]) -> float:
    text = environment.get("PLAYHEAD_PLAYGROUND_MAX_USD", "").strip() or "10"
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise UsageError(
            f"PLAYHEAD_PLAYGROUND_MAX_USD must be an amount such as 2.50, not {text!r}."
        )
    return float(text)


class Limits(NamedTuple):
    max_body_mib: int = 64
    max_body_depth: int = 200
    max_body_values: int = 2_000_000
    max_messages: int = 200_000
    max_run_steps: int = 100_000
    max_tape_repeats: int = 20_000_000
    max_import_mib: int = 1024
    max_download_mib: int = 8
    max_workspace_mib: int = 4096
    max_snapshot_mib: int = 256
    replay_seconds: int = 3600
    project_replays: int = 64
    project_replay_mib: int = 64
    server_replays: int = 1024
    server_replay_mib: int = 512
    key_requests_per_minute: int = 6_000
    project_requests_per_minute: int = 30_000
    worker_memory_mib: int = 1024
    stop_seconds: int = 600
    playground_seconds: int = 300

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Limits":
        chosen = {}
        for name in cls._fields:
            variable = f"PLAYHEAD_{name.upper()}"
            if text := environment.get(variable, "").strip():
                if not text.isdecimal() or len(text) > 20 or not 0 < int(text) <= 10**9:
                    raise UsageError(
                        f"{variable} must be a whole number from 1 to 10^9, not {text!r}."
                    )
                chosen[name] = int(text)
        return cls(**chosen)

    def for_batch(self, file_bytes: int = 0) -> int:
        """The most values in a tape or a batch of spans. A large file may hold more."""
        values = _BODIES_PER_BATCH * self.max_body_values
        return max(values, file_bytes // _FILE_BYTES_PER_VALUE)

    def check_messages(self, messages: int) -> None:
        if messages > self.max_messages:
            raise TooLarge(
                f"A request has at most {self.max_messages:,} messages. Send fewer, or raise "
                "PLAYHEAD_MAX_MESSAGES."
            )

    def check_steps(self, steps: int) -> None:
        if steps > self.max_run_steps:
            raise TooLarge(
                f"A run has at most {self.max_run_steps:,} steps. Start another run, or raise "
                "PLAYHEAD_MAX_RUN_STEPS."
            )

    def check_steps_and_pending(self, steps: int) -> None:
        """A recorder cannot know how many tools its last answers will ask for."""
        self.check_steps(steps - _MOST_PENDING_TOOLS)


UNLIMITED = Limits._make([2**62] * len(Limits._fields))
"""For what Playhead itself has written, or has checked before."""
