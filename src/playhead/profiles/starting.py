"""Starts a known agent so that its model calls and its MCP servers come to Playhead."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from playhead.model.errors import UsageError
from playhead.model.values import JsonObject, encode
from playhead.profiles.commands import AgentCommand
from playhead.profiles.loading import Listing, ShellPrefix

Variables = dict[str, str | None]

_HERE = Path(__file__).parent
_NETWORK = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_FILE|NODE_EXTRA_CA_CERTS")


def why_unrepeatable(command: AgentCommand, has_terminal: bool) -> str:
    """Completes "It cannot be replayed, because"."""
    profile = command.profile
    if option := command.given(profile.resumes):
        return f"`{option}` goes on from a stored session, which each run changes"
    if has_terminal and not command.given(profile.headless):
        usual = shlex.join([profile.commands[0], profile.headless[0], "TASK"])
        return f"it is interactive, unlike `{usual}`"
    return ""


def make_folders(command: AgentCommand, environment: Mapping[str, str]) -> None:
    for each in command.profile.rerun.made:
        with suppress(OSError):
            settings_path(each, environment).mkdir(mode=0o700, exist_ok=True)


def own_variables(command: AgentCommand, environment: Mapping[str, str]) -> dict[str, str]:
    """Those that the agent's settings would give it."""
    if (settings := command.profile.settings) is None:
        return {}
    tables = []
    for file in settings.files:
        # The agent reports a file that it cannot read.
        with suppress(OSError, ValueError):
            tables.append(json.loads(settings_path(file, environment).read_bytes()))
    found: dict[str, str] = {}
    for table in [*tables, given_settings(command)]:
        if isinstance(table, dict) and isinstance(held := table.get(settings.key), dict):
            found |= {name: str(value) for name, value in held.items()}
    return found


def network_variables(own: Mapping[str, str]) -> dict[str, str]:
    """Playhead uses the proxy and the certificates in the agent's place."""
    return {name: value for name, value in own.items() if _NETWORK.fullmatch(name)}


def with_project_setting(
    command: AgentCommand,
    environment: Mapping[str, str],
    projects: Sequence[Path],
    root: Path,
    folder: Path,
) -> AgentCommand:
    """Gives the copy at `root` what the user has set for the first of `projects` that has it."""
    if (setting := command.profile.rerun.project) is None:
        return command
    file = settings_path(setting.file, environment)
    try:
        held = (msgspec.toml if file.suffix == ".toml" else msgspec.json).decode(file.read_bytes())
    except (OSError, ValueError, msgspec.DecodeError):
        return command
    for project in projects:
        value = held
        for key in setting.keys:
            value = value.get(key.format(root=project)) if isinstance(value, dict) else None
        if value and project == root:
            break
        if value:
            (folder / "project.json").write_text(json.dumps({setting.keys[-1]: value}))
            texts = {"root": encode(str(root)).decode(), "value": encode(value).decode()}
            texts["file"] = str(folder / "project.json")
            return command.adding([each.format_map(texts) for each in setting.arguments])
    return command


def prepare(
    command: AgentCommand,
    variables: Variables,
    environment: Mapping[str, str],
    *,
    folder: Path,
    wrapper: Sequence[str],
    is_rerun: bool,
    memory: Path | None,
) -> tuple[list[str], Variables]:
    """The command and the variables to start it with. `folder` takes this run's small files.

    `wrapper` is a command that takes a server's name and then the server's command.
    """
    profile, own = command.profile, own_variables(command, environment)
    mcp, added = profile.mcp, list(profile.arguments)
    # Some agents give a server hardly any variable, and an argument would show the token to all.
    url = shlex.quote(variables["PLAYHEAD_CAPTURE_URL"] or "")
    wrap = _script(folder / "mcp", f'PLAYHEAD_CAPTURE_URL={url} exec {shlex.join(wrapper)} "$@"')
    forced: Variables = {n: v for n, v in variables.items() if _NETWORK.fullmatch(n)}
    if prefix := mcp.shell_prefix:
        users = own.get(prefix.variable) or environment.get(prefix.variable, "")
        forced[prefix.variable] = _script(folder / "shell", _prefix_script(prefix, wrap, users))
        variables = variables | dict.fromkeys([prefix.not_a_server, prefix.plain_shell])
    if is_rerun:
        forced |= profile.rerun.variables
        if command.given(profile.headless):
            added += [each for each in profile.rerun.arguments if not command.given([each])]
    if settings := profile.settings:
        given = given_settings(command)
        given[settings.key] = given.get(settings.key, {}) | {n: v or "" for n, v in forced.items()}
        if memory and profile.project_memory and profile.project_memory.setting:
            given[profile.project_memory.setting] = str(memory)
        (folder / "settings.json").write_text(json.dumps(given))
        added += [settings.option, str(folder / "settings.json")]
    command = command.adding(added)
    words = [*command.program, *command.arguments]
    if mcp.listing:
        words = [*_after_listing(command, mcp.listing, wrap), *words]
    return words, variables | forced


def _after_listing(command: AgentCommand, listing: Listing, wrap: str) -> list[str]:
    """The list is made where the agent will run, since its settings depend on the folder."""
    options = [word for pair in command.values(listing.options) for word in pair]
    plan = msgspec.structs.asdict(listing) | {
        "arguments": [*options, *listing.arguments],
        "program_length": len(command.program),
        "wrapper": wrap,
    }
    return [sys.executable, "-I", "-S", str(_HERE / "wrap_listed.py"), json.dumps(plan)]


def _prefix_script(prefix: ShellPrefix, wrap: str, users: str) -> str:
    """It gets one command line. `users` is the prefix that the user had set."""
    server = f'exec "$wrap" "" {users} "$1"' if users else """eval 'exec "$wrap" ""' "$1" """
    return f"""wrap={shlex.quote(wrap)} shell=${{SHELL:-bash}}
[ -n "${prefix.not_a_server}" ] || {server}
[ -z "${prefix.plain_shell}" ] || shell=/bin/sh
exec {users or '"$shell" -c'} "$1\""""


def _script(path: Path, text: str) -> str:
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return str(path)


def given_settings(command: AgentCommand) -> JsonObject:
    settings = command.profile.settings
    assert settings is not None
    for option, value in command.values([settings.option])[-1:]:
        try:
            text = value if value.lstrip().startswith("{") else Path(value).read_text()
            return msgspec.json.decode(text, type=JsonObject)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise UsageError(f"Cannot read the value of {option}: {error}.") from None
    return {}


def settings_path(text: str, environment: Mapping[str, str]) -> Path:
    """It may hold `${VARIABLE:-default}`."""
    text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda found: environment.get(found[1]) or found[2], text)
    return Path(os.path.expanduser(text))
