import assert from "node:assert/strict";
import { test } from "node:test";
import { Playhead, type PlayheadError } from "playhead";
import { client, json, reader, record, scripted } from "./support.ts";

test("a run is tried with another conversation", async () => {
  const { trace_id } = await client.tape((await record()).run);

  const messages = [{ role: "user", content: "And Oslo?" }];
  const { replay, diff, replayTraceId } = await client.tryRun(trace_id, { messages, seed: 1 });

  assert.deepEqual(diff.steps[0]?.tool_changes, [
    { op: "changed", name: "get_weather", a: { city: "Paris" }, b: { city: "Oslo" } },
  ]);
  assert.equal(typeof replay.start_ns, "bigint");
  assert.equal((await client.tape(replay.run)).trace_id, replayTraceId);
  await assert.rejects(reader.tryRun(trace_id), { status: 403, type: "FORBIDDEN" });
  await assert.rejects(client.tryRun(trace_id, { temperature: 3 }), (error: PlayheadError) => {
    assert.deepEqual([error.type, typeof error.details.requestId], ["VALIDATION_ERROR", "string"]);
    return /from 0 to 2/.test(error.message);
  });
});

test("a try waits out a rate limit, and can be aborted", async (t) => {
  const stop = new AbortController();
  const limited = { success: false, error: { code: "RATE_LIMITED", message: "Wait." } };
  const url = await scripted(t, json(429, limited, { "retry-after": "1" }), () => stop.abort());

  await assert.rejects(new Playhead({ url }).tryRun("any", {}, stop), { name: "AbortError" });
});
