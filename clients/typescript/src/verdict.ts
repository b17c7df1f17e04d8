/** Running an agent, and then judging it by the replay's status. */

import type { Attachment } from "./attachment.js";
import { TapeMismatch } from "./errors.js";
import type { Outcome, ReplayStatus } from "./types.js";

/** `finish` always runs. Its own failure is thrown only if it would hide no other. */
export async function withOutcome<T>(
  agent: () => T | Promise<T>,
  finish: (outcome: Outcome) => Promise<unknown>,
): Promise<T> {
  let result: T;
  try {
    result = await agent();
  } catch (error) {
    await finish("failure").catch((second: Error) => process.emitWarning(second));
    throw error;
  }
  await finish("success");
  return result;
}

export async function heldToTape<T>(
  agent: () => T | Promise<T>,
  status: () => Promise<ReplayStatus>,
  attachment: Attachment,
): Promise<T> {
  let result: T;
  try {
    result = await attachment.run(agent);
  } catch (cause) {
    // Steps left unused say nothing about an agent that crashed. Its own error does.
    const mismatch = await status().then(
      (found) => refused(found, { cause }),
      () => null,
    );
    throw mismatch ?? cause;
  }
  const found = await status();
  const isServed = attachment.means.variables !== undefined;
  const mismatch = refused(found) ?? unused(found) ?? (isServed ? unwritten(found) : null);
  if (mismatch) throw mismatch;
  return result;
}

function refused(status: ReplayStatus, options?: ErrorOptions): TapeMismatch | null {
  if (status.diverged) {
    return new TapeMismatch("divergence", status.diverged.message, status, options);
  }
  if (status.exhausted_calls === 0) return null;
  const message =
    `The agent asked for more than the run '${status.run}' holds. ` +
    "If it should, record the run again.";
  return new TapeMismatch("overrun", message, status, options);
}

function unwritten(status: ReplayStatus): TapeMismatch | null {
  const [write] = status.outside.unasked_writes;
  if (!write || status.mode === "loose") return null;
  const message =
    `Step ${write.step} of '${status.run}' never made its recorded write: ${write.name}. ` +
    "If the tool is meant to leave it out, record the run again.";
  return new TapeMismatch("unused", message, status);
}

function unused(status: ReplayStatus): TapeMismatch | null {
  const { owed, run } = status;
  if (owed.length === 0) return null;
  const steps = owed.slice(0, 10).join(", ") + (owed.length > 10 ? ", ..." : "");
  const message =
    `The agent never asked for step${owed.length > 1 ? "s" : ""} ${steps} of '${run}'. ` +
    "Check that its SDK was given the replay's options, and that every call is awaited.";
  return new TapeMismatch("unused", message, status);
}
