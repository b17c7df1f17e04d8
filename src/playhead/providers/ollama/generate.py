"""How /api/generate differs from a chat: one prompt in, and one `response` out."""

from playhead.model.errors import UsageError
from playhead.model.messages import Answer
from playhead.model.values import JsonObject
from playhead.providers.fields import rest
from playhead.providers.ollama import answers, prompts, requests, rewriter
from playhead.providers.prompt import Prompt, Speech

_ONE_MESSAGE = "Ollama's /api/generate takes one user message, and no tools."


class Requests:
    HISTORY_FIELDS: tuple[str, ...] = ("prompt",)

    read_message = staticmethod(requests.read_message)
    normalise = staticmethod(requests.normalise)
    read_setup = staticmethod(requests.read_setup)


class Answers:
    STREAM_END = answers.STREAM_END
    PRICING = answers.PRICING

    fold = staticmethod(answers.fold)
    unfold = staticmethod(answers.unfold)
    read = staticmethod(answers.read)

    def write(self, answer: Answer) -> JsonObject:
        body = answers.write(answer)
        message = body.pop("message")
        return body | {"response": message["content"]} | rest(message, "role", "content")


class Rewriter:
    find_result = staticmethod(rewriter.find_result)
    set_result = staticmethod(rewriter.set_result)
    set_model = staticmethod(rewriter.set_model)
    signatures = staticmethod(rewriter.signatures)
    origin_of = staticmethod(rewriter.origin_of)
    drop_signed_reasoning = staticmethod(rewriter.drop_signed_reasoning)

    def check_overrides(self, body: JsonObject, model: str | None, system: str | None) -> None:
        if body.get("raw") and system is not None:
            raise UsageError("A raw prompt has no system prompt to change. Fork without one.")
        if body.get("context") and model is not None:
            raise UsageError(
                "This call continues a `context`, which only its own model can read. Fork"
                " without another model."
            )

    def set_system(self, body: JsonObject, system: str) -> None:
        body["system"] = system


class Prompts:
    HEADERS = prompts.HEADERS

    read_options = staticmethod(prompts.read_options)
    tune = staticmethod(prompts.tune)
    without_stream = staticmethod(prompts.without_stream)
    echoed_answers = staticmethod(prompts.echoed_answers)

    def messages(self, prompt: Prompt, speech: Speech) -> list[JsonObject]:
        if speech.role != "user":
            raise UsageError(_ONE_MESSAGE)
        return prompts.messages(prompt, speech)

    def write(self, prompt: Prompt) -> tuple[str, JsonObject]:
        if prompt.tools or [speech.role for speech in prompt.speeches] != ["user"]:
            raise UsageError(_ONE_MESSAGE)
        _, body = prompts.write(prompt)
        message = body.pop("messages")[-1]
        asked = {"prompt": message["content"], "system": prompt.system or None}
        return "/api/generate", body | rest(asked | {"images": message.get("images")})
