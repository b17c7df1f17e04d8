"""Cassettes of vcrpy and pytest-recording, as YAML or JSON, also with `parsed_body`."""

import re
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from playhead.importers.captured import (
    Captured,
    CapturedMessage,
    Headers,
    OtherFormat,
    UnreadableFile,
    add_header,
)
from playhead.importers.documents import load_json, load_yaml
from playhead.model.limits import check_count
from playhead.model.surrogates import restore_json
from playhead.model.values import MAX_DEPTH, encode

# Only other lines of YAML may come first, or a page that quotes a cassette would count as one.
_YAML = re.compile(
    rb"""(?:(?:[#% -].*+|\w++:.*+|\r?)\n)*?[ {]*+["']?interactions["']? *:\s*[-\[&!#]"""
)
_JSON = re.compile(rb'\s*\{.*?"interactions"\s*:\s*\[', re.DOTALL)
_STATUS = re.compile(r"([1-9][0-9][0-9])(\.0)?")
_CREATED = re.compile(rb'"created(?:_at)?": ?(\d{10})\b')


def is_cassette(start: bytes) -> bool:
    return bool(_YAML.match(start) or _JSON.match(start))


def read_cassette(data: bytes, most_values: int) -> list[Captured]:
    # A list in YAML needs none of the punctuation that was counted when the file was opened.
    # Counting one byte is four times quicker than counting two.
    if len(data) > (most_items := most_values // 3) and data.count(b"-") > most_items:
        check_count(data.count(b"- "), most_items, "list items")
    document = load_json(data) if re.match(rb'\s*\{\s*"', data) else load_yaml(data)
    interactions = document.get("interactions") if isinstance(document, dict) else None
    if not isinstance(interactions, list):
        raise OtherFormat("it is not a cassette: it has no list of `interactions`.")
    if "version" not in document and not any(map(_has_uri, interactions)):
        raise OtherFormat("it is not a cassette: no request in it has a `uri`.")
    read: list[Captured] = []
    # Each body is freed as text once it is bytes, so that a large cassette is not held twice.
    interactions.reverse()
    while interactions:
        place = f"interaction {len(read) + 1}"
        try:
            read.append(read_interaction(place, interactions.pop()))
            continue
        except RecursionError:
            cause = f"a body is nested more than {MAX_DEPTH} levels deep"
        except ValueError as error:
            cause = str(error)
        raise UnreadableFile(f"{place}: {cause}. Restore the cassette, or record it again.")
    return read


def _has_uri(interaction: Any) -> bool:
    match interaction:
        case {"request": {"uri": _}}:
            return True
    return False


def read_interaction(place: str, interaction: Any) -> Captured:
    request, response = _field(interaction, "request", dict), _field(interaction, "response", dict)
    if "status_code" in response:
        # vcrpy once wrote calls through httpx in a form of their own.
        response = {**response, "status": response["status_code"], "body": response.get("content")}
    status = response.get("status")
    code = status.get("code") if isinstance(status, dict) else status
    if not (digits := _STATUS.fullmatch(str(code))):
        raise ValueError("its response has no valid `status`")
    if "body" not in response and "parsed_body" not in response:
        raise ValueError("its response has no `body`")
    answer = _side(response)
    return Captured(
        place=place,
        method=_field(request, "method", str).upper(),
        url=_field(request, "uri", str),
        request=_side(request),
        status=int(digits[1]),
        response=answer,
        start_us=_seconds(answer) * 10**6,
    )


def _field(holder: Any, name: str, kind: type) -> Any:
    value = holder.get(name) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"it has no valid `{name}`")
    return value


def _side(side: dict[str, Any]) -> CapturedMessage:
    headers: Headers = {}
    for name, values in (_field(side, "headers", dict) if side.get("headers") else {}).items():
        for value in values if type(values) is list else [values]:
            text = value.decode("latin-1") if type(value) is bytes else str(value)
            add_header(headers, name, text)
    if side.get("parsed_body") is None:
        return CapturedMessage(headers, _body(side.get("body")))
    headers.pop("content-encoding", None)
    headers.setdefault("content-type", "application/json")
    return CapturedMessage(headers, restore_json(encode(side["parsed_body"])))


def _body(body: Any) -> bytes:
    match body:
        case str():
            return body.encode(errors="surrogateescape")
        case bytes():
            return body
        case None:
            return b""
        case {"string": inner}:
            return _body(inner)
        case list():
            return b"".join(map(_body, body))
        case dict():
            # aiohttp is recorded before it encodes what it was given as `json=`.
            return restore_json(encode(body)) if body else b""
    raise ValueError("a `body` is not text")


def _seconds(answer: CapturedMessage) -> int:
    """When the provider answered, which is all that a cassette knows of time."""
    if date := parsedate_tz(answer.headers.get("date")):
        return mktime_tz(date) if 1970 <= date[0] < 2200 else 0
    created = _CREATED.search(answer.body, 0, 4096)
    return int(created[1]) if created else 0
