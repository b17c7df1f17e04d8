"""The variables that send an agent's processes through the hooks and the proxy."""

import ssl
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from playhead.hooks.standby import loading_hooks
from playhead.model.errors import PlayheadError
from playhead.model.values import digest
from playhead.transport.endpoint import Endpoint
from playhead.transport.trust_variables import TRUST_VARIABLES

PROXY_USER = "playhead"
# Node adds this file to its own list. Each of the others replaces a client's list.
_ADDITIVE = "NODE_EXTRA_CA_CERTS"


def startup_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    return {**loading_hooks(environment)}


def proxy_variables(
    endpoint: Endpoint, token: str, environment: Mapping[str, str]
) -> dict[str, str | None]:
    """The user's own proxy and its exceptions still hold: Playhead applies them to what leaves."""
    address = endpoint.url.removeprefix("http://")
    proxy = f"http://{PROXY_USER}:{token}@{address}"
    variables: dict[str, str | None] = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    # A model or an MCP server may be on this machine too.
    variables |= {"NO_PROXY": address, "ALL_PROXY": None}
    variables |= {name.lower(): value for name, value in variables.items()}
    # DuckDB itself reads this spelling, and fails on a second colon. Other clients read both.
    variables["HTTP_PROXY"] = f"http://{token}@{address}"
    if not environment.get("HTTP_PROXY"):
        del variables["HTTP_PROXY"]
    variables["PLAYHEAD_CAPTURE_SPKI"] = endpoint.authority.spki
    system = ssl.get_default_verify_paths().openssl_cafile
    usual = environment.get("SSL_CERT_FILE") or system
    try:
        for name in TRUST_VARIABLES:
            trusted = environment.get(name) or ("" if name == _ADDITIVE else usual)
            variables[name] = str(_bundle(endpoint, trusted))
    except OSError as error:
        folder = tempfile.tempdir or environment.get("TMPDIR") or "/tmp"
        raise PlayheadError(
            f"Cannot write to the temporary folder {folder}: {error.strerror}. Make room there,"
            " or name another in TMPDIR."
        ) from error
    return variables


def _bundle(endpoint: Endpoint, trusted: str) -> Path:
    """A file with the certificates in `trusted`, and the proxy's."""
    path = endpoint.folder / f"{digest(trusted.encode(errors='replace')).hex()[:8]}.pem"
    if not path.exists():
        before = b""
        with suppress(OSError):
            before = Path(trusted).read_bytes() + b"\n"
        # A part of it must not pass for the whole.
        draft = path.with_suffix(f".{threading.get_ident()}")
        draft.write_bytes(before + endpoint.authority.certificate)
        draft.replace(path)
    return path
