"""What a trusted proxy says of a request: whether it came over TLS."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network

from playhead.transport.asgi import App, Receive, Scope, Send


def trusted_proxies(environment: Mapping[str, str]) -> Callable[[str], bool]:
    listed = environment.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1").replace(",", " ").split()

    @lru_cache(maxsize=256)
    def is_trusted(address: str) -> bool:
        for entry in listed:
            with suppress(ValueError):
                if entry == "*" or ip_address(address) in ip_network(entry):
                    return True
        return False

    return is_trusted


def behind_proxies(app: App, is_trusted: Callable[[str], bool]) -> App:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        for name, value in scope["headers"]:
            if name == b"x-forwarded-proto" and scope["client"] and is_trusted(scope["client"][0]):
                scope["scheme"] = "https" if value.strip() == b"https" else "http"
        await app(scope, receive, send)

    return handle
