"""The tape that stands for what a test played from its cassettes."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from playhead.importers.captured import Captured
from playhead.importers.captured_runs import CapturedRuns, NoModelCall
from playhead.migrating.observed import CassetteUse
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import likely_secrets
from playhead.secrets.markers import FOUND
from playhead.tape_files.codec import Decoder
from playhead.tape_files.files import record_lines
from playhead.tape_files.stable import write_stable_tape


class TapeMaker:
    def __init__(self, environment: Mapping[str, str], upstreams: Mapping[str, str]) -> None:
        self._runs = CapturedRuns(environment, upstreams, likely_secrets(environment))

    def make(
        self, calls: Sequence[Captured], in_teardown: int = 0, uses: Iterable[CassetteUse] = ()
    ) -> Tape:
        """It is masked, also of what the filters of `uses` hid.

        Raises PlayheadError for calls that no tape can hold.
        """
        numbered = [structs.replace(c, place=f"call {at}") for at, c in enumerate(calls, 1)]
        size = sum(len(call.request.body) + len(call.response.body) for call in calls)
        try:
            tape, masker, _ = self._runs.read(numbered, size)
        except NoModelCall:
            return Tape(RunInfo("", "", 0, captures_outside=True))
        for value in sorted({value for use in uses for value in use.hidden}):
            masker.learn(FOUND + "filtered", value)
        info = tape.info
        if in_teardown:
            late = len(tape.model_steps) - len(self.make(calls[:-in_teardown]).model_steps)
            info = structs.replace(info, teardown=late)
        return Tape(info, [*map(Decoder(ParseCache()).record, record_lines(tape.records, masker))])


def write(tape: Tape, path: str) -> None:
    name = Path(path).stem.lstrip("-@. ").strip() or "test"
    write_stable_tape(Tape(structs.replace(tape.info, run=name), tape.records), None, Path(path))
