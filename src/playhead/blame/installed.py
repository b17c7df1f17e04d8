"""A digest of the settings and the installed software, which trials depend on as on the code."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playhead.blame.code import code_digest, names_in
from playhead.tape_files.locations import repository_root

# These tell one terminal, login or CI job from the next, or only say who pays.
_INCIDENTAL = re.compile(
    r"_.*|(OLD)?PWD|SHLVL|LINES|COLUMNS|DISPLAY|XAUTHORITY|TTY|GPG_TTY|STY|PS\d|PROMPT.*|HOSTNAME"
    r"|TMPDIR|MOTD_SHOWN|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|LaunchInstanceID|WINDOW(ID)?|CI"
    r"|.*(COLOR|TERM(INAL)?(_|$)|SESSION_?(ID|KEY|MANAGER)).*|.*_(PID|SOCK|SOCKET|SESSION)"
    r"|(ALACRITTY|ATUIN|BUILDKITE|CI|CIRCLE|DBUS|DESKTOP|DIRENV|FNM|GHOSTTY|GIO|KITTY|KONSOLE"
    r"|MEMORY_PRESSURE|PLAYHEAD|RUNNER|SSH|STARSHIP|VSCODE|WAYLAND|WSL|WT|XDG_SESSION|XPC)_.*"
    r"|(TMUX|ZELLIJ).*|XDG_(VTNR|SEAT|ACTIVATION_TOKEN)|ACTIONS_.*"
    r"|GITHUB_(ACTION.*|ENV|JOB|OUTPUT|PATH|RUN_.*|STATE|STEP_SUMMARY|TOKEN)"
    r"|(OPENAI|ANTHROPIC|GEMINI|GOOGLE)_(API_KEY|AUTH_TOKEN)"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|.*EXPIRATION)"
)
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SEARCH_PATH = (
    "import sys; print(*(p for p in sys.path if p and (p.endswith('-packages')"
    " or not p.startswith(sys.base_prefix + '/lib'))), sys.version, sep='\\0')"
)
_SETTINGS = re.compile(r".*\.(toml|ya?ml|ini|cfg)|(uv|poetry|pdm|Cargo|Gemfile)\.lock|go\.sum")
_BESIDE_CODE = (
    ".env",
    ".env.*",
    "node_modules/.package-lock.json",
    "node_modules/*/package.json",
    "node_modules/@*/*/package.json",
)
_ANSWER_WAIT_S = 10


def installed_digest(words: Iterable[str], workspace: Path | None) -> str:
    """For commands with these words, run from here. Only a digest, since some are secrets."""
    here, root = Path.cwd(), str(repository_root())
    names = {name for name in names_in(words) if "\0" not in name}
    programs = {Path(found).absolute() for found in map(shutil.which, names) if found}
    scripts = {Path(name).resolve() for name in names if os.path.isfile(name)}
    starts = [here, *(path.resolve().parent for path in programs | scripts)]
    folders = {folder for start in starts for folder in (start, *start.parents)}
    facts = [f"{n}={value}" for n, value in os.environ.items() if not _INCIDENTAL.fullmatch(n)]
    facts.append(code_digest((), here, workspace, _SETTINGS))
    for program in programs:
        if not (workspace and program.resolve().is_relative_to(workspace)):
            facts += _content(program, most_bytes=2**24)
    for folder in folders:
        files = (file for pattern in _BESIDE_CODE for file in folder.glob(pattern))
        facts += [each for file in files for each in _content(file)]
    for entry in {each for python in _pythons(programs, here) for each in _search_path(python)}:
        facts += _packages(Path(entry), workspace) if os.path.isabs(entry) else [entry]
    # Without the root, so that a search goes on in another clone.
    said = json.dumps(sorted({fact.replace(root, "") for fact in facts}))
    return hashlib.sha256(said.encode()).hexdigest()[:8]


def _content(file: Path, most_bytes: int = 2**26) -> Iterator[str]:
    with suppress(OSError):
        if (status := file.stat()).st_size > most_bytes:
            yield f"{status.st_size} {status.st_mtime_ns}"
        # A secrets manager may make `.env` a pipe.
        elif file.is_file():
            yield hashlib.sha256(file.read_bytes()).hexdigest()


def _pythons(programs: set[Path], here: Path) -> set[str]:
    """Those that are named, that a named program is installed beside, or that one may start."""
    named = [path for path in programs if _PYTHON.fullmatch(path.name)]
    beside = [path.resolve().with_name("python") for path in programs.difference(named)]
    usual = [folder / ".venv/bin/python" for folder in (here, *here.parents)]
    found = map(shutil.which, ["python3", *map(str, named + beside + usual)])
    return set(filter(None, found))


def _search_path(python: str) -> list[str]:
    """Without its standard library, for which its version stands."""
    with suppress(OSError, subprocess.SubprocessError):
        asked = [python, "-c", _SEARCH_PATH]
        said = subprocess.run(asked, input=b"", capture_output=True, timeout=_ANSWER_WAIT_S).stdout
        return os.fsdecode(said).split("\0")
    return []


def _packages(folder: Path, workspace: Path | None) -> Iterator[str]:
    sources = [] if folder.name.endswith("-packages") else [folder]
    for package in folder.glob("*.*-info"):
        yield package.name
        yield from _content(package / "RECORD")
        with suppress(OSError, ValueError, LookupError, TypeError):
            origin = json.loads((package / "direct_url.json").read_bytes())
            if origin["dir_info"]["editable"]:
                sources.append(Path(unquote(urlsplit(origin["url"]).path)))
    for source in sources:
        if source.is_dir() and not Path(__file__).is_relative_to(source):
            yield code_digest((), source, workspace, depth="**/*")
