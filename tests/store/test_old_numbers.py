"""Steps are derived on reading, yet a run that an earlier release stored keeps its numbers."""

import json
import re

import pytest

import playhead
from tests.support.spans import traces, weather_trace
from tests.support.talk import Chat, calls
from tests.support.tapes import exported_1
from tests.support.wire import command, steps


def traced(steady, tmp_path):
    spans = json.dumps(traces(*weather_trace("run")))
    # Only the model's calls have the name in a nested text.
    (tmp_path / "spans.json").write_text(spans.replace('\\"get_weather', '\\"sky-get_weather'))
    assert command("import", str(tmp_path / "spans.json")).status == 0


def marked(steady, tmp_path):
    @playhead.tool
    def get_weather(city):
        return "rain"

    asking = calls("Paris")
    asking.body = asking.body.replace(b"get_weather", b"sky-get_weather")
    steady.script(asking)
    with playhead.record("run"):
        Chat().run(get_weather)


@pytest.mark.parametrize("make", [traced, marked])
def test_a_tool_that_was_offered_under_a_longer_name_stays_a_step_apart(make, steady, tmp_path):
    def tools(run):
        return [step["tool"] for step in steps(run) if step["kind"] == "tool"]

    make(steady, tmp_path)
    assert tools("run") == ["sky-get_weather"]
    old = tmp_path / "old.jsonl"
    old.write_text(re.sub(r',"(captures|misses)_outside":true', "", exported_1()))
    assert tools(str(old)) == ["sky-get_weather", "get_weather"]
