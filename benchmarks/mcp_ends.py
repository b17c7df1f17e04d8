"""An MCP server over stdio. Given a server's command, a client that times its calls."""

import json
import subprocess
import sys
import time

CALLS = 1000


def serve() -> None:
    for line in sys.stdin:
        message = json.loads(line)
        if message["method"] == "initialize":
            about = {"name": "orders", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}
        elif "id" in message:
            text = f"Order {message['params']['arguments']['order']}: " + "shipped " * 250
            result = {"content": [{"type": "text", "text": text}]}
        else:
            continue
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


def call(command: list[str]) -> None:
    """Prints the mean seconds of a call."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(**message: object) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        about = {"capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
        send(id=0, method="initialize", params={"protocolVersion": "2025-11-25", **about})
        server.stdout.readline()
        send(method="notifications/initialized")
        began = time.perf_counter()
        for order in range(1, CALLS + 1):
            params = {"name": "order", "arguments": {"order": order}}
            send(id=order, method="tools/call", params=params)
            if b"Order %d:" % order not in (answer := server.stdout.readline()):
                sys.exit(f"Call {order} got a wrong answer: {answer[:300]!r}")
        print((time.perf_counter() - began) / CALLS)


if __name__ == "__main__":
    call(sys.argv[1:]) if sys.argv[1:] else serve()
