"""Failures grouped by cause, and `playhead accept`."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import request_body
from playhead.tape_files.files import read_tape
from playhead.tape_tests.accepting import Acceptance
from tests.support import traffic
from tests.support.needs import UNSAMPLED, slow
from tests.support.warm import COMMANDS, PYTEST
from tests.support.wire import GEMINI, MESSAGES, RESPONSES, assistant, chat, command, steps, user

TAPES = 200 if UNSAMPLED else 10
SHOP = """
import pathlib, secrets, uuid
from tests.support.talk import Chat
PROMPT = pathlib.Path("prompt.txt").read_text()

@pytest.mark.tape
@pytest.mark.parametrize("number", range(int(os.environ["TAPES"])))
def test(number):
    order = f"ord_{secrets.token_hex(3)}"
    ask = os.environ.get("ODD", "Check") if number == 7 else "Check"
    talk = Chat(f"{ask} order {order} of customer {number}, ticket {uuid.uuid4()}.")
    prompt = PROMPT.format(day=os.environ["DAY"], number=number)
    talk.history.insert(0, {"role": "system", "content": prompt})
    assert talk.run(lambda city: f"{order} is late") == f"The weather: {order} is late"
"""
PROMPT = "You serve shop {number}. Today is {day}. Be brief, and never promise a refund.\nBe brief."


def test_many_tapes_through_a_new_day_a_prompt_edit_and_another_word(project, steady, monkeypatch):
    project.write("test_shop.py", SHOP)
    project.write("prompt.txt", PROMPT)
    monkeypatch.setenv("TAPES", str(TAPES))
    monkeypatch.setenv("DAY", "2026-03-01")
    assert f"{TAPES} tapes recorded: {2 * TAPES} live calls" in project.pytest("--tape=new").section
    steady.requests.clear()
    monkeypatch.setenv("DAY", "2026-03-02")

    doctor = command("doctor", "--write", "--", *COMMANDS.command(PYTEST))
    assert doctor.status == 0, doctor.out
    assert r'volatile = ["date", "\\bord_[0-9a-f]{6}\\b", "uuid"]' in doctor.out

    edited = PROMPT.replace("brief, and never", "thorough, and seldom")
    project.write("prompt.txt", edited)
    monkeypatch.setenv("ODD", "Cancel")
    broken = project.pytest("--tb=no")
    assert list(broken.causes) == [f"{TAPES} the system prompt changed", "1 a user message changed"]
    assert broken.section.count("Be thorough, and seldom promise") == 1

    accepted = command("accept", broken.causes[f"{TAPES} the system prompt changed"])
    assert f"rewrote {2 * TAPES - 2} steps in {TAPES - 1} tapes" in accepted.err
    assert "1 tape also failed for another cause" in accepted.err
    assert "rewrote 2 steps in 1 tape" in command("accept").err
    green = project.pytest()
    assert green.status == 0, green.section
    renamed, *rest = green.section.splitlines()
    assert re.fullmatch(
        rf"Volatile values were renamed in answers: .* and {TAPES - 3} more\.", renamed
    )
    assert rest == [
        f"Tools that ran for real: get_weather ({TAPES} tapes).",
        f"{2 * TAPES} steps in {TAPES} tapes: answered before a change to the question.",
    ]

    project.write("prompt.txt", edited.replace("refund", "discount"))
    assert list(project.pytest("--tb=no").causes) == [f"{TAPES} the system prompt changed"]
    assert steady.requests == []


def system(text):
    return {"role": "system", "content": text}


def tool(name, description="Does it.", **properties):
    schema = {"type": "object", "properties": properties}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def typed(*names):
    return {name: {"type": "string"} for name in names}


def answering(*names):
    schema = {"type": "object", "properties": {"inner": {"properties": typed(*names)}}}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def turns(*messages, **fields):
    """A conversation of two calls."""
    first = chat(*messages, **fields)
    return [first, chat(*messages, assistant("Well."), "And then?", **fields)]


def results(*contents, order=slice(None)):
    function = {"name": "f", "arguments": "{}"}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(2)]
    answers = [
        {"role": "tool", "tool_call_id": f"c{n}", "content": each}
        for n, each in enumerate(contents)
    ]
    return [{"role": "assistant", "tool_calls": calls}, *answers[order]]


def anthropic(prompt, question):
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    fields = {"model": "claude-haiku-4-5", "max_tokens": 9, "system": prompt}
    later = [user(question), assistant("Well."), marked("And then?")]
    return [(MESSAGES, fields | {"messages": each}) for each in ([marked(question)], later)]


def gemini(prompt, path=GEMINI):
    contents = [{"role": "user", "parts": [{"text": "Hi."}]}]
    return [(path, {"systemInstruction": {"parts": [{"text": prompt}]}, "contents": contents})]


def responses(prompt, question):
    fields = {"model": "gpt-4o", "instructions": prompt}
    later = [user(question), assistant("Well."), user("And then?")]
    return [(RESPONSES, fields | {"input": each}) for each in (question, later)]


SYSTEM, USER = "the system prompt changed", "a user message changed"
F, G = tool("f"), tool("g")
# The cause, the steps that it makes stale, and the calls before and after the edit.
EDITS = {
    "words elsewhere stay": (
        SYSTEM,
        2,
        turns(system("Be brief. A brief is a note."), "Be brief."),
        turns(system("Be kind. A brief is a note."), "Be brief."),
    ),
    "one of two equal sentences": (
        SYSTEM,
        2,
        turns(system("Stop. Go. Stop."), "Hi."),
        turns(system("Stop. Go. Wait."), "Hi."),
    ),
    "a prompt that differs by step": (
        SYSTEM,
        2,
        [
            chat(system(f"Step {n}, be brief. {notes}"), "Hi.")
            for n, notes in enumerate(["", "Seen."])
        ],
        [
            chat(system(f"Step {n}, be kind. {notes}"), "Hi.")
            for n, notes in enumerate(["", "Seen."])
        ],
    ),
    "another agent's prompt stays": (
        SYSTEM,
        1,
        [chat(system(f"You are a helpful {role}."), "Hi.") for role in ("writer", "critic")],
        [chat(system(f"You are a {role}."), "Hi.") for role in ("kind writer", "helpful critic")],
    ),
    "the same sentence in another agent's prompt stays": (
        SYSTEM,
        1,
        [chat(system(f"You {role}. Be brief."), role) for role in ("write", "judge")],
        [
            chat(system("You write. Be kind."), "write"),
            chat(system("You judge. Be brief."), "judge"),
        ],
    ),
    "a paragraph that the next step already has": (
        SYSTEM,
        1,
        [chat(system("Help."), "One."), chat(system("Help.\n\nCite sources."), "Two.")],
        [chat(system("Help.\n\nCite sources."), each) for each in ("One.", "Two.")],
    ),
    "other edits in later requests": (
        SYSTEM,
        3,
        [chat(system("Be brief."), "One."), chat("Two.", seed=1), chat("Three.")],
        [chat(system("Be kind."), "One."), chat("Two.", seed=2), chat("Three, please.")],
    ),
    "a stream in place of a whole answer": (
        USER,
        1,
        [chat("One.")],
        [chat("One, please.", stream=True)],
    ),
    "a step that still matched stays": (
        SYSTEM,
        1,
        [chat(system("Be brief."), "One."), chat(system("Be brief."), "Two.")],
        [chat(system("Be brief."), "One."), chat(system("Be kind."), "Two.")],
    ),
    "a new system prompt": (SYSTEM, 2, turns("Hi."), turns(system("Be brief."), "Hi.")),
    "no system prompt": (SYSTEM, 2, turns(system("Be brief."), "Hi."), turns("Hi.")),
    "one of two equal messages": (
        USER,
        2,
        turns("Yes.", assistant("Sure?"), "Yes."),
        turns("Yes.", assistant("Sure?"), "No."),
    ),
    "one of two equal results": (
        "a tool result changed",
        2,
        turns("Hi.", *results("rain", "rain")),
        turns("Hi.", *results("rain", "sun")),
    ),
    "what is not compared is no cause": (
        SYSTEM,
        2,
        turns(system("Be brief."), "Hi.", *results("a", "b"), user="ann", temperature=1.0),
        turns(
            system("Be kind."),
            user([{"type": "text", "text": "Hi."}]),
            *results("a", "b", order=slice(None, None, -1)),
            user="bob",
            temperature=1,
        ),
    ),
    "a tool's description": (
        "the tool f changed",
        2,
        [chat("One.", tools=[F, G]), chat("Two.", tools=[G, F]), chat("Three.", tools=[G])],
        [
            chat("One.", tools=[tool("f", "Does more."), G]),
            chat("Two.", tools=[G, tool("f", "Does more.")]),
            chat("Three.", tools=[G]),
        ],
    ),
    "a tool's parameter": (
        "the tool g changed",
        2,
        turns("Hi.", tools=[F, G]),
        turns("Hi.", tools=[F, tool("g", city={"type": "string"})]),
    ),
    **{
        f"properties in the order {names}": (
            "the tool g changed",
            2,
            turns("Hi.", tools=[F, tool("g", **typed(*"abc"))]),
            turns("Hi.", tools=[F, tool("g", **typed(*names))]),
        )
        for names in ("cab", "axbc", "xbc", "cxa")
    },
    "the order of an answer's properties": (
        "the parameter response_format.json_schema.schema.properties.inner.properties changed",
        2,
        turns("Hi.", response_format=answering("reason", "verdict")),
        turns("Hi.", response_format=answering("verdict", "reason")),
    ),
    "an order outside a schema is no cause": (
        SYSTEM,
        2,
        turns(system("Be brief."), "Hi.", variables={"properties": typed(*"ab")}),
        turns(system("Be kind."), "Hi.", variables={"properties": typed(*"ba")}),
    ),
    "a new tool": ("the tool f changed", 2, turns("Hi.", tools=[G]), turns("Hi.", tools=[F, G])),
    "a parameter": ("the parameter seed changed", 2, turns("Hi.", seed=1), turns("Hi.", seed=2)),
    "a new parameter": ("the parameter seed changed", 2, turns("Hi."), turns("Hi.", seed=2)),
    "the model": ("the model changed", 2, turns("Hi."), turns("Hi.", model="gpt-5")),
    "a key in a long text, many times": (
        USER,
        2,
        *(turns(json.dumps([{key: n} for n in range(500)])) for key in ("name", "title")),
    ),
    "anthropic": (SYSTEM, 2, anthropic("Be brief.", "Hi."), anthropic("Be kind.", "Hi.")),
    "a moving cache marker": (USER, 2, anthropic("S", "Sum it."), anthropic("S", "List it.")),
    "gemini": (SYSTEM, 1, gemini("Be brief."), gemini("Be kind.")),
    "a model in the URL": (
        "the model changed",
        1,
        gemini("S"),
        gemini("S", "/v1/models/gemini-2.5-pro:streamGenerateContent?alt=sse"),
    ),
    "responses": (SYSTEM, 2, responses("Be brief.", "Hi."), responses("Be kind.", "Hi.")),
    "a prompt as a field": (USER, 2, responses("S", "Sum it."), responses("S", "List it.")),
    "a list in place of a text": (
        "the parameter input changed",
        1,
        [("/embeddings", {"model": "e", "input": "a"})],
        [("/embeddings", {"model": "e", "input": ["a"]})],
    ),
    "embeddings": (
        "the parameter input changed",
        1,
        [("/embeddings", {"model": "e", "input": ["query: a", "b"]})],
        [("/embeddings", {"model": "e", "input": ["search: a", "b"]})],
    ),
}


def test_an_edit_is_one_cause_and_accepting_it_stores_what_was_sent(project, steady):
    names = {f"n{number}": name for number, name in enumerate(EDITS)}
    untouched = {"untouched": turns(system("Be brief."), "Hi.")}
    project.sends({case: EDITS[name][2] for case, name in names.items()} | untouched)
    project.pytest("--tape=new")
    before = project.tapes()
    steady.requests.clear()
    project.sends({case: EDITS[name][3] for case, name in names.items()} | untouched)

    failed = project.pytest("--tb=short")
    causes = Acceptance(os.environ, False).causes
    assert (list(failed.outcomes.values()).count("passed"), project.tapes()) == (1, before)
    assert re.search(r'recorded: «"?a"?»\n +got: +«\["a"\]»', failed.out)
    accepted = command("accept", *(cause.id for cause in causes))
    assert accepted.status == 0, accepted.err

    green = project.pytest()
    assert (green.status, steady.requests) == (0, []), green.section
    assert project.tapes()["test_a/test[untouched].jsonl"] == before["test_a/test[untouched].jsonl"]
    for case, name in names.items():
        title, stale, _, sent = EDITS[name]
        path = project.folder / f"tapes/test_a/test[{case}].jsonl"
        stored = read_tape(path, ParseCache()).model_steps
        assert {cause.title for cause in causes if str(path) in cause.tapes} == {title}, name
        assert sum(step.call.stale for step in stored) == stale, name
        bodies = [each[1] if isinstance(each, tuple) else each for each in sent]
        assert [json.loads(request_body(step.request)) for step in stored] == bodies, name


def test_a_rewritten_sentence_is_one_cause_in_words_that_were_sent(project):
    new = "Reply in French, with care."
    olds = {"a": "Answer in French, with speed.", "b": new.replace("care", "speed")}
    project.sends({name: [chat(system(old), name)] for name, old in olds.items()})
    project.pytest("--tape=new")
    project.sends({name: [chat(system(new), name)] for name in olds})

    section = project.pytest().section

    assert sorted(re.findall(r"^    - (.*)", section, re.M)) == sorted(olds.values())
    assert re.findall(r"^    \+ (.*)", section, re.M) == [new, new]


@pytest.mark.parametrize("seed", [0, 1, slow(2), slow(3)])
def test_an_edit_of_a_template_is_one_cause_whatever_fills_it(project, seed):
    rng = random.Random(seed)

    def sentence():
        words = ["the", "a", "use", "order", "tool", "be", "brief", "of", "é", '"x"', "12"]
        return " ".join(rng.choices(words, k=rng.randint(4, 9))) + rng.choice([". ", ".\n"])

    old = [f"Rule {chr(97 + n)}: {sentence()}" for n in range(8)]
    new = list(old)
    for at in rng.sample(range(8), 3):
        new[at] = rng.choice(["", old[at] + sentence(), f"Rule {chr(97 + at)}: {sentence()}"])
    fills = {f"n{n}": [f"Note: {sentence()}" for _ in range(2)] for n in range(12)}

    def cases(rules):
        return {
            name: turns(system("".join([a, *rules[:4], b, *rules[4:]])), name)
            for name, (a, b) in fills.items()
        }

    project.sends(cases(old))
    project.pytest("--tape=new")
    project.sends(cases(new))

    assert list(project.pytest().causes) == [f"12 {SYSTEM}"]


def test_a_prefix_of_real_prompts_is_accepted_in_every_api(project, steady):
    rng, each_api = random.Random(0), 12 if UNSAMPLED else 6
    apis = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")
    runs = [
        run["calls"]
        for api in apis
        for run in rng.sample(
            [each for each in traffic.runs(api) if len(each["calls"]) > 1], each_api
        )
        if {(call["api"], call["status"]) for call in run["calls"]} == {(api, 200)}
    ]

    def edited(calls):
        bodies = [json.loads(call["request"]) for call in calls]
        holder, key = traffic.prompt_texts(bodies[0])[0]
        old = holder[key]
        for holder, key in (place for body in bodies for place in traffic.prompt_texts(body)):
            holder[key] = f"Mind the gap. {old}" if holder[key] == old else holder[key]
        return [(call["path"], body) for call, body in zip(calls, bodies, strict=True)]

    steady.script(*(traffic.reply_to(call) for calls in runs for call in calls))
    project.sends(
        {
            f"r{n}": [(c["path"], json.loads(c["request"])) for c in each]
            for n, each in enumerate(runs)
        }
    )
    assert project.pytest("--tape=new").status == 0
    project.sends({f"r{n}": edited(calls) for n, calls in enumerate(runs)})

    causes = project.pytest().causes
    assert sorted(title.split(" ", 1)[1] for title in causes) == [USER, SYSTEM]
    assert project.pytest("--tape=accept").status == 0
    green = project.pytest()
    assert green.status == 0, green.section


def test_volatile_values_keep_their_recorded_names_through_an_edit(project):
    project.write("pyproject.toml", '[tool.playhead]\nvolatile = ["uuid"]')
    code = """
        import uuid

        @pytest.mark.tape
        def test():
            a, b = uuid.uuid4(), uuid.uuid4()
            assert ask({{"role": "system", "content": f"{}"}}, f"{}").endswith(f"{{a}} to {{b}}")
    """
    project.write("test_a.py", code.format("Be brief.", "Move {a} to {b}"))
    project.pytest("--tape=new")
    project.write("test_a.py", code.format("Be brief about {b}.", "Move {a} to {b}"))

    assert project.pytest("--tape=accept").status == 0

    assert project.pytest().status == 0
    (tape,) = project.tapes().values()
    assert len(set(re.findall(r"[\w-]{36}(?=[ .\\\"])", tape.split("\n", 1)[1]))) == 2


def test_a_value_that_is_not_volatile_is_one_cause_that_gives_the_setting(project):
    def cases(day):
        return {str(n): [chat(f"Order ord_{day}a{n}f0c on 2026-03-0{day}.")] for n in range(3)}

    project.sends(cases(1))
    project.pytest("--tape=new")
    project.sends(cases(2))

    ran = project.pytest()

    assert list(ran.causes) == ["3 a value in a user message differs"]
    assert r'`volatile = ["\\bord_[0-9a-f]{6}\\b", "date"]` under [tool.playhead]' in ran.section


def test_nothing_that_is_kept_or_shown_holds_a_secret(project, monkeypatch):
    then, other = (f"{word}-0123456789-abcdef" for word in ("then", "other"))
    monkeypatch.setenv("DB_PASSWORD", then)
    project.sends({"a": [chat(system(f"Be brief. Log in with {then} first."), "Hi.")]})
    project.pytest("--tape=new")
    # The marker's variable is not set here, so only its check value tells the secret.
    monkeypatch.delenv("DB_PASSWORD")
    monkeypatch.setenv("OTHER_TOKEN", other)
    project.sends({"a": [chat(system(f"Use {other} well. Log in with {then} first."), "Hi.")]})

    section = project.pytest().section
    report = Path(os.environ["PLAYHEAD_STORE"], "last-test.json")
    kept, mode = report.read_text(), report.stat().st_mode & 0o777
    accepted = project.pytest("--tape=accept")

    assert "[playhead-secret:OTHER_TOKEN:" in section
    assert "0123456789" not in "".join([section, kept, *accepted[1:], *project.tapes().values()])
    assert (mode, project.pytest().status) == (0o600, 0)


def test_accept_asks_which_cause_and_leaves_alone_what_has_changed_since(project):
    assert "no edit to accept" in command("accept").err
    project.sends({"a": [chat("One.")], "b": [chat("Two.")]})
    project.pytest("--tape=new")
    project.sends({"a": [chat("One.", seed=1)], "b": [chat("Three.")]})
    causes, before = project.pytest().causes, project.tapes()
    seed = causes["1 the parameter seed changed"]

    several, unknown = command("accept"), command("accept", "nonsense")
    assert (several.status, unknown.status) == (2, 2)
    assert all(cause in several.out for cause in causes.values())
    assert "would run the tests of 1 tape" in command("accept", seed, "--dry-run").err
    assert project.tapes() == before

    tape = project.folder / "tapes/test_a/test[a].jsonl"
    edited = tape.read_text().replace('"model":"gpt-4o"', '"model":"gpt-4o","seed":5', 1)
    tape.write_text(re.sub(r'"check":"\w+"', '"check":null', edited))
    outdated = command("accept", seed)
    assert outdated.status == 1
    assert "It has changed since that test run" in outdated.err
    assert not any(step.get("stale") for step in steps(tape))


@pytest.mark.parametrize(
    ("edited", "can_accept"),
    [
        ("Be kind. Send token=then0123456789abcdef. Then stop.", True),
        ("Be kind. Send token={}. Then stop.", False),
        ("Be brief. Use:{}! Then stop.", False),
        ([{"type": "text", "text": "Be brief."}, {"type": "text", "text": "{}"}], False),
    ],
)
def test_an_unknown_secret_beside_an_edit_is_never_shown_or_accepted(
    project, monkeypatch, edited, can_accept
):
    then, now = (f"{word}0123456789abcdef" for word in ("then", "now"))
    monkeypatch.setenv("DB_PASSWORD", then)
    project.sends({"a": [chat(f"Be brief. Send token={then}. Then stop.")]})
    project.pytest("--tape=new")
    monkeypatch.delenv("DB_PASSWORD")
    project.sends({"a": [chat(user(json.loads(json.dumps(edited).replace("{}", now))))]})

    ran, accepted = project.pytest("--junitxml=report.xml"), project.pytest("--tape=accept")

    kept = [Path("report.xml").read_text(), *project.tapes().values()]
    assert "0123456789" not in "".join([ran.out, *accepted[1:], *kept])
    assert (ran.status, accepted.status == 0) == (1, can_accept)


def test_a_cause_shows_each_place_that_its_values_stand_in(project):
    def cases(month):
        texts = {"a": "Today is 2026-{}-01.", "b": "Refunds end on 2024-{}-20."}
        return {name: [chat(text.format(month))] for name, text in texts.items()}

    project.sends(cases(10))
    project.pytest("--tape=new")
    project.sends(cases(11))

    assert "+ Refunds end on 2024-11-20." in project.pytest().section
