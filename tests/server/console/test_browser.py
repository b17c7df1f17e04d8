"""Chromium walks the console. Each test is a long walk, because a page costs more than a step."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.server.caller import ASK, Caller, follow_up, with_header
from tests.server.console.visitor import CLOSERS, HOSTILE
from tests.support import spans
from tests.support.exchange import json_reply
from tests.support.needs import chromium
from tests.support.team_server import TeamServer
from tests.support.warm import PLAYHEAD
from tests.support.wire import assistant, chat

EXAMPLES = Path(__file__).parents[3] / "examples"
BARE_AGENT = """
import sys, urllib.request as web
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
web.urlopen(web.Request(url, sys.argv[1].encode(), {"x-api-key": key}))
"""
PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = chromium()
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    """It fails the test for a script error, a breach of the policy or a request to another host."""
    faults = []

    def note_console(message):
        if message.type == "error" and "status of 4" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", note_console)
        page.on("request", note_request)
        yield page
    assert faults == []


def audit(page):
    page.wait_for_load_state()
    options = {
        "resultTypes": ["violations"],
        "runOnly": ["wcag2a", "wcag2aa", "wcag21aa", "wcag22aa"],
    }
    found = Axe().run(page, options=options).response["violations"]
    assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []


def sign_in(page, caller, path=""):
    page.goto(f"{caller.server.url}/dashboard{path}")
    page.get_by_label("Project key").fill(caller.key)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{caller.server.url}/dashboard{path}")


def click(page, name):
    page.locator("a, button, summary").get_by_text(name, exact=True).first.click()


def copied(page):
    page.locator("[data-copy]:visible").first.click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    return page.evaluate("navigator.clipboard.readText()")


def test_from_the_demo_to_its_runs_by_the_printed_link(page, cli, tmp_path):
    demo = cli("demo", env={"PLAYHEAD_URL": "http://127.0.0.1:1", "NO_PROXY": "*"})
    assert (demo.returncode, demo.stdout.count("the shop has paid 1 refund in all")) == (0, 4)
    with TeamServer(os.environ["PLAYHEAD_STORE"]) as server:
        link = re.search(r"http://\S+#(\w+)", server.log)
        page.goto(link[0])
        expect(page.locator("td.name")).to_have_text(["demo-sunny", "demo-weather"])
        assert (page.url, server.log.count(link[1])) == (f"{server.url}/dashboard", 1)
        audit(page)

        page.keyboard.type("/expect")
        expect(page.locator("td.name")).to_have_text(["demo-sunny"])
        assert page.url.endswith("?q=expect")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        panel = page.locator("#step")
        expect(page.locator(".finder output")).to_contain_text("1 of 1")
        page.keyboard.press("k")
        expect(panel).to_contain_text("Edited result")
        page.keyboard.press("j")
        expect(panel).to_contain_text("the tour is on")
        expect(panel).not_to_contain_text("If it rains")
        page.keyboard.press("2")
        expect(panel).to_contain_text("If it rains")
        page.reload()
        assert page.url.endswith("/runs/demo-sunny?step=2&view=history&q=expect")
        expect(panel).to_contain_text("If it rains")
        page.keyboard.press("?")
        expect(page.get_by_role("dialog")).to_contain_text("Fork from this step")
        page.keyboard.press("Escape")
        page.keyboard.press("t")
        expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")
        audit(page)

        page.keyboard.press("d")
        expect(page.locator("#first")).to_be_focused()
        expect(page.locator("#first ins")).to_have_text(["sun", "24"])
        audit(page)

        page.goto(f"{server.url}/dashboard/runs/demo-weather")
        click(page, "More")
        click(page, "Erase…")
        expect(page.get_by_role("listitem")).to_contain_text(["demo-weather", "demo-sunny"])
        audit(page)
        click(page, "Erase 2 runs")
        expect(page.locator("h1")).to_have_text("Erased 2 runs")
        page.reload()
        expect(page.locator("main")).to_contain_text("playhead record -- python agent.py")
        assert Caller(server, "default", server.first_key).names() == []
        page.goto("about:blank")


@pytest.mark.real_agent
def test_an_sdk_agent_runs_on_the_copied_command(page, local, model):
    tool = {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    }
    ask = ASK | {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": tool}]}
    forecast = '{"forecast": "rain", "celsius": 12}'
    sign_in(page, local.with_scope("read"))
    expect(page.locator("main")).to_contain_text("No runs yet")
    recording = local.recording("weather")
    first = local.ask(recording, ask)
    expect(page.locator("td.outcome")).to_have_text("in progress")
    click(page, "weather")
    expect(page.locator("a.row")).to_have_count(2)
    local.ask(recording, ask | {"messages": follow_up(first, forecast)["messages"]})
    local.end("weather")
    expect(page.locator("a.row")).to_have_count(3)
    expect(page.locator("#summary .state")).to_have_text("success")
    model.requests.clear()

    page.keyboard.press("r")
    expect(page.locator("h1")).to_have_text("Replay a run")
    audit(page)
    page.get_by_role("radio", checked=True).first.press("Enter")
    page.wait_for_url("**/replays/*")
    agent = copied(page).replace("python agent.py", f"{sys.executable} {EXAMPLES}/openai_chat.py")
    agent = agent.replace(" playhead ", f" {PLAYHEAD} ")
    assert subprocess.check_output(["sh", "-c", agent], text=True) == f"The weather: {forecast}\n"
    expect(page.locator("[data-mark=served]")).to_have_count(3)
    expect(page.locator("#progress")).to_contain_text("Replayed in full")

    def answer_after_a_poll(route):
        response = route.fetch(max_redirects=0)
        page.wait_for_timeout(1500)
        route.fulfill(response=response)

    page.route("**/replay", answer_after_a_poll, times=1)
    with page.expect_navigation():
        click(page, "Start over")
    page.get_by_text("On a machine without Playhead").click()
    page.get_by_role("tab").first.press("ArrowLeft")
    expect(page.get_by_role("tab", name="Python", selected=True)).to_be_focused()
    lines = page.get_by_role("tabpanel").locator("pre").inner_text()
    asks_for_rome = json.dumps(ask).replace("Paris", "Rome")
    subprocess.run([sys.executable, "-c", lines + BARE_AGENT, asks_for_rome])
    expect(page.locator("#step-0 + #divergence ins")).to_have_text(["Rome"])
    assert model.requests == []
    audit(page)

    click(page, "Go live from this step")
    page.wait_for_url("**/fork?*")
    expect(page.get_by_text("Create it on the server")).to_be_disabled()
    page.get_by_label("let the recording play on").check()
    page.get_by_role("textbox", name="The answer").fill("It's sunny.")
    click(page, "Get the command")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.get_by_label("Text").check()
    click(page, "Get the command")
    assert copied(page) == (
        """playhead fork weather --at 0 --response '"It'"'"'s sunny."' --results=strict"""
        " --no-live -- python agent.py"
    )
    audit(page)
    click(page, "Create it on the server")
    expect(page.locator("h1")).to_have_text("Fork of weather")


def test_the_playground_keys_and_an_export_on_a_phone(page, local, tmp_path):
    text = HOSTILE + CLOSERS
    talk = [text, assistant(f"You said: {text}"), "Thanks."]
    local.record("talk", chat(text), chat(*talk))
    local.post("/v1/runs", with_header(local.export("talk"), run=HOSTILE))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{local.server.url}/dashboard")
    audit(page)
    sign_in(page, local, "/playground?run=talk")
    page.get_by_label("Replace the messages").check()
    for content in ("Go on.", "Goodbye."):
        click(page, "Add a message")
        page.keyboard.insert_text(content)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result .new pre")).to_have_text("You said: Goodbye.")
    assert "result=try-" in page.url
    audit(page)

    click(page, "API keys")
    click(page, "Create a key")
    page.wait_for_load_state()
    made = Caller(local.server, local.project, copied(page))
    assert HOSTILE in made.names()
    audit(page)
    page.reload()
    assert (made.key in page.content(), page.locator("tbody tr").count()) == (False, 2)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label(f"Revoke {made.key[:13]}").click()
    expect(page.locator("tbody")).to_contain_text("revoked")
    assert made.call("GET", "/v1/runs").status == 401

    click(page, "Runs")
    click(page, HOSTILE)
    click(page, "More")
    with page.expect_download() as download:
        click(page, "Download as HTML")
    download.value.save_as(tmp_path / "run.html")
    served = views_of_step_1(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.goto((tmp_path / "run.html").as_uri())
    assert views_of_step_1(page) == served
    assert [HOSTILE in each for each in served[:2]] == [False, True]
    audit(page)


def test_the_waterfall_shows_what_overlaps_in_a_long_run(page, local):
    trace = spans.trace_id()
    # Each second, two calls begin together. The later calls have the larger contexts.
    calls = [
        spans.chat_span(
            [spans.said("user", f"question {number}")],
            spans.said("assistant", "Yes."),
            session__id="long",
            gen_ai__usage__input_tokens=1000 + number,
        )
        for number in range(100)
    ]
    timed = [spans.span(trace, n // 2 * 1000 + n % 2, each, ms=900) for n, each in enumerate(calls)]
    local.post("/v1/traces", spans.traces(*timed))
    sign_in(page, local, "/runs/long")
    page.wait_for_load_state()
    chart = page.get_by_role("img", name="Context by step: peak 1,099 tokens")
    chart.click(position={"x": chart.bounding_box()["width"] * 0.905, "y": 20})
    expect(page.locator("#step")).to_contain_text("question 90")
    expect(page.locator(".axis span").last).to_have_text("45.9 s")
    earlier, first, second = (page.locator(f"#step-{n} u").bounding_box() for n in (87, 88, 89))
    assert earlier["x"] + earlier["width"] < first["x"] <= second["x"] < first["x"] + first["width"]
    assert first["width"] > page.locator("#step-88 .lane").bounding_box()["width"] / 20


def views_of_step_1(page):
    page.locator("#step-1").click()
    expect(page.locator("#step h2")).to_contain_text("Step 1")
    views = []
    for name in ("What is new", "Full history", "Raw bytes"):
        click(page, name)
        expect(page.locator("#step [aria-current]")).to_have_text(name)
        views.append("\n".join(page.locator("#step pre").all_text_contents()))
    return views


def test_from_a_divergence_to_a_fork_that_ends(page, local, model):
    def ask(rules):
        return ASK | {"messages": [{"role": "system", "content": rules}, *ASK["messages"]]}

    rules, added = " ".join(f"Rule {n} holds." for n in range(90)), "Be kind to all. " * 9
    edited = rules.replace("Rule 3 ", f"{added}Rule 3 ").replace("Rule 80", "Law 80")
    local.record("ruled", ask(rules))
    replay = local.replay("ruled", volatile=["date"], ignore=["seed"])
    local.ask(replay, ask(edited))
    sign_in(page, local, "/replay")
    page.get_by_role("link", name="Replay of ruled").click()
    expect(page.locator("#divergence del")).to_have_text(["Rule"])
    expect(page.locator("#divergence ins")).to_have_text([added, "Law"])
    page.locator("#divergence .old .fold").click()
    assert page.locator("#divergence .old pre").inner_text() == rules

    click(page, "Go live from this step")
    page.get_by_label("Name of the fork").fill("first")
    click(page, "Get the command")
    command = (
        "playhead fork ruled --at 0 --volatile=date --ignore=seed --results=strict --name {}"
        " -- python agent.py"
    )
    assert copied(page) == command.format("first")
    page.get_by_label("Name of the fork").fill("mine")
    expect(page.locator("#result pre")).to_be_hidden()
    click(page, "Get the command")
    expect(page.locator("#result pre:visible")).to_have_text(command.format("mine"))

    page.get_by_label("and go live after step").check()
    page.get_by_role("textbox", name="The answer").fill('"Stay home."')
    click(page, "Create it on the server")
    page.wait_for_url("**/replays/*")
    fork, state = page.url.rpartition("/")[2], page.locator("#progress .state")
    expect(state).to_contain_text("Waiting")
    local.ask(fork, ask(rules))
    local.ask(fork, chat("More?"))
    model.script(json_reply({"error": {"message": "No credit."}}, 402))
    local.ask(fork, chat("And more?"))
    expect(page.locator("#progress")).to_contain_text("2 live calls (1 failed); paid $0.0")
    expect(page.locator("#progress .state.failure ~ .notice")).to_have_text("HTTP 402: No credit.")
    expect(page.locator("#step-0")).to_contain_text("edited Stay home.")
    audit(page)
    click(page, "Failure")
    expect(page.locator("#summary .state")).to_have_text("failure")
    page.go_back()
    expect(state).to_have_text("Ended as a failure")
    expect(page.get_by_role("button", name="Success")).to_have_count(0)


def test_erasing_and_keys_do_what_the_page_said(page, local, join):
    local.record()
    local.call("PUT", "/v1/goldens/weather")
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, local, "/runs/weather/erase")
    expect(page.locator("main")).to_contain_text("1 golden run will go")
    local.fork("weather", "newer")
    click(page, "Erase 1 run")
    expect(page.get_by_role("alert")).to_contain_text("nothing was erased")
    click(page, "Erase 2 runs")
    expect(page.get_by_role("listitem")).to_have_text(["weather golden", "newer"])

    click(page, "API keys")
    page.get_by_label("Name").fill("n" * 60)
    page.get_by_text("Create a key").dblclick(delay=20)
    expect(page.locator("tbody tr")).to_have_count(2)
    boxes = [each.bounding_box() for each in page.get_by_text("Revoke", exact=True).all()]
    assert [box["x"] + box["width"] <= 360 for box in boxes] == [True, True]

    other, tab = join(local.server), page.context.new_page()
    tab.goto(f"{local.server.url}/dashboard/sign-in")
    tab.get_by_label("Project key").fill(other.key)
    tab.keyboard.press("Enter")
    tab.wait_for_url("**/dashboard")
    assert page.evaluate("fetch('/dashboard').then((reply) => reply.status)") == 409
    click(page, "Create a key")
    expect(page.get_by_role("alert")).to_contain_text(f"of the project {local.project}")
    assert [len(each.get("/v1/keys")["keys"]) for each in (local, other)] == [2, 1]
