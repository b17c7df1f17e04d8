"""A browser's requests to the console, without the browser."""

import html
import re
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from urllib.parse import urlencode

from tests.support.team_server import TeamServer
from tests.support.wire import send

# It tries to leave an element, an attribute, a script, a template and a shell's quotes.
HOSTILE = "<img src=x onerror=hit()>\"'`$(touch hit)`<script>hit()<\\script>&amp;%41#?{{7*7}}"
CLOSERS = "</pre></textarea></template></script></title><marquee>\x1b[201~\u202e"


@dataclass(frozen=True)
class Visitor:
    server: TeamServer
    cookie: str = ""

    @classmethod
    def of(cls, caller):
        got = cls(caller.server).post("/sign-in", key=caller.key)
        assert got.status == 303, text_of(got)
        return cls(caller.server, got.headers["set-cookie"].partition(";")[0])

    def at(self, server):
        """As behind one address, where the cookie has one name."""
        name = f"playhead_{server.url.rpartition(':')[2]}"
        return replace(self, server=server, cookie=f"{name}={self.cookie.partition('=')[2]}")

    def get(self, path=""):
        return self._send("GET", path, None, {})

    def post(self, path, headers=None, **fields):
        origin = {"origin": self.server.url} if headers is None else headers
        return self._send("POST", path, urlencode(fields, doseq=True).encode(), origin)

    def submit(self, path, action, **fields):
        """Sends the form of that page whose action ends so, with its hidden fields."""
        forms = re.findall(rb"<form.*?</form>", self.get(path).body, re.S)
        ((_, form), *inside) = next(
            each
            for each in map(elements_of, forms)
            if each[0][1].get("action", "").endswith(action)
        )
        hidden = {each["name"]: each["value"] for _, each in inside if each.get("type") == "hidden"}
        return self.post(form["action"].removeprefix("/dashboard"), **hidden | fields)

    def follow(self, got):
        assert got.status == 303, text_of(got)
        return self.get(got.headers["location"].removeprefix("/dashboard"))

    def _send(self, method, path, body, headers):
        sent = {"cookie": self.cookie} | headers
        return send(body, f"/dashboard{path}", method=method, headers=sent, base=self.server.url)


def text_of(got):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", got.body.decode())).split())


def snippets_of(got):
    found = re.findall(r'<div class="snippet">\s*<pre[^>]*>(.*?)</pre>', got.body.decode(), re.S)
    return [html.unescape(each) for each in found]


def exported_by(lines):
    return dict(re.findall(r"^export (\w+)=(\S+)$", lines, re.M))


def elements_of(markup):
    """Each start tag, with its attributes."""
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(markup.decode())
    return elements
