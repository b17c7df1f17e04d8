import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { Client, Playhead, PlayheadError } from "playhead";
import { chat } from "./agents.ts";
import { client, json, reader, record, scripted } from "./support.ts";

test("runs and tapes are read across pages", async () => {
  const task = { question: "Any zeppelins in Oslo?" };
  const [a, b] = [await record(chat, task), await record(chat, task)];

  const names = [];
  for await (const each of client.allRuns({ q: "zeppelins", limit: 1 })) names.push(each.run);
  const tape = await client.tape(a.run, { limit: 2 });

  assert.deepEqual(names, [b.run, a.run]);
  assert.deepEqual(
    tape.steps.map((step) => step.kind),
    ["llm", "tool", "llm"],
  );
  assert.equal(tape.outcome, "success");
  assert.equal((await client.diff(a.run, b.run)).first_divergence?.kind, "decision");
});

test("a run stays golden when it is replaced", async () => {
  const { run } = await record();

  await client.addGolden(run);
  await client.replaceRun(run, await client.exportRun(run));

  const { runs } = await reader.goldens();
  assert.deepEqual(
    runs.map((each) => [each.run, each.stale_steps]),
    [[run, 0]],
  );
  assert.deepEqual(await client.removeGolden(run), { runs: [] });
});

test("a run with an awkward name is exported, removed, imported and erased", async () => {
  const run = "a b%2F?#é";
  await (await client.record(run)).use(chat);
  const file = await client.exportRun(run);

  await client.deleteRun(run);
  await assert.rejects(client.tape(run), { status: 404, type: "not_found" });
  assert.equal((await client.importRun(file)).steps, 3);
  await assert.rejects(client.addSteps(run, ""), { status: 409, type: "run_ended" });
  assert.deepEqual((await client.erase({ kind: "session", session_id: run })).runs, [run]);
});

test("a removed run's end leaves alone a later run of its name", async () => {
  const { run: parent } = await record();
  const sessions = [
    await client.record("taken-twice"),
    await client.fork(parent, { at: 1, toolResult: "sun", live: "server", name: "forked-twice" }),
  ];
  for (const session of sessions) {
    await client.deleteRun(session.run!);
    const later = await client.record(session.run!);

    await assert.rejects(session.end("failure"), { type: "run_erased" });

    assert.equal((await later.end()).outcome, "success");
  }
});

test("times are exact, and the agent's own data is left alone", async (t) => {
  const body = `{"next_cursor":null,"steps":[{"start_ns":1798888888123456789,"request":{"at_ns":5}}]}`;
  const url = await scripted(t, (response) => response.end(body));

  const { steps } = await new Client({ url }).tape("any");

  assert.deepEqual(steps, [{ start_ns: 1798888888123456789n, request: { at_ns: 5 } }]);
});

test("a short rate limit is waited out, and a long one is thrown", async (t) => {
  const limited = (seconds: string) =>
    json(429, { error: { type: "rate_limit", message: "Slow down." } }, { "retry-after": seconds });
  const url = await scripted(t, limited("1"), limited("60"));

  await assert.rejects(new Client({ url }).runs(), {
    status: 429,
    type: "rate_limit",
    message: "Slow down.",
    retryAfter: 60,
  });
});

test("a busy server is waited for longer than a rate limit", async (t) => {
  const busy = { error: { type: "server_busy", message: "Wait." } };
  const url = await scripted(t, json(429, busy, { "retry-after": "1" }), json(200, { runs: [] }));
  let now = 0;
  t.mock.method(performance, "now", () => (now += 11_000));

  assert.deepEqual((await new Client({ url }).runs()).runs, []);
});

test("every failure is a PlayheadError that names its cause", async (t) => {
  const url = await scripted(
    t,
    (response) => response.writeHead(502).end("<html>"),
    (response) => response.end("<html>"),
    (response) => response.destroy(),
  );
  const failures: [() => unknown, string][] = [
    [() => new Playhead({ url: "localhost:1" }), "usage"],
    [() => new Playhead({ apiKey: "" }), "usage"],
    [() => client.deleteRun(".."), "usage"],
    [() => new Playhead({ apiKey: "wrong" }).runs(), "unauthorized"],
    [() => reader.record(), "forbidden"],
    [() => client.runs({ limit: 0 }), "invalid_request"],
    [() => new Playhead({ url }).runs(), "bad_reply"],
    [() => new Playhead({ url }).runs(), "bad_reply"],
    [() => new Playhead({ url }).runs(), "unreachable"],
  ];
  for (const [act, type] of failures) {
    const error = await Promise.resolve()
      .then(act)
      .catch((thrown) => thrown);
    assert.ok(error instanceof PlayheadError);
    assert.equal(error.type, type);
  }
});

test("printing a client or a handle shows no key", async () => {
  const fork = await client.fork((await record()).run, { at: 0 });

  const printed = inspect(fork, { depth: null });

  assert.ok(!printed.includes(process.env.PLAYHEAD_API_KEY!));
  assert.ok(!printed.includes(process.env.OPENAI_API_KEY!));
});
