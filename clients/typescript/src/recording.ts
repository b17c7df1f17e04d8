import { Attachment } from "./attachment.js";
import type { Playhead } from "./client.js";
import { Session } from "./session.js";
import type { Outcome, RecordingMade, Summary } from "./types.js";
import { withOutcome } from "./verdict.js";

export class Recording extends Session {
  readonly run: string;
  readonly #traceId: string;
  #ended: Promise<Summary> | undefined;

  constructor(client: Playhead, key: string, made: RecordingMade) {
    super(client, key, made, new Attachment());
    this.run = made.run;
    this.#traceId = made.trace_id;
  }

  /** Run `agent`, then end with `success`, or with `failure` if it throws. */
  use<T>(agent: (recording: this) => T | Promise<T>): Promise<T> {
    return withOutcome(
      () => this.attachment.run(() => agent(this)),
      (outcome) => this.end(outcome),
    );
  }

  /** End the run and free its place. Only the first call counts. */
  end(outcome: Outcome = "success"): Promise<Summary> {
    return (this.#ended ??= withOutcome(
      () => this.client.endRun(this.run, outcome, this.#traceId),
      () => super.close(),
    ));
  }

  /** Unless it has ended, end with the outcome `unknown`. */
  override async close(): Promise<void> {
    await (this.#ended?.catch(() => {}) ?? this.end("unknown"));
  }
}
