"""Cassettes nest and tapes do not."""

from pathlib import Path

from tests.migrating.test_migrate import migrate  # noqa: F401

TESTS = """
import vcr

def test_nested():
    with vcr.use_cassette("cassettes/outer.yaml"):
        assert ask("before")
        with vcr.use_cassette("cassettes/inner.yaml"):
            assert ask("between")
        assert ask("after")

def test_apart():
    with vcr.use_cassette("cassettes/apart.yaml"):
        assert ask("apart")
"""


def test_those_of_an_unmarked_test_become_one_tape(project, migrate, steady):  # noqa: F811
    project.write("test_a.py", TESTS)
    assert project.pytest().status == 0

    status, out = migrate()

    assert status == 0, out
    assert "moved 2 tests: 2 pass with tapes" in out
    source = Path("test_a.py").read_text()
    assert "@pytest.mark.tape\ndef test_nested" in source
    assert source.count("playhead.replay(") == 1
