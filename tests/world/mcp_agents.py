"""Agents that know nothing of Playhead. The arguments: a framework, and a URL or a command."""

import asyncio
import gc
import os
import sys

# Collections would take a fifth of the time that the frameworks need to load.
gc.disable()
framework, first, *rest = sys.argv[1:]
variables = {"SHOP_LOG": os.environ["SHOP_LOG"]}


async def openai_agents():
    from agents import Agent, Runner, set_tracing_disabled
    from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

    set_tracing_disabled(True)
    patience = {"client_session_timeout_seconds": 60}
    if "://" in first:
        server = MCPServerStreamableHttp({"url": first}, **patience)
    else:
        server = MCPServerStdio({"command": first, "args": rest, "env": variables}, **patience)
    async with server:
        agent = Agent(name="clerk", model="gpt-4o", mcp_servers=[server])
        print((await Runner.run(agent, "Refund Paris and Oslo.")).final_output)


async def pydantic_ai():
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    server = first if "://" in first else StdioTransport(first, rest, variables)
    agent = Agent("openai:gpt-4o", toolsets=[MCPToolset(server, init_timeout=60)])
    print((await agent.run("Refund Paris and Oslo.")).output)


asyncio.run(globals()[framework]())
