"""What a user has asked of a run on this machine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast, get_args

from playhead.model.errors import UsageError
from playhead.session.budget import Meter
from playhead.session.refusals import Shell
from playhead.session.session import StandIn
from playhead.session.spec import Mode, Results, RunSpec


@dataclass(frozen=True, kw_only=True)
class LocalSetup:
    """What a run on this machine has beside its spec."""

    shell: Shell
    folder: Path = Path()
    """Where to start looking for the project's settings, which add to the spec."""
    upstreams: Mapping[str, str] = field(default_factory=dict)
    stored: bool = True
    """Otherwise no store is opened, and the new run is only in the report."""
    meter: Meter | None = None
    """Caps the live calls."""
    command: Sequence[str] = ()
    """The agent's, unless it runs in this process."""
    workspace: Path | None = None
    """For a recording."""
    seal: bool | None = None
    """None for the default: a run with a workspace or with direct calls is sealed."""
    stand_in: StandIn | None = None
    is_block: bool = False
    """If it is a recording, what it starts may go on after it."""


def listed(words: Iterable[str] | None) -> tuple[str, ...]:
    """An option that takes several may be given one, or none."""
    return (words,) if isinstance(words, str) else tuple(words or ())


def replay_spec(
    *,
    loose: bool = False,
    ignore: Iterable[str] | None = None,
    volatile: Iterable[str] | None = None,
    paced: bool = False,
    results: str | None = None,
    bypass: Iterable[str] | None = None,
    allow_writes: Iterable[str] | None = None,
) -> RunSpec:
    if results not in (None, *get_args(Results)):
        raise UsageError(f"results must be 'strict' or 'recorded', not {results!r}.")
    mode: Mode = "loose" if loose else "strict"
    return RunSpec(
        mode=mode,
        ignore=listed(ignore),
        volatile=listed(volatile),
        paced=paced,
        results=cast(Results | None, results),
        bypass=listed(bypass),
        allow_writes=listed(allow_writes),
    )
