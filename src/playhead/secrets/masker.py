"""Replacing secrets with markers in what is stored, and matching around those markers."""

import json
import re
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from urllib.parse import unquote

from playhead.model.values import Json
from playhead.secrets import connection_strings, rules, search
from playhead.secrets.condensing import condensed
from playhead.secrets.fields import hidden_fields
from playhead.secrets.forms import JSON_NUMBER, forms_of, kept_forms_of
from playhead.secrets.index import SecretIndex
from playhead.secrets.markers import (
    FOUND,
    MARKER,
    MARKERS,
    QUICK,
    SHOWN,
    Marker,
    check_value,
    is_guessable,
    marker,
    source_name,
    without_number_quotes,
)
from playhead.secrets.markers import MARKER_START as MARKER_START
from playhead.secrets.rules import VARIABLE_NAME as VARIABLE_NAME
from playhead.secrets.rules import is_key_variable as is_key_variable
from playhead.secrets.rules import may_hold_secret as may_hold_secret
from playhead.secrets.searched import Searched
from playhead.secrets.suspects import hide_suspects as hide_suspects

_MARKER_BYTES = re.compile(MARKER.encode())
# With the quotes around it, if those are alike.
_HELD = re.compile(rb'(?<!\\)(\\*+")(%b)\1|(%b)' % (MARKER.encode(), MARKER.encode()))
# Each guess at where an unknown secret ends costs a slow hash.
_MOST_ENDS = 4
# Each guessable credential that is found in data costs one too. Once a masker has made this many,
# each further body gets only a few, and the rest get a quick one.
_SLOW_HASHES = 32
_SLOW_HASHES_PER_BODY = 4


