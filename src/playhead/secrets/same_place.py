"""Finds what a new answer has in the place where a recorded one has a marker."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html import unescape
from urllib.parse import unquote

from playhead.model.records import Response
from playhead.model.values import Json, parse
from playhead.secrets.fields import hidden_fields
from playhead.secrets.outside import COOKIE_SEPARATOR
from playhead.secrets.sent_markers import HELD

Place = tuple[object, ...]
COOKIE, HEADER, BODY = "cookie", "header", "body"
"""A place starts with one of these."""

_LONGEST_LEAD = 48
_LABEL_BACKWARDS = re.compile(r"\W{0,8}\w{0,24}")
_PARAMETER = re.compile(r"(?:\A|[?&#]|&amp;)[\w.-]+=\Z")
_LINK = re.compile(r"https?://[^\s\"'<>\\]+")


def texts_by_place(response: Response) -> dict[Place, str]:
    texts: dict[Place, str] = {}
    for cookie in response.headers.get("set-cookie", "").split(COOKIE_SEPARATOR):
        name, _, value = cookie.partition(";")[0].partition("=")
        texts[COOKIE, name.strip()] = value.strip().strip('"')
    texts |= {(HEADER, n): value for n, value in response.headers.items() if n != "set-cookie"}
    return texts | dict(_texts(response.body.decode(errors="replace"), (BODY,)))


def _texts(value: Json, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = parse(value.encode(), exact=True)
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, (*place, name))
    elif isinstance(value, list):
        # A list may come in another order, and one account must not get another's key.
        seen = Counter[str]()
        for inner in value:
            seen[name := _name_of(inner) if len(value) > 1 else ""] += 1
            yield from _texts(inner, (*place, name, seen[name]))
    elif type(value) in (str, int):
        yield place, str(value)


def _name_of(item: Json) -> str:
    """Its first plain field."""
    fields = hidden_fields(item, lambda *_: "") if isinstance(item, dict) else {}
    plain = (each for each in fields.values() if type(each) in (str, int) and each != "")
    return next((str(each) for each in plain if not HELD.search(str(each))), "")


def value_in(fresh: str, recorded: str, held: str) -> str | None:
    """What the text `fresh` has where `recorded` has the marker `held`."""
    before, _, after = recorded.partition(held)
    if not (before or after.strip()):
        return fresh.strip() or None
    near = HELD.split(before)[-1][-_LONGEST_LEAD:]
    label = _LABEL_BACKWARDS.match(near[::-1])
    assert label is not None
    for lead in (near, label[0][::-1]):
        if not before or (lead and recorded.count(lead) == fresh.count(lead)):
            rest = fresh.split(lead, before.count(lead))[-1] if before else fresh
            if found := re.match(rf"[^\s\"'<>&{re.escape(after[:1])}]+(?:&\w+;[^<\s]*)*", rest):
                if _PARAMETER.search(before[-_LONGEST_LEAD:]):
                    return unquote(found[0].partition("&")[0])
                return unescape(found[0]) if before.endswith(">") else found[0]
    return None


def link_around(part: str, text: str) -> str | None:
    links = (link.replace("&amp;", "&") for link in _LINK.findall(text))
    return next((link for link in links if part in unquote(link)), None)
