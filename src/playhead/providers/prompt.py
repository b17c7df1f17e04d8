"""A request in terms that all dialects share, and what each needs to read and write one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol, TypeAlias

from playhead.model.messages import Text, ToolCall
from playhead.model.values import Json, JsonObject

PORTABLE_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Attachment(NamedTuple):
    media_type: str
    """May be only a family, such as `image/*`, where a URL does not tell."""
    data: str = ""
    """Base64."""
    url: str = ""

    @property
    def source(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def is_common_image(self) -> bool:
        return self.media_type in ("image/gif", "image/jpeg", "image/png", "image/webp")

    @property
    def is_pdf(self) -> bool:
        return self.media_type == "application/pdf"

    def __str__(self) -> str:
        return f"{self.media_type} media{' given by URL' if self.url else ''}"


class PromptResult(NamedTuple):
    id: str
    name: str
    content: Json
    is_error: bool = False


Piece: TypeAlias = Text | Attachment | ToolCall | PromptResult


class Speech(NamedTuple):
    """Roles alternate. A user's results come before the rest of their pieces."""

    role: Literal["user", "assistant"]
    pieces: list[Piece]


class Tool(NamedTuple):
    name: str
    description: str | None
    schema: JsonObject
    strict: bool = False


@dataclass
class Prompt:
    model: str
    system: str = ""
    speeches: list[Speech] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | None = None
    forced_tool: str | None = None
    answer_schema: JsonObject | None = None
    """Empty for any JSON object."""
    is_strict: bool = True
    """Whether the first provider held the answer to its schema."""
    says_json: bool = False
    """Whether any text of the conversation has that word."""
    parameters: JsonObject = field(default_factory=dict)
    """What is left of them. Reading and writing each take out those that they understand."""
    lost: dict[str, None] = field(default_factory=dict)

    def lose(self, what: object) -> None:
        self.lost[str(what)] = None

    def written(self, messages: Callable[[Prompt, Speech], list[JsonObject]]) -> list[JsonObject]:
        return [message for speech in self.speeches for message in messages(self, speech)]

    def copy(self) -> Prompt:
        """One that writing may use up."""
        return replace(self, parameters=dict(self.parameters), lost=dict(self.lost))

    def loose_tools(self) -> list[tuple[str, str | None, JsonObject]]:
        """For an API that is not asked to hold a call to its schema."""
        if any(tool.strict for tool in self.tools):
            self.lose("the tool setting strict")
        return [tool[:3] for tool in self.tools]

    def instruct(self, text: str) -> None:
        self.system = f"{self.system}\n\n{text}".lstrip()

    def take(self, names: dict[str, str]) -> JsonObject:
        """Parameters by their shared names, under the names that a dialect gives them."""
        return {
            to: self.parameters.pop(name) for name, to in names.items() if name in self.parameters
        }


class Tuning(NamedTuple):
    temperature: float | None = None
    max_tokens: int | None = None
    extra: JsonObject | None = None
    """Further parameters, in the provider's own terms."""


class Prompts(Protocol):
    HEADERS: dict[str, str]

    def read_options(self, prompt: Prompt) -> None:
        """Move the tool choice and the answer's format out of `prompt.parameters`."""

    def messages(self, prompt: Prompt, speech: Speech) -> list[JsonObject]:
        """What `write` puts last in its list of messages for one more speech."""

    def write(self, prompt: Prompt) -> tuple[str, JsonObject]:
        """The path and body of a request that is not streamed."""

    def tune(self, body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
        """Put each override in its field, or raise UsageError with why it cannot be taken."""

    def without_stream(self, body: JsonObject, path: str) -> str:
        """Returns the path to call."""

    def echoed_answers(self, items: list[JsonObject]) -> JsonObject:
        """The signed parts of a history, in the shape of an answer."""
