"""A local server that posts to the shop in the way that each request's path names."""

import os
import subprocess
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer


def post(path):
    with urllib.request.urlopen(os.environ["SHOP_URL"] + path, b"1") as response:
        return response.read()


def work(jobs, results):
    while path := jobs.get():
        results.put(post(path))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        way, url = self.path.split("/")[1], os.environ["SHOP_URL"] + self.path
        if way == "curl":
            answer = subprocess.check_output(["curl", "-sd1", url])
        elif way == "python":
            command = [sys.executable, __file__, self.path]
            answer = subprocess.check_output(command, env=os.environ.copy())
        elif way == "tool":
            answer = (
                __import__("playhead").tool(lambda path: post(path).decode())(self.path).encode()
            )
        else:
            answer = b"nothing" if way == "idle" else post(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.stdout.buffer.write(post(sys.argv[1]))
    else:
        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            print(server.server_port, flush=True)
            server.serve_forever()
