"""A model whose name has its maker's before it, as routers write it."""

import pytest

import playhead
from playhead.providers.model_rules import rules_of
from tests.support.talk import Chat
from tests.support.wire import chat, record, says, send

pytestmark = pytest.mark.filterwarnings("ignore:dropped from")


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("openai/gpt-5", "gpt-5"),
        ("azure/o3", "o3"),
        ("openrouter/anthropic/claude-opus-4.7", "claude-opus-4-7"),
        ("vertex_ai/gemini-2.5-pro", "gemini-2.5-pro"),
        ("openai/gpt-4o:online", "gpt-4o"),
    ],
)
def test_it_has_the_models_rules(name, model):
    assert rules_of(name) == rules_of(model) is not None


@pytest.mark.parametrize("name", ["openai/gpt-oss-120b", "someone/o1-like", "team/gpt-5-distilled"])
def test_a_namesake_has_none(name):
    assert rules_of(name) is None


def test_a_fork_is_fitted_and_stays_on_its_api(upstream):
    upstream.script(says("Old."), says("New."))
    asked = chat("q", model="openai/gpt-4o", temperature=0, tools=[Chat.TOOL])
    record(asked)

    with playhead.fork("run", at=0, model="openai/gpt-6-sol"):
        assert send(asked).text == "New."

    old, new = upstream.requests
    assert (new.path, new.json["model"]) == (old.path, "openai/gpt-6-sol")
    assert "temperature" not in new.json
