"""What a reader at a terminal, or a coding agent, is shown first."""

import contextlib

import playhead
from tests.cli.test_mcp_serve import with_client
from tests.support.talk import Chat
from tests.support.wire import chat, command, send


def test_a_request_shows_its_tool_result_without_escapes(steady):
    with playhead.record("run"):
        Chat().run(lambda city: r'{"at": "caf\u00e9"}')
    assert '"at": "café"' in command("show", "run", "--step", 2).out.partition("\nanswer")[0]


def test_the_first_page_of_a_run_says_what_ended_it(steady):
    with contextlib.suppress(KeyError), playhead.record("run"):
        send(chat("Go."))
        raise KeyError

    async def walk(client, call):
        assert "The run failed after step 0" in (await call("show_run", run="run")).splitlines()[2]

    with_client(walk)
