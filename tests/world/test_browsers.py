"""A browser, and any other program that takes the proxy's address but not its credentials."""

import os
import shlex
import subprocess
import sys

import pytest

import playhead
from playhead.workspace.namespaces import may_seal
from tests.faults.outside import proxied
from tests.support.needs import chromium, need
from tests.support.shop import Shop

pytestmark = pytest.mark.usefixtures("upstream")

RECORD, REPLAY = ("record", "--name", "run"), ("replay", "run")
CURL = 'curl -s --proxy "${HTTPS_PROXY##*@}"'


@pytest.fixture
def plain(tmp_path):
    with Shop(tmp_path, tls=False) as plain:
        yield plain


def shell(line):
    """As a tool."""
    return f"__import__('subprocess').getoutput({line!r})"


def browser(url):
    options = "--headless", "--no-sandbox", "--ignore-certificate-errors", "--dump-dom"
    return [chromium(), *options, url]


def browse(url):
    return shell(f"{shlex.join(browser(url))} 2>/dev/null")


@pytest.mark.whole
@pytest.mark.parametrize("options", [(), ("--seal",)], ids=["open", "sealed"])
def test_a_program_that_drops_the_credentials_is_recorded(agent, shop, options):
    need(not options or may_seal(os.environ), "needs a network namespace")
    tool = shell(f"{CURL} -d 5 {shop.url}/refund")
    assert '"number": 1' in agent(*RECORD, tool=tool).stdout
    replayed = agent(*REPLAY, *options, tool=tool)
    assert (replayed.returncode, '"number": 1' in replayed.stdout) == (0, True), replayed.stderr
    assert len(shop.visits) == 1


def test_a_browser_that_a_block_starts_is_recorded(plain):
    def page():
        return subprocess.run(browser(f"{plain.url}/home"), capture_output=True, timeout=60).stdout

    with playhead.record("run"):
        recorded = page()
    visits = len(plain.visits)
    with playhead.replay("run"):
        assert page() == recorded
    assert (b'"number": 1' in recorded, len(plain.visits)) == (True, visits)


@pytest.mark.whole
@pytest.mark.parametrize("options", [(), ("--seal",)], ids=["open", "sealed"])
def test_a_browser_that_nothing_else_ties_to_the_agent_is_served(agent, plain, options):
    need(not options or may_seal(os.environ), "needs a network namespace")
    # Its parent is gone, and it overwrites its own variables.
    tool = shell(f"({shlex.join(browser(plain.url))} 2>/dev/null & sleep 0.1) | cat")
    assert '"number": 1' in agent(*RECORD, tool=tool).stdout
    assert agent(*REPLAY, *options, tool=tool).returncode == 0


@pytest.mark.whole
def test_a_browser_that_distrusts_the_proxy_is_tunnelled_and_then_refused(agent, shop):
    tool = browse(f"{shop.url}/home")
    recorded = agent(*RECORD, tool=tool)
    assert '"path": "/home"' in recorded.stdout
    assert f"the calls to {shop.host} were not recorded" in recorded.stderr
    shop.visits.clear()
    refused = agent(*REPLAY, tool=tool)
    assert (refused.returncode, shop.visits) == (3, [])
    assert f"--bypass {shop.host}" in refused.stderr
    bypassed = agent(*REPLAY, "--bypass", shop.host, "--results", "recorded", tool=tool)
    assert (bypassed.returncode, '"path": "/home"' in bypassed.stdout) == (0, True)


PLAYWRIGHT = """
import sys
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=sys.argv[1]).new_page()
    page.goto(sys.argv[2])
    print(page.evaluate("fetch('/refund', {method: 'POST'}).then(answer => answer.text())"))
"""


@pytest.mark.whole
def test_the_pages_of_playwright_are_recorded_over_https(agent, shop):
    tool = shell(shlex.join([sys.executable, "-c", PLAYWRIGHT, chromium(), shop.url]))
    assert '"path": "/refund"' in agent(*RECORD, tool=tool).stdout
    shop.visits.clear()
    replayed = agent(*REPLAY, tool=tool)
    assert (replayed.returncode, shop.visits) == (0, []), replayed.stderr


@pytest.mark.whole
def test_a_browsers_own_calls_fail_no_replay(agent, plain):
    agent(*RECORD, tool="1")
    own = "-A Mozilla/5.0 -H 'sec-fetch-site: none' -H 'sec-fetch-mode: no-cors'"
    replayed = agent(*REPLAY, tool=shell(f"{CURL} {own} {plain.url}/update") + " and 1")
    assert (replayed.returncode, plain.visits) == (0, [])
    assert "refused" not in replayed.stderr


@pytest.mark.whole
def test_a_stranger_is_named_and_fails_no_run(shop, plain):
    with proxied(shop, *RECORD) as agent:
        address = f"127.0.0.1:{agent.proxy.port}"
        curl = ["curl", "-si", "--noproxy", "", "--proxy", address, plain.url]
        assert b" 407 " in subprocess.run(curl, capture_output=True).stdout
        assert "by curl were not recorded" in agent.finish()
    assert (agent.status, plain.visits) == (0, [])


@pytest.mark.whole
def test_a_407_to_an_older_process_fails_the_block(plain):
    line = f'read address; curl -si --noproxy "" --proxy "$address" {plain.url}'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    older = subprocess.Popen(["sh", "-c", line], **pipes)
    with older, pytest.raises(playhead.PlayheadError, match="407"), playhead.record("run"):
        older.communicate(subprocess.check_output(["sh", "-c", 'echo "$NO_PROXY"']))
    assert plain.visits == []
