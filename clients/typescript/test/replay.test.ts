import assert from "node:assert/strict";
import { test } from "node:test";
import { TapeMismatch, type Replay } from "playhead";
import { anthropic, chat, responses } from "./agents.ts";
import { client, reader, record, setEnv, warnings, watch } from "./support.ts";

const { run } = await record();

for (const agent of [chat, responses, anthropic]) {
  for (const stream of [false, true]) {
    test(`${agent.name} replays, stream: ${stream}`, async (t) => {
      const { run, answer } = await record(agent, { stream });
      const seen = watch(t);

      assert.equal(await reader.replayTest(run, (replay) => agent(replay, { stream })), answer);
      assert.ok(seen.every(({ url }) => url.startsWith(client.url)));
    });
  }
}

test("a replay warns of what its trace lacks", async (t) => {
  const attributes = Object.entries({ "gen_ai.operation.name": "chat", "session.id": "bare" }).map(
    ([key, stringValue]) => ({ key, value: { stringValue } }),
  );
  const spans = [{ traceId: "1".repeat(32), spanId: "1".repeat(16), attributes }];
  await fetch(`${client.url}/v1/traces`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.PLAYHEAD_API_KEY}` },
    body: JSON.stringify({ resourceSpans: [{ scopeSpans: [{ spans }] }] }),
  });
  const warned = warnings(t);

  const replay = await reader.replay("bare", { volatile: ["date"] });
  await replay.close();

  assert.deepEqual(replay.info.gaps?.map(({ part }) => part), ["request", "answer"]);
  assert.match(warned()[1] ?? "", /At step 0, the trace of 'bare' lacks the answer/);
});

const rome = (replay: Replay) => chat(replay, { question: "And in Rome?" });
const mismatches: [string, string, (replay: Replay) => unknown][] = [
  ["a divergence", "divergence", rome],
  ["a swallowed divergence", "divergence", (replay) => rome(replay).catch(() => {})],
  [
    "a tool that was never called",
    "overrun",
    (replay) => replay.nextTool("refund").catch(() => {}),
  ],
  ["an overrun", "overrun", (replay) => chat(replay).then(() => chat(replay).catch(() => {}))],
  ["unused steps", "unused", () => {}],
];
for (const [name, kind, agent] of mismatches) {
  test(`replayTest reports ${name} and frees the replay`, async () => {
    let id = "";

    const error = await client
      .replayTest(run, (replay) => ((id = replay.id), agent(replay)))
      .catch((thrown) => thrown);

    assert.ok(error instanceof TapeMismatch);
    assert.deepEqual([error.kind, error.status.id], [kind, id]);
    await assert.rejects(client.replayStatus(id), { type: "not_found" });
  });
}

test("replayTest keeps the error of an agent that crashed", async () => {
  const crash = () => Promise.reject(new RangeError("mine"));

  await assert.rejects(client.replayTest(run, crash), RangeError);
});

test("a replay gives tool results, and can be closed twice", async () => {
  const replay = await client.replay(run);

  const { step, arguments: given } = await replay.nextTool("get_weather");
  await replay[Symbol.asyncDispose]();
  await replay.close();

  assert.deepEqual([step, given], [1, { city: "Paris" }]);
  assert.equal(typeof replay.info.expires_at_ns, "bigint");
});

test("credentials that an SDK finds in the environment stay here", async (t) => {
  const { run } = await record(anthropic);
  setEnv(t, "ANTHROPIC_AUTH_TOKEN", "made-up-token");
  setEnv(t, "ANTHROPIC_CUSTOM_HEADERS", "x-gateway: made-up-pass");
  const seen = watch(t);

  await client.replayTest(run, (replay) => {
    assert.equal(replay.env().ANTHROPIC_AUTH_TOKEN, process.env.PLAYHEAD_API_KEY);
    return anthropic(replay);
  });

  assert.ok(seen.every(({ text }) => !text.includes("made-up")));
});

test("a harness with no client gets a tool edit from tools/next", async () => {
  const { url } = client;
  const apiKey = process.env.READ_KEY!;
  const post = async (path: string, body: object): Promise<any> => {
    const headers = { authorization: `Bearer ${apiKey}` };
    return (
      await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) })
    ).json();
  };
  const edits = [{ step: 1, tool_result: { forecast: "sun" } }];
  const made = await post("/v1/replays", { run, edits, live_after: 1 });
  const options = { baseURL: url + made.base_urls.openai, apiKey, fetch };
  const results: unknown[] = [];
  const tool = async () => {
    const { result } = await post(`/v1/replays/${made.id}/tools/next`, { tool: "get_weather" });
    results.push(result);
    return result;
  };

  const agent = chat({ openaiOptions: () => options, anthropicOptions: assert.fail }, { tool });

  await assert.rejects(agent, { status: 409, type: "replay_live" });
  assert.deepEqual(results, [{ forecast: "sun" }]);
});
