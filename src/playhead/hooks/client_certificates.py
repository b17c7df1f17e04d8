"""Marks each TLS context that is given a certificate. A context has no way to tell that."""

from __future__ import annotations

from functools import wraps
from typing import Any


def wrap(ssl: Any) -> None:
    load = ssl.SSLContext.load_cert_chain

    @wraps(load)
    def load_cert_chain(self: Any, *arguments: Any, **options: Any) -> None:
        load(self, *arguments, **options)
        self.playhead_has_certificate = True

    ssl.SSLContext.load_cert_chain = load_cert_chain
