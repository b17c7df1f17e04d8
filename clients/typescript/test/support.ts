import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { Playhead } from "playhead";
import { chat, type Task } from "./agents.ts";

export const client = new Playhead();
export const reader = new Playhead({ apiKey: process.env.READ_KEY });

export function record(agent = chat, task: Task = {}) {
  return client
    .record()
    .then((each) => each.use(async () => ({ run: each.run, answer: await agent(each, task) })));
}

/** Every request of this process from now on, with its headers and body as one text. */
export function watch(t: TestContext) {
  const real = fetch;
  const seen: { url: string; text: string }[] = [];
  t.mock.method(globalThis, "fetch", async (input: string, init: RequestInit = {}) => {
    const sent = [...new Headers(init.headers)] + (await new Response(init.body).text());
    seen.push({ url: String(input), text: sent });
    return real(input, init);
  });
  return seen;
}

export function warnings(t: TestContext) {
  const { mock } = t.mock.method(process, "emitWarning", () => {});
  return () => mock.calls.map((call) => String(call.arguments[0]));
}

export function setEnv(t: TestContext, name: string, value: string) {
  const before = process.env[name];
  process.env[name] = value;
  t.after(() => (before === undefined ? delete process.env[name] : (process.env[name] = before)));
}

type Handler = (response: ServerResponse, request: IncomingMessage, body: string) => unknown;

/** A server that answers each request with the next handler. */
export async function scripted(t: TestContext, ...handlers: Handler[]): Promise<string> {
  const server = createServer(async (request, response) => {
    handlers.shift()!(response, request, await text(request));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export function json(status: number, body: unknown, headers = {}): Handler {
  return (response) =>
    response
      .writeHead(status, { "content-type": "application/json", ...headers })
      .end(JSON.stringify(body));
}
