"""MCP over streamable HTTP that another tool has captured, as Playhead would have recorded it."""

from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import SplitResult

from playhead.model.records import OutsideRequest, Response
from playhead.secrets.masker import Masker
from playhead.secrets.outside import hidden_request, hidden_response
from playhead.session import mcp_calls as calls
from playhead.session.mcp_servers import http_server
from playhead.transport.mcp_http import METHOD, SESSION, has_mcp_header
from playhead.transport.responses_events import EventSplitter


def is_mcp(headers: Mapping[str, str], body: bytes) -> bool:
    if has_mcp_header(headers):
        return True
    is_candidate = "text/event-stream" in headers.get("accept", "") and b'"jsonrpc"' in body[:4096]
    message = calls.read_message(body) if is_candidate else None
    return bool(message and METHOD.fullmatch(message.get("method", "")))


class CapturedMcp:
    def __init__(self) -> None:
        self._read_only: defaultdict[str, set[str]] = defaultdict(set)

    def stored(
        self, url: SplitResult, sent: bytes, got: Response, masker: Masker
    ) -> tuple[OutsideRequest, Response] | None:
        """None for what no tape holds, such as a notification or a ping."""
        message = calls.read_message(sent) or {}
        if not calls.is_request(message) or message["method"] == "ping":
            return None
        name, query = http_server(url, masker)
        asked = calls.outside_request(name, query, message, self._read_only[name].__contains__)
        answers = [got]
        if got.status == 200:
            recording = calls.Recording(message, lambda _, answer: answers.append(answer))
            recording.headers = {SESSION: "playhead-masked"} if SESSION in got.headers else {}
            for data in EventSplitter().feed(got.body + b"\n\n") or [got.body]:
                if event := calls.read_message(data):
                    recording.add(event)
            recording.finish({}, "provider")
        if asked.method == "tools/list":
            calls.note_read_only(self._read_only[name], answers[-1].body)
        return hidden_request(asked, masker), hidden_response(answers[-1], masker, asked.address)
