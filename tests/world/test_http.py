"""Outside calls over HTTP and HTTPS, through the proxy."""

import pytest

from tests.faults.support import slow
from tests.support.shop import Shop

REFUND = "call('/order?id=7') + call('/refund', {'order': 7, 'cents': 500})"


def settings(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(f"[tool.playhead]\n{text}\n")


def recorded(agent, shop, tool=REFUND, **options):
    run = agent("record", "--name", "run", tool=tool, **options)
    assert run.returncode == 0, run.stderr
    shop.visits.clear()
    return run


@pytest.mark.parametrize(
    "tool",
    [
        REFUND,
        slow("[call('/status') for _ in range(3)]"),
        slow("call('/order', method='HEAD') + call('/order', method='DELETE')"),
        slow("len(call('/download?size=300000'))"),
        slow("call('/upload', bytes(range(256)), headers={'content-type': 'image/png'})"),
        slow("call('/login', {'password': 'made-up-password'}).count('link')"),
    ],
)
def test_a_replay_reaches_nothing(agent, shop, upstream, tool):
    recording = recorded(agent, shop, tool)
    upstream.stop()
    replay = agent("replay", "run", tool=tool)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert shop.visits == []


def test_calls_with_a_masked_key_get_their_own_answers_in_any_order(agent, shop):
    order = "call(f'/order?id={n}&api_key=made-up-Key0123456789')"
    recording = recorded(agent, shop, f"[[{order}, {order}] for n in range(8)]")
    # A read that is made once more gets its last answer again.
    backwards = f"[[{order}, {order}] for n in range(8)[::-1]][::-1]"
    tool = f"(lambda got: got * all({order} == got[n][1] for n in (5, 0, 7)))({backwards})"
    replay = agent("replay", "run", tool=tool)
    assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
    assert shop.visits == []


@pytest.mark.whole
def test_plain_http_and_a_host_that_was_down(agent, shop, tmp_path):
    with Shop(tmp_path, tls=False) as down:
        pass
    with Shop(tmp_path, tls=False) as plain:
        tool = f"call('{plain.url}/refund', b'1') + call('{down.url}/order')"
        recording = recorded(agent, shop, tool)
        replay = agent("replay", "run", tool=tool)
        assert (replay.returncode, replay.stdout) == (0, recording.stdout), replay.stderr
        assert len(plain.visits) == 1


@pytest.mark.parametrize(
    ("tool", "told"),
    [
        (REFUND.replace("500", "900"), "differs at body.cents"),
        pytest.param(
            REFUND.replace("id=7", "id=8"), "differs at query.id", marks=pytest.mark.whole
        ),
        pytest.param(
            f"({REFUND}, call('/refund', {{'order': 7, 'cents': 500}}))[0]",
            "more often",
            marks=pytest.mark.whole,
        ),
        pytest.param(
            f"({REFUND}, call('/other'))[0]", "the tape does not have: GET", marks=pytest.mark.whole
        ),
    ],
)
def test_a_tool_that_does_something_else_diverges(agent, shop, tool, told):
    recorded(agent, shop)
    replay = agent("replay", "run", tool=tool)
    assert replay.returncode == 3
    assert "step 1 of run made an outside call" in replay.stderr
    assert told in " ".join(replay.stderr.split())
    assert shop.visits == []


@pytest.mark.whole
def test_a_recorded_write_is_owed_and_a_read_is_not(agent, shop):
    recorded(agent, shop, f"{REFUND} and 'done'")
    replay = agent("replay", "run", tool="call('/order?id=7') and 'done'")
    assert replay.returncode == 3
    assert f"never made its recorded write: POST {shop.url}/refund" in replay.stderr
    only_write = "call('/refund', {'cents': 500, 'order': 7}) and 'done'"
    assert agent("replay", "run", tool=only_write).returncode == 0


@pytest.mark.whole
def test_a_refused_call_outside_any_tool_is_only_reported(agent, shop):
    recorded(agent, shop)
    replay = agent("replay", "run", tool=REFUND, before="call('/updates')")
    assert replay.returncode == 0, replay.stderr
    assert "It was not sent" in replay.stdout
    assert f"refused GET {shop.url}/updates" in replay.stderr
    assert shop.visits == []


@pytest.mark.whole
def test_a_fork_that_edits_a_refund_does_not_issue_it(agent, shop):
    recorded(agent, shop)
    fork = agent("fork", "run", "--at", "1", "--tool-result", '"declined"', tool=REFUND)
    assert fork.returncode == 0, fork.stderr
    assert "The weather: declined" in fork.stdout
    assert shop.visits == []


def test_past_the_cut_reads_are_live_and_writes_are_not(agent, shop, tmp_path):
    recording = recorded(agent, shop)
    tool = f"{REFUND} + call('/refund', {{'order': 8}})"
    fork = agent("fork", "run", "--at", "0", "--name", "fork", tool=tool)
    assert fork.returncode == 0, fork.stderr
    assert [visit.path for visit in shop.visits] == ["/order?id=7"]
    assert '"/refund", "number": 2' in recording.stdout
    assert '"/refund", "number": 2' in fork.stdout
    assert f"withheld POST {shop.url}/refund" in fork.stderr
    assert f"--allow-writes {shop.host}" in " ".join(fork.stderr.split())
    again = agent("replay", "fork", tool=tool)
    assert (again.returncode, again.stdout) == (0, fork.stdout), again.stderr

    settings(tmp_path, f"allow-writes = ['{shop.host}']")
    assert agent("fork", "run", "--at", "2", tool=REFUND).returncode == 0
    assert shop.writes == []
    assert agent("fork", "run", "--at", "0", tool=tool).returncode == 0
    assert len(shop.writes) == 2


@pytest.mark.parametrize(
    ("request_", "is_read"),
    [
        ("'/graphql', {'query': '{ orders { id } }'}", True),
        ("'/api', {'query': 'query Orders { orders { id } }'}", True),
        ("'/orders/_search', {'size': 1}", True),
        ("'/graphql', {'query': 'query A { id } mutation B { refund }'}", False),
        ("'/graphql', {'query': '#' * 80 + chr(10) + 'query { id }'}", True),
        ("'/graphql', {'query': '#' * 80 + chr(10) + 'mutation { refund }'}", False),
        ("'/sql', {'query': 'DELETE FROM orders'}", False),
        ("'/delete', {'query': '{}'}", False),
    ],
)
@pytest.mark.whole
def test_a_post_that_only_reads_goes_live(agent, shop, request_, is_read):
    recorded(agent, shop, "1")
    assert agent("fork", "run", "--at", "0", tool=f"call({request_})").returncode == 0
    assert len(shop.visits) == is_read


@pytest.mark.whole
def test_volatile_values_are_renamed(agent, shop):
    tool = "call('/refund', {'key': str(__import__('uuid').uuid4())})"
    recorded(agent, shop, tool)
    assert "--volatile uuid" in agent("replay", "run", tool=tool).stderr
    assert agent("replay", "run", "--volatile", "uuid", tool=tool).returncode == 0


@pytest.mark.whole
def test_what_is_left_alone(agent, shop, tmp_path):
    settings(tmp_path, f"bypass = ['{shop.host}']")
    with Shop(tmp_path, tls=False, address="127.0.0.1") as own:
        tool = f"call('/refund', b'1') and call('{own.url}/reset', b'2') and 'done'"
        recorded(agent, shop, tool)
        assert agent("replay", "run", tool=tool).returncode == 0
        assert [visit.body for visit in own.visits] == [b"2", b"2"]
    assert len(shop.writes) == 1


@pytest.mark.whole
def test_telemetry_is_sent_but_not_stored_and_then_only_acknowledged(agent, shop, cli):
    tool = "call('/v1/traces', b'spans') and 'done'"
    assert agent("record", "--name", "run", tool=tool).returncode == 0
    replay = agent("replay", "run", tool=tool)
    assert (replay.returncode, len(shop.visits)) == (0, 1)
    assert "refused" not in replay.stderr
    assert "/v1/traces" not in cli("show", "run", "--json").stdout


def test_a_second_client_with_its_own_url_and_key_is_a_step(agent, shop, cli):
    shop.routes["/v1/chat/completions"] = lambda handler: handler.reply(
        {"choices": [{"message": {"role": "assistant", "content": "A second opinion."}}]}
    )
    ask = "call('/v1/chat/completions', {'messages': [{'role': 'user', 'content': %r}]})"
    recording = recorded(agent, shop, "1", before=ask % "Why?")
    assert agent("replay", "run", tool="1", before=ask % "Why?").stdout == recording.stdout
    assert agent("replay", "run", tool="1", before=ask % "How?").returncode == 3
    assert shop.visits == []
