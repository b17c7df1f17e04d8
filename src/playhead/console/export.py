"""A run's page as one file that needs no server.

Whatever recurs is written once, as a `<template>` that `export.js` fills in. A history is written
as its parent, how much of that it keeps, and what it adds.
"""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Hashable

from markupsafe import Markup

from playhead.console.rendering import assets, new_environment
from playhead.console.timeline import Timeline
from playhead.model.history import Entry, History
from playhead.model.tape import Tape

_STYLES = ("base.css", "run.css")
_SCRIPTS = ("theme.js", "page.js", "export.js", "run.js", "folds.js", "find.js", "bars.js")
# Anything shorter costs less than a reference to it.
_SHORTEST_SHARED = 120


class _Shared:
    def __init__(self) -> None:
        self.pieces: dict[Markup, int] = {}
        self._rendered: dict[Hashable, Markup] = {}

    def once(self, *key: Hashable, caller: Callable[[], Markup]) -> Markup:
        """With a `key`, the content is not even rendered again."""
        if key and key in self._rendered:
            return self._rendered[key]
        html = caller()
        if len(html) >= _SHORTEST_SHARED:
            html = Markup(f'<i data-piece="{self.number(html)}"></i>')
        self._rendered[key] = html
        return html

    def number(self, html: Markup) -> int:
        return self.pieces.setdefault(html, len(self.pieces))


class _Histories:
    def __init__(self, number: Callable[[Entry], int]) -> None:
        self.table: list[tuple[int, int, list[int], list[int]]] = []
        self._numbers: dict[History | None, int] = {None: -1}
        self._number = number

    def add(self, history: History) -> int:
        missing, node = [], history
        while node not in self._numbers:
            missing.append(node)
            node = node.parent  # type: ignore[assignment]
        for node in reversed(missing):
            head, tail = ([self._number(e) for e in part] for part in (node.head, node.tail))
            self._numbers[node] = len(self.table)
            self.table.append((self._numbers[node.parent], node.keep, head, tail))
        return self._numbers[history]


def run_as_html(tape: Tape) -> bytes:
    shared, entries = _Shared(), dict[Entry, int]()
    histories = _Histories(lambda entry: entries.setdefault(entry, len(entries)))
    style = "".join(assets()[name] for name in _STYLES)
    scripts = [assets()[name] for name in _SCRIPTS]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_hash, scripts))}; "
        f"style-src {_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = new_environment(shared.once).get_template("export.html")
    return template.render(
        tape=tape,
        timeline=Timeline(tape),
        histories=histories,
        entries=entries,
        pieces=shared.pieces,
        policy=policy,
        style=Markup(style),
        scripts=map(Markup, scripts),
    ).encode()


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
