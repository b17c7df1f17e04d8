"""What a run says of itself, alike in the terminal, the API and the console."""

import json
import re
from base64 import b64encode
from contextlib import closing
from urllib.parse import quote

import pytest
from msgspec import structs

from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.runs import Runs
from tests.server.console.visitor import Visitor, text_of
from tests.support.exchange import json_reply
from tests.support.wire import (
    MESSAGES,
    assistant,
    chat,
    command,
    delta,
    record,
    says,
    store_file,
    streams,
    user,
)


def calls(name, id="1"):
    return [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}]


def after_tool(result):
    reply = {"role": "tool", "tool_call_id": "1", "content": result}
    return chat("Go.", assistant(None) | {"tool_calls": calls("look")}, reply)


def serve(local, name, change=list, **info):
    """Puts a run of the local store on the server."""
    with closing(Runs(Database(str(store_file().parent), create=False))) as runs:
        tape = runs.load(name, ParseCache())
    with closing(Runs(Database(local.server.store, create=False), local.project)) as runs:
        runs.add(Tape(structs.replace(tape.info, **info), change(tape.records)))


@pytest.fixture
def on_server(local, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setenv("PLAYHEAD_URL", local.server.url)
            patch.setenv("PLAYHEAD_API_KEY", local.key)
            return command(*arguments).out

    return run


def opens_at(page):
    return int(re.search(rb'data-selected="(\d+)"', page.body)[1])


def test_search_finds_words_behind_escapes_in_documents_and_from_hosted_tools(upstream, local):
    inner = json.dumps({"body": "one\nNested"})
    result = json.dumps({"log": "open\nPermissionError\tcafé 日本語", "inner": inner})
    cited = [{"type": "url_citation", "url_citation": {"title": "Glaciers"}}]
    upstream.script(says(None, tool_calls=calls("look")), says("Seen.", annotations=cited))
    record(chat("Go."), after_tool(result), name="escapes")
    upstream.script(says(None, tool_calls=calls("look")), says("Seen."))
    loose = 'C:\\new \x1b[31mReddened re\u0301sume\u0301 {"cut": "a\\nTruncated \\u00fcber'
    record(chat("Go."), after_tool(loose), name="loose")
    encoded = b64encode(b"Quarterly figures").decode()
    sources = [
        {"type": "text", "media_type": "text/plain", "data": "First\nIndemnity"},
        {"type": "base64", "media_type": "text/plain", "data": encoded},
    ]
    found = {"type": "web_search_result", "title": "Volcanoes", "encrypted_content": "Ab/" * 99}
    hosted = {"type": "web_search_tool_result", "tool_use_id": "1", "content": [found]}
    upstream.script(json_reply({"type": "message", "role": "assistant", "content": [hosted]}))
    documents = user([{"type": "document", "source": each} for each in sources])
    record(chat(documents, max_tokens=9), name="papers", path=MESSAGES)

    expected = {
        "escapes": (1, ["permissionerror", "CAFÉ", "日本語", "nested", "glaciers"]),
        "loose": (1, ["new", "reddened", "résumé", "truncated", "über"]),
        "papers": (0, ["indemnity", "quarterly", "volcanoes"]),
    }
    visitor = Visitor.of(local)
    for name, (step, words) in expected.items():
        serve(local, name)
        for word in words:
            assert [each["run"] for each in command("runs", word, "--json").json["runs"]] == [name]
            assert local.names(f"q={quote(word)}") == [name]
            assert len(visitor.get(f"/runs/{name}/search?q={quote(word)}").json) == 1
        assert opens_at(visitor.get(f"/runs/{name}?q={quote(words[0])}")) == step
    assert local.names("q=npermissionerror") == []
    for shown in (
        text_of(visitor.get("/runs/escapes/steps/1")),
        command("show", "escapes", "--step", 1).out,
    ):
        assert "café 日本語" in shown
        assert "\\n" not in shown
    assert "Quarterly figures" in text_of(visitor.get("/runs/papers"))


@pytest.mark.parametrize(
    ("last", "step", "text"),
    [
        (json_reply({"error": {"message": "No."}}, 400), 3, "the call failed with HTTP 400 (No.)."),
        (streams(delta("Half"), drop=True), 3, "the provider hung up before the end"),
        (says(None, tool_calls=calls("pay", "2")), 4, "no result of pay came back."),
        (says("Done."), 3, "The run failed after step 3, which had no error."),
    ],
)
def test_a_failed_run_opens_on_what_ended_it(upstream, local, on_server, last, step, text):
    recovered = json_reply({"error": {"message": "Too long."}}, 400)
    upstream.script(recovered, says(None, tool_calls=calls("look")), last)
    record(chat("Long."), chat("Go."), after_tool("ok") | {"stream": last.drop})
    output = "Traceback:\n\x1b[31mKeyError\x1b[0m: <city>\n"
    serve(local, "run", outcome="failure", exit_code=7, error_output=output)
    page = Visitor.of(local).get("/runs/run")
    assert opens_at(page) == step
    ending = local.get("/v1/tapes/run")["ending"]
    assert (ending["step"], ending["exit_code"]) == (step, 7)
    for shown in text_of(page), " ".join(on_server("show", "run").split()):
        assert text in shown
        assert "The agent exited with status 7." in shown
        assert "KeyError: <city>" in shown
    assert local.names("q=keyerror") == ["run"]


@pytest.mark.parametrize(
    ("finish", "reason", "text"),
    [
        ("length", "token_limit", "cut off at the token limit"),
        ("content_filter", "filtered", "refused or filtered"),
    ],
)
def test_the_stop_reason_stands_beside_the_answer(upstream, local, finish, reason, text):
    choice = {"message": assistant(""), "finish_reason": finish}
    upstream.script(json_reply({"model": "gpt-4o", "choices": [choice]}))
    record(chat("Go."))
    serve(local, "run")
    assert local.steps("run", "stop_reason") == [(reason,)]
    page = text_of(Visitor.of(local).get("/runs/run"))
    for shown in page, command("show", "run").out, command("show", "run", "--step", 0).out:
        assert reason.replace("_", " ") in shown
    assert text in page
