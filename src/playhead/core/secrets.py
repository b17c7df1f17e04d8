"""Finding known secrets in what is about to be stored, and matching around their markers."""

import re
from base64 import b64encode
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

MARKER_START = "[playhead-secret:"
_MARKER = r"\[playhead-secret:[\w.-]+\]"

# A shorter value, such as a key of "ollama", would be found in ordinary text.
_SHORTEST = 16
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_NAME = re.compile(
    r"(?<![A-Z0-9])(KEY|TOKEN|SECRET|(PG)?PASSWORD)(?![A-Z0-9])", re.IGNORECASE
)
_TOKEN = re.compile(r"[\w!#$%&*+./:=?@^|~-]+", re.ASCII)
_WORD_OR_MARKER = re.compile(f"{_MARKER}|{_TOKEN.pattern}", re.ASCII)
_NUMBER = re.compile(r"[-+]?[\d.,_]+")
_PATH = re.compile(r"(~|\.{1,2})?/[\w .@/-]*|[\w.-]+/[\w ./-]+\.[a-z0-9]{2,5}|[A-Za-z]:\\.*")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[A-Za-z0-9+/]+=*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/@:]*:(?P<password>[^/]+)@)?", re.IGNORECASE)
URL_PASSWORD = re.compile(r"^([\w+]+://[^/?#@:]*:)([^/?#]+)(?=@)")
URL_KEY = re.compile(
    r"(?<=[?&])([\w.-]*(?:apikey|token|secret|password)|(?:[\w.-]*[-_])?(?:key|auth|sig))=([^&#]+)",
    re.IGNORECASE,
)
_STREAM_FIELD = re.compile(
    rb'"(?!(?:id|object|model|type|role|item_id|obfuscation)")(\w+)"\s*:\s*'
    rb'(?:"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"|(?<=index":)(\d+)|(?<=index": )(\d+))|\n'
)
_ESCAPED = re.compile(rb"[bfnrt]|u[0-9a-fA-F]{4}")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}


def may_hold_secret(name: str, value: str) -> bool:
    return is_secret_name(name) or "://" in value


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_key_variable(name: str) -> bool:
    return bool(VARIABLE_NAME.fullmatch(name)) and is_secret_name(name)


def hide_suspects(recorded: str, got: str, note: Callable[[str, str], None] | None = None) -> str:
    """The masked `got`, without what may be a secret whose marker only `recorded` has.

    Where the words around a marker have changed too, its place no longer tells the secret, so any
    new word that could be one counts. `note` is given the marker's source and each such word.
    """
    markers = Counter(re.findall(_MARKER, recorded))
    if not markers or not (lacked := markers - Counter(re.findall(_MARKER, got))):
        return got
    before, held, after = recorded.partition(next(iter(lacked)))
    # As in `token=`, the words next to a secret may be of its own characters.
    lead, tail = (found[0] if (found := _TOKEN.match(s)) else "" for s in (before[::-1], after))
    known = set(_WORD_OR_MARKER.findall(recorded))

    def hidden(word: re.Match[str]) -> str:
        value = word[0].removeprefix(lead[::-1]).removesuffix(tail)
        if word[0] in known or not _worth_searching(value):
            return word[0]
        if note:
            note(held[len(MARKER_START) : -1], value)
        return word[0].replace(value, held)

    return _WORD_OR_MARKER.sub(hidden, got)


def marker(source: str) -> str:
    return MARKER_START + re.sub(r"[^\w.-]", "_", source, flags=re.ASCII) + "]"


class _Secret(NamedTuple):
    number: int
    value: bytes
    marker: bytes
    landmark: bytes
    """A stretch that no encoding changes, so that most searches end at one `in`."""
    spellings: str


