"""The neutral form of a conversation, which every dialect is read into.

It loses nothing that is compared: what has no field here is kept in `extra` or in `Other`.
"""

from typing import TypeAlias

from msgspec import Struct

from playhead.model.values import Json, JsonObject, as_text, fingerprint

_PIECE = 1_000_000

SYSTEM_ROLES = ("system", "developer")


class Text(Struct, frozen=True, omit_defaults=True, tag="text"):
    text: str
    extra: JsonObject = {}


class Reasoning(Struct, frozen=True, omit_defaults=True, tag="reasoning"):
    text: str
    extra: JsonObject = {}


class Media(Struct, frozen=True, omit_defaults=True, tag="media"):
    source: str
    """A URL, a `data:` URL or the id of a file that the provider holds."""
    extra: JsonObject = {}


class ToolCall(Struct, frozen=True, omit_defaults=True, tag="tool_call"):
    id: str
    """May be empty, and need not be unique."""
    name: str
    arguments: Json
    extra: JsonObject = {}

    @property
    def asks(self) -> tuple[str, Json]:
        """What makes two calls the same request, whatever their ids."""
        return self.name, self.arguments or {}


class ToolResult(Struct, frozen=True, omit_defaults=True, tag="tool_result"):
    id: str
    content: Json
    """Text, a JSON value or a tuple of parts."""
    name: str = ""
    extra: JsonObject = {}


class Reference(Struct, frozen=True, tag="reference"):
    """Stands for a piece of an earlier answer that the provider holds."""

    id: str


class Other(Struct, frozen=True, tag="other"):
    value: Json


Part: TypeAlias = Text | Reasoning | Media | ToolCall | ToolResult | Reference | Other


class Message(Struct, frozen=True, omit_defaults=True):
    role: str
    parts: tuple[Part, ...]
    extra: JsonObject = {}

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if type(part) is Text])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if type(part) is ToolCall]

    def echo(self) -> bytes:
        """A digest of what survives when a client sends an answer back as history."""
        calls = [call.asks for call in self.calls]
        return fingerprint(calls or _without_spaces(self.text))


def _without_spaces(text: str) -> str:
    """In pieces, as a list of a long text's words takes twenty times its size."""
    pieces = (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
    return "".join(["".join(piece.split()) for piece in pieces])


class Usage(Struct, frozen=True):
    input: int
    """Includes the tokens read from and written to a cache."""
    output: int
    """Includes reasoning."""

    @property
    def total(self) -> int:
        return self.input + self.output


NO_MESSAGE = Message("assistant", ())


class Answer(Struct, frozen=True):
    message: Message = NO_MESSAGE
    id: str = ""
    model: str = ""
    usage: Usage | None = None
    billing: JsonObject = {}
    """The provider's own usage report, which prices need in full."""
    truncated: bool = False
    """The model ran out of output tokens."""
    blocked: bool = False
    """The provider withheld or broke off the answer, as a content filter does."""
    refused: bool = False
    error: str | None = None
    pending: bool = False
    """The provider is still at work on it, and a later call fetches it by its id."""
    tier: str = ""
    """The service tier or speed that it was served at, such as `flex` or `fast`."""
    stated_usd: float | None = None
    """What the host says that it charged."""
    other_models: "tuple[Answer, ...]" = ()
    """The share of `usage` that other models took, such as an advisor. `billing` lacks it."""


def readable_text(part: Part) -> str:
    """The words of a part as a person would search for them."""
    match part:
        case Text(text) | Reasoning(text):
            return text
        case ToolCall(name=name, arguments=arguments):
            return f"{name} {as_text(arguments)}"
        case ToolResult(content=tuple(parts)):
            return "\n".join(map(readable_text, parts))
        case ToolResult(content=content):
            return as_text(content)
        case _:
            return ""