class Masker:
    """Replaces known secrets with markers that name their source."""

    def __init__(
        self,
        variables: Mapping[str, str],
        watched: Mapping[str, str] | None = None,
        *,
        agents_own: bool = False,
    ) -> None:
        """`watched` are variables that may change, which `refresh` reads again.

        With `agents_own`, the agent has the variables anyway, so an answer may get them back.
        """
        self.unrestored: dict[str, None] = {}
        """The sources of the markers that the agent was given in place of a value."""
        self.searched: Searched | None = None
        """While it is set, it gets each text that is masked."""
        self._index = SecretIndex()
        self._indexes = [self._index]
        self._watched = watched
        self._agents_own = agents_own
        self._learnt = 0
        self._read: set[tuple[str, str]] = set()
        self._searched: set[str] = set()
        self._sources: dict[str, str] = {}
        self._present: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._checks: dict[tuple[str, str], str] = {}
        self._markers: dict[tuple[str, str], Marker] = {}
        self._marked: dict[Marker, str] = {}
        self._slow_hashes_left = _SLOW_HASHES
        self._matched_values: dict[tuple[str, str], str] = {}
        self._last_stream = b"", [b""]
        self.learn_variables(variables)

    def __len__(self) -> int:
        """The number of secrets learnt so far. It never shrinks."""
        return self._learnt

    def learnt_since(self, known: int) -> Iterator[search.Secret]:
        return self._index.since(known)

    def borrow(self, index: SecretIndex) -> None:
        """Mask these too. Learning them all anew would take long."""
        if index not in self._indexes:
            self._indexes.append(index)

    def refresh(self) -> None:
        if (watched := self._watched) is None:
            return
        # Another thread may remove a variable meanwhile. The next look will do.
        with suppress(KeyError):
            self.learn_variables({n: watched[n] for n in filter(rules.is_watched, watched)})

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        fresh = sorted(variables.items() - self._read)
        self._read.update(fresh)
        pairs = [(name.removesuffix(rules.SHADOWED), value.strip()) for name, value in fresh]
        holders: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for name, value in pairs:
            if value and (rules.is_secret_name(name) or rules.is_issued(value)):
                self._present[source_name(name)][value] = None
                holders[value][source_name(name)] = None
        for value, names in holders.items():
            # Plain words become a secret only once they are used as a credential.
            self._sources.setdefault(value, ",".join(names))
            if secret_in := [name for name in names if not rules.is_ordinary(name, value)]:
                self._add(",".join(names), value)
            for name in secret_in:
                self._learn_parts(name, value)
        for name, value in pairs:
            if "://" in value:
                self._learn_url(source_name(name), value)
            if rules.may_have_parts(value):
                self._learn_settings(source_name(name), value)

    def _learn_settings(self, name: str, text: str) -> None:
        counts: Counter[str] = Counter()
        for field, value in dict.fromkeys(connection_strings.held_by(text)):
            counts[field] += 1
            # Two passwords of one source would each match the other's marker.
            source = f"{name}.{field}" if counts[field] == 1 else f"{name}.{counts[field]}.{field}"
            if not rules.is_ordinary(f".{field}", value):
                self.learn(source, value)

    def _learn_parts(self, name: str, value: str) -> None:
        if not rules.is_password_name(name) and name.upper().endswith("S") and "," in value:
            for number, part in enumerate(value.split(","), 1):
                self.learn(f"{name}.{number}", part)

    def _learn_url(self, name: str, url: str) -> None:
        for key in rules.URL_KEY.finditer(url):
            self.learn(f"{name}.{key[1]}", unquote(key[2]))
        if login := rules.URL_PASSWORD.match(url):
            self.learn(f"{name}.password", unquote(login[2]))
            # This is how the gateway itself sends it, and so how a provider would quote it.
            basic = unquote(login[0].partition("://")[2])
            self.learn(f"{name}.basic", b64encode(basic.encode(errors="replace")).decode())
        for number, part in enumerate(rules.keys_in_path(url, name), 1):
            self.learn(f"{name}.path{number}", part)

    def learn(self, source: str, value: str) -> None:
        """`value` is a secret, and what `source` holds now."""
        source, value = source_name(source), value.strip()
        if value and value not in self._present[source]:
            self._present[source][value] = None
            self._add(source, value)

    def learn_if_new(self, source: str, value: str) -> None:
        if value not in self._searched:
            self.learn(source, value)

    def _add(self, source: str, value: str) -> None:
        self._learnt += 1
        first = self._sources.setdefault(value, source)
        if value in self._searched:
            return
        forms = kept_forms_of if self._agents_own else forms_of
        for secret in forms(self._learnt - 1, source, first, value):
            self._index.add(secret)
            if secret.anywhere:
                self._searched.add(value)

    def _check(self, source: str, value: str) -> str:
        if (source, value) not in self._checks:
            self._checks[source, value] = check_value(source, value)
        return self._checks[source, value]

    def _marker(self, source: str, value: str, is_number: bool) -> str:
        if (source, value) not in self._markers:
            self._markers[source, value] = self._new_marker(source, value)
        return str(self._markers[source, value]._replace(is_number=is_number))

    def _replacement(self, secret: search.Secret) -> bytes:
        held = self._marker(secret.source, secret.value, bool(secret.quote))
        return secret.quote + held.encode() + secret.quote

    def _new_marker(self, source: str, value: str) -> Marker:
        is_slow = (source, value) not in self._checks and is_guessable(source, value)
        # The finder of shown credentials counts its own.
        if is_slow and source.startswith(FOUND) and not source.startswith(SHOWN):
            if self._slow_hashes_left:
                self._slow_hashes_left -= 1
            else:
                source = QUICK + source.removeprefix(FOUND)
        # Among a hundred thousand values, some share a check value.
        while True:
            held = Marker(source, self._check(source, value))
            if self._marked.setdefault(held, value) == value:
                return held
            source += "_"

    def begin_body(self) -> None:
        self.refresh()
        self._slow_hashes_left = max(self._slow_hashes_left, _SLOW_HASHES_PER_BODY)

    def hide_credentials(self, value: Json) -> Json:
        """`value` with a marker in each credential field. These are then masked elsewhere too.

        Store the result, but compare the original: a marker matches the value that it hides.
        """
        self.begin_body()
        return self.hide_in_body(value)

    def hide_in_body(self, part: Json) -> Json:
        """As `hide_credentials`, for one of the many parts that may follow `begin_body`."""
        return hidden_fields(part, self._hide_field)

    def _hide_field(self, name: str, given: str | int) -> str:
        value = str(given)
        self.learn_if_new(FOUND + name, value)
        source = self._sources.setdefault(value, source_name(FOUND + name))
        return self._marker(source, value, isinstance(given, int))

    def _values_in(
        self, data: bytes, since: int = 0, part: bytes | None = None, as_it_is: bool = False
    ) -> list[search.Found]:
        words = search.long_words(part := data if part is None else part)
        if self.searched:
            self.searched.add(part, words)
        for issuer, token in rules.issued_tokens(words):
            self.learn_if_new(FOUND + issuer, token)
        return [
            found
            for index in self._indexes
            for found in index.find(data, part, words, since, as_it_is)
        ]

    def _cuts(self, found: list[search.Found], data: bytes) -> list[search.Cut]:
        kept = search.to_mask(found, data) if found else ()
        return [(start, end, self._replacement(secret)) for start, end, secret in kept]

    def mask_json(self, data: bytes, since: int = 0, unmasked: bytes | None = None) -> bytes:
        """Mask inside JSON strings, however often escaped. Skips what was known at `since`.

        Where the rest of `data` is masked already, `unmasked` is the part to search.
        """
        return search.with_cuts(data, self._cuts(self._values_in(data, since, unmasked), data))

    def mask_bytes(self, data: bytes) -> bytes:
        return search.with_cuts(data, self._cuts(self._values_in(data, as_it_is=True), data))

    def mask_text(self, text: str) -> str:
        return self.mask_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def stream_texts(self, body: bytes) -> list[bytes]:
        """Between them, they hold whole whatever the stream holds, also across its deltas."""
        # A stream is searched for credential fields, and then at once for secrets.
        last, texts = self._last_stream
        if last is not body:
            short = condensed(body)
            texts = [short, *(search.joined(short, spans) for spans in search.delta_spans(short))]
            self._last_stream = body, texts
        return texts

    def may_be_in_stream(self, body: bytes) -> bool:
        """False only if neither `mask_stream` nor `mask_bytes` would change it."""
        return any(self._values_in(text, as_it_is=True) for text in self.stream_texts(body))

    def mask_stream(self, body: bytes) -> bytes:
        """Mask secrets that are split across deltas. The marker goes where the secret starts."""
        cuts: list[search.Cut] = []
        for spans in search.delta_spans(body):
            joined = search.joined(body, spans)
            cuts += search.cuts_in(self._cuts(self._values_in(joined), joined), spans)
        return search.with_cuts(body, cuts)

    def mask_unfinished(self, body: bytes) -> bytes:
        """Mask the start of a secret with which the text of an answer that was cut short ends."""
        cuts: list[search.Cut] = []
        for spans in [*search.delta_spans(body), [(0, len(body))]]:
            text = search.joined(body, spans)
            if self.searched:
                self.searched.add_unfinished(text)
            # A check value of a part would let the secret be guessed piece by piece.
            parts = [
                (start, end, marker(f"{FOUND}part-of-{secret.source}").encode())
                for index in self._indexes
                for start, end, secret in index.unfinished(text)
            ]
            cuts += search.cuts_in(parts, spans)
        return search.with_cuts(body, cuts)

    def matches(self, recorded: str, got: str) -> bool:
        """Whether `got` is `recorded` with the right value in each marker's place.

        That is the value that was recorded, or the present one of the marker's own source.
        """
        found = self._values_for(recorded, got)
        for held, value in (found or {}).items():
            if not value.startswith(MARKER_START):
                self.give_back(held, value)
                if value not in self._sources:
                    self._add(Marker.read(held).source, value)
        return found is not None

    def give_back(self, held: str, value: str) -> None:
        """From now on, an answer gets `value` in the place of the marker `held`."""
        self._matched_values[Marker.read(held)[:2]] = value

    def given_back(self, held: Marker) -> str | None:
        return self._matched_values.get(held[:2])

    def is_stand_in(self, recorded: str, got: str) -> bool:
        """Whether the agent sent markers for values that the recording holds unmasked."""
        return MARKER_START in got and self._values_for(got, recorded, False) is not None

    def _values_for(self, masked: str, text: str, present: bool = True) -> dict[str, str] | None:
        text = without_number_quotes(text)
        first, *others = MARKERS.split(without_number_quotes(masked))
        markers, literals = others[::2], others[1::2]
        if not markers or not text.startswith(first) or not text.endswith(literals[-1]):
            return None
        self.refresh()
        at, found = len(first), {}
        for index, (held, literal) in enumerate(zip(markers, literals, strict=True)):
            last = len(text) - len(literal) if index == len(markers) - 1 else None
            wanted = Marker.read(held)
            sources = wanted.sources if present else []
            for value, end in self._candidates(wanted, sources, text, at, literal, last):
                if text.startswith(literal, end) and last in (None, end):
                    found[held], at = value, end + len(literal)
                    break
            else:
                return None
        return found

    def _candidates(
        self, held: Marker, sources: list[str], text: str, at: int, literal: str, last: int | None
    ) -> Iterator[tuple[str, int]]:
        """The values that `held` may stand for at `at`, each with its end. The cheap ones first."""
        if sent := MARKERS.match(text, at):
            # A client that masks for itself sends the marker of its variable's present value.
            theirs = Marker.read(sent[0])
            if theirs[:2] == held[:2] or not set(sources).isdisjoint(theirs.sources):
                yield sent[0], sent.end()
            return
        values = [value for source in sources for value in self._present.get(source, ())]
        if held.source.startswith(SHOWN) and (given := self.given_back(held)):
            values.append(given)
        for value in values:
            if text.startswith(value, at):
                yield value, at + len(value)
            if spelled := re.compile(search.spellings(value)).match(text, at):
                yield value, spelled.end()
        for end in _ends(text, at, literal, last) if held.check else ():
            for value in search.unescaped_forms(text[at:end]):
                if self._check(held.source, value) == held.check:
                    yield value, end

    def restore(self, answer: bytes) -> bytes:
        """Put back the secrets that the agent has sent, or provably has, and note the others."""
        # In a long answer, searching from the end is three times quicker.
        if answer.rfind(MARKER_START.encode()) < 0:
            return answer
        answer = self.restored(answer)
        self.unrestored |= dict.fromkeys(_sources_in(answer))
        return answer

    def lacking(self, answer: bytes) -> list[str]:
        """The sources of the markers that `restore` would leave in `answer`."""
        return _sources_in(self.restored(answer))

    def restored(self, answer: bytes, only_sent: bool = False) -> bytes:
        """As `restore`, where a marker is to be expected: in a login's answer, for one."""
        if answer.rfind(MARKER_START.encode()) < 0:
            return answer

        @cache
        def value_of(held: Marker) -> str | None:
            return self.given_back(held) or (None if only_sent else self._proven(held))

        def put_back(found: re.Match[bytes]) -> bytes:
            quote, held = found[1] or b"", Marker.read((found[2] or found[3]).decode())
            if not (value := value_of(held)):
                return found[0]
            # In a replay, the variable may hold a dummy that is no number.
            if quote and held.is_number and JSON_NUMBER.fullmatch(value):
                return value.encode()
            if not search.NEEDS_ESCAPING.search(value):
                return quote + value.encode() + quote
            # Inside a longer string it would need escaping, to a depth that nothing tells.
            return json.dumps(value).encode() if quote == b'"' else found[0]

        restored = _HELD.sub(put_back, answer)
        return answer if restored == answer else restored

    def _proven(self, held: Marker) -> str | None:
        """A name alone gets nothing: a tape must not be able to ask for a secret it never held."""
        if not (self._agents_own and held.check and held.sources):
            return None
        self.refresh()
        values = (value for source in held.sources for value in self._present.get(source, ()))
        return next((v for v in values if self._check(held.source, v) == held.check), None)


def _sources_in(data: bytes) -> list[str]:
    sources = (Marker.read(held.decode()).source for held in _MARKER_BYTES.findall(data))
    return [source.replace(QUICK, FOUND) for source in sources]


def _ends(text: str, at: int, literal: str, last: int | None) -> Iterator[int]:
    """Where a value that starts at `at` may end, if `literal` follows it."""
    if last is not None:
        yield from [last] if last > at else []
        return
    for _ in range(_MOST_ENDS):
        if (at := text.find(literal, at + 1)) < 0:
            return
        yield at
