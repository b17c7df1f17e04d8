/** One call to a provider, passed on as it arrives and saved before the SDK sees its end. */

import type { Cut } from "./types.js";

export interface Answer {
  /** Null if not even the headers came. */
  status: number | null;
  contentType: string | null;
  isEventStream: boolean;
  body: Uint8Array;
  cut: Cut | null;
}

interface Stops {
  /** The SDK's. */
  signal: AbortSignal;
  cut: AbortController;
}

type Save = (answer: Answer) => Promise<void>;

const LAST = String.raw`(?:message_stop|\w+\.completed|response\.(?:failed|incomplete))`;
const LAST_EVENT = new RegExp(
  [
    String.raw`[\r\n]event: ?(?:${LAST}|error)[\r\n]`,
    String.raw`[\r\n]data: ?(?:\[DONE\]|\{\s*"error":\s*[{"])`,
    String.raw`"type": ?"${LAST}"`,
  ].join("|"),
);
const EVENT_END = /\n\r?\n|\r\r/;
// Enough to find a mark that two chunks share.
const OVERLAP = 64;
const NO_BODY = new Set([204, 205, 304]);

/** `done` settles once the call is over and saved, and never rejects. */
export function relay(
  url: string,
  init: RequestInit,
  stops: Stops,
  save: Save,
): { response: Promise<Response>; done: Promise<void> } {
  let done!: Promise<void>;
  const response = new Promise<Response>((resolve, reject) => {
    done = run(url, init, stops, save, resolve).catch(reject);
  });
  return { response, done };
}

async function run(
  url: string,
  init: RequestInit,
  { signal, cut }: Stops,
  save: Save,
  respond: (response: Response) => void,
): Promise<void> {
  const abort = () => cut.abort(signal.reason);
  const blame = (): Cut => (cut.signal.aborted ? "agent" : "provider");
  signal.addEventListener("abort", abort);
  try {
    let upstream: Response;
    try {
      upstream = await fetch(url, { ...init, signal: cut.signal });
    } catch (error) {
      const body = new Uint8Array();
      await save({ status: null, contentType: null, isEventStream: false, body, cut: blame() });
      throw error;
    }
    await pass(upstream, cut, blame, save, respond);
  } finally {
    signal.removeEventListener("abort", abort);
  }
}

async function pass(
  upstream: Response,
  cut: AbortController,
  blame: () => Cut,
  save: Save,
  respond: (response: Response) => void,
): Promise<void> {
  const { status, statusText } = upstream;
  const contentType = upstream.headers.get("content-type");
  const isEventStream = /event-stream/i.test(contentType ?? "");
  const chunks: Uint8Array[] = [];
  let saving: Promise<void> | undefined;
  const saveOnce = (cut: Cut | null) =>
    (saving ??= save({ status, contentType, isEventStream, body: Buffer.concat(chunks), cut }));

  const outlet = new Outlet(() => {
    cut.abort();
    return saveOnce("agent");
  });
  const headers = new Headers(upstream.headers);
  // fetch has decoded the body already.
  headers.delete("content-encoding");
  headers.delete("content-length");
  const response = new Response(NO_BODY.has(status) ? null : outlet.stream, {
    status: Math.min(status, 599),
    statusText,
    headers,
  });
  // An SDK retries a failure on its status alone, and the retry must be saved after it.
  const streams = upstream.ok && upstream.body !== null && !/\/json/i.test(contentType ?? "");
  if (streams) respond(response);

  const ending = new Ending();
  try {
    // Read whether or not the SDK does, so that an answer it leaves unread is saved too.
    for await (const chunk of upstream.body ?? []) {
      chunks.push(chunk);
      if (isEventStream && !saving) ending.scan(chunk);
      // SDKs stop at the last event, without waiting for the body to end.
      if (ending.isOver) await saveOnce(null);
      if (saving || !ending.hasBegun) outlet.release(chunks);
    }
    await saveOnce(null);
    outlet.release(chunks);
    outlet.end();
  } catch (error) {
    await saveOnce(blame());
    outlet.release(chunks);
    outlet.end({ error });
  }
  respond(response);
}

/** Finds a stream's last event. */
class Ending {
  hasBegun = false;
  isOver = false;
  #tail = "\n";

  scan(chunk: Uint8Array): void {
    let text = this.#tail + Buffer.from(chunk).toString("latin1");
    const start = this.hasBegun ? -1 : text.search(LAST_EVENT);
    if (start >= 0) {
      this.hasBegun = true;
      text = text.slice(start + 1);
    }
    this.isOver = this.hasBegun && EVENT_END.test(text);
    this.#tail = text.slice(-OVERLAP);
  }
}

/** The SDK's side. An error waits for the chunks before it, which a stream would discard. */
class Outlet {
  readonly stream: ReadableStream<Uint8Array>;
  #controller!: ReadableStreamDefaultController<Uint8Array>;
  #released = 0;
  #cancelled = false;
  #failure: { error: unknown } | undefined;

  constructor(onCancel: () => Promise<void>) {
    this.stream = new ReadableStream({
      start: (controller) => void (this.#controller = controller),
      pull: () => this.#failIfDrained(),
      cancel: () => {
        this.#cancelled = true;
        return onCancel();
      },
    });
  }

  release(chunks: Uint8Array[]): void {
    if (this.#cancelled) return;
    for (const chunk of chunks.slice(this.#released)) this.#controller.enqueue(chunk);
    this.#released = chunks.length;
  }

  end(failure?: { error: unknown }): void {
    if (this.#cancelled) return;
    this.#failure = failure;
    if (failure) this.#failIfDrained();
    else this.#controller.close();
  }

  #failIfDrained(): void {
    if (this.#failure && this.#controller.desiredSize === 1) {
      this.#controller.error(this.#failure.error);
    }
  }
}
