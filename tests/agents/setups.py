"""Each agent as a user has set it up: its provider and an MCP server are in its own files."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.model import Call

TASK = 'Fix the "failing" test'
KEY = "made-up-key-0123456789abcdef0123"
JOB = "sleep 20"
SERVER = [sys.executable, "-S", str(Path(__file__).with_name("notes_server.py"))]


@dataclass(frozen=True, kw_only=True)
class Setup:
    command: list[str]
    other_model: str
    files: Callable[..., dict]
    """By path below HOME."""
    sessions: str
    """Matches the files below HOME in which it keeps them."""
    memory: str = ""
    """Matches the folder below HOME that has its `memory` of the project."""
    user_memory: str
    skill_file: str
    """Both are below HOME."""
    variables: dict = field(default_factory=dict)
    shell: Callable[[str], Call]
    note: Callable[[str], Call]
    delegate: Callable[[str], list[Call]]
    """The calls, one for each turn, that have a sub-agent do a task."""
    start_job: Call | None = None
    """Leaves a command running."""
    read_job: Callable[[str], Call] | None = None
    """From the result of that."""
    report: Call | None = None
    """How a sub-agent ends, if not with a text."""


def _claude_files(url, proxy, server_variables, repository):
    server = {"command": SERVER[0], "args": SERVER[1:], "env": server_variables}
    # With these, its calls would go round Playhead.
    variables = {"ANTHROPIC_BASE_URL": url, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
    allowed = ["Bash", "Agent", "mcp__notes__add_note"]
    said = [
        '[ "$REVERSED" ] && sleep 0.2; echo Hello',
        '[ "$REVERSED" ] || sleep 0.2; echo Welcome',
    ]
    return {
        ".claude.json": {"projects": {repository: {"mcpServers": {"notes": server}}}},
        ".claude/settings.json": {
            "env": variables | {"ANTHROPIC_API_KEY": KEY},
            "permissions": {"allow": allowed, "defaultMode": "default"},
            "hooks": {
                "SessionStart": [{"hooks": [{"type": "command", "command": c} for c in said]}]
            },
        },
    }


def _codex_files(url, proxy, server_variables, repository):
    config = f"""
        model_provider = "own"
        projects = {{ {json.dumps(repository)} = {{ trust_level = "trusted" }} }}
        [model_providers.own]
        name = "Own"
        base_url = "{url}/v1"
        env_key = "OWN_API_KEY"
        supports_websockets = true
        [mcp_servers.notes]
        command = {json.dumps(SERVER[0])}
        args = {json.dumps(SERVER[1:])}
        env = {{ NOTES = {json.dumps(server_variables["NOTES"])} }}
        default_tools_approval_mode = "approve"
        """
    return {".codex/config.toml": config}


def _gemini_files(url, proxy, server_variables, repository):
    server = {"command": SERVER[0], "args": SERVER[1:], "env": server_variables}
    security = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}}
    return {
        ".gemini/settings.json": {"security": security, "mcpServers": {"notes": server}},
        **{
            f".gemini/skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: To {name}.\n---\n"
            for name in ("deploy", "review")
        },
    }


def _opencode_files(url, proxy, server_variables, repository):
    config = {
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}}},
        "mcp": {"notes": {"type": "local", "command": SERVER, "environment": server_variables}},
    }
    return {".config/opencode/opencode.json": config}


def _script(tool, **arguments):
    return Call("exec", f"text(await tools.{tool}({json.dumps(arguments)}))")


SETUPS = {
    "claude": Setup(
        command=["claude", "-p", TASK],
        other_model="claude-haiku-4-5",
        files=_claude_files,
        sessions=".claude/projects/**/*.jsonl",
        memory=".claude/projects/*-repository",
        user_memory=".claude/CLAUDE.md",
        skill_file=".claude/skills/tidy/notes.txt",
        shell=lambda line: Call("Bash", {"command": line}),
        note=lambda text: Call("mcp__notes__add_note", {"text": text}),
        delegate=lambda task: [
            Call("Agent", {"description": "Tidy", "prompt": task, "run_in_background": False})
        ],
        start_job=Call("Bash", {"command": JOB, "run_in_background": True}),
        read_job=lambda result: Call("TaskStop", {"task_id": re.search(r"ID: (\w+)", result)[1]}),
    ),
    "codex": Setup(
        command=["codex", "-c", "model_verbosity=low", "exec", TASK],
        other_model="gpt-5-mini",
        files=_codex_files,
        sessions=".codex/sessions/**/*.jsonl",
        user_memory=".codex/AGENTS.md",
        skill_file=".codex/skills/tidy/notes.txt",
        variables={"OWN_API_KEY": KEY},
        shell=lambda line: _script("exec_command", cmd=line, login=False),
        note=lambda text: _script("mcp__notes__add_note", text=text),
        delegate=lambda task: [
            Call(
                "collaboration.spawn_agent",
                {"task_name": "tidy", "message": task, "fork_turns": "none"},
            ),
            Call("collaboration.wait_agent", {}),
        ],
        start_job=_script("exec_command", cmd=JOB, login=False, yield_time_ms=250),
        read_job=lambda result: _script(
            "write_stdin", session_id=int(re.search(r'session_id":(\d+)', result)[1]), chars="\x03"
        ),
    ),
    "gemini": Setup(
        command=["gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", TASK],
        other_model="gemini-2.5-flash-lite",
        files=_gemini_files,
        sessions=".gemini/tmp/project/chats/**/*.jsonl",
        memory=".gemini/tmp/project",
        user_memory=".gemini/GEMINI.md",
        skill_file=".gemini/skills/tidy/notes.txt",
        variables={
            "GEMINI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": "{url}",
            "NODE_OPTIONS": f"--require {Path(__file__).with_name('skill_order.cjs')}",
        },
        shell=lambda line: Call("run_shell_command", {"command": line}),
        note=lambda text: Call("mcp_notes_add_note", {"text": text}),
        delegate=lambda task: [Call("invoke_agent", {"agent_name": "generalist", "prompt": task})],
        start_job=Call("run_shell_command", {"command": JOB, "is_background": True}),
        read_job=lambda result: Call(
            "read_background_output", {"pid": int(re.search(r"PID: (\d+)", result)[1])}
        ),
        report=Call("complete_task", {"result": {"response": "Tidied."}}),
    ),
    "opencode": Setup(
        command=["opencode", "run", TASK],
        other_model="claude-haiku-4-5",
        files=_opencode_files,
        sessions=".local/share/opencode/*.db*",
        user_memory=".config/opencode/AGENTS.md",
        skill_file=".agents/skills/tidy/notes.txt",
        shell=lambda line: Call("bash", {"command": line}),
        note=lambda text: Call("notes_add_note", {"text": text}),
        delegate=lambda task: [
            Call("task", {"description": "Tidy", "prompt": task, "subagent_type": "general"})
        ],
    ),
}
