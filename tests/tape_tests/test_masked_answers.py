"""A test whose agent is given a marker in place of a secret."""

from tests.support.wire import chat


def test_pytest_warns_of_a_marker_in_an_answer(project):
    project.sends({"a": [chat("Say [playhead-secret:MY_TOKEN]")]})
    project.pytest("--tape=new")

    ran = project.pytest()

    assert (ran.status, "given a marker" in ran.out) == (0, True)
