"""Input that once took quadratic time. At these sizes that would be minutes, not a second."""

import json

import pytest

from playhead.compare.volatile import Volatile
from playhead.model.encodings import decompress
from playhead.model.errors import TooLarge
from playhead.model.records import Response
from playhead.providers.gemini import GEMINI
from playhead.providers.openai import CHAT
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.translation import Target, translate
from playhead.secrets.masker import Masker
from playhead.server.bodies import check_depth
from playhead.store.search import words_of
from playhead.tape_files.files import parse_tape
from tests.limits.inputs import ANSWER, MIB, line, tape
from tests.support.wire import chat, user

pytestmark = pytest.mark.timeout(30)

SECRET = "/made-up+Secret0123456789abcdef="


def read(body):
    return RequestReader(ParseCache()).read(
        "openai", "POST", "/chat/completions", json.dumps(body).encode()
    )


def test_a_path_that_never_ends():
    assert Volatile(["path"]).find("/@" * 50_000) == []


def test_backslashes_before_a_secret():
    text = "\\" * 500_000 + " " + SECRET
    masked = Masker({"KEY": SECRET}).mask_json(json.dumps(text).encode())
    assert json.loads(masked) == text.replace(SECRET, "[playhead-secret:KEY:d5517387]")


def test_an_event_of_many_indexes():
    body = b"data: [%b]\n\n" % (b'{"index":1234567890,"text":"a"},' * 50_000)
    assert Masker({"KEY": SECRET}).mask_stream(body) == body


def test_a_data_url_with_no_data():
    image = {"type": "image_url", "image_url": {"url": "data:" + "a" * MIB}}
    asked = read(chat(user([image, {"type": "text", "text": "q"}])))
    assert translate(asked, Target(GEMINI, "m")).lost == ["a file that the first provider holds"]


def test_a_stream_of_many_tool_calls():
    calls = [{"index": number, "function": {"name": "f"}} for number in range(50_000)]
    body = json.dumps([{"choices": [{"delta": {"tool_calls": calls}}]}]).encode()
    assert len(CHAT.read_answer(Response(200, {}, body)).message.calls) == 50_000


@pytest.mark.parametrize(("parallel", "steps"), [(1000, 1000), (1030, 1036)])
def test_a_retry_looks_among_a_bounded_number_of_failures(parallel, steps):
    failed = [line(n, b'"messages":[{}]', b'"response":{"status":500}') for n in range(parallel)]
    retries = [
        line(n, b'"messages":[{}]', b'"retry":true,' + ANSWER)
        for n in range(parallel, 2 * parallel)
    ]
    overlapping = [each.replace(b"[0,0]", b"[0,9]") for each in failed + retries]
    assert len(parse_tape(tape(overlapping), "tape", ParseCache()).steps) == steps


def test_encodings_do_not_stack_without_end():
    with pytest.raises(ValueError, match="more than 3 encodings"):
        decompress(b"", "gzip," * 4, MIB)


def test_no_word_is_cut_where_a_long_text_is():
    assert words_of([" " * 999_997 + "boundary after"]) == ["after", "boundary"]


@pytest.mark.parametrize("shift", range(6))
def test_depth_is_measured_across_the_pieces_of_a_body(shift):
    body = b'["%b\\\\\\"[[[\\\\",[[]]]' % (b"a" * (MIB - 2 - shift))
    check_depth(body, 3)
    with pytest.raises(TooLarge):
        check_depth(body, 2)
