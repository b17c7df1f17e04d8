import assert from "node:assert/strict";
import { test } from "node:test";
import { TapeMismatch, type ForkOptions } from "playhead";
import { anthropic, chat, responses } from "./agents.ts";
import { client, reader, record, setEnv, warnings, watch } from "./support.ts";

const { run, answer: recorded } = await record();
const SUN = { at: 1, toolResult: { forecast: "sun" } };

for (const agent of [chat, responses, anthropic]) {
  for (const stream of [false, true]) {
    test(`${agent.name} goes live with the edit, stream: ${stream}`, async (t) => {
      const { run } = await record(agent, { stream });
      const seen = watch(t);
      const fork = await client.fork(run, SUN);

      assert.match(await agent(fork, { stream }), /"sun"/);

      const [listed] = (await client.forks(run)).forks;
      assert.deepEqual([listed?.run, listed?.fork_step, listed?.outcome], [fork.run, 1, "unknown"]);
      assert.ok(listed!.cost_usd! > 0 && listed!.saved_usd! > 0);
      assert.equal((await fork.end())?.outcome, "success");
      const live = seen.filter(({ url }) => !url.startsWith(client.url));
      assert.equal(live.length, 1);
      assert.match(live[0]!.text, /authorization,Bearer made-up-/);
      assert.ok(!live[0]!.text.includes(process.env.PLAYHEAD_API_KEY!));
      assert.ok(!live[0]!.text.includes("previous_response_id"));
      assert.ok(seen.every((each) => each === live[0] || !each.text.includes("made-up-")));
    });
  }
}

test("a saved fork replays", async () => {
  const fork = await client.fork(run, { ...SUN, name: "sunny" });
  const answer = await fork.use(chat);

  assert.equal(await client.replayTest("sunny", chat), answer);
});

test("with a read key the fork runs, is not saved, and says so once", async (t) => {
  const { run } = await record(responses);
  const said = warnings(t);
  const seen = watch(t);
  const fork = await reader.fork(run, { at: 0, model: "gpt-4o", system: "Be brief." });

  assert.match(await fork.use(responses), /"rain"/);

  assert.deepEqual([fork.run, (await client.forks(run)).forks], [null, []]);
  assert.equal(seen.filter(({ url }) => url.endsWith("/calls")).length, 2);
  assert.match(seen.findLast(({ url }) => !url.startsWith(client.url))!.text, /Be brief/);
  assert.equal(said().length, 1);
  assert.match(said()[0]!, /not saved/);
});

const plans: [ForkOptions, number | null, RegExp | string][] = [
  [{ at: 0 }, -1, /"rain"/],
  [{ at: 2 }, 1, /"rain"/],
  [{ at: 0, response: "No idea." }, 0, "No idea."],
  [{ at: 1, toolResult: null }, 1, /null/],
  [{ ...SUN, live: false }, null, recorded],
  [{ ...SUN, live: "server" }, 1, /"sun"/],
  [{ ...SUN, liveAfter: 2 }, 2, recorded],
  [
    {
      edits: [
        { step: 1, toolResult: 1 },
        { step: 2, response: "Hail." },
      ],
    },
    2,
    "Hail.",
  ],
];
for (const [options, liveAfter, expected] of plans) {
  test(`fork ${JSON.stringify(options)}`, async () => {
    const fork = await client.fork(run, options);

    const answer = await fork.use(chat);

    assert.equal(fork.info.fork?.live_after, liveAfter);
    if (typeof expected === "string") assert.equal(answer, expected);
    else assert.match(answer, expected);
  });
}

test("options that make no fork are refused", async () => {
  const wrong: ForkOptions[] = [
    {},
    { at: -1 },
    { toolResult: 1 },
    { at: 1, live: false },
    { ...SUN, response: "both" },
    { ...SUN, live: false, liveAfter: 1 },
  ];
  for (const options of wrong) await assert.rejects(client.fork(run, options), { type: "usage" });
});

test("a divergence before the cut ends the fork as a failure", async () => {
  const fork = await client.fork(run, SUN);

  const agent = () => chat(fork, { question: "And in Rome?" }).catch(() => {});

  await assert.rejects(fork.use(agent), TapeMismatch);
  assert.equal((await client.tape(fork.run!)).outcome, "failure");
  await assert.rejects(fork.status(), { type: "not_found" });
});

test("secrets reach the provider, and never the server", async (t) => {
  const secret = 'hunter2/"é"-0123456789abcdef';
  const inUrl = "in@a-url-0123456789abcdef";
  const secrets = { DB_PASSWORD: secret, DB_URL: `postgresql://u:${encodeURIComponent(inUrl)}@db/a` };
  const harmless = {
    MONKEY: "not-a-whole-word-of-the-name",
    A_KEY: "short",
    B_KEY: "12345678901234567890",
    C_KEY: "/etc/keys/service.pem",
    D_KEY: "https://example.com/keys",
  };
  for (const [name, value] of Object.entries({ ...secrets, ...harmless })) {
    setEnv(t, name, value);
  }
  const apiKey = "given-as-an-option-0123456789";
  const tool = () => [secret, inUrl, apiKey, ...Object.values(harmless)];
  const seen = watch(t);
  const fork = await client.fork(run, { at: 0, openai: { apiKey } });

  const answer = await fork.use(() => chat(fork, { tool, stream: true }));

  const masked = [
    "[playhead-secret:DB_PASSWORD:7e40b144]",
    "[playhead-secret:DB_URL.password:be4e9973]",
    "[playhead-secret:OPENAI_API_KEY:72903f3a]",
  ];
  const { output } = (await client.tape(fork.run!)).steps[2]!;
  assert.ok(answer.includes(JSON.stringify(tool())));
  assert.ok(output!.includes(JSON.stringify([...masked, ...Object.values(harmless)])), output);
  assert.doesNotMatch(await client.exportRun(fork.run!), /hunter2|given-as/);
  for (const { url, text } of seen) {
    if (url.startsWith(client.url)) assert.doesNotMatch(text, /hunter2|given-as/);
  }
});

test("a provider that cannot be used is named in the SDK's error", async (t) => {
  const replay = await client.replay(run);
  const cases: [ForkOptions["openai"], RegExp][] = [
    [{ apiKey: process.env.PLAYHEAD_API_KEY }, /holds the Playhead key/],
    [{ baseURL: replay.openaiOptions().baseURL }, /names a replay/],
    [{ baseURL: "nonsense" }, /OPENAI_BASE_URL must be a URL/],
  ];
  const seen = watch(t);

  for (const [openai, message] of cases) {
    await assert.rejects((await client.fork(run, { at: 0, openai })).use(chat), { message });
  }
  assert.ok(seen.every(({ url }) => url.startsWith(client.url)));
});
