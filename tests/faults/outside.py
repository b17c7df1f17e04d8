"""A command whose proxy the test itself uses, in the place of an agent."""

import os
import ssl
from base64 import b64encode
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from urllib.parse import urlsplit

from tests.faults.support import Victim
from tests.support.wire import chat, send


class Proxied:
    def __init__(self, victim, shop, base, proxy, bundle):
        self.victim, self.base, self.proxy, self.bundle = victim, base, urlsplit(proxy), bundle
        self._shop = shop
        self._trusting = ssl.create_default_context(cafile=bundle)

    def connect(self, context=None, password=None):
        login = f"playhead:{password or self.proxy.password}".encode()
        link = HTTPSConnection(
            self.proxy.hostname, self.proxy.port, timeout=30, context=context or self._trusting
        )
        link.set_tunnel(
            self._shop.host, headers={"proxy-authorization": f"Basic {b64encode(login).decode()}"}
        )
        return closing(link)

    def call(self, path, body=None, headers=None, context=None):
        """The answer, with its body as `content`."""
        with self.connect(context) as link:
            link.request("GET" if body is None else "POST", path, body, headers or {})
            answer = link.getresponse()
            answer.content = answer.read()
            return answer

    def finish(self):
        """The summary, after the run's one model call."""
        send(chat("Hello"), base=self.base)
        self.status = self.victim.finish()
        return " ".join(self.victim.output.split())


@contextmanager
def proxied(shop, *arguments, **env):
    agent = "sh", "-c", 'echo "$OPENAI_BASE_URL $HTTPS_PROXY $SSL_CERT_FILE" >&0; exec cat'
    # A killed command cannot remove its folder.
    with Victim(*arguments, "--", *agent, TMPDIR=os.getcwd(), **env) as victim:
        with victim.link.makefile() as lines:
            given = lines.readline().split()
        assert given, victim.output
        yield Proxied(victim, shop, *given)
