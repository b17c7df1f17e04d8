"""Tells a session's masker of the credentials that its agent's requests carry."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import parse_qsl

from playhead.model.records import Request
from playhead.providers.credentials import is_credential_header, secrets_within
from playhead.secrets.masker import Masker, is_key_variable
from playhead.session.routing import Headers


class CredentialWatch:
    def __init__(self, masker: Masker, environment: Mapping[str, str], used: set[str]) -> None:
        """`used` gets the variables that the agent takes its keys from."""
        self._masker, self._environment, self._used = masker, environment, used
        self._seen: set[bytes] = set()

    def read(self, headers: Headers, request: Request | None = None) -> None:
        for name, value in headers:
            if name == b"x-playhead-secrets":
                for source, secret in parse_qsl(value.decode("latin-1")):
                    self._masker.learn(source, secret)
            elif _carries_credential(name) and value not in self._seen:
                self._seen.add(value)
                self._learn(name.decode("latin-1"), value.decode("latin-1"))
        for secret, source in request.envelope.credentials.items() if request else ():
            self._learn(source, secret)

    def _learn(self, source: str, value: str) -> None:
        secrets = secrets_within(source, value)
        for secret in secrets:
            self._masker.learn(source, secret)
        self._used.update(
            name
            for name, held in self._environment.items()
            if held in secrets and is_key_variable(name)
        )


@lru_cache(maxsize=256)
def _carries_credential(header: bytes) -> bool:
    return is_credential_header(header.decode("latin-1"))
