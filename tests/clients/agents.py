"""Every real client, and the ways to run its weather agent.

A variant asks, calls `get_weather`, asks again and prints one line. It takes another question as
a further argument.
"""

import json
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.needs import need
from tests.support.warm import Warm

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

NODE_DRIVER = ["node", str(HERE / "driver.mjs")]

# The Agents SDK would post traces to OpenAI, whatever the base URL.
OFFLINE_ENV = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}

SDKS = Warm(
    "sdks",
    """agents agents.mcp anthropic anthropic.resources anthropic.resources.beta
    anyio._backends._asyncio fastmcp.client.transports genai_prices.data google.genai
    langchain_anthropic langchain_openai langgraph.prebuilt openai.resources.chat
    openai.resources.responses pydantic_ai.mcp pydantic_ai.models.anthropic
    pydantic_ai.models.google pydantic_ai.models.openai smolagents""",
    OFFLINE_ENV,
)

PLAIN_AND_STREAMED = ([], ["--stream"])
SYNC_AND_ASYNC = ([], ["--stream"], ["--async"], ["--async", "--stream"])


@dataclass(frozen=True)
class Agent:
    name: str
    variants: list[list[str]]
    """Each is a script's path, then its arguments."""

    @property
    def is_node(self):
        return self.variants[0][0].endswith(".mjs")

    def command(self, *variants):
        """The command that runs `variants`, or else all of them, in order in one process."""
        return [
            *(NODE_DRIVER if self.is_node else SDKS.command(HERE / "driver.py")),
            *map(json.dumps, variants or self.variants),
        ]

    def need_runtime(self):
        if self.is_node:
            need(node_major_version() >= 22, "needs Node 22 or later on PATH")
            need((EXAMPLES / "node/node_modules").is_dir(), "needs `npm ci` in examples/node")


@cache
def node_major_version():
    if not shutil.which("node"):
        return 0
    version = subprocess.check_output(["node", "--version"], text=True)
    return int(version.removeprefix("v").partition(".")[0])


def _variants(script, modes, models=()):
    choices = [["--model", model] for model in models] or [[]]
    return [[str(EXAMPLES / script), *choice, *mode] for choice in choices for mode in modes]


def _sdk_variants(api):
    twins = [[str(HERE / "async_sdks.py"), "--api", api, *mode] for mode in PLAIN_AND_STREAMED]
    return _variants(f"{api}.py", PLAIN_AND_STREAMED) + twins


AGENTS = [
    Agent("openai-chat", _sdk_variants("openai_chat")),
    Agent("openai-responses", _sdk_variants("openai_responses")),
    Agent("anthropic", _sdk_variants("anthropic_messages")),
    Agent("google-genai", _variants("google_gemini.py", SYNC_AND_ASYNC)),
    Agent("openai-agents", _variants("openai_agents_sdk.py", ([], ["--async"], ["--stream"]))),
    Agent(
        "pydantic-ai",
        _variants("pydantic_ai_agent.py", SYNC_AND_ASYNC, ["openai", "anthropic", "google"]),
    ),
    Agent("langgraph", _variants("langgraph_agent.py", SYNC_AND_ASYNC, ["openai", "anthropic"])),
    Agent("node-openai", _variants("node/openai.mjs", PLAIN_AND_STREAMED)),
    Agent("node-anthropic", _variants("node/anthropic.mjs", PLAIN_AND_STREAMED)),
    Agent("node-vercel", _variants("node/vercel.mjs", PLAIN_AND_STREAMED, ["openai", "anthropic"])),
]
