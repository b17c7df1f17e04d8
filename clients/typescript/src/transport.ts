/** Requests to the server, and their failures as PlayheadError. */

import { setTimeout as sleep } from "node:timers/promises";
import { PlayheadError } from "./errors.js";
import { objectIn, parseReply } from "./json.js";

const TIMEOUT_MS = 120_000;
const LONGEST_WAITS_MS = new Map([
  ["rate_limit", 10_000],
  ["RATE_LIMITED", 10_000],
  ["server_busy", 600_000],
]);

type Body = string | Uint8Array;

export interface Reply {
  status: number;
  headers: Headers;
  text: string;
}

export class Transport {
  readonly url: string;
  readonly #key: string;

  constructor(url: string, key: string) {
    this.url = httpUrl("`url` or PLAYHEAD_URL", url).href.replace(/\/+$/, "");
    if (!/^[!-~]+$/.test(key)) {
      throw new PlayheadError(
        "usage",
        "`apiKey` or PLAYHEAD_API_KEY must hold a project key. The server's operator makes one " +
          "with `playhead keys create`.",
      );
    }
    this.#key = key;
  }

  get key(): string {
    return this.#key;
  }

  async json<T>(method: string, path: string, body?: object): Promise<T> {
    return this.read(await this.send(method, path, body && JSON.stringify(body)));
  }

  read<T>(reply: Reply): T {
    try {
      return parseReply(reply.text) as T;
    } catch {
      throw this.#notPlayhead(reply);
    }
  }

  /** Waits out a short rate limit, or a busy server. */
  async send(method: string, path: string, body?: Body, signal?: AbortSignal): Promise<Reply> {
    const began = performance.now();
    for (;;) {
      const reply = await this.#once(method, path, body, signal);
      if (reply.status < 300) return reply;
      const error = refusalIn(reply) ?? this.#notPlayhead(reply);
      const waitMs = (error.retryAfter || 1) * 1000;
      if (performance.now() + waitMs > began + (LONGEST_WAITS_MS.get(error.type) ?? 0)) throw error;
      await sleep(waitMs);
    }
  }

  async #once(method: string, path: string, body?: Body, signal?: AbortSignal): Promise<Reply> {
    try {
      const response = await fetch(this.url + path, {
        method,
        body,
        headers: { authorization: `Bearer ${this.#key}` },
        redirect: "manual",
        signal: signal ?? AbortSignal.timeout(TIMEOUT_MS),
      });
      return { status: response.status, headers: response.headers, text: await response.text() };
    } catch (cause) {
      signal?.throwIfAborted();
      const { message } = ((cause as Error).cause ?? cause) as Error;
      throw new PlayheadError(
        "unreachable",
        `Cannot reach the server at ${this.url}: ${message || "no connection"}. ` +
          "Check `url` or PLAYHEAD_URL.",
        { cause },
      );
    }
  }

  #notPlayhead({ status }: Reply): PlayheadError {
    return new PlayheadError(
      "bad_reply",
      `${this.url} gave an HTTP ${status} reply that is not Playhead's. Check that it is a ` +
        "Playhead server, and that it is up.",
      { status },
    );
  }
}

export function refusalIn({ status, headers, text }: Reply): PlayheadError | null {
  const body = objectIn(text);
  const error = (body?.error ?? {}) as Record<string, unknown>;
  // The playground's envelope has a `code` in place of the `type`.
  const { type = body?.success === false ? error.code : undefined, message, ...details } = error;
  if (typeof type !== "string" || typeof message !== "string") return null;
  const wait = headers.get("retry-after") ?? "";
  const bare = message.startsWith(`${type}: `) ? message.slice(type.length + 2) : message;
  const retryAfter = /^\d+$/.test(wait) ? Number(wait) : null;
  return new PlayheadError(type, bare, { status, retryAfter, details });
}

export function httpUrl(setting: string, text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : null;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  throw new PlayheadError(
    "usage",
    `${setting} must be a URL that starts with http:// or https://, with no password in it.`,
  );
}

export function route(...segments: string[]): string {
  // URL parsers resolve dot segments, even escaped ones, which would reach another route.
  if (segments.some((each) => typeof each !== "string" || /^\.{0,2}$/.test(each))) {
    throw new PlayheadError("usage", "A run's name or a replay's id is missing, or only dots.");
  }
  return `/v1/${segments.map(encodeURIComponent).join("/")}`;
}

export function query(
  values: Record<string, string | number | boolean | null | undefined>,
): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    if (value != null) search.set(name, String(value));
  }
  return search.size ? `?${search}` : "";
}
