"""The credentials among several settings in one text: a connection string, options or JSON.

The TypeScript client has the same rules for variables.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from playhead.model.values import Json, parse
from playhead.secrets import rules

_ENDS = "(?i:word|sswd|rase|.pwd|pass|auth|cret|oken|.key|ture)"
# It starts at the sign, since a search for one character is several times quicker.
_MAY_BE_SET = re.compile(
    rf"=(?:(?<=(?i:[dehnsty])=)|(?<=(?i:[dehnsty]) =))"
    rf"(?:(?<={_ENDS}=)|(?<={_ENDS} =)|(?<=\A(?i:pwd)=)|(?<=(?i:rization)=))"
)
_LONGEST_NAME = 80
# Each setting is read from this much on either side, so a long line takes linear time.
_NEAR = 2048

# Most processes need none of these, so they are compiled on first use.
_NAME = (
    r"(?i)(?:pass(?:word|wd|phrase)|pwd|(?<![a-z])(?:pass|auth)|secret|token|authorization"
    r"|(?:api|account|access|secret|private|subscription|master|signing|license|application)"
    r"[-_.]?key|sharedaccesssignature)\Z"
)
_ENCLOSED = r""""((?:""|\\"|[^"\n])*)"|'((?:''|\\'|[^'\n])*)'|\{((?:\}\}|[^}\n])*)\}"""
_SCHEME = r"(?i)\A(?:bearer|basic)(?: |%20)"
_REFERENCE = r"\$[{(].*|\$[A-Z_]+|%\w+%|<.*>|\{\{.*"
# In a URL, for Go's MySQL driver, and for Oracle's.
_LOGIN = (
    r"""://[^/?#@:;\s]*:([^/?#;\s"']+)@|\A[\w.-]+:(\S+)@(?:tcp|unix)\("""
    r"|jdbc:oracle:\w+:\w+/([^@\s]+)@"
)
_LIBPQ = r"(?:host|hostaddr|port|dbname|user|sslmode) ?= ?[^\s,]"
# What shows that a setting is part of a connection string, before it and after it.
_AFTER_OTHERS = (
    rf"(?:=|://)[^;]*;[A-Za-z: ]*\Z|\b{_LIBPQ}\S*(?<!,) +\Z|jdbc:\S*[?&]\Z"
    r"|(?<![\w.(-])[\w-]++[.:][\w.:-]++,(?:\w++=[^,\s]*+,)*+\Z"
)
_BEFORE_OTHERS = rf"; ?[A-Za-z][\w ]*=|(?<!,) +{_LIBPQ}"
_CODE = r"_*+(?:[a-z]++|[A-Z]++)\d{0,2}(?:(?:[._]++[A-Za-z]++\d{0,2})++|[\w.]*+[(\[].*[)\]])\W*"
_START = (
    r"(?i)jdbc:|\w+://|[\w-]+[.:][\w.:-]+,|(?:server|data source|driver|dsn|provider|host(?:name)?"
    r"|dbname|database|user(?: id)?|uid|password|pwd|\w*endpoint\w*|accountname) ?="
)


class _Setting(NamedTuple):
    name: str
    value: str
    before: str
    after: str
    encloser: str = ""


def held_by(variable: str) -> Iterator[tuple[str, str]]:
    """Each credential within a variable's value, after its own name."""
    if variable.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            yield from _in_json(parse(variable.encode(errors="replace")))
            return
    for in_url, *others in re.findall(_LOGIN, variable) if "@" in variable else ():
        yield "password", unquote(in_url) or "".join(others)
    for name, value, before, _, encloser in _settings(variable, is_whole=True):
        # A URL's parameters have rules of their own.
        if not ("://" in before and before.endswith(("?", "&"))):
            yield from _unless_reference(name, value)
            # The agent may print the string as it is, or the password that it has read from it.
            if encloser and (meant := _unescaped(value, encloser)) != value:
                yield name, meant


