"""A stand-in for a model: fixed rules, and a random closing remark so that no two runs agree.

It is also the proxy behind which the shop's made-up host answers, so no network is needed.
"""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playhead.model.messages import Answer, Message, Part, Text, ToolCall, Usage
from playhead.model.values import JsonObject
from playhead.providers.fields import new_id
from playhead.providers.openai import CHAT

_SIGHTS = ("the Louvre", "Montmartre", "the Marais", "the Seine", "Belleville", "the Panthéon")


class StandInModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls = self.refunds = 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: StandInModel

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/refunds"):
            self.server.refunds += 1
            answer = {"refund": self.server.refunds, "euros": json.loads(body)["euros"]}
        else:
            self.server.calls += 1
            answer = _model_answer(body)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def _model_answer(body: bytes) -> JsonObject:
    request = json.loads(body)
    last, sight = request["messages"][-1], random.choice(_SIGHTS)
    part: Part
    match json.loads(last["content"]) if last["role"] == "tool" else None:
        case {"forecast": "rain"}:
            part = ToolCall(new_id("call_"), "refund_tour", {"city": "Paris"})
        case {"forecast": forecast, "celsius": celsius}:
            part = Text(f"Expect {forecast} and {celsius} °C, so the tour is on. Do see {sight}.")
        case {"euros": euros}:
            part = Text(f"It will rain, so I have refunded {euros} euros. Next time, see {sight}.")
        case _:
            part = ToolCall(new_id("call_"), "get_weather", {"city": "Paris"})
    message, usage = Message("assistant", (part,)), Usage(len(body) // 4, 20)
    return CHAT.answers.write(Answer(message, new_id(""), request["model"], usage))
