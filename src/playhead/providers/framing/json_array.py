"""A stream sent as one JSON array of events. Its content type is that of a whole answer."""

from playhead.model.surrogates import restore_json
from playhead.model.values import JsonObject, encode


def write_array(events: list[JsonObject]) -> bytes:
    return restore_json(encode(events))
