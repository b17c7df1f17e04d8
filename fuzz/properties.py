"""What holds for every tape that was accepted, wherever it came from."""

from playhead.core.diff import Comparison
from playhead.core.outcomes import Serve
from playhead.core.replay import Replay
from playhead.core.tape import Tape
from playhead.core.values import encode, parse
from playhead.dialects.pool import Pool
from playhead.services import views
from playhead.store.tape_file import parse_tape, tape_lines
from playhead.store.whole_runs import WholeRun


def check_usable(tape, masker=None):
    """It can be stored, exported, read back, shown, compared and replayed."""
    encode(WholeRun(tape, masker).digest.columns()["summary"])
    lines = list(tape_lines(tape, masker))
    assert all(line.count(b"\n") == 1 for line in lines)
    again = parse_tape(lines, "exported", Pool())
    assert len(again.steps) == len(tape.steps) or masker
    twin = parse_tape(tape_lines(again), "exported twice", Pool())
    assert list(tape_lines(twin)) == list(tape_lines(again))
    encode(views.tape_view(again, list(views.step_views(again, again.steps))))
    assert views.diff_view(Comparison(again, twin)).first_divergence is None
    encode(views.diff_view(Comparison(again, Tape(again.info, again.records[1:]))))
    for step in again.model_steps[:1]:
        decision = Replay(twin).decide(step.request, retry=False)
        assert isinstance(decision, Serve) or decision.kind == "answer_unreadable", decision


def is_json(data):
    try:
        parse(data)
    except ValueError:
        return False
    return True
