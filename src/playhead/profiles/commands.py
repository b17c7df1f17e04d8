"""Finding a known agent in a command line."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from playhead.profiles.loading import Profile, profiles

# These run the command that follows them.
_LAUNCHER = re.compile(r"env|nice|nohup|time|timeout|stdbuf|npx|npm|pnpm|pnpx|yarn|bunx?|node")
_LAUNCHERS_OWN = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?|exec|dlx|x", re.DOTALL)
_TAKES_VALUE = ("-u", "--unset", "-C", "--chdir", "-s", "--signal", "--package", "--registry")


class AgentCommand(NamedTuple):
    profile: Profile
    program: list[str]
    """With whatever launches it."""
    arguments: list[str]

    def given(self, names: Sequence[str]) -> str | None:
        """The first of these options or subcommands that it has."""
        words = (word.partition("=")[0] for word in self._options)
        return next((word for word in words if word in names), None)

    def values(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Each of these options that it has, with its value."""
        words, found = self._options, []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in names:
                found.append((name, value if equals else following))
        return found

    def adding(self, arguments: Sequence[str]) -> "AgentCommand":
        """After the user's options, since the last one wins."""
        end = len(self._options)
        return self._replace(arguments=[*self.arguments[:end], *arguments, *self.arguments[end:]])

    @property
    def _options(self) -> list[str]:
        return list(takewhile(lambda word: word != "--", self.arguments))


def recognise(command: Sequence[str]) -> AgentCommand | None:
    for at, word in enumerate(command):
        name = os.path.basename(word)
        is_own = at and (_LAUNCHERS_OWN.fullmatch(word) or command[at - 1] in _TAKES_VALUE)
        if is_own or _LAUNCHER.fullmatch(name):
            continue
        package = re.sub(r"(?<=.)@[^/]*$", "", word)
        is_installed = "node_modules" in word.split("/")
        names = {name, package, os.path.splitext(name)[0] if is_installed else name}
        for profile in profiles().values():
            if not names.isdisjoint(profile.commands):
                return AgentCommand(profile, list(command[: at + 1]), list(command[at + 1 :]))
        break
    return None
