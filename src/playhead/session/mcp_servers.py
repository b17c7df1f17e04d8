"""Which MCP server this is: its name, and the credentials that come with it."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, pairwise
from pathlib import PurePath
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from playhead.model.records import OutsideCall
from playhead.model.values import JsonObject, fingerprint
from playhead.secrets.markers import FOUND
from playhead.secrets.masker import Masker
from playhead.secrets.rules import is_secret_name, keys_in_path
from playhead.session.session import Session
from playhead.session.upstreams import PLACEHOLDER, is_loopback

COMMAND_HINT = "playhead-command"
"""A stored header that tells apart two servers of one program.

It has a digest of each setting, too short to give a secret.
"""

_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*|node(js)?|npx|npm|pnpm|pnpx|yarn|bunx?|deno|tsx|ts-node|uvx?|pipx|poetry"
    r"|pdm|pixi|conda|env|docker|podman|java|dotnet|go|cargo|ruby|php|(ba|z|da)?sh|(fast)?mcp"
    r"|run|exec|dlx|tool|x|mcp-remote"
)
_TAKES_VALUE = re.compile(
    r"-[epvwrWXH]|--(from|with(-\w+)?|python|directory|project|package|spec|index(-url)?|extra"
    r"|env(-file)?|volume|mount|name|network|user|workdir|platform|pull|publish|entrypoint"
    r"|require|import|loader|registry|prefix|config|header)"
)
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|sh|rb|php|jar|dll|go|exe)$")
_SAYS_NOTHING = {"server", "index", "main", "__main__", "cli", "app", "mcp", "stdio"}
_BUILD_FOLDERS = {"dist", "build", "src", "bin", "lib", "out"}
_ASSIGNMENT = re.compile(r"-*([\w.-]+)(?:=|: ?(?!//))(.+)", re.DOTALL)
# Systems hand out free ports from here on.
FIRST_RANDOM_PORT = 32768


def http_server(url: SplitResult, masker: Masker) -> tuple[str, JsonObject]:
    """Its name, and the query without credentials."""
    keys = keys_in_path(url.geturl(), "webhook")
    for key in keys:
        masker.learn(FOUND + "key", key)
    path = [each for each in url.path.split("/") if each and unquote(each) not in keys]
    query: JsonObject = {}
    for name, value in parse_qsl(url.query):
        if name == "key" or is_secret_name(_variable(name)):
            masker.learn(FOUND + name, value)
        else:
            query[name] = value
    return "/".join([url.netloc, *(each for each in path if each not in ("mcp", "sse"))]), query


class RandomPorts:
    """A server on this machine may get another port in each run. They pair up in order of use."""

    def __init__(self, recorded: Iterable[OutsideCall]) -> None:
        names = (call.request.target for call in recorded if call.request.protocol == "mcp")
        self._free = {name: _without_random_port(name) for name in dict.fromkeys(names)}
        self._names: dict[str, str] = {}

    def is_recorded(self, name: str, among: Iterable[str]) -> bool:
        """It may stand for one of these. Asking does not pair it up."""
        place = _without_random_port(name)
        return any(
            each == self._names.get(name, name) or (place and self._free.get(each) == place)
            for each in among
        )

    def recorded_name(self, name: str) -> str:
        if name not in self._names:
            place = _without_random_port(name)
            alike = (each for each, other in self._free.items() if place and other == place)
            self._names[name] = name if name in self._free else next(alike, name)
            self._free.pop(self._names[name], None)
        return self._names[name]


def _without_random_port(name: str) -> tuple[str, str] | None:
    with suppress(ValueError):
        url = urlsplit(f"//{name}")
        if url.hostname and is_loopback(url.hostname) and (url.port or 0) >= FIRST_RANDOM_PORT:
            return url.hostname, url.path
    return None


def program_name(command: Sequence[str], folder: str) -> str:
    """The script, module, package or image that `command` runs in `folder`."""
    words, is_value = list(command), False
    while words:
        word = words.pop(0)
        if is_value or word.startswith("-") or re.match(r"\w+=(?!=)", word):
            if word == "-c" and words and re.search(r"sh$", command[0]):
                with suppress(ValueError):
                    words = shlex.split(re.split(r"&&|;", words[0])[-1])
            elif word == "-c" or (word == "-e" and "node" in PurePath(command[0]).name):
                break
            is_secret = "=" not in word and is_secret_name(_variable(word))
            is_value = not is_value and (is_secret or bool(_TAKES_VALUE.fullmatch(word)))
        elif "://" in word:
            return urlsplit(word).hostname or "server"
        elif not _LAUNCHER.fullmatch(PurePath(word).name):
            return _short_name(word, folder)
    return PurePath(command[0]).name


def _short_name(word: str, folder: str) -> str:
    *parents, last = word.rstrip("/").split("/")
    last = re.split(r"(?<=.)[@:=<>\[]", last)[0]
    name = _SCRIPT.sub("", last)
    if name != last:
        # The project's own folder has another name on the next machine.
        own = PurePath(os.getcwd(), "_").parents
        path = PurePath(os.path.normpath(PurePath(folder, word)))
        parents = [each.name for each in reversed(path.parents) if each not in own]
    if name in _SAYS_NOTHING:
        name = next((each for each in reversed(parents) if each not in _BUILD_FOLDERS), name)
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "server"


def _variable(name: str) -> str:
    return name.lstrip("-").replace("-", "_").upper()


def _settings_in(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument as the variable that it could have been."""
    for before, word in pairwise(command):
        name, value = before if before.startswith("-") else "ARGUMENT", word
        yield _variable(name), value
        # As in `--header=Authorization: Bearer ...`.
        while found := _ASSIGNMENT.fullmatch(value):
            name, value = found[1], found[2]
            yield _variable(name), value
        if found := re.fullmatch(r"(?i)(bearer|basic|token) +(\S+)", value):
            yield "TOKEN", found[2]


