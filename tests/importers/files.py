"""Cassettes and HAR files, written as the tools that capture traffic write them."""

import json

import yaml

from tests.support.tapes import exported_1
from tests.support.wire import chat, command, says

OPENAI = "https://api.openai.com/v1/chat/completions"
JSON = {"content-type": "application/json"}


def interaction(question="q", answer="a", *, url=OPENAI, sent=None, got=None, status=200, **more):
    """`question` and `answer` are a message's text, or as bytes the whole body."""
    asked = question if isinstance(question, bytes) else json.dumps(chat(question))
    body = answer if isinstance(answer, bytes) else says(answer).body.decode()
    return {
        "request": {"method": "POST", "uri": url, "body": asked, "headers": _lists(sent), **more},
        "response": {
            "status": {"code": status, "message": ""},
            "headers": _lists(got),
            "body": {"string": body},
        },
    }


def _lists(headers):
    return {name: [value] for name, value in (JSON | (headers or {})).items()}


def cassette(path, *interactions):
    path.parent.mkdir(parents=True, exist_ok=True)
    document = {"version": 1, "interactions": list(interactions or [interaction()])}
    path.write_text(yaml.dump(document, Dumper=yaml.CDumper))
    return path


def entry(question="q", answer="a", *, url=OPENAI, method="POST", at=0.0, ms=10, **changes):
    """`sent` and `got` add headers. `content`, `request` and `response` replace their fields."""

    def pairs(side):
        return [{"name": n, "value": v} for n, v in (JSON | changes.get(side, {})).items()]

    text = says(answer).body.decode()
    content = {"size": len(text), "mimeType": "application/json", "text": text}
    posted = {"mimeType": "application/json", "text": json.dumps(chat(question))}
    return {
        "startedDateTime": f"2026-03-01T10:00:{at:06.3f}+01:00",
        "time": ms,
        "request": {"method": method, "url": url, "headers": pairs("sent"), "bodySize": -1}
        | ({"postData": posted} if method == "POST" else {})
        | changes.get("request", {}),
        "response": {
            "status": 200,
            "headers": pairs("got"),
            "content": content | changes.get("content", {}),
        }
        | changes.get("response", {}),
    }


def har(path, *entries, creator="WebInspector"):
    log = {"version": "1.2", "creator": {"name": creator}, "entries": list(entries)}
    path.write_text(json.dumps({"log": log}, indent=2))
    return path


def imported(*arguments):
    printed = command("import", *arguments)
    assert printed.status == 0, printed.err
    return printed.err


def records(run="run"):
    """The lines of the run's tape file, after its header."""
    return [json.loads(line) for line in exported_1(run).splitlines()[1:]]


def names():
    return sorted(run["run"] for run in command("runs", "--json", "--limit", 0).json["runs"])
