import { attach, type Attachment, type AttachOptions } from "./attachment.js";
import { Fork, forkRequest, type ForkOptions } from "./fork.js";
import { findProviders } from "./providers.js";
import { Recording } from "./recording.js";
import { Replay } from "./replay.js";
import { query, route, Transport } from "./transport.js";
import type * as api from "./types.js";
import { heldToTape, withOutcome } from "./verdict.js";

// Longer than the server lets a try take.
const TRY_TIMEOUT_MS = 600_000;

export interface ClientOptions {
  /** Defaults to PLAYHEAD_URL. */
  url?: string | undefined;
  /** A project key. Defaults to PLAYHEAD_API_KEY. */
  apiKey?: string | undefined;
}

export interface ReplayOptions extends AttachOptions {
  mode?: api.Mode;
  /** Top-level request fields to leave out of the comparison, such as `model`. */
  ignore?: readonly string[];
  /** Kinds of value that may differ from the recording. */
  volatile?: readonly api.VolatileKind[];
  /** `recorded` does not compare tool results, and shows a live model the recorded ones. */
  results?: api.Results;
}

export interface RunQuery {
  /** Words that a run must all hold. */
  q?: string;
  outcome?: api.Outcome;
  model?: string;
  golden?: boolean;
  /** Runs in a page. */
  limit?: number;
  cursor?: string | null;
}

type Paging = Pick<RunQuery, "limit" | "cursor">;

export class Playhead {
  readonly url: string;
  readonly #http: Transport;

