"""Telling a run's providers apart, while one that has moved to another address still replays."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from playhead.model.records import Call

_HEADER = b"x-playhead-provider"
_LONGEST_HEADER = 2048


class Caller(NamedTuple):
    """What is known of a request beside its content."""

    provider: str = ""
    """As a run names it: `$VARIABLE`, else its address. Empty if unknown."""
    variable: str = ""
    """The one that the client read. Of several with one value, `provider` names the first."""
    address: str = ""
    vendor: str = ""
    """Whose address it is, where that is well known and the recording has not seen it."""
    inside: int | None = None
    """The order of the marked tool that made the request."""
    retry: bool = False
    """The SDK marked it as a retry."""

    def as_header(self) -> tuple[bytes, bytes]:
        """By which an attached agent's proxy tells a server whose call it passes on."""
        names = self.provider, self.variable, self.address
        return _HEADER, " ".join(map(quote, names)).encode()

    def told_by(self, headers: Iterable[tuple[bytes, bytes]]) -> "Caller":
        told = next((value for name, value in headers if name == _HEADER), b"")
        names = map(unquote, told[:_LONGEST_HEADER].decode("latin-1").split(" "))
        provider, variable, address, *_ = *names, "", ""
        return self._replace(provider=provider, variable=variable, address=address)


def _is_variable(provider: str) -> bool:
    return provider.startswith("$")


class ProviderMap:
    """Which provider of this run stands for which of the recording, one to one."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.recorded = {call.provider for call in calls} - {""}
        self._successors: dict[str, str] = {}

    def allows(self, call: Call, caller: Caller) -> bool:
        """Whether the recorded call may answer this caller."""
        if not call.provider or not caller.provider:
            return True
        if known := self._known_as(caller):
            return call.provider in known
        if not _is_variable(call.provider) and len({call.vendor, caller.vendor} - {""}) > 1:
            return False
        return call.provider in self._vacant_for(caller)

    def is_unclear(self, caller: Caller) -> bool:
        """True if the caller could mean several of the recorded providers."""
        return len(self.recorded) > 1 and bool(caller.provider) and len(self._known_as(caller)) != 1

    def settle(self, recorded: str, provider: str) -> None:
        if recorded and provider:
            self._successors.setdefault(recorded, provider)

    def _known_as(self, caller: Caller) -> set[str]:
        name = caller.variable if caller.variable in self.recorded else caller.provider
        if known := self.recorded & {name, caller.address}:
            return known
        return {old for old, new in self._successors.items() if new == caller.provider}

    def _vacant_for(self, caller: Caller) -> set[str]:
        # A client with an address of its own is most likely one that had its own before.
        alike = {p for p in self.recorded if _is_variable(p) == _is_variable(caller.provider)}
        return (alike or self.recorded) - self._successors.keys()
