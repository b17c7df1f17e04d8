"""JSON and YAML files as plain data. No tag constructs an object."""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from playhead.importers.captured import UnreadableFile
from playhead.model.limits import MIB
from playhead.model.values import MAX_DEPTH

# A body may be as deep as the gateway allows, and lies a few levels down in its file.
_DEEPEST = MAX_DEPTH + 8
# Writers use an alias for a list of headers that two calls share, which comes nowhere near this.
_ALIAS_GROWTH = 10
_LONGEST_NUMBER = 100
_TAG = "tag:yaml.org,2002:"
_RESOLVERS = Resolver.yaml_implicit_resolvers
_NO_KEY = object()
_MERGE = object()

_constructor = SafeConstructor()


def _short_scalar(method: Callable[[Any], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        # A number in base 60 takes quadratic time.
        if len(text) > _LONGEST_NUMBER:
            raise ValueError
        return method(yaml.ScalarNode("", text))

    return read


def _first_argument(value: Any) -> Any:
    return (value["args"] if isinstance(value, dict) else value)[0]


_SCALARS: dict[str, Callable[[str], Any]] = {
    # A date in a body was a string in its JSON.
    **dict.fromkeys(("str", "unicode", "timestamp", "value", "yaml", "merge"), str),
    **dict.fromkeys(("binary", "bytes"), lambda text: b64decode("".join(text.split()), None, True)),
    **dict.fromkeys(("null", "none"), lambda text: None),
    **dict.fromkeys(("int", "long"), _short_scalar(_constructor.construct_yaml_int)),
    "float": _short_scalar(_constructor.construct_yaml_float),
    "bool": _short_scalar(_constructor.construct_yaml_bool),
}
# What vcrpy has written for the objects of HTTP clients, and where each one has its data.
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("map", "seq", "dict", "list", "tuple"), lambda value: value),
    "_io.BytesIO": lambda value: value["state"][0],
    "builtins.iter": _first_argument,
    "builtins.bytearray": lambda value: (
        value[0].encode("latin-1") if value[1:] else b"".join(value)
    ),
    "http.HTTPStatus": _first_argument,
    "multidict._multidict.istr": _first_argument,
    "collections.OrderedDict": lambda value: dict(_first_argument(value)),
}


def load_json(data: bytes) -> Any:
    # Not msgspec, which refuses a whole file for half a surrogate pair in some unrelated page.
    try:
        return json.loads(data)
    except RecursionError:
        raise UnreadableFile(f"it is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise UnreadableFile(
            f"it is not valid JSON: {error}. Restore it, or save it again."
        ) from error


def load_yaml(data: bytes) -> Any:
    try:
        return _compose(yaml.CSafeLoader(data).get_event, max(_ALIAS_GROWTH * len(data), MIB))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"line {line}: {error.problem}"
    except yaml.reader.ReaderError as error:
        cause = f"byte {error.position}: {error.reason}"
    raise UnreadableFile(f"its YAML cannot be read at {cause}. Restore it, or record it again.")


def _compose(next_event: Callable[[], Any], most_aliased: int) -> Any:
    """The one document, built from libyaml's events.

    PyYAML's own loader takes twice as long, and has no cap on aliases.
    `most_aliased` is how many characters all aliases together may stand for.
    """
    scalar, mapping_start, sequence_start = (
        yaml.ScalarEvent,
        yaml.MappingStartEvent,
        yaml.SequenceStartEvent,
    )
    ends = yaml.MappingEndEvent, yaml.SequenceEndEvent
    documents: list[Any] = []
    parent: Any = documents
    key: Any = None  # In a list. In a mapping: _NO_KEY, or the key that awaits its value.
    value: Any
    outer: list[tuple[Any, Any, Any, int]] = []
    anchors: dict[str, tuple[Any, int]] = {}
    aliased = 0
    while event := next_event():
        kind = type(event)
        if kind is scalar:
            value = event.value
            if event.tag:
                value = _tagged(_SCALARS, event, value)
            elif key is _NO_KEY:
                if value == "<<" and not event.style:
                    value = _MERGE
            elif not event.style and value[:1] in _RESOLVERS:
                value = _resolved(event, value)
            if event.anchor:
                anchors[event.anchor] = value, len(event.value)
        elif kind is mapping_start or kind is sequence_start:
            outer.append((parent, key, event, aliased))
            if len(outer) > _DEEPEST:
                raise _refusal(event, f"it is nested more than {MAX_DEPTH} levels deep")
            parent, key = ({}, _NO_KEY) if kind is mapping_start else ([], None)
            continue
        elif kind in ends:
            value = parent if key is None or _MERGE not in parent else _merged(event, parent)
            parent, key, start, aliased_before = outer.pop()
            if start.tag:
                value = _tagged(_COLLECTIONS, start, value)
            if start.anchor:
                length = event.end_mark.index - start.start_mark.index
                anchors[start.anchor] = value, length + aliased - aliased_before
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _refusal(event, f"*{event.anchor} names no value that ends before it")
            value, length = anchors[event.anchor]
            aliased += length
            if aliased > most_aliased:
                raise _refusal(event, f"its aliases make it over {_ALIAS_GROWTH} times as large")
        else:
            continue
        if key is None:
            parent.append(value)
        elif key is not _NO_KEY:
            parent[key], key = value, _NO_KEY
        elif type(value) is not str and value is not _MERGE:
            key = _text_key(event, value)
        elif value in parent:
            raise _refusal(event, "a key comes twice in one mapping")
        else:
            key = value
    documents = [each for each in documents if each is not None]
    if len(documents) > 1:
        raise UnreadableFile("it holds several YAML documents. Save each in a file of its own.")
    return documents[0] if documents else None


def _resolved(event: Any, text: str) -> Any:
    if len(text) <= _LONGEST_NUMBER:
        for tag, pattern in _RESOLVERS[text[:1]]:
            if pattern.match(text):
                event.tag = tag
                return _tagged(_SCALARS, event, text)
    return text


def _tagged(readers: dict[str, Callable[[Any], Any]], event: Any, value: Any) -> Any:
    name = event.tag.removeprefix(_TAG)
    read = readers.get(name.removeprefix("python/").rpartition(":")[2])
    if read is None:
        raise _refusal(event, f"the tag {name[:100]!r} is not one of plain data")
    try:
        return read(value)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _refusal(event, f"the value is not a valid {name[:100]}") from None


def _merged(event: Any, mapping: dict[Any, Any]) -> dict[str, Any]:
    sources = mapping.pop(_MERGE)
    merged: dict[str, Any] = {}
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _refusal(event, "`<<` must name a mapping")
        merged |= source
    return merged | mapping


def _text_key(event: Any, key: Any) -> str:
    if isinstance(key, dict | list):
        raise _refusal(event, "a key must be text")
    return key.decode("latin-1") if isinstance(key, bytes) else json.dumps(key)


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
