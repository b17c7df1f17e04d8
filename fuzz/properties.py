"""What holds for every tape that was accepted, wherever it came from."""

from playhead.compare.run_diff import Comparison
from playhead.model.tape import Tape
from playhead.model.values import encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.replaying.events import Serve
from playhead.replaying.machine import Replay
from playhead.store.whole_runs import WholeRun
from playhead.tape_files.files import compact_lines, parse_tape, tape_lines
from playhead.views.diffs import diff_view
from playhead.views.runs import tape_view
from playhead.views.steps import step_views


def check_usable(tape, masker=None):
    """It can be stored, exported, read back, shown, compared and replayed."""
    encode(WholeRun(tape, masker).digest.columns()["summary"])
    lines = list(compact_lines(tape, masker))
    assert all(line.count(b"\n") == 1 for line in lines)
    again = parse_tape(b"".join(lines), "exported", ParseCache())
    assert len(again.steps) == len(tape.steps) or masker
    twin = parse_tape(b"".join(tape_lines(again)), "exported twice", ParseCache())
    assert list(compact_lines(twin)) == list(compact_lines(again))
    assert list(tape_lines(twin)) == list(tape_lines(again))
    encode(tape_view(again, list(step_views(again, again.steps))))
    assert diff_view(Comparison(again, twin)).first_divergence is None
    encode(diff_view(Comparison(again, Tape(again.info, again.records[1:]))))
    for step in again.model_steps[:1]:
        decision = Replay(twin).decide(step.request)
        assert isinstance(decision, Serve) or decision.kind == "answer_unreadable", decision


def is_json(data):
    try:
        parse(data)
    except ValueError:
        return False
    return True
