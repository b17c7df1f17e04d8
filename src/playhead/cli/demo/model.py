"""A stand-in for a model: fixed rules, and a random closing remark so that no two runs agree."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playhead.model.messages import Answer, Message, Part, Text, ToolCall, Usage
from playhead.providers.fields import new_id
from playhead.providers.openai import CHAT

_CLOTHES = {"rain": "Take a raincoat", "sun": "Wear sunglasses"}
_SIGHTS = ("the Louvre", "Montmartre", "the Marais", "the Seine", "Belleville", "the Panthéon")


class StandInModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls = 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: StandInModel

    def do_POST(self) -> None:
        self.server.calls += 1
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        last = request["messages"][-1]
        part: Part = ToolCall(new_id("call_"), "get_weather", {"city": "Paris"})
        if last["role"] == "tool":
            weather = json.loads(last["content"])
            part = Text(
                f"Expect {weather['forecast']} and {weather['celsius']} °C. "
                f"{_CLOTHES[weather['forecast']]}, and see {random.choice(_SIGHTS)}."
            )
        answer = Answer(
            Message("assistant", (part,)), new_id(""), request["model"], Usage(len(body) // 4, 20)
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(CHAT.answers.write(answer)).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
