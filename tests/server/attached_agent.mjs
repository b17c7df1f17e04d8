// An agent whose tool refunds over HTTP and MCP. Its argument says how to run it.
import { spawnSync } from "node:child_process";
import { request } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const way = process.argv[2];
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const require = createRequire(here("../../examples/node/"));
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { SHOP_URL, SHOP_LOG } = process.env;
const failure = (error) => (error.cause ?? error).message;

async function overMcp() {
  const client = new (sdk("client/index").Client)({ name: "clerk", version: "1" });
  const args = ["-S", here("../world/plain_mcp_server.py")];
  const server = { command: process.env.PYTHON, args, env: { SHOP_LOG } };
  await client.connect(new (sdk("client/stdio").StdioClientTransport)(server));
  const { content } = await client.callTool({ name: "refund", arguments: { city: "Paris" } });
  await client.close();
  return content[0].text;
}

const byFetch = () => fetch(`${SHOP_URL}/refund`, { method: "POST" }).then((got) => got.text(), failure);
// Taken before any replay, as a CommonJS agent would.
const { execFileSync } = require("node:child_process");
const byProgram = () => String(execFileSync("curl", ["-sXPOST", `${SHOP_URL}/ship`]));
const byHttp = () =>
  new Promise((done, fail) => request(`${SHOP_URL}/mail`, { method: "POST" }, done).on("error", fail).end())
    .then(text, failure);

async function agent(options, run = (tool) => tool()) {
  const { completions } = new (require("openai").OpenAI)(options).chat;
  const tools = [{ type: "function", function: { name: "act", parameters: { type: "object" } } }];
  const messages = [{ role: "user", content: "Paris?" }];
  const ask = async () => (await completions.create({ model: "gpt-4o", messages, tools })).choices[0].message;
  const { tool_calls } = await ask();
  const results = [await byHttp(), await run(byFetch)];
  if (SHOP_LOG) results.push(await overMcp(), byProgram());
  else results.push(await Promise.resolve().then(byProgram).catch(failure));
  console.log(results.join("\n"));
  messages.push({ role: "assistant", content: null, tool_calls });
  messages.push({ role: "tool", tool_call_id: tool_calls[0].id, content: results.join() });
  await ask();
}

const ways = {
  test: (client) => client.replayTest("node", (replay) => agent(replay.openaiOptions())),
  async env(client) {
    const env = { ...process.env, ...(await client.replay("node")).env() };
    process.exitCode = spawnSync("node", [process.argv[1], "alone"], { env, stdio: "inherit" }).status;
  },
  async fork(client) {
    const [fork, options] = await client.fork("node", { at: 0 }).then((each) => [each, each.openaiOptions()]);
    await agent(options);
    await fork.end();
    await fetch(`${SHOP_URL}/afterwards`, { method: "POST" });
  },
  // The tool runs in a flow that began before the replay.
  queue(client) {
    const job = Promise.withResolvers();
    const done = job.promise.then((tool) => tool());
    const enqueue = (tool) => (job.resolve(tool), done);
    return client.replayTest("node", (replay) => agent(replay.openaiOptions(), enqueue));
  },
  // A handle that is left open must not keep the process alive.
  unclosed: async (client) => agent((await client.replay("node")).openaiOptions()),
  async record(client) {
    await (await client.record("node")).use((recording) => agent(recording.openaiOptions()));
  },
};

if (way === "alone") await agent();
else await ways[way](new (await import(process.env.CLIENT)).Playhead());
