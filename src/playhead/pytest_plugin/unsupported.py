"""Under an old pytest the plugin does one thing: it keeps a marked test from going live."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("tape"):
        pytest.fail(
            "Tape tests need pytest 7.4 and pluggy 1.2, or later. Upgrade them with"
            " `pip install -U pytest pluggy`.",
            pytrace=False,
        )
