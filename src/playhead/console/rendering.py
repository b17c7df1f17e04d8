"""Templates, static files and the filters through which recorded text reaches a page."""

import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import assert_never
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from playhead.console.new_in_request import new_in_request
from playhead.model import figures, wording
from playhead.model.history import History
from playhead.model.messages import Media, ToolCall
from playhead.model.records import LOST, LOST_MESSAGES, Request
from playhead.model.values import digest, encode
from playhead.providers.reader import request_body
from playhead.session.edited_media import media_beside
from playhead.views import files, outside, steps
from playhead.views.diffs import divergence_step
from playhead.views.readable import document_text, readable
from playhead.views.runs import costs_text, kinship
from playhead.views.summary import cost_text

ROOT = "/dashboard"

_FOLDER = Path(__file__).parent
# Characters that would be invisible on a page, or reorder the text around them.
_HIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# No SVG, which can hold scripts and links.
_RASTER = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[A-Za-z0-9+/=\r\n]+")


@cache
def assets() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(_FOLDER.glob("static/*.*"))}


@cache
def assets_url() -> str:
    """The URL changes with the assets' content, so a browser may cache them forever."""
    return f"{ROOT}/static/{digest(encode(assets())).hex()[:10]}"


def url(*segments: object, **query: object) -> str:
    path = "/".join([ROOT, *(quote(str(each), safe="") for each in segments)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def with_losses_named(text: str) -> str:
    text = text.replace(LOST_MESSAGES, "[messages that the trace lacks]")
    return visible(text.replace(LOST, "[… not in the trace]"))


def one_line(text: str, width: int = 160) -> str:
    line = " ".join(text[: width * 4].split())
    return with_losses_named(line if len(line) <= width else line[: width - 1] + "…")


def is_safe_image(media: Media) -> bool:
    return _RASTER.fullmatch(media.source) is not None


def _brief(number: int | None) -> str:
    """A count for a narrow column."""
    if number is None:
        return "\N{EN DASH}"
    for unit, size in (("B", 10**9), ("M", 10**6)):
        if number >= size:
            return f"{number / size:,.{2 if number < 100 * size else 0}f}{unit}"
    return f"{number:,}"


def _prose(message: object) -> Markup:
    """One of Playhead's own messages, in which backticks mark code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(visible(str(message))))))


def _moment(nanoseconds: int) -> Markup:
    """The browser rewrites it in its own time zone."""
    if not nanoseconds:
        return Markup("no date")
    seconds = min(max(nanoseconds // 10**9, 0), 2**35)
    iso = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
    return Markup(f'<time datetime="{iso}">{iso[:10]} {iso[11:16]} UTC</time>')


def _every_time(*_: object, caller: Callable[[], Markup]) -> Markup:
    return caller()


def new_environment(once: Callable[..., Markup] = _every_time) -> Environment:
    """`once` wraps content that recurs in a run, so that an export can write it one time."""
    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "url": url,
        "once": once,
        "assets_url": assets_url,
        "new_in_request": new_in_request,
        "outside_views": outside.outside_views,
        "file_views": files.file_views,
        "difference_text": files.difference_text,
        "assert_never": assert_never,
        "STOP_WORDS": steps.STOP_WORDS,
    }
    environment.tests |= {
        "safe_image": is_safe_image,
        "tool_call": lambda part: isinstance(part, ToolCall),
    }
    environment.filters |= {
        "count": figures.count,
        "cost": cost_text,
        "costs": costs_text,
        "kinship": kinship,
        "dollars": lambda amount: figures.dollars(amount, "\N{EN DASH}"),
        "duration": figures.duration,
        "number": lambda value: "\N{EN DASH}" if value is None else f"{value:,}",
        "decoded": lambda data: data.decode(errors="backslashreplace"),
        "body": request_body,
        "without_messages": lambda request: Request(request.envelope, History()),
        "type": lambda value: type(value).__name__,
        "gist": lambda step: one_line(steps.gist(step)),
        "step_name": lambda step: one_line(steps.step_name(step), 80),
        "output_noun": steps.output_noun,
        "short_name": outside.short_name,
        "status_text": outside.status_text,
        "readable_answer": outside.readable_answer,
        "sources_of": steps.sources_of,
        "media_beside": media_beside,
        "raised_by": steps.raised_by,
        "divergence_step": divergence_step,
        "value_text": wording.value_text,
        "visible": visible,
        "recorded": with_losses_named,
        "one_line": one_line,
        "readable": readable,
        "document_text": document_text,
        "patch_lines": files.patch_lines,
        "brief": _brief,
        "prose": _prose,
        "moment": _moment,
    }
    return environment


environment = cache(new_environment)
