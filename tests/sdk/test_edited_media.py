"""An edit of a tool result's text keeps the images whose lines it leaves in place."""

import pytest

import playhead
from tests.support.talk import Anthropic, Chat, Responses

LINE = "[media: image/png, 22 bytes]"


def blocks(dialect, text, data):
    url = f"data:image/png;base64,{data}"
    source = {"type": "base64", "media_type": "image/png", "data": data}
    return {
        Anthropic: [{"type": "text", "text": text}, {"type": "image", "source": source}],
        Chat: [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}],
        Responses: [
            {"type": "input_text", "text": text},
            {"type": "input_image", "image_url": url},
        ],
    }[dialect]


def sent_in_a_fork(provider, dialect, edit, live_image):
    with playhead.record("parent"):
        dialect().run(lambda city: blocks(dialect, "rain", "AAAAAAAA"))
    with playhead.fork("parent", at=1, tool_result=edit):
        dialect().run(lambda city: blocks(dialect, "rain", live_image))
    body = provider.requests[-1].json
    last = (body.get("messages") or body["input"])[-1]
    return (
        last["content"][0]["content"]
        if dialect is Anthropic
        else last.get("content") or last["output"]
    )


@pytest.mark.parametrize("dialect", [Anthropic, Chat, Responses])
@pytest.mark.parametrize("live_image", ["AAAAAAAA", "BBBBBBBB", "CCCC" * 9])
def test_the_model_gets_the_recorded_image(steady, dialect, live_image):
    sent = sent_in_a_fork(steady, dialect, f"sun\n{LINE}", live_image)
    assert sent == blocks(dialect, "sun", "AAAAAAAA")


def test_an_image_goes_with_its_line(steady):
    assert sent_in_a_fork(steady, Anthropic, "sun", "AAAAAAAA") == "sun"
