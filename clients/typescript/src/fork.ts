import type { Attachment } from "./attachment.js";
import type { Playhead, ReplayOptions } from "./client.js";
import { PlayheadError } from "./errors.js";
import { LiveHalf } from "./live.js";
import type { ProviderOptions, Providers } from "./providers.js";
import { Session, type Call } from "./session.js";
import type { Edit, NewReplay, Outcome, ReplayMade, Summary } from "./types.js";
import { heldToTape, withOutcome } from "./verdict.js";

export interface ForkOptions extends ReplayOptions {
  /** The cut. With an edit, the run goes live after this step; with none, at it. */
  at?: number;
  /** Replaces the answer of the model step `at`: text, or an assistant message. */
  response?: unknown;
  /** Replaces the result of the tool step `at`. */
  toolResult?: unknown;
  /** Edits of further steps. The run goes live after the last. */
  edits?: readonly ({ step: number } & ({ response: unknown } | { toolResult: unknown }))[];
  /** The last step to replay, in place of the one that `at` and `edits` imply; -1 for none. */
  liveAfter?: number;
  /** `false` never calls a provider. With `"server"`, the server does, on the project's account. */
  live?: boolean | "server";
  /** For live calls. */
  model?: string;
  /** For live calls. */
  system?: string;
  /** The name of the fork's run. */
  name?: string;
  openai?: ProviderOptions;
  anthropic?: ProviderOptions;
}

export class Fork extends Session {
  /** The run that the fork is saved as; null if the key may not save. */
  readonly run: string | null;
  readonly parent: string;
  /** The server's reply to creating it. */
  readonly info: ReplayMade;
  /** Null if the server calls the provider. */
  readonly #live: LiveHalf | null;
  #ended: Promise<Summary | null> | undefined;

  constructor(
    client: Playhead,
    key: string,
    made: ReplayMade,
    attachment: Attachment,
    providers: Providers | null,
  ) {
    super(client, key, made, attachment);
    this.run = made.fork?.run ?? null;
    this.parent = made.run;
    this.info = made;
    this.#live = providers && new LiveHalf(client, key, made.id, providers);
  }

  /** What had to be left out of live calls so far, such as signed thinking. */
  get dropped(): string[] {
    return [...(this.#live?.dropped ?? [])];
  }

  /**
   * Run `agent`, then end with `success`, or with `failure` if it throws.
   * Throws TapeMismatch if the agent left the tape before the cut.
   */
  use<T>(agent: (fork: this) => T | Promise<T>): Promise<T> {
    const status = () => this.status();
    return withOutcome(
      () => heldToTape(() => agent(this), status, this.attachment),
      (outcome) => this.end(outcome),
    );
  }

  /**
   * Cut calls that are still open, end the run and free the replay. Only the first call counts.
   * Throws if a live call could not be uploaded.
   */
  end(outcome: Outcome = "success"): Promise<Summary | null> {
    return (this.#ended ??= withOutcome(
      () => this.#endRun(outcome),
      () => super.close(),
    ));
  }

  /** Unless it has ended, end with the outcome `unknown`. */
  override async close(): Promise<void> {
    await (this.#ended?.catch(() => {}) ?? this.end("unknown"));
  }

  protected override send(call: Call): Promise<Response> {
    return this.#live?.send(call, (masked) => super.send(masked)) ?? super.send(call);
  }

  #endRun(outcome: Outcome): Promise<Summary | null> {
    let summary: Summary | null = null;
    const end = async () => {
      if (this.run === null) return;
      summary = await this.client.endRun(this.run, outcome, this.info.fork?.trace_id);
    };
    return withOutcome(() => this.#live?.stop(), end).then(() => summary);
  }
}

export function forkRequest(run: string, options: ForkOptions): NewReplay {
  const { at, response, toolResult, live = true, liveAfter } = options;
  const edited = response !== undefined || toolResult !== undefined;
  const edits = (options.edits ?? []).map(wireEdit);
  if (edited) {
    if (at === undefined) throw usage("`response` and `toolResult` need `at`, the step to edit.");
    edits.push(wireEdit({ step: at, response, toolResult }));
  }
  if (at !== undefined && !(Number.isInteger(at) && at >= 0)) {
    throw usage("`at` must be a step's number, from 0.");
  }
  if (!live && edits.length === 0) {
    throw usage("A fork that neither edits nor goes live is a replay. Add an edit.");
  }
  if (!live && liveAfter !== undefined) throw usage("Give `liveAfter` or `live: false`, not both.");
  if (at === undefined && edits.length === 0 && liveAfter === undefined) {
    throw usage("A fork needs `at`, `edits` or `liveAfter`.");
  }
  const implied = at !== undefined && !edited ? at - 1 : Math.max(...edits.map(({ step }) => step));
  const { mode, ignore, volatile, results, model, system, name } = options;
  return {
    ...{ run, mode, ignore, volatile, results, model, system, name, edits },
    live_after: live ? (liveAfter ?? implied) : null,
    live: live === "server",
    save: true,
  };
}

function wireEdit(edit: { step: number; response?: unknown; toolResult?: unknown }): Edit {
  const { step, response, toolResult } = edit;
  if ((response === undefined) === (toolResult === undefined)) {
    throw usage(`The edit of step ${step} takes exactly one of \`response\` and \`toolResult\`.`);
  }
  return response === undefined ? { step, tool_result: toolResult } : { step, response };
}

function usage(message: string): PlayheadError {
  return new PlayheadError("usage", message);
}
