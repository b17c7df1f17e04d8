"""Turns the pieces of requests into parsed values, reading each distinct piece once."""

import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import NamedTuple

import msgspec
from msgspec import Raw

from playhead.compare.schemas import Orders, read_schemas
from playhead.model.history import Entry, History
from playhead.model.messages import Message, Other
from playhead.model.records import Blob, Delivery, Envelope, Request, Setting
from playhead.model.values import Json, digest, encode, fingerprint, parse
from playhead.providers.credentials import MENTIONED, blob_without_credentials, without_credentials
from playhead.providers.dialect import MISSHAPEN, Dialect
from playhead.providers.fields import without_breakpoints
from playhead.providers.routes import Route, route

_MODEL_ROUTES = frozenset({"audio", "completions", "embeddings", "images", "moderations", "videos"})
# What these create names a model, and keeps its labels.
_STORED_THINGS = frozenset({"agents", "assistants", "batches", "evals", "fine_tuning", "threads"})
_BREAKPOINT = b'"prompt_cache_breakpoint"'
_MANY_ENVELOPES = 1000
_BOUNDARY = re.compile(r'multipart/.*boundary="?([^";\s]+)', re.IGNORECASE)


class _Field(NamedTuple):
    raw: bytes
    setting: Setting
    credentials: dict[str, str]


class ParseCache:
    """Methods raise ValueError for a piece that is not readable JSON."""

    def __init__(self, base: "ParseCache | None" = None) -> None:
        """What `base` has read is known here too, and `base` does not grow."""
        self._entries: MutableMapping[tuple[str, bytes], Entry] = {}
        self._fields: MutableMapping[tuple[str, str, bytes], _Field] = {}
        self._envelopes: MutableMapping[tuple[object, ...], Envelope] = {}
        if base:
            self._entries = ChainMap({}, base._entries)
            self._fields = ChainMap({}, base._fields)
            self._envelopes = ChainMap({}, base._envelopes)

    def sharing_settings(self) -> "ParseCache":
        """A cache that shares all but its messages with this one, and adds to it."""
        parse_cache = ParseCache()
        parse_cache._fields, parse_cache._envelopes = self._fields, self._envelopes
        return parse_cache

    @property
    def is_large(self) -> bool:
        return len(self._envelopes) > _MANY_ENVELOPES

    def entry(self, dialect: Dialect, raw: Raw | bytes) -> Entry:
        key = dialect.name, digest(raw)
        entry = self._entries.get(key)
        if entry is None:
            data = _one_line(raw)
            item = parse(data)
            if not isinstance(item, dict):
                raise ValueError("a message must be an object")
            if not dialect.conversational and _BREAKPOINT in data:
                item = without_breakpoints(item)
            try:
                message = dialect.requests.read_message(item)
            except MISSHAPEN:
                message = Message("", (Other(item),))
            entry = self._entries[key] = Entry(data, message)
        return entry

    def request(self, envelope: Envelope, history: History | None = None) -> Request:
        """`history` is None where the body had no list of messages."""
        if history is None:
            history = History()
            api = envelope.api
            assert isinstance(api, Dialect)
            field = api.text_prompt_field
            if field and _is_prompt(text := envelope.fields.get(field, b"")):
                history = History([self.entry(api, b'{"role":"user","content":%b}' % text)])
        return Request(envelope, history)

    def envelope(
        self,
        upstream: str,
        method: str,
        target: str,
        fields: Mapping[str, Raw | bytes],
        list_field: str | None = None,
        blob: Blob | None = None,
    ) -> Envelope:
        digests = [digest(raw) for raw in fields.values()]
        blob_key = blob and (blob.content_type, digest(blob.data))
        key = (upstream, method, target, list_field, blob_key, *fields, *digests)
        envelope = self._envelopes.get(key)
        if envelope is None:
            found = route(method, target)
            read = {
                name: self._field(found.dialect, name, raw, hashed)
                for (name, raw), hashed in zip(fields.items(), digests, strict=True)
            }
            body = self._blob(blob, blob_key) if blob and blob_key else None
            envelope = _build_envelope(found, upstream, method, read, list_field, body)
            self._envelopes[key] = envelope
        return envelope

    def _blob(self, blob: Blob, key: tuple[str, bytes]) -> tuple[str, _Field]:
        """With its content type. Many paths may be sent the same one."""
        field = self._fields.get(("", *key))
        if field is None:
            credentials: dict[str, str] = {}
            blob = blob._replace(data=blob_without_credentials(blob.data, credentials))
            field = _Field(blob.data, _setting(_blob_text(blob)), credentials)
            self._fields["", *key] = field
        return blob.content_type, field

    def _field(self, dialect: Dialect, name: str, raw: Raw | bytes, hashed: bytes) -> _Field:
        field = self._fields.get((dialect.name, name, hashed))
        if field is None:
            data = _one_line(raw)
            value = parse(data)
            credentials: dict[str, str] = {}
            if MENTIONED.search(b'"%b"%b' % (name.encode(), data)):
                cleaned = without_credentials(name, value, credentials)
                if cleaned != value:
                    value, data = cleaned, encode(cleaned)
            value = dialect.requests.normalise(name, value)
            if _BREAKPOINT in data:
                value = without_breakpoints(value)
            has_schema = b'"properties"' in data or b'"required"' in data
            setting = _with_schemas(name, value) if has_schema else _setting(value)
            field = self._fields[dialect.name, name, hashed] = _Field(data, setting, credentials)
        return field


