/** A fork's live calls, against providers that stall, fail and hang up. */

import assert from "node:assert/strict";
import type { ServerResponse } from "node:http";
import { test, type TestContext } from "node:test";
import OpenAI, { toFile } from "openai";
import type { Fork } from "playhead";
import { client, json, record, scripted, warnings, watch } from "./support.ts";

const { run } = await record();
const ASK = { model: "gpt-4o-mini", messages: [{ role: "user" as const, content: "Hello" }] };
const STREAM = { ...ASK, stream: true as const };
const message = { role: "assistant", content: "Hi" };
const ANSWER = json(200, { id: "c", choices: [{ index: 0, message, finish_reason: "stop" }] });

const delta = (content: string) =>
  `data: ${JSON.stringify({ id: "c", choices: [{ index: 0, delta: { content } }] })}\n\n`;

function begin(response: ServerResponse, then?: () => void) {
  response.writeHead(200, { "content-type": "text/event-stream" }).write(delta("Hi"), then);
}

async function live(t: TestContext, ...handlers: Parameters<typeof scripted>[1][]) {
  const fork = await client.fork(run, {
    at: 0,
    openai: { baseURL: await scripted(t, ...handlers) },
  });
  t.after(() => fork.close());
  return { fork, api: new OpenAI(fork.openaiOptions()).chat.completions };
}

async function steps(fork: Fork) {
  const tape = await client.tape(fork.run!);
  return tape.steps.map((step) => [step.http_status, step.cut, step.output]);
}

test("chunks arrive at once, and the call is saved before its last event", async (t) => {
  let provider!: ServerResponse;
  const { fork, api } = await live(t, (response) => begin((provider = response)));
  const reader = (await api.create(STREAM).asResponse()).body!.getReader();

  await reader.read();
  provider.write("data: [DO");
  await reader.read();
  provider.write("NE]\n\n");
  await reader.read();

  assert.deepEqual(await steps(fork), [[200, null, "Hi"]]);
});

test("failed tries are attempts of one step", async (t) => {
  const busy = json(429, { error: { message: "Busy" } }, { "retry-after-ms": "1" });
  const { fork, api } = await live(t, busy, (response) => response.destroy(), ANSWER);

  await api.create(ASK);

  const [step, ...others] = (await client.tape(fork.run!)).steps;
  const attempts = step!.attempts.map(({ status, cut }) => [status, cut]);
  assert.deepEqual(
    [attempts, others],
    [
      [
        [429, null],
        [null, "provider"],
      ],
      [],
    ],
  );
});

test("a stream that the provider drops fails after its chunks", async (t) => {
  const { fork, api } = await live(t, (response) => begin(response, () => response.destroy()));
  let text = "";

  await assert.rejects(async () => {
    for await (const chunk of await api.create(STREAM)) text += chunk.choices[0]?.delta.content;
  });

  assert.deepEqual([text, await steps(fork)], ["Hi", [[200, "provider", "Hi"]]]);
});

test("a stream that the agent leaves is cut", async (t) => {
  const { fork, api } = await live(t, (response) => begin(response));

  for await (const _ of await api.create(STREAM)) break;
  await fork.end();

  assert.deepEqual(await steps(fork), [[200, "agent", "Hi"]]);
});

test("a stream that is open at the end is cut", async (t) => {
  const { fork, api } = await live(t, (response) => begin(response));

  await (await api.create(STREAM).asResponse()).body!.getReader().read();
  await fork.end();

  assert.deepEqual(await steps(fork), [[200, "agent", "Hi"]]);
});

test("a call that is aborted before any answer is cut", async (t) => {
  const controller = new AbortController();
  const { fork, api } = await live(t, () => controller.abort());

  await assert.rejects(api.create(ASK, { signal: controller.signal }), OpenAI.APIUserAbortError);

  assert.deepEqual(
    (await steps(fork)).map(([, cut]) => cut),
    ["agent"],
  );
});

test("calls with no JSON body are checked, and sent unchanged", async (t) => {
  const fork = await client.fork(run, { at: 0, model: "gpt-4o" });
  const openai = new OpenAI(fork.openaiOptions());
  const seen = watch(t);

  await openai.models.list();
  const file = await toFile(Buffer.from([0xff, 0x00, 0xfe]), "notes.bin");
  await openai.files.create({ file, purpose: "user_data" });

  const checks = seen.filter(({ url }) => url.endsWith("/rewrite"));
  assert.deepEqual(
    checks.map(({ text }) => JSON.parse(text.slice(text.indexOf("{")))),
    [
      { path: "/models", body: {} },
      { path: "/files", body: {} },
    ],
  );
  assert.match(seen.findLast(({ url }) => url.endsWith("/files"))!.text, /\ufffd\0\ufffd/);
  assert.deepEqual([(await fork.end())?.steps], [2]);
});

test("a call that would alter the parent's conversation is not sent", async (t) => {
  const recording = await client.record();
  const { id } = await recording.use(() =>
    new OpenAI(recording.openaiOptions()).conversations.create(),
  );
  const fork = await client.fork(recording.run, { at: 0 });
  const seen = watch(t);

  const removal = new OpenAI(fork.openaiOptions()).conversations.delete(id);

  await assert.rejects(removal, { status: 409, type: "provider_state" });
  assert.ok(seen.every(({ url }) => url.startsWith(client.url)));
});

test("the path that rewrite names is called, and what it dropped is kept", async (t) => {
  let path;
  const { fork, api } = await live(t, (response, request, body) => {
    path = request.url;
    ANSWER(response, request, body);
  });
  const real = fetch;
  const headers = { "x-playhead-path": "/elsewhere?a=b", "x-playhead-dropped": "one; two" };
  t.mock.method(globalThis, "fetch", (url: string, init: RequestInit) =>
    url.endsWith("/rewrite") ? Response.json(ASK, { headers }) : real(url, init),
  );

  await api.create(ASK);

  assert.deepEqual([path, fork.dropped], ["/elsewhere?a=b", ["one", "two"]]);
});

test("a failed upload spares the answer, and makes end throw", async (t) => {
  const said = warnings(t);
  const { fork, api } = await live(t, ANSWER);
  const real = fetch;
  t.mock.method(globalThis, "fetch", (url: string, init: RequestInit) =>
    url.endsWith("/calls") ? new Response("", { status: 502 }) : real(url, init),
  );

  assert.equal((await api.create(ASK)).choices[0]?.message.content, "Hi");

  await assert.rejects(fork.end(), { type: "upload_failed" });
  await assert.rejects(fork.status(), { type: "not_found" });
  assert.equal(said().length, 1);
});
