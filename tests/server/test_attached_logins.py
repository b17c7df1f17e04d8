"""A server sees every credential as a marker, so an attached agent's own machine judges them."""

import pytest

from tests.server.test_attached import agent, client, run  # noqa: F401
from tests.world.conftest import shop  # noqa: F401

# ruff: noqa: F811


@pytest.mark.whole
def test_an_attached_fork_needs_its_login_and_matches_quick_markers(client, cli, shop, model):
    users = [{"password": f"zq7-Pass-{n}"} for n in range(37)]
    shop.routes["/users"] = lambda handler: handler.reply(users)
    many = "[{'password': f'zq7-Other-{n}'} for n in range(6)]"
    before = f"call('/users') and call('/add', {{'users': {many}}}) and call('/login', {{}}) and 1"
    command = agent("call('/me')", before)
    assert cli("record", "--name", "run", "--", *command).returncode == 0

    def visits_of_fork(**options):
        shop.visits.clear()
        made = client.create_replay("run", live_after=0, live=True)
        run(command, client.environment(made, **options))
        assert "playhead-" not in str(shop.visits)
        outside = client.replay_status(made.id).outside
        assert (outside.served, outside.live, len(outside.denied)) == (3, len(options), not options)
        return [visit.path for visit in shop.visits]

    assert visits_of_fork() == []
    assert visits_of_fork(allow_writes="all") == ["/login", "/me"]
