"""Which fields of a library's object tell about this process or machine, and not the question."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from inspect import Parameter
from pathlib import PurePath
from typing import Any
from uuid import UUID

from playhead.sdk.data_text import ABSENT
from playhead.sdk.library_data import is_random_id
from playhead.sdk.library_objects import parameters_of
from playhead.sdk.plain_objects import is_library_file
from playhead.sdk.value_origins import is_setting
from playhead.session.upstreams import is_loopback

_BOOKKEEPING = re.compile(
    r"(.*_)?(caches?|cached|memo|locks?|logger|callbacks?|stats|metrics|usage|pid|timeout|versions?"
    r"|creation_(order|counter)|prox(y|ies)|user_agent|expires|monitor)|_hash|_code|_mmarker"
)
# Made from the other fields, some on first use. So an earlier test may have filled them.
_DERIVED = re.compile(
    r"\w*(template_vars|core_schema|openapi_schema|middleware_stack|router_indices|broker_config"
    r"|runtime_locked|validation_result|approval_identity|interrupt_switch|step_number)"
)
# A replayed answer has the times of its recording, which are no longer this process's.
_ANSWERED_AT = re.compile(r"created(_at)?|completed_at")
_OF_THE_SENDER = re.compile(r"(.*[-_])?(user[-_]agent|port)|\w+_versions", re.IGNORECASE)
_OWN_ID = re.compile(r"_*(id|uid|uuid)_?")
_IN_MEMORY = re.compile(r"[\w:<. ]{,80}0x[0-9a-f]{9,12}>?")
_ADDRESS = re.compile(r"(?:[^/]*//)?(?:[^/@]*@)?(\[[^]]*]|[^:/]*)(?::\d+)?(.*)", re.DOTALL)
_PAGE_FIELD = re.compile(r"(?!.*base).*ur[li]", re.IGNORECASE)
_MEMORY = range(2**46, 2**47)
_PLAIN = (type(None), bool, str, bytes, int, float)
_CONTAINERS = (list, tuple, dict, set, frozenset)


def is_bookkeeping(of: type, name: str, value: object) -> bool:
    if _OF_THE_SENDER.fullmatch(name) or (name == "expiry" and hasattr(of, "refresh")):
        return True
    if of is dict and _is_of_a_login(name, value):
        return True
    if name == "client" and of is dict and type(value) is tuple:  # The peer in an ASGI scope.
        return [*map(type, value)] == [str, int]
    if _DERIVED.fullmatch(name) and of is not dict:
        return True
    if name == "_name" and hasattr(of, "_infer_name"):  # From its variable, when it first runs.
        return True
    if _ANSWERED_AT.fullmatch(name) and type(value) in (int, float):
        return True
    default = parameters_of(of).get(name.lstrip("_"), ABSENT)
    if _OWN_ID.fullmatch(name) and default is not ABSENT and default is not Parameter.empty:
        return is_random_id(value)
    may_be_given = default is not ABSENT and (type(value) is str or name == "version")
    return of is not dict and not may_be_given and bool(_BOOKKEEPING.fullmatch(name))


def _is_of_a_login(name: str, value: object) -> bool:
    """In a JWT or a web session, where it differs each time that the same user signs in."""
    if name in ("iat", "nbf", "exp"):
        return type(value) is int and value > 10**9
    return name in ("jti", "csrf", "csrf_token", "_csrftoken", "CSRF_COOKIE", "_auth_user_hash")


class Machine:
    """This process and its environment, as they are during one reading."""

    def __init__(self) -> None:
        self._holders: defaultdict[str, list[str]] = defaultdict(list)
        for variable, value in os.environ.items():
            self._holders[value].append(variable)

    def explains(self, of: type, name: str, value: Any) -> bool:
        """A default counts as no field, so one that a library's next version adds is no change."""
        kind = type(value)
        default = parameters_of(of).get(name.lstrip("_"), ABSENT)
        if kind in _PLAIN and kind is type(default) and value == default:
            return True
        if value is None or (kind in _CONTAINERS and not value):
            return of is not dict and not (type(default) in _PLAIN and default)
        if issubclass(kind, str | PurePath | UUID):
            return self._gave(str(value), of)
        return _is_recent(value) or (kind is int and value in _MEMORY)

    def unexplained_in(self, name: str, address: str) -> Iterator[tuple[str, str]]:
        """Its host, unless that is this machine or a variable names it, and a page's path."""
        host, path = _ADDRESS.fullmatch(address).groups()  # type: ignore[union-attr]
        settings = [value for value, names in self._holders.items() if any(map(is_setting, names))]
        if not (is_loopback(host.strip("[]")) or any(host in each for each in settings if host)):
            yield "host", host
        if _PAGE_FIELD.fullmatch(name) and address not in settings:
            yield "path", path

    def _gave(self, text: str, of: type) -> bool:
        """A path, or what the library has itself read from a variable such as `OPENAI_ORG_ID`."""
        return any(
            variable.partition("_")[0] in re.split(r"[._]", of.__module__.upper())
            or ("/" in text and is_setting(variable))
            for variable in self._holders.get(text, ())
        ) or bool(is_library_file(text) or _IN_MEMORY.fullmatch(text))


def _is_recent(value: Any) -> bool:
    """A reading of a clock, taken by this process."""
    kind, now = type(value), time.time()
    if kind is datetime and value.year > 1970:
        # One with no zone may be local, or from `utcnow`.
        zones = (value.tzinfo, value.tzinfo or UTC)
        return any(_is_recent(value.replace(tzinfo=zone).timestamp()) for zone in zones)
    if kind is float and 1 < value < 1e9 and round(value, 4) != value:
        value += now - time.monotonic()
    elif kind not in (int, float):
        return False
    return bool(_started_at() <= value <= now + 0.001)


@cache
def _started_at() -> float:
    import psutil

    return float(psutil.Process().create_time()) - 1
