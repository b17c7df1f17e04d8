/** What replays, forks and recordings share: base URLs on the server that stand for a provider. */

import { unattached, type Attachment } from "./attachment.js";
import type { Playhead } from "./client.js";
import { isError, PlayheadError } from "./errors.js";
import { Masker } from "./secrets.js";
import type { ReplayStatus, SessionMade, ToolAnswer } from "./types.js";

export type ProviderName = "openai" | "anthropic";

export interface SdkOptions {
  baseURL: string;
  apiKey: string;
  fetch: (input: string | URL | Request, init?: RequestInit) => Promise<Response>;
}

/** One request of an SDK. */
export interface Call {
  provider: ProviderName;
  method: string;
  /** Below the base URL, with the query. */
  path: string;
  headers: Headers;
  body: Uint8Array;
  signal: AbortSignal;
}

// Any other header may hold a provider's credentials, which SDKs take from the environment.
const FOR_SERVER =
  /^(accept|content-type|user-agent|idempotency-key|(anthropic|openai)-(beta|version)|x-stainless-.*)$/;

// If a child process inherited these, its SDKs would send them to the server.
const OTHER_KEYS = [
  "ANTHROPIC_AUTH_TOKEN",
  "AZURE_OPENAI_AD_TOKEN",
  "AZURE_OPENAI_API_KEY",
  "GOOGLE_API_KEY",
  "GOOGLE_GENERATIVE_AI_API_KEY",
  "OPENAI_ADMIN_KEY",
];

export abstract class Session implements AsyncDisposable {
  /** The replay's id. */
  readonly id: string;
  protected readonly client: Playhead;
  protected readonly attachment: Attachment;
  readonly #key: string;
  readonly #made: SessionMade;
  #masker: Masker | undefined;

  constructor(client: Playhead, key: string, made: SessionMade, attachment: Attachment) {
    this.attachment = attachment;
    this.id = made.id;
    this.client = client;
    this.#key = key;
    this.#made = made;
  }

  /** For `new OpenAI(...)`. */
  openaiOptions(): SdkOptions {
    return this.#options("openai");
  }

  /** For `new Anthropic(...)`. */
  anthropicOptions(): SdkOptions & { authToken: null } {
    return { ...this.#options("anthropic"), authToken: null };
  }

  /** The variables that point another process's SDKs here, and hold back its tools' calls. */
  env(): Record<string, string> {
    const { url } = this.client;
    const { openai, anthropic, gemini } = this.#made.base_urls;
    const each = (value: string, ...names: string[]) => names.map((name) => [name, value]);
    return Object.fromEntries([
      ...Object.entries(this.attachment.agentVariables),
      ...each(url + openai, "OPENAI_BASE_URL", "OPENAI_API_BASE"),
      ...each(url + anthropic, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
      ...each(url + gemini, "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
      ...each(this.#key, "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"),
      ...each(this.#key, ...OTHER_KEYS.filter(isSet)),
      ...each(`${url}/v1/replays/${this.id}/openai`, ...["AZURE_OPENAI_ENDPOINT"].filter(isSet)),
      // LangChain would send the calls, with the project's key, to these.
      ...each("", ...["OPENAI_PROXY", "ANTHROPIC_PROXY"].filter(isSet)),
      ["PLAYHEAD_API_KEY", this.#key],
      ["PLAYHEAD_REPLAY_URL", `${url}/v1/replays/${this.id}`],
    ]);
  }

  status(): Promise<ReplayStatus> {
    return this.client.replayStatus(this.id);
  }

  /** The next recorded tool result. With `name`, the next of that tool. */
  nextTool(name?: string): Promise<ToolAnswer> {
    return this.client.nextTool(this.id, name);
  }

  /** Free the replay's place on the server. */
  async close(): Promise<void> {
    this.attachment.close();
    try {
      await this.client.deleteReplay(this.id);
    } catch (error) {
      if (!isError(error, "not_found", "replay_erased")) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected send({ provider, method, path, headers, body, signal }: Call): Promise<Response> {
    const passed = [...headers].filter(([name]) => FOR_SERVER.test(name));
    // The body has them anyway. Named, they are masked in what the server stores.
    const secrets = (this.#masker ??= new Masker(process.env)).named(body);
    if (secrets) passed.push(["x-playhead-secrets", secrets]);
    return fetch(this.#baseUrl(provider) + path, {
      method,
      headers: [...passed, ["authorization", `Bearer ${this.#key}`]],
      body: body.length ? body : null,
      signal,
    });
  }

  #baseUrl(provider: ProviderName): string {
    return this.client.url + this.#made.base_urls[provider];
  }

  #options(provider: ProviderName): SdkOptions {
    // Whoever makes the SDK's client goes on to run the agent.
    this.attachment.enter();
    const baseURL = this.#baseUrl(provider);
    const send: SdkOptions["fetch"] = async (input, init) => {
      const request = new Request(input, init);
      const { url, method, headers } = request;
      // SDKs fetch a data: URL to find out whether FormData works.
      if (url.startsWith("data:")) return fetch(request);
      if (!url.startsWith(`${baseURL}/`)) {
        throw new PlayheadError(
          "usage",
          "This fetch calls only the `baseURL` that came with it. To choose a fork's provider, " +
            `give fork() the option \`${provider}: { baseURL }\`.`,
        );
      }
      // A Request's own signal stops following the caller's once the Request is collected.
      const signal = init?.signal ?? (input instanceof Request ? input : request).signal;
      const body = new Uint8Array(await request.arrayBuffer());
      const path = url.slice(baseURL.length);
      return unattached(() => this.send({ provider, method, path, headers, body, signal }));
    };
    return { baseURL, apiKey: this.#key, fetch: send };
  }
}

function isSet(variable: string): boolean {
  return Boolean(process.env[variable]);
}