class Masker:
    """Replaces known secrets with markers that name their source."""

    def __init__(
        self, variables: Mapping[str, str], watched: Mapping[str, str] | None = None
    ) -> None:
        """`watched` are variables that may change, which `refresh` reads again."""
        self._secrets: list[_Secret] = []
        self._seen: set[str] = set()
        self._watched = watched
        self._variables: dict[str, str] = {}
        self._stand_ins: dict[bytes, bytes] = {}
        self._learn_variables(variables)
        for name, value in variables.items():
            if "://" in value:
                self._learn_url(name, value.strip())

    def refresh(self) -> None:
        # Another thread may remove a variable meanwhile. The next look will do.
        with suppress(KeyError):
            self._learn_variables(self._watched or {})

    def _learn_variables(self, variables: Mapping[str, str]) -> None:
        for name in variables:
            if _SECRET_NAME.search(name):
                self._variables[marker(name)] = variables[name].strip()
                self.learn(name, variables[name])

    def _learn_url(self, name: str, url: str) -> None:
        found = {key[1]: unquote(key[2]) for key in URL_KEY.finditer(url)}
        if login := URL_PASSWORD.match(url):
            found["password"] = unquote(login[2])
            # This is how the gateway itself sends it, and so how a provider would quote it.
            basic = unquote(login[0].partition("://")[2])
            self.learn(f"{name}.basic", b64encode(basic.encode(errors="replace")).decode())
        for part, secret in found.items():
            self._variables[marker(f"{name}.{part}")] = secret
            self.learn(f"{name}.{part}", secret)

    def matches(self, recorded: str, got: str) -> bool:
        """Whether `got` is `recorded` with a secret in each marker's place."""
        first, *others = re.split(f"({_MARKER})", recorded)
        markers, literals = others[::2], others[1::2]
        if not markers or not got.startswith(first) or not got.endswith(literals[-1]):
            return False
        self.refresh()
        at, found = len(first), {}
        for index, (held, literal) in enumerate(zip(markers, literals, strict=True)):
            last = len(got) - len(literal) if index == len(markers) - 1 else None
            for value in self._may_stand_for(held, got, at, literal, last):
                if got.startswith(value + literal, at) and last in (None, at + len(value)):
                    found[held] = value
                    at += len(value) + len(literal)
                    break
            else:
                return False
        for held, value in found.items():
            self.learn(held[len(MARKER_START) : -1], value)
            # Any other character would need escaping, to a depth that only the answer knows.
            if _TOKEN.fullmatch(value):
                self._stand_ins[held.encode()] = value.encode()
        return True

    def _may_stand_for(
        self, held: str, got: str, at: int, literal: str, last: int | None
    ) -> Iterator[str]:
        if masked := re.compile(_MARKER).match(got, at):
            yield masked[0]
        yield from (secret.value.decode() for secret in self._secrets)
        # Where the variable is set, its secret is known, and anything else is another question.
        if current := self._variables.get(held):
            yield current
            return
        end = got.find(literal, at + _SHORTEST) if last is None else last
        if end - at >= _SHORTEST and _TOKEN.fullmatch(got, at, end):
            yield got[at:end]

    def restore(self, answer: bytes) -> bytes:
        """Put back the secrets that the agent itself has sent in their markers' places.

        No other is ever put in: a tape must not be able to ask for one by name.
        """
        for held, value in self._stand_ins.items():
            answer = answer.replace(held, value)
        return answer

    def __len__(self) -> int:
        return len(self._secrets)

    def learn(self, source: str, value: str) -> None:
        value = value.strip()
        if value in self._seen:
            return
        self._seen.add(value)
        if not _worth_searching(value):
            return
        landmark = max(re.findall(r"[A-Za-z0-9]*", value), key=len).encode()
        # Tried at each of many backslashes in a row, an escape would take quadratic time.
        opening = "" if value[0].isascii() and value[0].isalnum() else r"(?!(?<=\\)\\{64})"
        spellings = opening + "".join(map(_spellings, value))
        secret = _Secret(len(self), value.encode(), marker(source).encode(), landmark, spellings)
        # A secret that contains another must go first, or part of it would stay.
        insort(self._secrets, secret, key=lambda each: -len(each.value))

    def mask_json(self, data: bytes, since: int = 0) -> bytes:
        """Mask inside JSON strings, however often escaped. Skips the first `since` secrets."""
        for secret in self._secrets:
            if secret.number >= since and secret.landmark in data:
                data = re.sub(secret.spellings.encode(), partial(_replace, secret.marker), data)
        return data

    def mask_bytes(self, data: bytes) -> bytes:
        data = self.mask_json(data)
        for secret in self._secrets:
            data = data.replace(secret.value, secret.marker)
        return data

    def mask_text(self, text: str) -> str:
        return self.mask_bytes(text.encode()).decode()

    def mask_stream(self, body: bytes) -> bytes:
        """Mask secrets that are split across deltas. The marker goes where the secret starts."""
        if not self._secrets:
            return body
        cuts: list[tuple[int, int, bytes]] = []
        for spans in _delta_spans(body):
            joined = b"".join([body[start:end] for start, end in spans])
            for secret in self._secrets:
                if secret.landmark in joined:
                    offsets = list(accumulate((end - start for start, end in spans), initial=0))
                    for found in re.finditer(secret.spellings.encode(), joined):
                        cuts += _cuts(found.span(), spans, offsets, secret.marker)
        pieces, at = [], 0
        for start, end, replacement in sorted(cuts):
            pieces += [body[at:start], replacement if start >= at else b""]
            at = max(at, end)
        return b"".join([*pieces, body[at:]])


