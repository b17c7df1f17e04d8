import sys
from pathlib import Path

import pytest

from tests.support.shop import Shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path) as shop:
        for name, value in shop.env.items():
            monkeypatch.setenv(name, value)
        yield shop


@pytest.fixture
def agent(cli, upstream, shop):
    """Runs `playhead ARGUMENTS -- shop_agent.py`, whose one tool is the Python code in `tool`."""

    def run(*arguments, tool, before="", env=None):
        script = Path(__file__).with_name("shop_agent.py")
        return cli(*arguments, "--", sys.executable, script, tool, before, env=env)

    return run
