"""Installs the peers on first use, each into its own folder under `.cache/peers/`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import ROOT, Command

AIMOCK_VERSION = "1.44.0"
MCP_CASSETTE_VERSION = "0.4.0"
MITMPROXY_VERSION = "12.3.2"
PYTEST_RECORDING_VERSION = "0.15.0"


class PeerUnavailable(Exception):
    pass


def install_aimock() -> Path:
    folder = ROOT / ".cache" / "peers" / f"aimock-{AIMOCK_VERSION}"
    package = f"@copilotkit/aimock@{AIMOCK_VERSION}"
    _find("node")
    _once(folder, lambda: _run([_find("npm"), "install", "--prefix", folder, package]))
    # The package's `aimock` command takes only a config file; `llmock` takes flags.
    return folder / "node_modules" / ".bin" / "llmock"


def install_mitmproxy() -> Path:
    return _install_python_peer("mitmproxy", MITMPROXY_VERSION) / "mitmdump"


def install_mcp_cassette() -> Path:
    return _install_python_peer("mcp-cassette", MCP_CASSETTE_VERSION) / "mcp-cassette"


def _install_python_peer(name: str, version: str) -> Path:
    """The folder with its commands."""
    folder = ROOT / ".cache" / "peers" / f"{name}-{version}"

    def install() -> None:
        uv, package = _find("uv"), f"{name}=={version}"
        _run([uv, "venv", "--no-project", "--python", ">=3.12", folder], **_every_pyenv_python())
        _run([uv, "pip", "install", "--compile-bytecode", "--python", folder, package])

    _once(folder, install)
    return folder / "bin"


def install_pytest_recording() -> Path:
    """A folder to put on the path. It runs on this environment's pytest and vcrpy."""
    folder = ROOT / ".cache" / "peers" / f"pytest-recording-{PYTEST_RECORDING_VERSION}"
    command = [_find("uv"), "pip", "install", "--python", sys.executable, "--no-deps"]
    command += ["--compile-bytecode", "--target"]
    _once(folder, lambda: _run([*command, folder, f"pytest-recording=={PYTEST_RECORDING_VERSION}"]))
    return folder


def _once(folder: Path, install: Callable[[], None]) -> None:
    finished = folder / "installed"
    if not finished.exists():
        print(f"Installing {folder.name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        install()
        finished.touch()


def _every_pyenv_python() -> dict[str, str]:
    # pyenv's shims hide from uv every version that is not selected.
    if not shutil.which("pyenv"):
        return {}
    versions = _run(["pyenv", "versions", "--bare"]).split()
    return {"PYENV_VERSION": ":".join(reversed(versions))}


def _find(program: str) -> str:
    found = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not found:
        raise PeerUnavailable(f"`{program}` is not on PATH")
    return found


def _run(command: Command, **variables: str) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        raise PeerUnavailable(f"`{' '.join(words)}` failed: {result.stderr.strip()[-500:]}")
    return result.stdout
