/** Where a fork's live calls go, and with which key. */

import { PlayheadError } from "./errors.js";
import type { Call, ProviderName } from "./session.js";
import { httpUrl } from "./transport.js";

export interface ProviderOptions {
  /** Defaults to OPENAI_BASE_URL or ANTHROPIC_BASE_URL, else the public API. */
  baseURL?: string | undefined;
  /** Defaults to OPENAI_API_KEY, or to ANTHROPIC_API_KEY and then ANTHROPIC_AUTH_TOKEN. */
  apiKey?: string | undefined;
}

export type Providers = Record<ProviderName, Provider>;

interface Server {
  url: string;
  key: string;
}

const PUBLIC = { openai: "https://api.openai.com/v1", anthropic: "https://api.anthropic.com" };
const NOT_PASSED_ON = new Set(["authorization", "x-api-key", "content-length", "host"]);
const VERSION = /\/v\d+(?=\/|$)/;

export function findProviders(
  options: Partial<Record<ProviderName, ProviderOptions>>,
  server: Server,
): Providers {
  return {
    openai: new Provider("openai", options.openai ?? {}, server),
    anthropic: new Provider("anthropic", options.anthropic ?? {}, server),
  };
}

export class Provider {
  readonly keyVariable: string;
  readonly key: string;
  readonly #name: ProviderName;
  readonly #baseUrl: string;
  readonly #server: Server;

  constructor(name: ProviderName, options: ProviderOptions, server: Server) {
    const prefix = name.toUpperCase();
    const token = name === "anthropic" && !options.apiKey && !setting("ANTHROPIC_API_KEY");
    this.keyVariable = token ? "ANTHROPIC_AUTH_TOKEN" : `${prefix}_API_KEY`;
    this.key = options.apiKey?.trim() || setting(this.keyVariable);
    this.#name = name;
    this.#baseUrl = options.baseURL || setting(`${prefix}_BASE_URL`) || PUBLIC[name];
    this.#server = server;
  }

  /** Checked only now, because a fork need not call every provider. */
  url(path: string): string {
    const base = httpUrl(this.#setting("baseURL", "BASE_URL"), this.#baseUrl);
    if (base.href.startsWith(`${this.#server.url}/v1/replays/`)) {
      throw this.#unusable("baseURL", "BASE_URL", "names a replay, not a provider");
    }
    const [route = "", ...search] = path.split("?");
    let root = base.pathname.replace(/\/+$/, "");
    // Anthropic's clients disagree on whether the base URL or the path holds the version.
    if (route.search(VERSION) === 0) root = root.replace(/\/v\d+$/, "");
    else if (this.#name === "anthropic" && !VERSION.test(root)) root += "/v1";
    const query = [base.search.slice(1), search.join("?")].filter(Boolean).join("&");
    return base.origin + root + route + (query && `?${query}`);
  }

  /** The SDK's headers, with the provider's key in place of the project's. */
  headers({ headers }: Call): Headers {
    if (this.key === this.#server.key) {
      throw this.#unusable("apiKey", "API_KEY", "holds the Playhead key, not the provider's");
    }
    // A model server of one's own may need no key.
    if (!this.key && this.#baseUrl === PUBLIC[this.#name]) {
      throw this.#unusable("apiKey", "API_KEY", "is not set");
    }
    if (!/^[ -~]*$/.test(this.key)) {
      throw this.#unusable("apiKey", "API_KEY", "holds characters that no key has");
    }
    const sent = new Headers(
      [...headers].filter(
        ([name, value]) => !NOT_PASSED_ON.has(name) && !value.includes(this.#server.key),
      ),
    );
    if (!this.key) return sent;
    if (headers.has("x-api-key") && this.keyVariable === "ANTHROPIC_API_KEY") {
      sent.set("x-api-key", this.key);
    } else {
      sent.set("authorization", `Bearer ${this.key}`);
    }
    return sent;
  }

  #setting(option: string, variable: string): string {
    return `fork()'s \`${this.#name}.${option}\` or ${this.#name.toUpperCase()}_${variable}`;
  }

  #unusable(option: string, variable: string, why: string): PlayheadError {
    const message = `This call is live, but ${this.#setting(option, variable)} ${why}.`;
    return new PlayheadError("provider_not_configured", message);
  }
}

function setting(variable: string): string {
  return process.env[variable]?.trim() ?? "";
}
