import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { chat } from "./agents.ts";
import { client, record, setEnv, watch } from "./support.ts";

interface Case {
  name: string;
  environment: Record<string, string>;
  text: string;
  masked: string;
}

// The Python tests read the same cases.
const file = new URL("../../../tests/secrets/secret_cases.json", import.meta.url);
const cases: Case[] = JSON.parse(readFileSync(file, "utf8"));
const { run } = await record();

for (const { name, environment, text, masked } of cases) {
  test(`masking: ${name}`, async (t) => {
    for (const [variable, value] of Object.entries(environment)) setEnv(t, variable, value);
    const fork = await client.fork(run, { at: 0, response: "Done.", live: false });
    t.after(() => fork.close());
    const seen = watch(t);

    await chat(fork, { question: text }).catch(() => {});

    const sent = seen.find(({ url }) => url.startsWith(client.url) && url.endsWith("/completions"));
    assert.ok(sent!.text.includes(`"content":${JSON.stringify(masked)}`), sent!.text);
  });
}

test("a recording stores no secret of this machine, and replays with another value", async (t) => {
  setEnv(t, "CRM_TOKEN", "zq7Planted0123456789x");
  setEnv(t, "DB_PASSWORD", "4815");
  const question = () => `Use ${process.env.CRM_TOKEN} and password=4815.`;
  const recording = await client.record();
  await recording.use((each) => chat(each, { question: question() }));

  assert.doesNotMatch(await new Response(await client.exportRun(recording.run)).text(), /zq7|=4815/);

  process.env.CRM_TOKEN = "another-0123456789abcdef";
  await client.replayTest(recording.run, (each) => chat(each, { question: question() }));
});
