"""Anthropic's Messages API as a cloud serves it: the path has the model, the body the version."""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from playhead.model.values import JsonObject
from playhead.providers.anthropic import prompts, rewriter
from playhead.providers.dialect import HINTS, Origin
from playhead.providers.prompt import Attachment, Prompt, Speech, Tool, Tuning

# On Anthropic's own API the version is a header, which is not compared either.
HOSTED_HINTS = HINTS | {"anthropic_version"}


class HostedRewriter:
    check_overrides = staticmethod(rewriter.check_overrides)
    find_result = staticmethod(rewriter.find_result)
    set_result = staticmethod(rewriter.set_result)
    set_system = staticmethod(rewriter.set_system)
    signatures = staticmethod(rewriter.signatures)
    drop_signed_reasoning = staticmethod(rewriter.drop_signed_reasoning)

    def __init__(self, model_in_path: re.Pattern[str]) -> None:
        self._model_in_path = model_in_path

    def set_model(self, body: JsonObject, path: str, model: str) -> str:
        return self._model_in_path.sub(lambda _: quote(model, safe="@"), path)

    def origin_of(self, body: JsonObject, path: str) -> Origin:
        named = self._model_in_path.search(path)
        return rewriter.origin_of(body | {"model": named and unquote(named[0])}, path)


class HostedPrompts:
    read_options = staticmethod(prompts.read_options)
    echoed_answers = staticmethod(prompts.echoed_answers)

    def __init__(self, version: str, path: str, whole_path: Callable[[str], str]) -> None:
        """`version` is the cloud's name for the last one that takes a temperature.

        `path` has `{}` for the model. `whole_path` is given the path of a stream.
        """
        self._version, self._path, self._whole_path = version, path, whole_path
        self.HEADERS: dict[str, str] = {}

    def messages(self, prompt: Prompt, speech: Speech) -> list[JsonObject]:
        return prompts.messages(prompt, _without_urls(prompt, speech))

    def write(self, prompt: Prompt) -> tuple[str, JsonObject]:
        prompt.speeches = [_without_urls(prompt, speech) for speech in prompt.speeches]
        # A cloud has strict tools only for some models, or where a project has turned them on.
        prompt.tools = [Tool(*each) for each in prompt.loose_tools()]
        _, body = prompts.write(prompt)
        path = self._path.format(quote(body.pop("model"), safe="@"))
        return path, {"anthropic_version": self._version, **body}

    def tune(self, body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
        versioned: dict[str, str] = {}
        prompts.tune(body, model, tuning, versioned)
        if versioned:
            body["anthropic_version"] = self._version

    def without_stream(self, body: JsonObject, path: str) -> str:
        return self._whole_path(prompts.without_stream(body, path))


def _without_urls(prompt: Prompt, speech: Speech) -> Speech:
    """Only Anthropic's own API fetches a URL."""
    urls = [piece for piece in speech.pieces if isinstance(piece, Attachment) and piece.url]
    for piece in urls:
        prompt.lose(piece)
    return Speech(speech.role, [piece for piece in speech.pieces if piece not in urls])