def _replace(marker: bytes, found: re.Match[bytes]) -> bytes:
    # A match can start inside an escape, as at the n of \n. Half an escape is not JSON.
    start = before = found.start()
    while found.string[before - 1 : before] == b"\\":
        before -= 1
    escape = _ESCAPED.match(found[0]) if (start - before) % 2 else None
    return escape[0] + marker if escape else marker


def _worth_searching(value: str) -> bool:
    if len(value) < _SHORTEST or _NUMBER.fullmatch(value) or value.startswith(MARKER_START):
        return False
    if not value.replace("\n", "").replace("\r", "").replace("\t", "").isprintable():
        return False
    # One base64 key in 64 starts with a slash, and is no path.
    if _PATH.fullmatch(value) and not _BASE64.fullmatch(value):
        return False
    url = _URL.match(value)
    return url is None or url["password"] is not None


@lru_cache(maxsize=256)
def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be").hex(":", 2).split(":")
    escaped = "".join(rf"\\++u(?i:{unit})" for unit in units)
    quoted = "".join(f"%(?i:{byte:02x})" for byte in char.encode())
    if char in _SHORT_ESCAPES:
        plain = rf"\\++{_SHORT_ESCAPES[char]}"
    else:
        # A bare quote would be JSON's own, and must stay.
        plain = {'"': r'\\++"', "/": r"\\*+/", "\\": r"(?:\\\\){1,4}"}.get(char, re.escape(char))
    return f"(?:{escaped}|{quoted}|{plain})"


def _delta_spans(body: bytes) -> list[list[tuple[int, int]]]:
    """Where the pieces of each streamed string lie. Indexes keep parallel tool calls apart."""
    strings: defaultdict[tuple[bytes, int], list[tuple[int, int]]] = defaultdict(list)
    indexes = 0
    pending: list[tuple[bytes, tuple[int, int]]] = []
    for found in _STREAM_FIELD.finditer(body + b"\n"):
        if found.lastindex == 2:
            pending.append((found[1], found.span(2)))
        elif found.lastindex:
            indexes = hash((indexes, found[found.lastindex]))
        elif pending or indexes:
            for name, span in pending:
                strings[name, indexes].append(span)
            indexes, pending = 0, []
    return [spans for spans in strings.values() if len(spans) > 1]


def _cuts(
    found: tuple[int, int], spans: list[tuple[int, int]], offsets: list[int], marker: bytes
) -> list[tuple[int, int, bytes]]:
    first = bisect_right(offsets, found[0]) - 1
    last = bisect_right(offsets, found[1] - 1) - 1
    return [
        (
            spans[piece][0] + max(found[0] - offsets[piece], 0),
            spans[piece][0] + min(found[1], offsets[piece + 1]) - offsets[piece],
            marker if piece == first else b"",
        )
        for piece in range(first, last + 1)
    ]
