import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { client, record, setEnv } from "./support.ts";

// The Python tests read the same file.
const file = new URL("../../../tests/providers/server_variables.json", import.meta.url);

test("env() sets the same variables as the Python client", async (t) => {
  const replay = await client.replay((await record()).run, { attach: false });
  const { always, if_set } = JSON.parse(
    readFileSync(file, "utf8")
      .replaceAll("{base}", `${client.url}/v1/replays/${replay.id}`)
      .replaceAll("{key}", process.env.PLAYHEAD_API_KEY!),
  );
  assert.deepEqual(replay.env(), always);

  for (const name of Object.keys(if_set)) setEnv(t, name, "the user's own");
  assert.deepEqual(replay.env(), { ...always, ...if_set });
});