def _build_envelope(
    found: Route,
    upstream: str,
    method: str,
    fields: dict[str, _Field],
    list_field: str | None,
    body: tuple[str, _Field] | None,
) -> Envelope:
    dialect = found.dialect
    credentials = {value: name for name, value in found.keys}
    for each in fields.values():
        credentials |= each.credentials
    blob = body and Blob(body[0], body[1].raw)
    if body:
        credentials |= body[1].credentials
    compared = {":method": _setting(method), ":path": _setting(found.compared_path)}
    if found.model:
        compared["model"] = _setting(found.model)
    if body and body[1].raw:
        compared[":body"] = body[1].setting
    elif not fields and list_field is None:
        # Nothing else tells one provider's list of models from another's.
        compared[":provider"] = _setting(upstream)
    elif list_field and not dialect.conversational:
        compared[":list"] = _setting(list_field)
    streamed = dialect.streams_by_default
    if "stream" in fields and fields["stream"].setting.value is not None:
        streamed = fields["stream"].setting.value is True
    delivery: Delivery = found.delivery or ("events" if streamed else "whole")
    uncompared = {"": f"{upstream} {delivery}".encode()}
    if streamed and not dialect.conversational:
        # An opaque answer cannot be rendered for the other flag.
        compared["stream"] = _setting(True)
    hints = dialect.hints | dialect.labels if _calls_a_model(found, fields) else dialect.hints
    for name, field in fields.items():
        if field.setting.value is None or (
            name and name == dialect.text_prompt_field and _is_prompt(field.raw)
        ):
            continue
        if name in hints:
            uncompared[name] = field.setting.digest
            if name == "prompt_cache_options" and _only_warms(field.setting.value):
                compared[name] = _setting({"prewarm": True})
        else:
            taken = name in compared or name.startswith(":")
            compared[f"body.{name}" if taken else name] = field.setting
    return Envelope(
        api=dialect,
        upstream=upstream,
        method=method,
        path=found.path,
        fields={name: field.raw for name, field in fields.items()},
        list_field=list_field,
        blob=blob,
        compared=compared,
        uncompared=uncompared,
        delivery=delivery,
        model=_text(compared, "model"),
        previous_answer=_text(compared, dialect.previous_answer_field),
        conversation=_text(compared, dialect.conversation_field),
        credentials=credentials,
    )


def _calls_a_model(found: Route, fields: dict[str, _Field]) -> bool:
    if found.dialect.conversational or found.dialect.name in _MODEL_ROUTES:
        return True
    return bool(found.model or "model" in fields) and found.dialect.name not in _STORED_THINGS


def _only_warms(options: Json) -> bool:
    """Such a call fills the cache, and the model writes nothing."""
    return isinstance(options, dict) and options.get("prewarm") is True


def _with_schemas(name: str, value: Json) -> Setting:
    orders: Orders = {}
    value = read_schemas(name, value, orders, name)
    return Setting(value, fingerprint((value, orders)), orders) if orders else _setting(value)


def _setting(value: Json) -> Setting:
    return Setting(value, fingerprint(value))


def _text(compared: dict[str, Setting], name: str) -> str:
    setting = compared.get(name) if name else None
    return setting.value if setting and isinstance(setting.value, str) else ""


def _is_prompt(raw: bytes) -> bool:
    return raw.startswith(b'"')


def _blob_text(blob: Blob) -> str:
    boundary = _BOUNDARY.match(blob.content_type)
    data = blob.data.replace(b"--" + boundary[1].encode(), b"--boundary") if boundary else blob.data
    return data.decode("latin-1")


def _one_line(raw: Raw | bytes) -> bytes:
    # A tape file gives each call one line.
    data = bytes(raw)
    return msgspec.json.format(data, indent=-1) if b"\n" in data or b"\r" in data else data
