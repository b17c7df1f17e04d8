"""The form of a profile's file. Strings that are searched for are regular expressions."""

import re
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from playhead.compare.unordered import BETWEEN, CHOICES, LIST, PARTS
from playhead.compare.volatile import KINDS, NOISE, OF_PROFILE
from playhead.model.files import AgentInfo
from playhead.model.tape import Tape

# Only a date that the text calls today's. Any other may be part of the task.
_TODAY = rf"\b(?i:today(?:.s date)?|current date)(?: is:?|:) +{KINDS['date']}"
OWN_NAME = "-playhead-"
"""How the name of a folder starts that is made for a re-run, among an agent's projects."""


class _Table(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class ProjectSetting(_Table, frozen=True):
    """What the user's settings hold under a project's path, and so not for its copy."""

    file: str
    """JSON, or TOML if its name says so."""
    keys: tuple[str, ...]
    """One of them is `{root}`."""
    arguments: tuple[str, ...]
    """They may hold the copy's {root} and the {value} as JSON, or a {file} with its last key."""


class Rerun(_Table, frozen=True):
    """What keeps a replay, a fork or a trial out of the user's own sessions."""

    arguments: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    private: tuple[str, ...] = ()
    """Folders whose changes are dropped, where mounts allow it. Never one with a login."""
    made: tuple[str, ...] = ()
    """Folders that it needs, and may not be allowed to make in the home folder."""
    has_sandbox: bool = False
    """By default it confines its commands itself, in a way that fails inside another sandbox."""
    project: ProjectSetting | None = None


class ProjectMemory(_Table, frozen=True):
    """Its notes on one project, which it keeps outside of that."""

    found: str
    """In a request's JSON. Group 1 is the notes' folder."""
    projects: str
    """Has a folder for each project."""
    folder: str
    """The notes' folder, within that."""
    index: str
    """The note that its prompt shows."""
    setting: str = ""
    """The key in its `settings` that names another folder for the notes."""
    names: str = ""
    """Or a JSON file whose `projects` has the name of each project's folder, by path."""
    marker: str = ""
    """With that, the file in a project's folder that holds the path."""


class Settings(_Table, frozen=True):
    """For an agent whose JSON settings hold variables that beat its environment."""

    files: tuple[str, ...]
    """The last wins. A relative one is below the working folder."""
    key: str
    option: str
    """Takes further settings, as a file or as JSON, which beat those files."""


class ShellPrefix(_Table, frozen=True):
    """The agent gives the command line of each server, hook and tool to a program."""

    variable: str
    not_a_server: str
    """A variable that is set for all but servers."""
    plain_shell: str
    """A variable that is set where the line is for /bin/sh, and not for the user's shell."""


class Listing(_Table, frozen=True):
    """The agent prints its servers as JSON, and takes another command for each."""

    arguments: tuple[str, ...]
    options: tuple[str, ...] = ()
    """Those of the user's command that change the list. Each takes a value."""
    servers: str = ""
    """The key of a list of servers with a `name`, or of a table by name."""
    command: tuple[str, ...] = ()
    """The dotted keys, in a server, of its program and its arguments."""
    set_with: tuple[str, ...] = ()
    """Arguments for each server. They may hold {name}, and {program} and {arguments} as JSON."""
    set_in: str = ""
    """Or a variable that holds JSON in the shape of the list."""
    set_also: dict[str, str] = {}
    """What a server in that variable needs beside its command."""


class Mcp(_Table, frozen=True):
    """An agent that runs on Node or Python needs neither: the hooks reach its servers."""

    shell_prefix: ShellPrefix | None = None
    listing: Listing | None = None


class Steps(_Table, frozen=True):
    boilerplate: str = "(?!)"
    """Matches the start of a user's text that the user did not write."""
    task_edits: tuple[tuple[str, str], ...] = ()
    """Substitutions that undo what the agent did to the task."""
    side_calls: str = ""
    """In the prompt of a call that does not work on the task, such as one for a title."""
    compaction: str = ""
    """In the system prompt, the last message or the path of a call that shortens the history."""
    sub_agents: dict[str, str] = {}
    """The tools that begin one, each with the argument that holds its task."""
    scripts: dict[str, str] = {}
    """The tools that run a script. The groups of the pattern name each call inside it."""


class UnorderedList(_Table, frozen=True):
    found: str
    """Group 1 is the list, in a text that has lost its noise."""
    between: str
    """Matches what parts two entries. It has no group."""
    follows_setting: bool = False
    """The user decides part of its order, so it is compared once the `setting` has changed."""


class OrderSetting(_Table, frozen=True):
    """A key in JSON files. It has also changed if a script that it names has."""

    key: str
    files: tuple[str, ...]
    """A relative one is below the working folder, or a folder above that in the workspace."""
    variables: tuple[str, ...] = ()
    """Those that hold such JSON themselves."""


class Unordered(_Table, frozen=True):
    """What it sends in an order that is by chance. Each entry is still compared."""

    lists: tuple[UnorderedList, ...] = ()
    parts: tuple[str, ...] = ()
    """The starts of text parts that may change places within their message."""
    choices: tuple[str, ...] = ()
    """The starts of the descriptions of parameters whose `enum` has no order."""
    setting: OrderSetting | None = None

    def kinds(self, has_same_setting: bool) -> tuple[str, ...]:
        lists = (each for each in self.lists if has_same_setting or not each.follows_setting)
        return (
            *(LIST + each.found + BETWEEN + each.between for each in lists),
            *(PARTS + each for each in self.parts),
            *(CHOICES + each for each in self.choices),
        )


class Profile(_Table, frozen=True):
    name: str
    label: str
    commands: tuple[str, ...]
    """The names of its program and of its package."""
    user_agent: str
    """Matches that header of its model calls. Group 1 is its version."""
    headless: tuple[str, ...]
    """With one of these arguments, nobody types into it. The first is the usual one."""
    resumes: tuple[str, ...] = ()
    """With one of these, it goes on from a session that it has stored."""
    arguments: tuple[str, ...] = ()
    websockets: bool = True
    """Otherwise one for model calls gets 426, and the agent falls back to HTTP."""
    background: tuple[str, ...] = ()
    """Its own traffic, by the start of `host/path user-agent`."""
    ignore: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    """Values that are renamed one to one, in answers too."""
    noise: tuple[str, ...] = ()
    """Text that is taken out of both requests, in this order, before they are compared."""
    unordered: Unordered = Unordered()
    project_memory: ProjectMemory | None = None
    user_memory: tuple[str, ...] = ()
    """The files and folders that it reads, and may write, in every project: notes and skills."""
    unpacked: tuple[str, ...] = ()
    """Folders among those that it fills by itself as it starts."""
    rerun: Rerun = Rerun()
    settings: Settings | None = None
    mcp: Mcp = Mcp()
    steps: Steps = Steps()

    def kinds(self, has_same_setting: bool) -> tuple[str, ...]:
        """For `Volatile`. The setting is that of `unordered`, in the two runs to be compared."""
        renamed = (OF_PROFILE + each for each in self.volatile)
        noise = (NOISE + each for each in self.noise)
        return (*renamed, *noise, *self.unordered.kinds(has_same_setting))


@cache
def profiles() -> dict[str, Profile]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    read = (msgspec.toml.decode(file.read_bytes(), type=Profile) for file in files)
    return {profile.name: profile for profile in read}


def usual_kinds(tape: Tape) -> tuple[str, ...]:
    """What varies for a coding agent that has no profile."""
    return (NOISE + _TODAY,) if tape.info.workspace and not profile_of(tape) else ()


def memory_kinds(profile: Profile, agent: AgentInfo | None) -> tuple[str, ...]:
    """Lets a re-run's memory stand for one that the user has put in an unusual place."""
    kept, folder = profile.project_memory, agent.memory.folder if agent and agent.memory else ""
    if not (kept and folder) or any(re.search(each, folder) for each in profile.volatile):
        return ()
    own = rf"(?<![\w./-])(?:/[\w.@+-]+)+/{OWN_NAME}\w+/{kept.folder}"
    return (rf"{OF_PROFILE}{re.escape(folder)}\b|{own}",)


def profile_of(tape: Tape) -> Profile | None:
    """That of the agent which made the run."""
    agent = agent_of(tape)
    return profiles().get(agent.profile) if agent else None


def agent_of(tape: Tape) -> AgentInfo | None:
    return tape.info.workspace.agent if tape.info.workspace else None
