"""The playground's page: what it says of a try, and what it sends."""

import html
import json
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.server.console.test_browser import audit, browser, click, page, sign_in  # noqa: F401
from tests.server.console.visitor import HOSTILE, Visitor, text_of
from tests.server.test_playground import attempt, trace_of
from tests.support.exchange import Reply, json_reply
from tests.support.wire import assistant, chat, says

DOWN = json_reply({"error": {"message": "The model is down."}}, 500)


def agents(*prompts):
    return [
        chat({"role": "system", "content": each}, f"task {n}") for n, each in enumerate(prompts)
    ]


def taken(model):
    """The bodies that the provider has had since the last look, in the order of their steps."""
    bodies = sorted(
        (each.json for each in model.requests), key=lambda b: b["messages"][-1]["content"]
    )
    model.requests.clear()
    return bodies


@pytest.fixture
def held():
    """An answer that does not come before the test ends."""
    gate = threading.Event()
    yield Reply([gate, says("Late.").body])
    gate.set()


def test_a_try_is_followed_cancelled_reopened_and_sent_again(page, local, model, held):  # noqa: F811
    model.script(*[says("Yes.")] * 4)
    local.record("team", *agents("Plan.", "Code.", "Check.", "Code."))
    model.requests.clear()
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, local, "/playground?run=team")
    result, coder = page.locator("#result"), page.get_by_label("System prompt of steps 1, 3")

    coder.fill(HOSTILE)
    page.get_by_label("Temperature").fill("0.25")
    page.get_by_label("Token limit").fill("90")
    model.script(says("Yes."), held, held, held)
    click(page, "Run and compare")
    expect(result).to_contain_text("1 of 4 steps answered so far")
    expect(result).not_to_contain_text("No decision changes")
    expect(page.get_by_role("progressbar")).to_be_in_viewport()
    expect(page.locator("#cancel")).to_be_in_viewport()
    click(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("1 of 4 steps answered. It was cancelled.")
    expect(result).to_contain_text("In the 1 whole answer, no decision changes.")
    first = taken(model)
    assert [each["messages"][0]["content"] for each in first] == [
        "Plan.",
        HOSTILE,
        "Check.",
        HOSTILE,
    ]

    page.wait_for_url("**&result=try-*")
    page.reload()
    expect(page.get_by_label("Temperature")).to_have_value("0.25")
    cut_off = json.loads(says(None).body)
    cut_off["choices"][0]["finish_reason"] = "length"
    model.script(json_reply(cut_off), *[says("Yes.")] * 3)
    click(page, "Run and compare")
    expect(result.locator(".verdict")).to_contain_text("cut off at the token limit. In the 3 whole")
    expect(result.locator(".verdict")).to_contain_text("Decisions kept3 of 4")
    expect(result).not_to_contain_text("decision changed")
    assert taken(model) == first
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_label("Other parameters").fill("top_p")
    expect(page.locator("#stale")).to_be_visible()
    audit(page)
    click(page, "Run and compare")
    expect(page.get_by_role("alert")).to_contain_text("must be a JSON object")
    assert ("result=" in page.url, page.locator(".verdict").count()) == (False, 0)

    page.get_by_label("Other parameters").fill("")
    click(page, "Run and compare")
    expect(page.locator(".verdict b").first).to_contain_text("The decision first changes")
    local.call("DELETE", "/v1/runs/team")
    click(page, "Run and compare")
    expect(page.locator("#said")).to_contain_text("There is no run 'team'")
    expect(page.locator(".verdict")).to_be_hidden()


def test_a_failed_try_says_how_far_it_came_and_stays_out_of_the_picker(team, model, monkeypatch):
    model.script(*[says("Yes.")] * 15)
    team.record("long", *(chat(f"question {n}") for n in range(12)))
    monkeypatch.setattr(model, "standing_reply", DOWN)
    visitor = Visitor.of(team)

    text = text_of(visitor.follow(visitor.post("/playground?run=long")))

    assert re.search(r"3 of 12 steps answered\. Step \d+: openai answered 500: The model is", text)
    assert "No decision changes" not in text
    name = team.names()[0]
    assert name not in visitor.get("/playground").body.decode()
    assert f"Earlier tries {name} the recorded settings" in text_of(
        visitor.get("/playground?run=long")
    )


def test_a_try_from_the_api_reopens_with_its_step_messages_and_parameters(local, model):
    local.record("weather", chat("one"), chat("two"))
    messages = [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "three"}]
    got = attempt(local, trace_of(local), step=1, messages=messages, top_p=0.5, temperature=0)

    name = got.json["data"]["replay"]["run"]
    markup = html.unescape(
        Visitor.of(local).get(f"/playground?run=weather&result={name}").body.decode()
    )

    assert 'action="/dashboard/playground?run=weather&step=1"' in markup
    assert re.search(r'name="temperature" value="0.0".*value="{"top_p": ?0.5}"', markup, re.S)
    turns = re.findall(r'<option selected>(\w+)<.*?"Message">\n(.*?)<', markup, re.S)
    assert turns == [("system", "Rhyme."), ("user", "three")]


def test_every_message_is_offered_and_sent(local, model):
    texts = [f"turn {n}" for n in range(601)]
    local.record("talk", chat(*(assistant(t) if n % 2 else t for n, t in enumerate(texts))))
    visitor = Visitor.of(local)

    offered = re.findall(r'"Message">\n(.*?)<', visitor.get("/playground?run=talk").body.decode())
    roles = (["user", "assistant"] * 301)[:601]
    visitor.post("/playground?run=talk", replace="on", role=roles, content=offered)

    recorded, sent = model.requests
    assert sent.json["messages"] == recorded.json["messages"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": "0"}, "“Token limit”: must be a whole number"),
        ({"system": "x" * 50_001}, "“System prompt”: must be"),
        ({"replace": "on", "role": "user", "content": ""}, "Write a message"),
        ({"model": "o3", "temperature": "0"}, "Step 0: “Temperature”:"),
        ({"model": "o1-pro"}, "output limit with “Token limit”,"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_errors_name_the_forms_fields(local, fields, words):
    local.record("talk", chat("Well?"))
    assert words in text_of(Visitor.of(local).post("/playground?run=talk", **fields))
