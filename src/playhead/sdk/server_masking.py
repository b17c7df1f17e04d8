"""Masking a marked tool's globals here, where the session that would do so is on a server."""

import threading
from functools import lru_cache

import msgspec

from playhead.compare.tool_context import without_global_values
from playhead.model.values import JsonObject, encode, parse
from playhead.secrets.masker import Masker


class ServerMasking:
    """It learns the credentials in tools' data as the server does, and so has the same markers."""

    def __init__(self) -> None:
        self._masker, self._lock = Masker({}), threading.Lock()

    def of_call(self, asked: JsonObject) -> JsonObject:
        with self._lock:
            context = without_global_values(asked["context"], self._masker)
            self._masker.hide_credentials(parse(encode([asked["arguments"], context])))
        return asked | {"context": context}

    def of_outcome(self, outcome: JsonObject) -> JsonObject:
        """A result may quote a global's credential, which the server does not know."""
        with self._lock:
            masked = {name: self._masker.mask_json(encode(it)) for name, it in outcome.items()}
            for each in masked.values():
                self._masker.hide_credentials(parse(each))
        return {name: msgspec.Raw(each) for name, each in masked.items()}


@lru_cache(maxsize=64)
def masking_for(url: str) -> ServerMasking:
    return ServerMasking()
