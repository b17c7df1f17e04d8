"""A stand-in for every provider, on a loopback socket."""

import re
import threading
from collections import deque
from functools import partial

from . import anthropic_messages as anthropic
from . import bedrock, gemini, ollama, openai_chat, openai_other, vertex
from .exchange import Refusal, Reply
from .model import Model
from .openai_responses import Responses
from .server import Server

__all__ = ["Provider", "Reply"]

_OUTPUT_LIMIT = re.compile(rb'"max_?(?:completion_|output_?)?tokens": ?(\d+)', re.IGNORECASE)
_OWN_LIMIT = 16_384
# The wire formats count the JSON around a text too.
_FRAMING = 100


class Provider:
    """Sends scripted replies while it has any, and otherwise answers as a small model.

    With `sampling`, every text answer ends in a random word, so a replay can't match by luck.
    """

    def __init__(self, sampling=False, model=None):
        self.requests = []
        self.standing_reply = None
        """If set, what every request gets once the script has run out."""
        self.long_answers = False
        """If set, a text uses nearly all of the request's output limit, or of the model's."""
        self._scripted = deque()
        self._lock = threading.Lock()
        self._model = model or Model(sampling)
        self._responses = Responses(self._model)
        self.conversations = self._responses.conversations
        self._server = Server(self._answer)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "OPENAI_API_KEY": "made-up-openai-key-0123456789abcdef",
            "ANTHROPIC_API_KEY": "made-up-anthropic-key-0123456789abcdef",
            "GEMINI_API_KEY": "made-up-gemini-key-0123456789abcdef",
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._server.stop()

    def script(self, *replies):
        """Queue replies for the next requests, whatever their method and path."""
        self._scripted.extend(replies)

    def forget(self):
        """Drop the responses, items and conversations that the provider holds."""
        with self._lock:
            self._responses.forget()

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            if self._scripted:
                return self._scripted.popleft()
            return self.standing_reply or self._dispatch(request)

    def _dispatch(self, request):
        self._model.length = 0
        if self.long_answers:
            limit = _OUTPUT_LIMIT.search(request.body)
            self._model.length = (int(limit[1]) if limit else _OWN_LIMIT) - _FRAMING
        for method, ending, handle, error in self._routes():
            if request.method != method or not request.route.endswith(ending):
                continue
            try:
                return handle(request)
            except Refusal as refusal:
                return error(refusal)
            except (AttributeError, LookupError, TypeError, ValueError) as malformed:
                return error(Refusal(f"Malformed request: {malformed!r}"))
        return openai_chat.error(Refusal(f"Invalid URL ({request.method} {request.route})", 404))

    def _routes(self):
        """Routes match the end of a path, so any version or deployment prefix works."""
        model, openai_error = self._model, openai_chat.error
        gemini_uploads = ("/upload/v1/files", "/upload/v1beta/files", "/upload/v1alpha/files")
        gemini_generation = (":generateContent", ":streamGenerateContent")
        converse, invoke = ("/converse", "/converse-stream"), ("/invoke", "-response-stream")
        claude_on_vertex = (":rawPredict", ":streamRawPredict")
        return [
            ("POST", converse, partial(bedrock.converse, model), bedrock.error),
            ("POST", invoke, partial(bedrock.invoke, model), bedrock.error),
            ("POST", claude_on_vertex, partial(vertex.claude, model), gemini.error),
            ("POST", "/api/chat", partial(ollama.chat, model), ollama.error),
            ("POST", "/api/generate", partial(ollama.generate, model), ollama.error),
            ("POST", "/chat/completions", partial(openai_chat.complete, model), openai_error),
            ("POST", "/responses", self._responses.create, openai_error),
            ("POST", "/conversations", self._responses.create_conversation, openai_error),
            ("POST", "/messages", partial(anthropic.create, model), anthropic.error),
            ("POST", "/messages/count_tokens", anthropic.count, anthropic.error),
            ("POST", gemini_generation, partial(vertex.gemini_anywhere, model), gemini.error),
            ("POST", ":batchEmbedContents", gemini.embeddings, gemini.error),
            ("POST", gemini_uploads, partial(gemini.upload, self.url), gemini.error),
            ("POST", "/completions", partial(openai_other.complete, model), openai_error),
            ("POST", "/embeddings", openai_other.embeddings, openai_error),
            ("POST", "/files", openai_other.upload, openai_error),
            ("GET", "/models", openai_other.list_models, openai_error),
            ("GET", self._responses.in_background, self._responses.retrieve, openai_error),
        ]
