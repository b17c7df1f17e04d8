"""A run's page in Chromium: while it grows, when it is long, and with what it did to the world."""

import re
import threading

from msgspec import structs
from playwright.sync_api import expect

from playhead.model.records import (
    Call,
    OutsideCall,
    OutsideRequest,
    Response,
    RestoredResult,
    ToolRun,
)
from tests.server.console.test_browser import audit, browser, click, page, sign_in  # noqa: F401
from tests.server.console.test_reading import serve
from tests.server.console.visitor import Visitor
from tests.support import spans
from tests.support.wire import chat, delta, streams
from tests.workspace.conftest import project, run  # noqa: F401

# ruff: noqa: F811


def question(trace, at_ms, text, tokens=1000, parent=None):
    asked = spans.chat_span(
        [spans.said("user", text)],
        spans.said("assistant", "Yes."),
        session__id="long",
        gen_ai__usage__input_tokens=tokens,
    )
    return spans.span(trace, at_ms, asked, parent)


def test_a_long_run_leads_to_its_peak_and_is_searched(page, local):
    trace = spans.trace_id()
    texts = {40: "a Needle", 250: "x " * 3000 + "needles"}
    sizes = {151: 1_500_000, 152: 9}
    asked = [question(trace, 10 * n, texts.get(n, f"q{n}"), sizes.get(n, 1000)) for n in range(300)]
    local.post("/v1/traces", spans.traces(*asked))
    sign_in(page, local, "?q=needle")
    tokens, panel = page.locator("td.tokens"), page.locator("#step")
    expect(tokens).to_have_text("1.83M")
    assert tokens.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    click(page, "long")
    expect(page.locator(".finder output")).to_have_text("1 of 2 steps")
    expect(panel.locator("h2")).to_contain_text("Step 40")
    page.keyboard.press("n")
    expect(panel.get_by_text("needles").last).to_be_visible()
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["needle"]
    page.get_by_label("Search this run").fill("q299")
    expect(panel.locator("h2")).to_contain_text("Step 299")

    chart = page.locator(".cost svg")
    for place in (150.4, 152.6):
        page.locator("#step-299").click()
        chart.click(position={"x": chart.bounding_box()["width"] * place / 300, "y": 20})
        expect(page.locator("a.row[aria-current] .at")).to_have_text("151")
    expect(page.locator("#step-151 .tokens")).to_have_text("1.50M")
    expect(page.locator("#step-151 .paid")).to_have_text("$3.75")
    page.locator("#step-150").click()
    click(page, "peak $3.75")
    expect(panel.locator("h2")).to_contain_text("Step 151")


def test_a_live_page_follows_and_keeps_the_readers_place(page, local, model):
    recording, panel = local.recording("live"), page.locator("#step")
    local.ask(recording, chat("First."))
    page.clock.install()
    sign_in(page, local, "/runs/live")
    page.wait_for_load_state()
    released = threading.Event()
    model.script(streams(delta("Slow"), released, b"data: [DONE]\n\n"))
    with local.streaming(recording, chat("Slow.")) as slow:
        local.ask(recording, chat("Quick. " + "x" * 4100 + " Tail.", temperature=1))
        page.clock.run_for(1000)
        expect(panel).to_contain_text("Quick.")
        panel.locator("[data-unfold]").first.click()
        panel.get_by_text("Parameters").click()
        expect(page.locator("#follow")).to_have_attribute("aria-pressed", "false")
        copied = page.url
        assert "?step=1&id=" in copied
        released.set()
        slow.read()
    page.clock.run_for(1000)
    expect(panel.locator("h2")).to_contain_text("Step 2")
    expect(page.locator("a.row[aria-current] .gist")).to_contain_text("Quick.")
    assert page.url == copied.replace("step=1", "step=2")
    expect(panel.locator(".rest").first).to_be_visible()
    expect(panel.locator(".fields")).to_be_visible()
    page.goto(copied)
    expect(panel.locator("h2")).to_contain_text("Step 2")

    # These spans are months old, so their run has long been silent.
    trace = spans.trace_id()
    root = {"spanId": "1" * 16}
    local.post("/v1/traces", spans.traces(question(trace, 10, "Later.", parent=root)))
    page.goto(f"{local.server.url}/dashboard/runs/long")
    expect(page.locator("#summary .state")).to_have_text("unknown")
    local.post("/v1/traces", spans.traces(question(trace, 0, "Earlier.", parent=root)))
    page.clock.run_for(5000)
    expect(page.locator("#summary")).to_contain_text("2,200 tokens")
    expect(panel.locator("h2")).to_contain_text("Step 1")
    expect(panel).to_contain_text("Later.")


def with_a_world(records):
    """Step 1 drifts and has a write withheld, and steps 2 and 3 are its sub-agent's."""
    first, second, third, *_ = (each for each in records if isinstance(each, Call))
    spaced = {each: structs.replace(each, order=10 * each.order) for each in records}
    at, times = 10 * first.order + 1, {"start_us": first.end_us, "duration_us": 1}
    tool = ToolRun(order=at, name="shell", arguments={}, **times)
    refund = OutsideRequest("http", "shop.test", "POST", "https://shop.test/refund", writes=True)
    write = OutsideCall(
        order=at + 1, request=refund, response=Response(403), fate="withheld", inside=at, **times
    )
    restored = {0: RestoredResult("as recorded")}
    spaced[second] = structs.replace(spaced[second], inside=at, restored_results=restored)
    noise = {0: RestoredResult("took 2 ms", is_noise=True)}
    spaced[third] = structs.replace(spaced[third], restored_results=noise)
    return [*spaced.values(), tool, write]


def test_a_coding_agents_run_reads_like_a_pull_request(page, local, run, tmp_path):
    steps = ["echo try > src/app.py; rm notes.txt", "echo '<b>fixed' > src/app.py", "true"]
    assert run("record", "--name", "fix", "--workspace", ".", steps=steps).returncode == 0
    serve(local, "fix", with_a_world)
    assert local.steps("fix", "drifted", "inside")[:5] == [
        (None, None),
        (True, None),
        (None, 1),
        (None, 1),
        (None, None),
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, local, "/runs/fix")
    (tmp_path / "fix.html").write_bytes(Visitor.of(local).get("/runs/fix/export").body)
    panel, rows = page.locator("#step"), page.locator("a.row:visible .at")
    for address in page.url, (tmp_path / "fix.html").as_uri():
        page.goto(address)
        expect(page.locator(".heading")).to_contain_text(re.compile("2 files.+1 write withheld"))
        expect(panel).to_contain_text("Fix it.")
        app = panel.locator(".file", has_text="src/app.py")
        expect(app.locator("[data-line]")).to_have_text(["-broken", "+<b>fixed"])
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        expect(rows).to_have_text(["0", "1", "4", "5", "6"])
        app.get_by_role("link", name="3").click()
        expect(rows).to_have_count(7)
        expect(panel.locator("[data-line]")).to_have_text(["-try", "+<b>fixed"])
        page.locator("[data-fold]").click()
        expect(rows).to_have_count(5)
        expect(page.locator("#step-1")).to_contain_text("drifted 1 write withheld")
        expect(panel).to_contain_text("The result drifted")
        expect(panel).to_contain_text("This write was not sent")
        page.keyboard.press("j")
        expect(panel.locator("h2")).to_contain_text("Step 4")
        page.get_by_label("Search this run").fill("refund")
        expect(panel).to_contain_text("shop.test/refund")
    click(page, "Next")
    audit(page)
