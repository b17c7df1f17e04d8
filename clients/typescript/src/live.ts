/** A fork's calls: to the replay first, and past the live point to the provider. */

import type { Playhead } from "./client.js";
import { PlayheadError } from "./errors.js";
import { objectIn } from "./json.js";
import type { Providers } from "./providers.js";
import { relay, type Answer } from "./relay.js";
import { Masker } from "./secrets.js";
import type { Call } from "./session.js";
import { refusalIn } from "./transport.js";

export class LiveHalf {
  readonly dropped = new Set<string>();
  readonly #client: Playhead;
  readonly #id: string;
  readonly #providers: Providers;
  readonly #masker = new Masker(process.env);
  readonly #open = new Map<AbortController, Promise<void>>();
  readonly #failures: Error[] = [];
  #stopped = false;

  constructor(client: Playhead, key: string, id: string, providers: Providers) {
    this.#client = client;
    this.#id = id;
    this.#providers = providers;
    this.#masker.learn("PLAYHEAD_API_KEY", key);
    for (const each of Object.values(providers)) this.#masker.learn(each.keyVariable, each.key);
  }

  async send(call: Call, replay: (call: Call) => Promise<Response>): Promise<Response> {
    // The server saves replayed requests in the fork too, so they are masked like uploads.
    const masked = { ...call, body: this.#masker.mask(call.body) };
    const replayed = await replay(masked);
    if (!(await isPastLivePoint(replayed))) return replayed;
    try {
      return await this.#goLive(call, masked.body);
    } catch (error) {
      if (!(error instanceof PlayheadError) || error.type === "unreachable") throw error;
      return asResponse(error);
    }
  }

  /** Cut the open calls and wait for their uploads. Throws if any upload has failed. */
  async stop(): Promise<void> {
    this.#stopped = true;
    for (const call of this.#open.keys()) call.abort();
    await Promise.all(this.#open.values());
    const [cause] = this.#failures;
    if (cause) throw notUploaded(this.#failures.length, cause);
  }

  async #goLive(call: Call, maskedBody: Uint8Array): Promise<Response> {
    const provider = this.#providers[call.provider];
    const headers = provider.headers(call);
    const { path, body } = await this.#rewrite(call);
    const url = provider.url(path);
    if (this.#stopped) throw new PlayheadError("run_ended", "This fork has ended.");
    call.signal.throwIfAborted();

    const cut = new AbortController();
    const began = performance.now();
    const { response, done } = relay(
      url,
      { method: call.method, headers, body: body.length ? body : null },
      { signal: call.signal, cut },
      (answer) => this.#upload({ ...call, body: maskedBody }, answer, performance.now() - began),
    );
    this.#open.set(cut, done);
    void done.then(() => this.#open.delete(cut));
    return response;
  }

  async #rewrite(call: Call): Promise<{ path: string; body: Uint8Array }> {
    const { hidden, reveal } = this.#masker.hide(call.body);
    const text = new TextDecoder().decode(hidden);
    const isJson = objectIn(text) !== null;
    // With nothing to rewrite, the server still refuses a call that would alter the parent run.
    const rewritten = await this.#client.rewrite(this.#id, call.path, isJson ? text : {});
    if (!isJson) return call;
    for (const each of rewritten.dropped) this.dropped.add(each);
    return { path: rewritten.path, body: reveal(Buffer.from(rewritten.body)) };
  }

  /** Never throws: the agent has paid for the answer, and gets it in any case. */
  async #upload(call: Call, answer: Answer, duration: number): Promise<void> {
    try {
      // Deltas go first: the piece of a token that one of them holds may look like a whole token.
      const body = answer.isEventStream ? this.#masker.maskDeltas(answer.body) : answer.body;
      await this.#client.addLiveCall(this.#id, {
        provider: call.provider,
        method: call.method,
        path: call.path,
        request: call.body,
        request_type: printable(call.headers.get("content-type")),
        retry: (call.headers.get("x-stainless-retry-count") ?? "0") !== "0",
        status: answer.status && Math.min(answer.status, 599),
        response: this.#masker.mask(body),
        response_type: printable(answer.contentType),
        cut: answer.cut,
        duration_ms: duration,
      });
    } catch (error) {
      // A caller that never ends the fork would otherwise not hear of it.
      if (this.#failures.push(error as Error) === 1) {
        process.emitWarning(notUploaded(1, error as Error).message, {
          type: "PlayheadWarning",
          code: "PLAYHEAD_UPLOAD_FAILED",
        });
      }
    }
  }
}

async function isPastLivePoint(response: Response): Promise<boolean> {
  const { status, headers } = response;
  if (status !== 409) return false;
  const text = await response.clone().text();
  return refusalIn({ status, headers, text })?.type === "replay_live";
}

/** SDKs report whatever a fetch throws as "Connection error", but show a reply's message. */
function asResponse({ type, message, status, retryAfter, details }: PlayheadError): Response {
  const error = { ...details, type, message: `${type}: ${message}` };
  const headers = new Headers({ "x-should-retry": String(retryAfter !== null) });
  if (retryAfter !== null) headers.set("retry-after", String(retryAfter));
  return Response.json({ type: "error", error }, { status: Math.max(status ?? 0, 400), headers });
}

function notUploaded(count: number, cause: Error): PlayheadError {
  const calls = count === 1 ? "A live call" : `${count} live calls`;
  const message = `${calls} could not be uploaded, so the fork is incomplete. ${cause.message}`;
  return new PlayheadError("upload_failed", message, { cause });
}

function printable(header: string | null): string {
  return (header ?? "").replace(/[^ -~]/g, "").slice(0, 200);
}