def shown_in(text: str) -> Iterator[tuple[str, str]]:
    """Those in any text that look like credentials, each after the name of a credential field."""
    for name, value, before, after, encloser in _settings(text, is_whole=False):
        is_setting = (
            name.startswith("-")
            or re.search(_AFTER_OTHERS, before[-256:])
            or re.match(_BEFORE_OTHERS, after)
        )
        may_be_code = encloser == "}" or not (encloser or before.endswith(";"))
        if not is_setting or rules.is_example(value):
            continue
        if (may_be_code and re.fullmatch(_CODE, value)) or re.match(r"""["'`] ?[+.]|#\{""", value):
            continue
        if rules.is_password_name(f".{name}"):
            if rules.is_telling_password(value):
                yield "password", value
        elif rules.is_telling_key(value, rules.SHORTEST_KEY):
            yield f"{name.lstrip('-')}.secret", value


def is_connection_string(text: str) -> bool:
    """As a whole, unlike a command or a file that has one in it."""
    return "=" in text and "\n" not in text and re.match(_START, text) is not None


def _in_json(value: Json, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _in_json(inner, str(value.get("name")) if key == "value" else key)
    elif isinstance(value, list):
        for inner in value:
            yield from _in_json(inner, name.removesuffix("s"))
    elif type(value) in (str, int) and re.search(_NAME, name):
        yield from _unless_reference(name, re.sub(_SCHEME, "", str(value)))
    elif isinstance(value, str):
        yield from held_by(value)


def _unless_reference(name: str, value: str) -> Iterator[tuple[str, str]]:
    if value.strip() and not re.fullmatch(_REFERENCE, value):
        yield re.sub(r"\A-D|\A-+", "", name), value


def _unescaped(value: str, encloser: str) -> str:
    return re.sub(rf"[\\{encloser}]({encloser})", r"\1", value)


def _settings(text: str, is_whole: bool) -> Iterator[_Setting]:
    """Unless the text `is_whole`, other words may follow the last setting."""
    for sign in _MAY_BE_SET.finditer(text):
        at = sign.start()
        head = text[max(at - _LONGEST_NAME, 0) : at].removesuffix(" ")
        if not re.search(_NAME, head[-24:]):
            continue
        name = re.split(r"[^\w.-]", head)[-1]
        before = text[max(at - _NEAR, 0) : at].rpartition("\n")[2].rstrip(" ").removesuffix(name)
        rest = text[at + 1 : at + _NEAR].partition("\n")[0].rstrip("\r")
        if text[at - 1] == " ":
            rest = rest.lstrip(" ")
        if found := re.match(_ENCLOSED, rest):
            value, encloser = found[found.lastindex or 0], found[0][-1]
        else:
            rest = re.sub(_SCHEME, "", rest)
            found = re.match(_bare_value(name, before, rest, is_whole), rest)
            assert found is not None
            value, encloser = found[0].strip(), ""
        # The other parts of a shared access signature say what it permits.
        if name.lower().endswith("signature") and (sig := re.search(r"\bsig=([^&]+)", value)):
            value = unquote(sig[1])
        yield _Setting(name, value, before, rest[found.end() :], encloser)


def _bare_value(name: str, before: str, rest: str, is_whole: bool) -> str:
    """A pattern for a value with no quotes. It may hold any sign but its string's separator."""
    last = before.rstrip(" ")[-1:]
    if name.startswith("-"):
        ends = r"\s" + (last if before.endswith(("'", '"')) else "")
    elif last in ("?", "&"):
        ends = r"&\s"
    elif last == "," or (last != ";" and re.match(r"[^,;\s]*,[\w.-]+=", rest)):
        ends = r",\s"
    elif re.match(r"""(?:(?! \w+=)[^;"])*;(?: ?[A-Za-z][\w ]*=|["']|\s*\Z)""", rest):
        return "[^;]*"
    elif last == ";":
        ends = ";" if is_whole else r";\s"
    else:
        ends = r"\s"
    if is_whole:
        return f"[^{ends}]*"
    # The quote, bracket or full stop of the text around it may follow.
    return rf"""(?:SharedAccessSignature )?[^{ends}"'`<\\]*(?<![.,;)])|"""