class StdioServers:
    """Names a session's stdio servers. One program with other settings is another server."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._names: dict[bytes, str] = {}
        self._recorded = {
            call.request.target: call.response.headers[COMMAND_HINT]
            for call in session.replay.tape.outside
            if COMMAND_HINT in call.response.headers
        }

    def identify(
        self, program: str, command: Sequence[str], variables: Mapping[str, str], folder: str
    ) -> tuple[str, str]:
        """The server's name and its hint. Its credentials are masked from now on."""
        masker, inherited = self._session.masker, self._session.environment
        own = {
            name: value
            for name, value in sorted(variables.items())
            if value != inherited.get(name) and not value.startswith(PLACEHOLDER)
        }
        settings = [*_settings_in(command), *own.items()]
        for name, value in settings:
            if not value.startswith("-"):
                masker.learn_variables({name: value})
        hint = " ".join(
            fingerprint([name if name in own else at, value.rpartition("/")[2]]).hex()[:4]
            for at, (name, value) in enumerate(settings)
            if not is_secret_name(name) and not name.endswith(("PATH", "OPTIONS", "PWD"))
        )
        identity = fingerprint([program, list(command), own, folder])
        if identity not in self._names:
            self._names[identity] = self._free_name(program, hint)
        return self._names[identity], hint

    def _free_name(self, program: str, hint: str) -> str:
        # Servers that start together connect in any order. The nearest counts, since an agent
        # may give them all a variable that is new in each run, such as its session's id.
        def distance(name: str) -> tuple[int, str]:
            return len({*hint.split()} ^ {*self._recorded[name].split()}), name

        family = re.compile(rf"{re.escape(program)}(-\d+)?")
        nearest = sorted(filter(family.fullmatch, self._recorded), key=distance)
        names = chain(nearest, [program], (f"{program}-{number}" for number in count(2)))
        return next(name for name in names if name not in self._names.values())
