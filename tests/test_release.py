"""What is committed, installed as a user would install it. Run with `make test-release`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import chromium

pytestmark = [pytest.mark.release, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
TEST = """
import pytest
from agent import run_agent

@pytest.mark.tape
def test_agent():
    run_agent()
"""


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    run("git", "clone", "-q", ROOT, folder / "clone")
    # With no flag, the wheel is built from the source distribution, which is thus checked too.
    run(UV, "build", "-q", folder / "clone", "-o", folder)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{(folder / 'clone').as_uri()}"}


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_the_plugin_and_the_console_work(sources, source, python, tmp_path, upstream):
    program = chromium()
    run(UV, "venv", "-q", "--python", python, tmp_path / "venv")
    run(UV, "pip", "install", "-q", "--python", tmp_path / "venv", sources[source], "pytest")
    playhead, tests = (tmp_path / "venv/bin" / name for name in ("playhead", "pytest"))
    project = tmp_path / "project"
    project.mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(playhead, "demo", cwd=project, env=env)

    shutil.copy(ROOT / "tests/docs/agent.py", project)
    (project / "test_agent.py").write_text(TEST)
    run(tests, "--tape=new", cwd=project, env=env)
    upstream.stop()
    assert "1 passed" in run(tests, cwd=project, env=env)

    refused = subprocess.run([playhead, "serve"], env=env, capture_output=True, text=True)
    run(UV, *shlex.split(refused.stderr.partition("Install it with: ")[2])[1:])

    log = tmp_path / "log"
    with log.open("w") as file:
        server = subprocess.Popen([playhead, "serve", "--port", "0"], env=env, stderr=file)
    try:
        while not (link := re.search(r"http\S+sign-in#\w+(?=\n)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=program, args=["--disable-background-networking"]
            )
            page = browser.new_page()
            page.goto(link[0])
            page.get_by_role("link", name="demo-weather", exact=True).click()
            page.locator("a[href='?step=2']").first.click()
            expect(page.get_by_role("heading", name="Step 2")).to_be_visible()
    finally:
        server.terminate()
        server.wait()
