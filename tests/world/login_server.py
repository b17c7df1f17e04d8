"""An MCP server whose tokens hold only in the process that gave them."""

import os
import secrets

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations


def build(log_file):
    server, tokens = MCPServer("accounts", log_level="ERROR"), []

    @server.tool()
    def login() -> dict[str, str]:
        with open(log_file, "a") as file:
            print("login", file=file)
        tokens[:] = [f"zq7{secrets.token_hex(16)}"]
        return {"access_token": tokens[0]}

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance(token: str) -> str:
        return "rich" if token in tokens else "unknown"

    return server


if __name__ == "__main__":
    build(os.environ["SHOP_LOG"]).run()
