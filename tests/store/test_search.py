import json

import pytest

import playhead
from playhead.store.search import words_of
from tests.importers.files import cassette, imported, interaction
from tests.support.bedrock import frame
from tests.support.provider import Reply
from tests.support.wire import assistant, chat, command, everything_stored, record, says, send


def found(word):
    return [run["run"] for run in command("runs", word, "--json").json["runs"]]


@pytest.mark.parametrize("other_word", ["", "é"])
def test_words_are_the_same_in_ascii_and_in_other_text(other_word):
    text = f"Get_Order(id=42)\x1fISN'T\t{'x' * 40}-y {other_word}"
    words = ["42", "get", "id", "isn", "order", "t", "x" * 32, "y", *other_word]
    assert words_of([text, "x" * 33]) == words


def test_a_question_that_was_sent_twice_is_found(upstream):
    upstream.script(Reply(b"{}", status=429), says("a"))
    record(chat("zebra"), chat("zebra"))
    assert len(command("show", "--json").json["steps"]) == 1
    assert found("zebra") == ["run"]


def test_a_word_after_a_million_backslashes_is_found(upstream):
    upstream.script(says("a"))
    record(chat("\\" * 1_000_000 + " an\\nzebra"))
    assert found("zebra") == ["run"]


def test_the_questions_of_a_fork_to_another_model_are_found(upstream):
    questions = chat("zebra"), chat("zebra", assistant("a"), "okapi")
    upstream.standing_reply = says("a")
    record(*questions)
    with playhead.fork("run", at=0, model="gpt-4o-mini", name="fork"):
        for question in questions:
            send(question)
    assert found("zebra") == found("okapi") == ["fork", "run"]


def test_a_secret_in_an_imported_binary_stream_is_not_among_the_words(tmp_path, monkeypatch):
    secret = "q7zk29xw41mv83np56rt"
    monkeypatch.setenv("SHOP_API_KEY", secret)
    delta = {"contentBlockIndex": 0, "delta": {"text": f"The zebra is {secret}."}}
    call = interaction(
        json.dumps({"messages": [{"role": "user", "content": [{"text": "q"}]}]}).encode(),
        frame("messageStart", {"role": "assistant"})
        + frame("contentBlockDelta", delta)
        + frame("messageStop", {"stopReason": "end_turn"}),
        url="https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse-stream",
        got={"content-type": "application/vnd.amazon.eventstream"},
    )
    imported(cassette(tmp_path / "run.yaml", call))
    assert found("zebra") == ["run"]
    assert found(secret) == []
    assert secret.encode() not in everything_stored()