  constructor({ url, apiKey }: ClientOptions = {}) {
    this.#http = new Transport(
      (url ?? process.env.PLAYHEAD_URL ?? "").trim(),
      (apiKey ?? process.env.PLAYHEAD_API_KEY ?? "").trim(),
    );
    this.url = this.#http.url;
  }

  async replay(run: string, options: ReplayOptions = {}): Promise<Replay> {
    return (await this.#replay(run, options)).replay;
  }

  /** Throws TapeMismatch unless `agent` asks for just what the run holds. Frees the replay. */
  async replayTest<T>(
    run: string,
    agent: (replay: Replay) => T | Promise<T>,
    options: ReplayOptions = {},
  ): Promise<T> {
    const { replay, attachment } = await this.#replay(run, options);
    const status = () => replay.status();
    return withOutcome(
      () => heldToTape(() => agent(replay), status, attachment),
      () => replay.close(),
    );
  }

  /** Record a run through the server, which calls the project's providers. */
  async record(name?: string): Promise<Recording> {
    return new Recording(this, this.#http.key, await this.createRecording(name));
  }

  async fork(run: string, options: ForkOptions): Promise<Fork> {
    const providers = options.live === "server" ? null : findProviders(options, this.#http);
    const made = await this.createReplay(forkRequest(run, options));
    const fork = new Fork(this, this.#http.key, made, await this.#attach(made, options), providers);
    if (fork.run === null) {
      process.emitWarning(
        `The fork of '${run}' runs, but is not saved: that needs a key with the scope \`full\`.`,
        { type: "PlayheadWarning", code: "PLAYHEAD_FORK_NOT_SAVED" },
      );
    }
    return fork;
  }

  async #replay(run: string, options: ReplayOptions) {
    const { mode, ignore, volatile, results } = options;
    const made = await this.createReplay({ run, mode, ignore, volatile, results });
    const attachment = await this.#attach(made, options);
    return { replay: new Replay(this, this.#http.key, made, attachment), attachment };
  }

  async #attach(made: api.ReplayMade, options: AttachOptions): Promise<Attachment> {
    try {
      return await attach(this.#http, made, options);
    } catch (error) {
      // The fork never began, so it should not keep its name.
      const kept = made.fork?.run;
      if (kept) await this.deleteRun(kept).catch(() => {});
      await this.deleteReplay(made.id).catch(() => {});
      throw error;
    }
  }

  async createReplay(body: api.NewReplay): Promise<api.ReplayMade> {
    const made: api.ReplayMade = await this.#http.json("POST", route("replays"), body);
    for (const { steps, what, effect, remedy } of made.gaps ?? []) {
      const place = `step ${steps[0]}${steps.length > 1 ? ` and ${steps.length - 1} more` : ""}`;
      process.emitWarning(
        `At ${place}, the trace of '${made.run}' lacks ${what}. ${effect} ${remedy}`,
        { type: "PlayheadWarning", code: "PLAYHEAD_TRACE_GAP" },
      );
    }
    return made;
  }

  async createRecording(run?: string): Promise<api.RecordingMade> {
    return this.#http.json("POST", route("recordings"), { run });
  }

  async replayStatus(id: string): Promise<api.ReplayStatus> {
    return this.#http.json("GET", route("replays", id));
  }

  async deleteReplay(id: string): Promise<void> {
    await this.#http.send("DELETE", route("replays", id));
  }

  async nextTool(id: string, tool?: string): Promise<api.ToolAnswer> {
    return this.#http.json("POST", route("replays", id, "tools", "next"), { tool });
  }

  /** `body` may be JSON text, which keeps integers that a number would round. */
  async rewrite(id: string, path: string, body: string | object): Promise<api.Rewritten> {
    const json = typeof body === "string" ? body : JSON.stringify(body);
    const { headers, text } = await this.#http.send(
      "POST",
      route("replays", id, "rewrite"),
      `{"path":${JSON.stringify(path)},"body":${json}}`,
    );
    return {
      path: headers.get("x-playhead-path") ?? path,
      body: text,
      dropped: headers.get("x-playhead-dropped")?.split("; ") ?? [],
    };
  }

  async addLiveCall(id: string, call: api.LiveCall): Promise<void> {
    const body = { ...call, request: base64(call.request), response: base64(call.response) };
    await this.#http.send("POST", route("replays", id, "calls"), JSON.stringify(body));
  }

  /** One page, newest first. */
  async runs(filter: RunQuery = {}): Promise<api.RunPage> {
    return this.#http.json("GET", route("runs") + query({ ...filter }));
  }

  async *allRuns(filter: RunQuery = {}): AsyncGenerator<api.Summary, void> {
    let { cursor } = filter;
    do {
      const page = await this.runs({ limit: 1000, ...filter, cursor });
      yield* page.runs;
      cursor = page.next_cursor;
    } while (cursor !== null);
  }

  async tapePage(run: string, paging: Paging = {}): Promise<api.Tape> {
    return this.#http.json("GET", route("tapes", run) + query({ ...paging }));
  }

  /** With the steps of every page. */
  async tape(run: string, { limit }: Pick<Paging, "limit"> = {}): Promise<api.Tape> {
    const tape = await this.tapePage(run, { limit });
    while (tape.next_cursor !== null) {
      const page = await this.tapePage(run, { limit, cursor: tape.next_cursor });
      tape.steps.push(...page.steps);
      tape.next_cursor = page.next_cursor;
    }
    return tape;
  }

  /** The run as a tape file. */
  async exportRun(run: string): Promise<string> {
    return (await this.#http.send("GET", route("runs", run, "export"))).text;
  }

  /** A tape whose outcome is `unknown` stays open for `addSteps`. */
  async importRun(tapeFile: string | Uint8Array): Promise<api.Summary> {
    return this.#http.read(await this.#http.send("POST", route("runs"), tapeFile));
  }

  /** `lines` continue the tape file that the run began with. */
  async addSteps(run: string, lines: string | Uint8Array): Promise<api.Summary> {
    return this.#http.read(await this.#http.send("POST", route("runs", run, "steps"), lines));
  }

  /** With `traceId`, a later run that has taken the name is left alone. */
  async endRun(run: string, outcome: api.Outcome, traceId?: string | null): Promise<api.Summary> {
    const path = route("runs", run, "end") + query({ trace_id: traceId });
    return this.#http.json("POST", path, { outcome });
  }

  /** The tape must have the run's id and trace id. */
  async replaceRun(run: string, tapeFile: string | Uint8Array): Promise<api.Summary> {
    return this.#http.read(await this.#http.send("PUT", route("runs", run), tapeFile));
  }

  /** The runs that `playhead test` replays by default. */
  async goldens(): Promise<api.Goldens> {
    return this.#http.json("GET", route("goldens"));
  }

  async addGolden(run: string): Promise<api.Goldens> {
    return this.#http.json("PUT", route("goldens", run));
  }

  async removeGolden(run: string): Promise<api.Goldens> {
    return this.#http.json("DELETE", route("goldens", run));
  }

  /** Remove one run. Its forks stay. */
  async deleteRun(run: string): Promise<void> {
    await this.#http.send("DELETE", route("runs", run));
  }

  async diff(a: string, b: string): Promise<api.Diff> {
    return this.#http.json("GET", route("diff") + query({ a, b }));
  }

  async forks(run: string): Promise<api.Forks> {
    return this.#http.json("GET", route("forks") + query({ run }));
  }

  /** Send a trace's model steps again with overrides. Aborting stops the spending. */
  async tryRun(
    traceId: string,
    overrides: api.TryOverrides = {},
    { signal = AbortSignal.timeout(TRY_TIMEOUT_MS) }: { signal?: AbortSignal } = {},
  ): Promise<api.TryResult> {
    const body = JSON.stringify({ traceId, overrides });
    const reply = await this.#http.send("POST", "/api/v1/playground/replay", body, signal);
    return this.#http.read<{ data: api.TryResult }>(reply).data;
  }

  /** Erase a subject, and all that descends from it. */
  async erase(subject: api.Subject): Promise<api.Erasure> {
    return this.#http.json("POST", route("erasures"), { subject });
  }
}

function base64(bytes: Uint8Array = new Uint8Array()): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
}
