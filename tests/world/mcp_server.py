"""A shop on the official MCP SDK. It logs its start and each call to the file in SHOP_LOG."""

import os
import secrets
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel


class Confirmation(BaseModel):
    sure: bool


def build(log_file):
    server = MCPServer("shop", log_level="ERROR")

    def log(text):
        with open(log_file, "a") as file:
            print(text, file=file)
        # A replay that reached the server could not match.
        return f"{text} {secrets.token_hex(4)}"

    @server.tool()
    async def refund(city: str, ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        return log(f"refund {city}")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def order(city: str) -> str:
        return log(f"order {city}")

    @server.tool()
    async def confirm(ctx: Context) -> str:
        answer = await ctx.elicit("Sure?", Confirmation)
        return log(f"confirm {answer.action}")

    @server.tool()
    async def slow() -> str:
        log("slow")
        await anyio.sleep_forever()

    @server.tool()
    async def grow(ctx: Context) -> str:
        await ctx.notify_tools_changed()
        return log("grow")

    log("start")
    return server


if __name__ == "__main__":
    print("The shop is open.", file=sys.stderr)
    build(os.environ["SHOP_LOG"]).run()
