"""An agent with a workspace and no profile replays on another day."""

from tests.workspace.conftest import CODER
from tests.workspace.test_workspace import record


def asking(today, due):
    return [*CODER, ".", f"--task=Today's date is {today}. Set the due date to {due}."]


def test_only_the_date_that_is_called_todays_may_differ(run):
    record(run, [], agent=asking("Friday, January 1, 2027", "2027-02-01"))
    tomorrow = "Saturday, January 2, 2027"
    replay = run("replay", "fix", agent=asking(tomorrow, "2027-02-01"))
    assert replay.returncode == 0, replay.stderr
    refused = run("test", "fix", agent=asking(tomorrow, "2027-03-01"))
    assert refused.returncode
    assert 'volatile = ["date"]' in " ".join(refused.stdout.split())
