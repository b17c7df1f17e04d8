// A shop on the MCP SDK for Node. With the argument `client`, a client that starts it.
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(new URL("../../examples/node/", import.meta.url));
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { SHOP_LOG } = process.env;

if (process.argv[2] === "client") {
  const client = new (sdk("client/index").Client)({ name: "clerk", version: randomUUID() });
  const server = { command: "node", args: [process.argv[1]], env: { SHOP_LOG } };
  await client.connect(new (sdk("client/stdio").StdioClientTransport)(server));
  console.log(await client.callTool({ name: "refund", arguments: { city: "Paris" } }));
  await client.close();
} else {
  const server = new (sdk("server/mcp").McpServer)({ name: "shop", version: "1" });
  server.registerTool("refund", { inputSchema: { city: require("zod").string() } }, ({ city }) => {
    appendFileSync(SHOP_LOG, `refund ${city}\n`);
    return { content: [{ type: "text", text: `refund ${city} ${randomUUID()}` }] };
  });
  appendFileSync(SHOP_LOG, "start\n");
  await server.connect(new (sdk("server/stdio").StdioServerTransport)());
}
