from tests.docs.cli_reference import PAGE, page


def test_the_reference_says_what_the_help_says():
    assert PAGE.read_text() == page(), "docs/cli.md is stale: run `make docs`"
