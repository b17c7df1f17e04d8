import type { ReplayStatus } from "./types.js";

interface Facts extends ErrorOptions {
  status?: number;
  retryAfter?: number | null;
  details?: Record<string, unknown>;
}

export class PlayheadError extends Error {
  override name = "PlayheadError";
  /**
   * The API's `error.type`, the playground's `error.code`, or `usage`, `unreachable`, `bad_reply`
   * or `upload_failed`.
   */
  readonly type: string;
  /** Null if there was no reply. */
  readonly status: number | null;
  /** In seconds. */
  readonly retryAfter: number | null;
  /** The error's other fields, such as `step` and `difference`. */
  readonly details: Record<string, unknown>;

  constructor(type: string, message: string, facts: Facts = {}) {
    super(message, facts);
    this.type = type;
    this.status = facts.status ?? null;
    this.retryAfter = facts.retryAfter ?? null;
    this.details = facts.details ?? {};
  }
}

/** The agent did not do what the tape holds. */
export class TapeMismatch extends Error {
  override name = "TapeMismatch";
  readonly kind: "divergence" | "overrun" | "unused";
  // A getter, because test runners serialise an error's own fields and JSON has no bigint.
  readonly #status: ReplayStatus;

  constructor(
    kind: TapeMismatch["kind"],
    message: string,
    status: ReplayStatus,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.kind = kind;
    this.#status = status;
  }

  get status(): ReplayStatus {
    return this.#status;
  }
}

export function isError(error: unknown, ...types: string[]): error is PlayheadError {
  return error instanceof PlayheadError && types.includes(error.type);
}
